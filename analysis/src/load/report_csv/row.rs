//! What a report's headings and rows mean.

use funtrace_decoder::trace::Nanos;
use rustc_hash::FxHashMap;

use super::number::parse_number;
use crate::load::{check_event_count, quoted};
use crate::profile::{Frame, Latencies, Thread};
use crate::stats::Percentiles;
use crate::text::escape::from_spreadsheet;
use crate::{Cost, CostEvent, Profile};

/// The columns that say what a row is.
pub const KEYS: [&str; 5] = ["function", "file", "line", "module", "thread"];
const LATENCIES: [&str; 4] = ["p50", "p90", "p99", "max"];

pub struct Header {
    /// The headings as they are written. Reports that were joined with `cat` repeat them.
    headings: Vec<String>,
    /// The position of each heading. The keys are in lower case, except for an event's name.
    columns: FxHashMap<String, usize>,
    /// The events that have a `self:EVENT` column.
    other_events: Vec<String>,
    /// The heading of the first self cost. It is `self`, unless every cost column names its event.
    first_cost: String,
    has_decimal_comma: bool,
    /// The sum of the `first_cost` column over the rows so far.
    sum: Cost,
    rows: usize,
}

impl Header {
    pub fn new(headings: Vec<String>, has_decimal_comma: bool) -> Result<Header, String> {
        let mut columns = FxHashMap::default();
        let mut other_events = Vec::new();
        for (column, heading) in headings.iter().enumerate() {
            let heading = heading.trim();
            let (measure, suffix) = heading.split_at(heading.find(':').unwrap_or(heading.len()));
            let name = measure.to_lowercase() + suffix;
            columns.entry(name).or_insert_with_key(|name| {
                other_events.extend(name.strip_prefix("self:").map(str::to_owned));
                column
            });
        }
        check_event_count(other_events.len() + 1)?;
        let first_cost = match other_events.first() {
            Some(event) if !columns.contains_key("self") => format!("self:{event}"),
            _ => "self".to_owned(),
        };
        Ok(Header {
            headings,
            columns,
            other_events,
            first_cost,
            has_decimal_comma,
            sum: Cost::ZERO,
            rows: 0,
        })
    }

    pub fn add_row(&mut self, fields: &[String], profile: &mut Profile) -> Result<(), String> {
        if fields.iter().skip(self.headings.len()).any(|field| !field.trim().is_empty()) {
            return Err("there are more fields than headings".to_owned());
        }
        let row = Row { header: self, fields };
        // The rows of a callee tree repeat costs that their functions' own rows hold.
        if fields == self.headings || row.number("depth")?.is_some_and(|depth| !depth.is_zero()) {
            return Ok(());
        }
        let self_cost = row.number(&self.first_cost)?;
        let self_cost = self_cost.ok_or_else(|| {
            format!("there is nothing under {}", quoted(self.first_cost.as_bytes()))
        })?;
        if row.is_a_sum(self_cost) {
            return Ok(());
        }
        row.add_to(profile)?;
        self.sum += self_cost;
        self.rows += 1;
        check_event_count(profile.events().len())
    }

    pub fn finish(self, profile: &mut Profile) {
        profile.is_report = true;
        if profile.events().len() == 0 {
            profile.add_event(self.default_event());
        } else if self.has("self") && !self.has("event") && !self.is_timeline() {
            let warning = "it has no `event` column, so its costs are taken for samples";
            profile.warnings.push(warning.to_owned());
        }
    }

    fn has(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    fn is_timeline(&self) -> bool {
        LATENCIES.iter().any(|column| self.has(column))
    }

    fn default_event(&self) -> &'static str {
        if self.is_timeline() { CostEvent::TIME } else { CostEvent::SAMPLES }
    }
}

struct Row<'a> {
    header: &'a Header,
    fields: &'a [String],
}

