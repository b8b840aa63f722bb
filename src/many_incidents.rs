//! `funtrace digest` on more than one trace.

use std::path::PathBuf;
use std::time::SystemTime;

use funtrace_fleet::Inputs;
use funtrace_fleet::groups::{FleetDigest, Tally};
use jiff::{Timestamp, civil, tz};

use crate::options::Symbols;
use crate::progress::Progress;

#[derive(clap::Args)]
#[command(next_help_heading = "For many incidents")]
pub struct TimeRange {
    /// Leave out incidents before TIME: 2026-01-31, 2026-01-31T14:00 (both UTC), RFC 3339, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Leave out incidents at TIME or later
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

impl TimeRange {
    /// Whether the incidents are to be grouped, and not one trace explained.
    pub fn asks_for_groups(&self, inputs: &[PathBuf]) -> bool {
        let is_narrowed = self.since.is_some() || self.until.is_some();
        match inputs {
            [one] => is_narrowed || one.is_dir() || Inputs::is_log(one),
            _ => true,
        }
    }

    pub fn digest(&self, paths: &[PathBuf], symbols: &Symbols) -> anyhow::Result<FleetDigest> {
        if let Some((since, until)) = self.since.zip(self.until) {
            anyhow::ensure!(since < until, "--since {since:.0} is not before --until {until:.0}");
        }
        let progress = Progress::counting_items("incidents read");
        let mut tally = Tally::new(self.since, self.until);
        let inputs = Inputs { paths, search: &symbols.search_for_many()? };
        let warnings = inputs.for_each(&mut |found| {
            progress.advance();
            tally.add(found);
            Ok(())
        })?;
        Ok(FleetDigest::new(tally, warnings))
    }
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let in_utc = || tz::Offset::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let ago = || {
        let duration = humantime::parse_duration(text.trim_end_matches(" ago")).ok()?;
        SystemTime::now().checked_sub(duration)?.try_into().ok()
    };
    (text.parse().ok().or_else(in_utc).or_else(ago))
        .ok_or("expected a date, a time such as 2026-01-31T14:00:00Z, or a duration such as 2h")
}

#[test]
fn a_time_is_absolute_or_counted_back_from_now() {
    let texts =
        ["2026-01-31", "2026-01-31 00:00", "2026-01-31T02:00:00+02:00", "2026-01-31T00:00Z"];
    for text in texts {
        assert_eq!(parse_time(text).unwrap().to_string(), "2026-01-31T00:00:00Z", "{text}");
    }
    let age = Timestamp::now().as_second() - parse_time("2h").unwrap().as_second();
    assert!((7190..=7200).contains(&age), "{age}");
    assert!(parse_time("31/01/2026").is_err() && parse_time("12").is_err());
}
