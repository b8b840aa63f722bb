//! Numbers that describe a whole run, and how they differ between the sides.

use funtrace_analysis::diff::{Bar, Change, Status, bar_plot};
use funtrace_analysis::stats::{CONFIDENCE, Spread, noise};
use funtrace_analysis::text::table::{Cell, Table};
use funtrace_analysis::text::{escape, units};
use funtrace_analysis::{Cost, Unit};
use serde_json::{Value, json};

use super::sides::Version;

/// The value of one quantity in one run.
pub struct Reading {
    pub name: String,
    pub unit: Unit,
    pub value: f64,
}

impl Reading {
    pub fn time(name: &str, nanoseconds: f64) -> Reading {
        Reading { name: name.to_owned(), unit: Unit::Nanoseconds, value: nanoseconds.round() }
    }

    pub fn count(name: &str, value: f64) -> Reading {
        Reading { name: name.to_owned(), unit: Unit::Count, value }
    }
}

/// One quantity over all runs. A program's own figure may be too small for a `Cost`, so these are floats.
#[derive(Clone)]
pub struct Figure {
    pub name: String,
    pub unit: Unit,
    pub runs: [Vec<f64>; 2],
}

impl Figure {
    fn means(&self) -> [f64; 2] {
        self.runs.each_ref().map(|runs| Spread::of(runs).mean)
    }

    fn change(&self) -> f64 {
        let [base, new] = self.means();
        new - base
    }

    fn noise(&self) -> Option<f64> {
        noise(Spread::of(&self.runs[0]), Spread::of(&self.runs[1]))
    }

    fn percent_of_base(&self, amount: f64) -> Option<f64> {
        let percent = 100.0 * amount / self.means()[0].abs();
        percent.is_finite().then_some(percent)
    }

    pub fn percent(&self) -> Option<f64> {
        self.percent_of_base(self.change())
    }

    /// The confidence interval of [`Figure::percent`].
    fn interval(&self) -> Option<[f64; 2]> {
        let percent = self.percent()?;
        let noise = self.percent_of_base(self.noise()?)?;
        let can_be_negative = self.runs.iter().flatten().any(|&value| value < 0.0);
        let lowest = if can_be_negative { f64::MIN } else { -100.0 };
        Some([(percent - noise).max(lowest), percent + noise])
    }

    fn status(&self) -> Status {
        match self.change().abs() {
            0.0 => Status::Unchanged,
            change if Some(change) <= self.noise() => Status::WithinNoise,
            _ => Status::Changed,
        }
    }

    pub fn to_change(&self) -> Change {
        let [base, new] =
            self.runs.each_ref().map(|runs| runs.iter().map(|&run| cost(run)).collect::<Vec<_>>());
        Change::between(&base, &new)
    }

    pub fn grew_above(&self, percent: f64) -> bool {
        let is_growth = self.status() == Status::Changed && self.change() > 0.0;
        is_growth && self.percent().is_none_or(|grown| grown > percent)
    }

    /// `+12.0% in wall time, within the noise`.
    pub fn phrase(&self) -> String {
        let percent = self.percent().map_or("growth from zero".to_owned(), units::percent_change);
        match self.status() {
            Status::Unchanged => format!("no change in {}", self.name),
            Status::WithinNoise => format!("{percent} in {}, within the noise", self.name),
            _ => format!("{percent} in {}", self.name),
        }
    }

    pub fn json(&self) -> Value {
        let [base, new] = self.means();
        json!({
            "unit": (self.unit == Unit::Nanoseconds).then_some("ns"),
            "base": base,
            "new": new,
            "change": self.change(),
            "percent": self.percent(),
            "noise": self.noise(),
            "interval": self.interval(),
            "status": self.status().words(),
            "runs": self.runs.each_ref().map(Vec::len),
        })
    }
}

/// The figures of one phase.
pub struct Figures {
    pub phase: &'static str,
    pub all: Vec<Figure>,
    /// Each run's side and readings, in order.
    runs: Vec<(usize, Vec<Reading>)>,
}

impl Figures {
    pub fn new(phase: &'static str) -> Figures {
        Figures { phase, all: Vec::new(), runs: Vec::new() }
    }

    pub fn add(&mut self, side: usize, readings: Vec<Reading>) {
        for Reading { name, unit, value } in &readings {
            let known = self.all.iter().position(|figure| figure.name == *name);
            if known.is_none() {
                self.all.push(Figure { name: name.clone(), unit: *unit, runs: Default::default() });
            }
            let index = known.unwrap_or(self.all.len() - 1);
            self.all[index].runs[side].push(*value);
        }
        self.runs.push((side, readings));
    }

