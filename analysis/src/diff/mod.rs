//! What changed between two sets of runs.

mod names;
mod plot;
mod table;

use std::cmp::Reverse;

use crate::filter::{Field, Filter};
use crate::profile::{EventId, IndexMap, IndexSet, NoSuchEvent, NodeId};
use crate::stats::{Spread, noise};
use crate::{Cost, Event, Profile};
pub use names::stable_name;
pub use plot::{Bar, bar_plot};
pub use table::TableOptions;

/// One run: the self cost of each function, by name.
pub type Run = Vec<(String, Cost)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Changed,
    Added,
    Removed,
    WithinNoise,
    Unchanged,
}

impl Status {
    pub fn words(self) -> &'static str {
        match self {
            Status::Changed => "changed",
            Status::Added => "added",
            Status::Removed => "removed",
            Status::WithinNoise => "within noise",
            Status::Unchanged => "unchanged",
        }
    }
}

/// A quantity on the two sides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// The mean of the base runs.
    pub base: Cost,
    pub new: Cost,
    /// How far apart the means may be by chance. `None` with one run a side.
    pub noise: Option<Cost>,
    pub status: Status,
}

impl Change {
    /// Each slice has a value for each run.
    pub fn between(base: &[Cost], new: &[Cost]) -> Change {
        let mean = |costs: &[Cost]| costs.iter().copied().sum::<Cost>().per(costs.len());
        let spread = |costs: &[Cost]| {
            Spread::of(&costs.iter().map(|cost| cost.to_f64()).collect::<Vec<_>>())
        };
        let (noise, base, new) =
            (noise(spread(base), spread(new)).map(Cost::from_f64), mean(base), mean(new));
        let status = match (new - base).abs() {
            Cost::ZERO => Status::Unchanged,
            change if Some(change) <= noise => Status::WithinNoise,
            _ => Status::Changed,
        };
        Change { base, new, noise, status }
    }

    pub fn change(&self) -> Cost {
        self.new - self.base
    }

    /// `None` if the base is zero.
    pub fn percent(&self) -> Option<f64> {
        self.change().percent_of(self.base)
    }

    pub fn is_beyond_noise(&self) -> bool {
        !matches!(self.status, Status::WithinNoise | Status::Unchanged)
    }

    /// Whether it grew by more than `percent`, and by more than the noise.
    pub fn grew_above(&self, percent: f64) -> bool {
        self.is_beyond_noise()
            && self.new > self.base
            && self.percent().is_none_or(|grown| grown > percent)
    }
}

#[derive(Clone, Debug)]
pub struct Diff {
    pub event: Event,
    pub base_runs: usize,
    pub new_runs: usize,
    pub total: Change,
    /// Each function's self cost, the largest change either way first.
    pub functions: Vec<(String, Change)>,
}

#[derive(Debug, thiserror::Error)]
pub enum DiffError {
    #[error(transparent)]
    Event(#[from] NoSuchEvent),
    #[error("different units cannot be compared: the base has {base}, and the new side has {new}")]
    Units { base: String, new: String },
    #[error(
        "the {side} side is a report with no `{field}`; add that field to `--by` when saving it"
    )]
    Lacks { side: &'static str, field: &'static str },
    #[error("each side needs at least one run")]
    NoRuns,
}

impl Diff {
    /// Compares `event`, or else the first event that all the runs have.
    pub fn of_profiles(
        base: Vec<Profile>,
        new: Vec<Profile>,
        event: Option<&str>,
        filter: &Filter,
    ) -> Result<Diff, DiffError> {
        let (first_base, _) = base.first().zip(new.first()).ok_or(DiffError::NoRuns)?;
        let event = match event {
            Some(name) => first_base.event_named(name)?,
            None => {
                let is_shared = |&event: &EventId| {
                    base.iter()
                        .chain(&new)
                        .all(|run| run.find_event(&first_base[event].name).is_some())
                };
                let units = || DiffError::Units { base: units_of(&base), new: units_of(&new) };
                first_base.events().find(is_shared).ok_or_else(units)?
            }
        };
        let event = first_base[event].clone();
        check_detail("base", &base, &new, filter)?;
        check_detail("new", &new, &base, filter)?;
        // A saved report no longer knows which function's file an inlined line belongs to.
        let by_source = base.iter().chain(&new).any(|run| run.is_report);
        let runs = |side: Vec<Profile>| -> Result<Vec<Run>, NoSuchEvent> {
            let run = |profile: Profile| {
                let event = profile.event_named(&event.name)?;
                Ok(sum_by_function(profile, filter, by_source, |profile, node| {
                    profile.self_cost(node, event)
                }))
            };
            side.into_iter().map(run).collect()
        };
        let (base, new) = (runs(base)?, runs(new)?);
        Ok(Diff::new(event, &base, &new))
    }

