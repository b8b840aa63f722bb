//! A digest as Markdown, ready to paste into an issue.

mod session;
mod timeline;

use funtrace_decoder::names::joined_with_and;
use funtrace_decoder::trace::Nanos;
use serde_json::Value;

use super::stacks::{Share, Stacks};
use super::summary::Identity;
use super::threads::Activity;
use super::track::ThreadName;
use super::{Body, Digest};
use crate::text::escape::{markdown_code, shorten};
use crate::text::{escape, units};

/// A C++ name can run to thousands of characters. The JSON has them whole.
const MAX_NAME_WIDTH: usize = 100;
/// The steps of a sparkline.
pub const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

impl Digest {
    pub fn to_markdown(&self) -> String {
        let mut page = Page::default();
        page.add(format!("# Digest of {}", code(&self.input)));
        match &self.body {
            Body::Timeline(timeline) => timeline::write(&mut page, timeline),
            Body::Session(session) => session::write(&mut page, session),
        }
        if let Some(stacks) = &self.stacks {
            write_stacks(&mut page, stacks);
        }
        page.finish(&self.warnings)
    }
}

#[derive(Default)]
pub struct Page {
    blocks: Vec<String>,
}

impl Page {
    pub fn add(&mut self, block: impl Into<String>) {
        self.blocks.push(block.into());
    }

    /// The whole text, which ends with the warnings.
    pub fn finish(mut self, warnings: &[String]) -> String {
        if !warnings.is_empty() {
            self.add("## Warnings");
            let items = warnings.iter().map(|warning| format!("- {}", escape::markdown(warning)));
            self.add(items.collect::<Vec<_>>().join("\n"));
        }
        self.blocks.join("\n\n") + "\n"
    }

    /// The cells are Markdown already. A heading that ends in `:` aligns right, and empty columns are left out.
    pub fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let rows: Vec<[String; N]> = rows.into_iter().collect();
        let shown: Vec<usize> =
            (0..N).filter(|&column| rows.iter().any(|row| !row[column].is_empty())).collect();
        let line = |cells: &[String; N]| {
            let cells: Vec<String> =
                shown.iter().map(|&column| cells[column].replace('|', "\\|")).collect();
            format!("| {} |", cells.join(" | "))
        };
        let titles = headings.map(|heading| heading.trim_end_matches(':').to_owned());
        let rules =
            headings.map(|heading| if heading.ends_with(':') { "---:" } else { "---" }.to_owned());
        if !shown.is_empty() {
            self.add(
                [&titles, &rules].into_iter().chain(&rows).map(line).collect::<Vec<_>>().join("\n"),
            );
        }
    }
}

fn write_stacks(page: &mut Page, stacks: &Stacks) {
    page.add("## Sampled stacks");
    let samples = units::counted(stacks.samples.round() as u64, "sample");
    let truncated = units::percent(stacks.truncated_percent);
    page.add(format!("{samples}, {truncated} of them truncated. Totals leave out the functions that every complete stack has."));
    let row = |share: &Share| [units::percent(share.percent), code(&share.name)];
    page.table(["Self:", "Function"], stacks.by_self.iter().map(row));
    page.table(["Total:", "Function"], stacks.by_total.iter().map(row));
}

pub fn code(name: &str) -> String {
    markdown_code(&shorten(name, MAX_NAME_WIDTH))
}

pub fn time(nanos: u64) -> String {
    units::time(Nanos(nanos))
}

fn millis(millis: f64) -> String {
    time((millis * 1e6).round() as u64)
}

pub fn thread(thread: &ThreadName) -> String {
    match (thread.name.as_str(), thread.tid) {
        ("", Some(tid)) => tid.to_string(),
        (name, Some(tid)) => format!("{} ({tid})", code(name)),
        (name, None) => code(name),
    }
}

pub fn activity(activity: Activity) -> &'static str {
    match activity {
        Activity::Running => "running",
        Activity::Asleep => "asleep",
        Activity::Uninterruptible => "asleep uninterruptibly (usually for a disk)",
        Activity::Stopped => "stopped by a signal or a debugger",
        Activity::WaitingForCpu => "waiting for a CPU",
        Activity::Waiting => "waiting",
        Activity::Unknown => "",
    }
}

/// `a, b and c`, or the first few and how many more.
pub fn listed(items: impl ExactSizeIterator<Item = String>) -> String {
    const MAX_LISTED: usize = 5;
    let more = items.len().saturating_sub(MAX_LISTED) as u64;
    let mut items: Vec<String> = items.take(MAX_LISTED).collect();
    if more > 0 {
        items.push(format!("{} more", units::count(more)));
    }
    joined_with_and(&items)
}

fn or_blank<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map(show).unwrap_or_default()
}

fn value(value: &Value) -> String {
    let plain = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    match value.as_object().filter(|members| !members.is_empty()) {
        Some(members) => {
            let settings =
                members.iter().map(|(name, value)| code(&format!("{name}={}", plain(value))));
            settings.collect::<Vec<_>>().join(" ")
        }
        None => code(&plain(value)),
    }
}

fn identity(identity: &Identity) -> impl Iterator<Item = String> {
    identity.iter().map(|(field, stated)| format!("{field} {}", value(stated)))
}
