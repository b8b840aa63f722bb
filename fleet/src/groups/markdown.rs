//! The digest of many incidents as Markdown.

use funtrace_analysis::digest::markdown::{BARS, Page, code, listed, time};
use funtrace_analysis::text::escape::{markdown_code, terminal};
use funtrace_analysis::text::units::{count, counted};

use super::tally::TimeSpan;
use super::traits::{Confinement, Kind};
use super::{FleetDigest, Group};

/// This many digits of a build-id tell it from the others.
const BUILD_ID_DIGITS: usize = 12;

impl FleetDigest {
    /// Shows the `top` groups, and any crashes among the rest.
    pub fn to_markdown(&self, top: usize) -> String {
        let mut page = Page::default();
        page.add(format!("# Digest of {}", counted(self.count, "incident")));
        page.add(self.overview());
        let is_shown = |&(rank, group): &(usize, &Group)| rank <= top || group.kind == "crash";
        let shown: Vec<(usize, &Group)> = (1..).zip(&self.groups).filter(is_shown).collect();
        page.table(
            ["#:", "Cause", "Count:", "Time lost:", "Median:", "Worst:", "Hosts:", "Over time"],
            shown.iter().map(|&(rank, group)| group.row(rank)),
        );
        if shown.len() < self.groups.len() {
            let hidden = counted((self.groups.len() - shown.len()) as u64, "lesser cause");
            page.add(format!("To see {hidden}, raise `--top`."));
        }
        for (rank, group) in shown {
            page.add(format!("## {rank}. {}", code(&group.cause_key)));
            // The paragraph is Markdown already, but comes from a log that anything may have written.
            page.add(terminal(&group.cause));
            let facts = group.facts(self.count - group.count);
            page.add(facts.iter().map(|fact| format!("- {fact}")).collect::<Vec<_>>().join("\n"));
        }
        page.finish(&self.warnings)
    }

    fn overview(&self) -> String {
        let mut text = match self.groups.len() {
            0 => "No incidents were found.".to_owned(),
            causes => {
                let places = [(self.hosts.len(), "host"), (self.builds.len(), "build")];
                let known = places.into_iter().filter(|&(number, _)| number > 0);
                let places: Vec<_> =
                    known.map(|(number, noun)| counted(number as u64, noun)).collect();
                let on = if places.is_empty() { "" } else { " on " };
                let causes = counted(causes as u64, "cause");
                let places = listed(places.into_iter());
                format!("{causes} cost {}{on}{places}{}.", time(self.total_ns), when(self.span))
            }
        };
        if self.left_out > 0 {
            text +=
                &format!(" That leaves out {} at other times.", counted(self.left_out, "incident"));
        }
        text
    }
}

impl Group {
    fn row(&self, rank: usize) -> [String; 8] {
        let mark = if self.new_in_build.is_some() { " **new**" } else { "" };
        [
            rank.to_string(),
            code(&self.cause_key) + mark,
            count(self.count),
            time(self.total_ns),
            time(self.median_ns),
            time(self.max_ns),
            count(self.hosts.len() as u64),
            sparkline(&self.over_time),
        ]
    }

    /// `others` is the number of incidents of other causes.
    fn facts(&self, others: u64) -> Vec<String> {
        let mut facts = Vec::new();
        if let Some(build) = &self.new_in_build {
            facts.push(format!("It is new in build {}: no earlier build had it.", build_id(build)));
        }
        let is_untold = |confinement: &&Confinement| {
            confinement.to.kind != Kind::Build || self.new_in_build.is_none()
        };
        for confinement in self.confined_to.iter().filter(is_untold) {
            facts.push(confinement.sentence(others));
        }
        let on = if self.hosts.is_empty() { "" } else { " on " };
        let hosts = listed(self.hosts.iter().map(|host| code(host)));
        let times = if self.count == 1 { "once".to_owned() } else { counted(self.count, "time") };
        facts.push(format!("It happened {times}{on}{hosts}{}.", when(self.span)));
        let snapshot = self.worst_snapshot.map(|number| format!("snapshot {number} of "));
        facts.push(match &self.worst {
            Some(file) => {
                format!("The worst is in {}{}.", snapshot.unwrap_or_default(), markdown_code(file))
            }
            None => "None of its files is left.".to_owned(),
        });
        facts
    }
}

impl Confinement {
    fn sentence(&self, all_others: u64) -> String {
        let pair = || code(&format!("{}={}", self.to.name, self.to.value));
        let what = match self.to.kind {
            Kind::Host => format!("on host {}", code(&self.to.value)),
            Kind::Build => format!("in build {}", build_id(&self.to.value)),
            Kind::Label => format!("with the label {}", pair()),
            Kind::Note => format!("with the note {}", pair()),
        };
        let elsewhere = match (self.others, all_others) {
            (_, 0) => String::new(),
            (0, _) => ", unlike any other incident".to_owned(),
            (some, all) => format!(", like {} of the {} other incidents", count(some), count(all)),
        };
        format!("It happened only {what}{elsewhere}.")
    }
}

fn build_id(id: &str) -> String {
    code(id.get(..BUILD_ID_DIGITS).unwrap_or(id))
}

/// The end of a sentence, which is empty if no time is known.
fn when(span: TimeSpan) -> String {
    let Some((first, last)) = span.first.zip(span.last) else { return String::new() };
    let [first, last] = [first, last].map(|time| format!("{time:.0}"));
    if first == last { format!(", at {first}") } else { format!(", from {first} to {last}") }
}

/// A bar for each count, and a dot for none.
fn sparkline(counts: &[u64]) -> String {
    let Some(&most) = counts.iter().max().filter(|&&most| most > 0) else { return String::new() };
    let bar = |&count: &u64| match (count * BARS.len() as u64).div_ceil(most) {
        0 => '·',
        height => BARS[height as usize - 1],
    };
    format!("`{}`", counts.iter().map(bar).collect::<String>())
}