impl Row<'_> {
    fn text(&self, column: &str) -> &str {
        let field = self.header.columns.get(column).and_then(|&column| self.fields.get(column));
        field.map_or("", |field| from_spreadsheet(field))
    }

    fn number(&self, column: &str) -> Result<Option<Cost>, String> {
        let text = self.text(column).trim();
        let number = parse_number(text, self.header.has_decimal_comma);
        if number.is_none() && !text.is_empty() {
            let (column, text) = (quoted(column.as_bytes()), quoted(text.as_bytes()));
            return Err(format!("expected a number under {column}, found {text}"));
        }
        Ok(number)
    }

    fn count(&self, column: &str) -> Result<Option<u64>, String> {
        Ok(self.number(column)?.map(Cost::to_u64))
    }

    /// Whether it is a sum that was added in a spreadsheet.
    fn is_a_sum(&self, self_cost: Cost) -> bool {
        let Header { rows, sum, .. } = *self.header;
        if rows < 2 || !self.text("event").trim().is_empty() {
            return false;
        }
        let key = KEYS.iter().find(|key| self.header.has(key));
        let label = key.map_or("", |key| self.text(key)).trim().to_lowercase();
        let is_labelled = ["total", "sum", "grand total"].contains(&&*label);
        // `report` never leaves `event` empty. If that column exists, this row is not one of ours,
        // and either the label or the value is enough evidence.
        match self.header.has("event") {
            true => self_cost == sum || is_labelled,
            false => self_cost == sum && (is_labelled || label.is_empty()),
        }
    }

    fn add_to(&self, profile: &mut Profile) -> Result<(), String> {
        let [function, file, module] =
            ["function", "file", "module"].map(|key| profile.names.intern(self.text(key)));
        let line = self.count("line")?.map_or(0, |line| line.try_into().unwrap_or(0));
        let frame = profile.add_frame(Frame { function, module, function_file: file, file, line });
        let thread = profile.add_thread(Thread { name: self.text("thread").to_owned(), tid: None });
        let node = profile.add_node(thread, None, frame);

        let first = self.header.has("self").then(|| match self.text("event").trim() {
            "" => self.header.default_event(),
            name => name,
        });
        // A column that repeats the first event's costs must not double them.
        let others = self.header.other_events.iter().filter(|event| Some(event.as_str()) != first);
        let others = others.map(|event| (event.as_str(), format!(":{event}")));
        for (event, suffix) in first.map(|first| (first, String::new())).into_iter().chain(others) {
            let event = profile.add_event(event);
            let self_cost = self.number(&format!("self{suffix}"))?.unwrap_or_default();
            let total = self.number(&format!("total{suffix}"))?.unwrap_or(self_cost);
            profile.add_cost(node, event, self_cost);
            *profile.total_corrections.entry((thread, frame, event)).or_default() +=
                total - self_cost;
        }
        if let Some(calls) = self.count("calls")? {
            profile.add_calls(node, calls);
        }
        if let Some(latencies) = self.latencies()? {
            profile.latencies.entry((thread, frame)).or_default().merge(latencies);
        }
        if self.text("note") == "culled" {
            profile.culled.insert(function);
        }
        Ok(())
    }

    fn latencies(&self) -> Result<Option<Latencies>, String> {
        let untimed = self.count("untimed")?;
        if !self.header.is_timeline() || (self.header.has("untimed") && untimed.is_none()) {
            return Ok(None);
        }
        let [p50, p90, p99, max] =
            LATENCIES.map(|column| self.count(column).map(|count| count.map(Nanos)));
        let percentiles = match (p50?, p90?, p99?, max?) {
            (Some(p50), Some(p90), Some(p99), Some(max)) => {
                Some(Percentiles { p50, p90, p99, max })
            }
            _ => None,
        };
        let untimed = untimed.unwrap_or(0);
        let has_timed_calls = percentiles.is_some() || self.count("calls")? > Some(untimed);
        let summaries = Vec::from_iter(has_timed_calls.then_some(percentiles));
        Ok(Some(Latencies { untimed, summaries, ..Latencies::default() }))
    }
}
