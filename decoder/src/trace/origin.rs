//! When and where a trace was recorded.

use std::time::{Duration, SystemTime};

use super::{Nanos, Trace};

/// What one snapshot says of itself. A text that is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub pid: u64,
    /// When it was taken, on the timeline and by the wall clock.
    pub taken: Nanos,
    pub wall_time: Option<SystemTime>,
    pub host: String,
    /// The executable's, in hex.
    pub build_id: String,
    pub labels: Vec<(String, String)>,
    /// The process had exited with status 0, at the time `taken`.
    pub is_after_clean_exit: bool,
}

impl Origin {
    /// `host db7`, `build-id 9c1f` and `zone=east`, as far as they are known.
    pub fn facts(&self) -> impl Iterator<Item = String> {
        let known = [("host", &self.host), ("build-id", &self.build_id)];
        let known = known.into_iter().filter(|(_, value)| !value.is_empty());
        let labels = self.labels.iter().map(|(key, value)| format!("{key}={value}"));
        known.map(|(name, value)| format!("{name} {value}")).chain(labels)
    }
}

impl Trace {
    /// The wall-clock time of a point on the timeline. It is counted from the nearest snapshot,
    /// because the two clocks drift apart.
    pub fn wall_time(&self, time: Nanos) -> Option<SystemTime> {
        let known =
            self.origins.iter().filter_map(|origin| Some((origin.taken, origin.wall_time?)));
        let (taken, wall_time) = known.min_by_key(|(taken, _)| taken.0.abs_diff(time.0))?;
        let later = wall_time.checked_add(Duration::from_nanos((time - taken).0))?;
        later.checked_sub(Duration::from_nanos((taken - time).0))
    }

    /// The same in RFC 3339, in UTC and to the microsecond.
    pub fn wall_time_text(&self, time: Nanos) -> Option<String> {
        let wall_time = self.wall_time(time).filter(|time| *time >= SystemTime::UNIX_EPOCH)?;
        Some(humantime::format_rfc3339_micros(wall_time).to_string())
    }

    /// The latest origin of a process.
    pub fn origin_of(&self, pid: u64) -> Option<&Origin> {
        self.origins.iter().filter(|origin| origin.pid == pid).max_by_key(|origin| origin.taken)
    }
}