    /// The figures that both sides have.
    fn compared(&self) -> impl Iterator<Item = &Figure> {
        self.all.iter().filter(|figure| figure.runs.iter().all(|runs| !runs.is_empty()))
    }

    pub fn get(&self, name: &str) -> Option<&Figure> {
        self.compared().find(|figure| figure.name == name)
    }

    /// A row for each run, and a column for each figure.
    pub fn csv(&self, versions: [&Version; 2]) -> anyhow::Result<Vec<u8>> {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let text = escape::spreadsheet;
        let names = self.all.iter().map(|figure| figure.name.as_str());
        writer.write_record(["side", "label", "run"].into_iter().chain(names).map(text))?;
        let mut counts = [0, 0];
        for &(side, ref readings) in &self.runs {
            counts[side] += 1;
            let start =
                [versions[side].key, &versions[side].label, &counts[side].to_string()].map(text);
            let values = self.all.iter().map(|figure| {
                let reading = readings.iter().find(|reading| reading.name == figure.name);
                reading.map_or(String::new(), |reading| reading.value.to_string())
            });
            writer.write_record(start.into_iter().chain(values))?;
        }
        Ok(writer.into_inner()?)
    }

    pub fn json(&self) -> Value {
        self.compared().map(|figure| (figure.name.clone(), figure.json())).collect()
    }

    pub fn table(&self) -> Table {
        let has_noise = self.compared().any(|figure| figure.noise().is_some());
        let mut headings =
            ["figure", "base", "new", "change", "percent"].map(String::from).to_vec();
        if has_noise {
            headings.extend([format!("{CONFIDENCE}% interval"), "status".into()]);
        }
        let mut table = Table::new(headings);
        for figure in self.compared() {
            let [base, new] = figure.means().map(|mean| Cell::Cost(cost(mean), figure.unit));
            let change = Cell::Change(cost(figure.change()), figure.unit);
            let percent = figure.percent().map_or(Cell::Empty, Cell::PercentChange);
            let mut cells = vec![Cell::Text(figure.name.clone()), base, new, change, percent];
            if has_noise {
                let ends =
                    figure.interval().map(|ends| ends.map(units::percent_change).join(" to "));
                cells.push(ends.map_or(Cell::Empty, Cell::Text));
                cells.push(Cell::Text(figure.status().words().to_owned()));
            }
            table.push(cells);
        }
        table
    }

    /// Each figure's change in percent, as the figures have no common unit.
    pub fn plot(&self, title: &str, subtitle: &str, is_shown: fn(&str) -> bool) -> String {
        let bar = |figure: &Figure| {
            let [base, new] = figure.means().map(|mean| units::cost(cost(mean), figure.unit));
            let percent = figure.percent()?;
            Some(Bar {
                name: figure.name.clone(),
                value: percent,
                noise: figure.noise().and_then(|noise| figure.percent_of_base(noise)),
                label: format!("{base} → {new} ({})", units::percent_change(percent)),
            })
        };
        let shown = self.compared().filter(|figure| is_shown(&figure.name));
        bar_plot(title, subtitle, &shown.filter_map(bar).collect::<Vec<_>>())
    }
}

/// A value for display. One below 1 keeps the digits that `Cost::from_f64` would round away.
fn cost(value: f64) -> Cost {
    if value.abs() < 1.0
        && let Some(cost) = Cost::parse(format!("{value:.3e}").as_bytes())
    {
        return cost;
    }
    Cost::from_f64(value)
}

#[test]
fn only_growth_beyond_the_noise_counts() {
    let figure = |base: &[f64], new: &[f64]| Figure {
        name: "x".to_owned(),
        unit: Unit::Count,
        runs: [base, new].map(|runs| runs.iter().map(|value| value * 1e-12).collect()),
    };
    let steady = figure(&[99.0, 100.0, 101.0], &[109.0, 110.0, 111.0]);
    assert!(steady.grew_above(5.0) && !steady.grew_above(11.0));
    assert_eq!(steady.interval().unwrap().map(units::percent_change), ["+6.2%", "+13.8%"]);
    let noisy = figure(&[80.0, 100.0, 120.0], &[90.0, 110.0, 130.0]);
    assert!(!noisy.grew_above(5.0));
    assert_eq!(noisy.phrase(), "+10.0% in x, within the noise");
    assert!(!figure(&[2.0, 2.0], &[1.0, 1.0]).grew_above(5.0));
}
