//! What changed between two sets of runs.

mod names;
mod plot;
mod table;

use std::cmp::Reverse;

use crate::filter::{Field, Filter};
use crate::profile::{EventId, IndexMap, IndexSet, NoSuchEvent, NodeId};
use crate::stats::{Spread, noise};
use crate::{Cost, CostEvent, Profile};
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
    /// How far apart the means may be by chance. It is `None` if each side has only one run.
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
        let noise = noise(spread(base), spread(new)).map(Cost::from_f64);
        let base = mean(base);
        let new = mean(new);
        let status = match (new - base).abs() {
            Cost::ZERO => Status::Unchanged,
            change if noise.is_some_and(|noise| change <= noise) => Status::WithinNoise,
            _ => Status::Changed,
        };
        Change { base, new, noise, status }
    }

    pub fn change(&self) -> Cost {
        self.new - self.base
    }

    /// Returns `None` if the base is zero.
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
    pub event: CostEvent,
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
        check_filter_fields("base", &base, &new, filter)?;
        check_filter_fields("new", &new, &base, filter)?;
        // A saved report does not say which function's file an inlined line belongs to.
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
        let base = runs(base)?;
        let new = runs(new)?;
        Ok(Diff::new(event, &base, &new))
    }

    pub fn new(event: CostEvent, base: &[Run], new: &[Run]) -> Diff {
        let runs = base.len() + new.len();
        let mut by_stable_name: IndexMap<String, FunctionCosts> = IndexMap::default();
        for (index, run) in base.iter().chain(new).enumerate() {
            for (name, cost) in run {
                let function =
                    by_stable_name.entry(stable_name(name).into_owned()).or_insert_with(|| {
                        FunctionCosts { common_name: Some(name), by_run: vec![None; runs] }
                    });
                if function.common_name != Some(name) {
                    function.common_name = None;
                }
                *function.by_run[index].get_or_insert_default() += *cost;
            }
        }
        let mut functions = Vec::new();
        for (stable_name, function) in by_stable_name {
            let name = function.common_name.map_or(stable_name, str::to_owned);
            functions.push((name, function.change(base.len())));
        }
        let rank = |change: &Change| Reverse((change.change().abs(), change.change(), change.new));
        functions.sort_by(|(name, change), (other_name, other)| {
            (rank(change), name).cmp(&(rank(other), other_name))
        });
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

/// One function's self cost in all the runs of both sides.
struct FunctionCosts<'a> {
    /// The function's full name, if it is the same in all runs.
    common_name: Option<&'a str>,
    /// The base runs come first. A run that lacks the function has `None`.
    by_run: Vec<Option<Cost>>,
}

impl FunctionCosts<'_> {
    fn change(&self, base_runs: usize) -> Change {
        let (base, new) = self.by_run.split_at(base_runs);
        let values = |costs: &[Option<Cost>]| -> Vec<Cost> {
            costs.iter().map(|cost| cost.unwrap_or_default()).collect()
        };
        let mut change = Change::between(&values(base), &values(new));
        if change.status == Status::Changed {
            if base.iter().all(Option::is_none) {
                change.status = Status::Added;
            } else if new.iter().all(Option::is_none) {
                change.status = Status::Removed;
            }
        }
        change
    }
}

fn units_of(side: &[Profile]) -> String {
    let units: IndexSet<String> = side.iter().map(Profile::event_names).collect();
    Vec::from_iter(units).join(" in some runs but ")
}

/// Fails if the filter needs a field that a saved report lacks and the other side has. The filter
/// would then select different functions on the two sides, and show a change where there is none.
fn check_filter_fields(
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