    pub fn new(event: Event, base: &[Run], new: &[Run]) -> Diff {
        let runs = base.len() + new.len();
        // By stable name: the name to show, and the cost in each run that has the function.
        let mut functions: IndexMap<String, (&str, bool, Vec<Option<Cost>>)> = IndexMap::default();
        for (index, run) in base.iter().chain(new).enumerate() {
            for (name, cost) in run {
                let (first_name, has_one_name, costs) = functions
                    .entry(stable_name(name).into_owned())
                    .or_insert_with(|| (name, true, vec![None; runs]));
                *has_one_name &= first_name == name;
                *costs[index].get_or_insert_default() += *cost;
            }
        }
        let compare =
            |(stable, (name, has_one_name, costs)): (String, (&str, bool, Vec<Option<Cost>>))| {
                let (before, after) = costs.split_at(base.len());
                let values = |costs: &[Option<Cost>]| {
                    costs.iter().map(|cost| cost.unwrap_or_default()).collect::<Vec<_>>()
                };
                let mut change = Change::between(&values(before), &values(after));
                match change.status {
                    Status::Changed if before.iter().all(Option::is_none) => {
                        change.status = Status::Added
                    }
                    Status::Changed if after.iter().all(Option::is_none) => {
                        change.status = Status::Removed
                    }
                    _ => {}
                }
                (if has_one_name { name.to_owned() } else { stable }, change)
            };
        let mut functions: Vec<(String, Change)> = functions.into_iter().map(compare).collect();
        let rank = |change: &Change| Reverse((change.change().abs(), change.change(), change.new));
        functions.sort_by(|(a_name, a), (b_name, b)| (rank(a), a_name).cmp(&(rank(b), b_name)));
        let totals = |side: &[Run]| {
            side.iter().map(|run| run.iter().map(|&(_, cost)| cost).sum()).collect::<Vec<Cost>>()
        };
        Diff {
            event,
            base_runs: base.len(),
            new_runs: new.len(),
            total: Change::between(&totals(base), &totals(new)),
            functions,
        }
    }

    /// An SVG of the `top` largest changes, those beyond the noise first.
    pub fn plot(&self, top: usize) -> String {
        let mut changes: Vec<_> = self
            .functions
            .iter()
            .filter(|(_, change)| change.status != Status::Unchanged)
            .collect();
        changes.sort_by_key(|(_, change)| !change.is_beyond_noise());
        let bars: Vec<Bar> = changes
            .into_iter()
            .take(top)
            .map(|(name, change)| Bar::of(name, change, self.event.unit()))
            .collect();
        bar_plot(&format!("Change in self {} per run", self.event.name), &self.summary(), &bars)
    }
}

fn units_of(side: &[Profile]) -> String {
    let units: IndexSet<String> = side.iter().map(Profile::event_names).collect();
    Vec::from_iter(units).join(" in some runs but ")
}

/// A saved report lacks much that a recording has. Filtered, the two would differ for that alone.
fn check_detail(
    side: &'static str,
    runs: &[Profile],
    others: &[Profile],
    filter: &Filter,
) -> Result<(), DiffError> {
    for report in runs.iter().filter(|run| run.is_report && run.nodes().len() > 0) {
        let is_lacking = |field: &Field| {
            !field.is_known_in(report) && others.iter().any(|other| field.is_known_in(other))
        };
        if let Some(field) = filter.required_fields().find(is_lacking) {
            return Err(DiffError::Lacks { side, field: field.name() });
        }
    }
    Ok(())
}

/// Sums `cost_of` each node by function, over the functions that `filter` selects.
pub fn run_of(
    profile: Profile,
    filter: &Filter,
    cost_of: impl Fn(&Profile, NodeId) -> Cost,
) -> Run {
    sum_by_function(profile, filter, false, cost_of)
}

fn sum_by_function(
    mut profile: Profile,
    filter: &Filter,
    by_source: bool,
    cost_of: impl Fn(&Profile, NodeId) -> Cost,
) -> Run {
    let selection = filter.apply(&mut profile);
    let mut costs: IndexMap<_, Cost> = IndexMap::default();
    for node in
        profile.nodes().filter(|&node| selection.contains_part(profile[node].frame, by_source))
    {
        *costs.entry(profile[profile[node].frame].function).or_default() += cost_of(&profile, node);
    }
    costs.into_iter().map(|(name, cost)| (profile[name].to_owned(), cost)).collect()
}
