//! Whether the traced calls or the probing tell a frame's cause best, and the words that follow.

use super::compare::Change;
use super::explain::{Cause, Finding};
use super::probed::{Doing, Probed};
use crate::digest::threads::Activity;

/// Probing that saw less than this share of a frame may have missed the cause.
const LEADING_SHARE: f64 = 0.25;

impl Cause {
    /// Whether the traced calls are of too little of the frame to be trusted over probing.
    pub fn is_mostly_lost(&self) -> bool {
        self.lost_ns > self.time_ns / 2
    }

    /// What was probed, if that comes before the findings.
    pub fn leading_probe(&self) -> Option<&Probed> {
        let probed = self.probed.as_ref()?;
        let Some(first) = self.findings.first() else { return Some(probed) };
        let names_calls =
            !first.path.is_empty() || matches!(first.change, Change::MoreCalls { .. });
        // Traced calls are exact, and tell how running code or many short waits differ from usual.
        let calls_say_more = names_calls
            && !self.is_mostly_lost()
            && first.change != Change::WaitingForCpu
            && (probed.main().doing.is_computing() || probed.main().is_repeated)
            && probed.chain.len() == 1;
        let saw_enough = probed.seen_ns as f64 >= self.time_ns as f64 * LEADING_SHARE;
        (saw_enough && !calls_say_more).then_some(probed)
    }

    /// Whether probing saw more of the main thing than the first finding tells.
    pub fn probe_adds_detail(&self) -> bool {
        let Some(main) = self.probed.as_ref().map(Probed::main) else { return false };
        let place = &main.place;
        let is_new = |function: &str| !self.findings.iter().any(|finding| finding.names(function));
        main.doing != Doing::Running
            || (place.samples.is_some()
                && (place.library_call.is_some()
                    || place.own_function().is_some_and(is_new)
                    || place.callees.iter().any(|(callee, _)| is_new(callee))))
    }

    /// Whether a wait for a CPU comes first, and the traced calls show what it held up.
    pub fn has_finding_behind_cpu_wait(&self) -> bool {
        let (Some(probed), Some(first)) = (&self.probed, self.findings.first()) else {
            return false;
        };
        let has_samples = probed.chain[0].parts.iter().any(|part| part.place.samples.is_some());
        probed.main().doing.is_cpu_wait()
            && first.change != Change::WaitingForCpu
            && (!has_samples || !first.path.is_empty())
    }

    /// Sets `kind` and `key`.
    pub fn classify(&mut self) {
        let first = self.findings.first();
        let saw_enough = |it: &&Probed| it.seen_ns as f64 >= self.time_ns as f64 * LEADING_SHARE;
        (self.kind, self.key) = match (self.probed.as_ref().filter(saw_enough), first) {
            (Some(probed), _) => {
                let is_plain = probed.main().doing == Doing::Running || probed.main().is_repeated;
                let by_calls =
                    first.filter(|_| is_plain && self.leading_probe().is_none()).map(Finding::kind);
                let traced = first.and_then(Finding::innermost);
                (by_calls.unwrap_or_else(|| probed.kind().to_owned()), probed.key(traced))
            }
            // One incident of a cause may be probed and the next not, so running code has one key.
            (None, Some(finding)) if finding.state == Activity::Running => {
                (finding.kind(), format!("running {}", finding.innermost().unwrap_or_default()))
            }
            (None, Some(finding)) if finding.change == Change::WaitingForCpu => {
                (finding.kind(), finding.kind())
            }
            (None, Some(finding)) => (finding.kind(), finding.cause_key()),
            (None, None) => ("unexplained".to_owned(), String::new()),
        };
    }
}

impl Finding {
    fn innermost(&self) -> Option<&str> {
        self.hot_spot.as_ref().map(|spot| &spot.name).or(self.path.last()).map(String::as_str)
    }

    fn names(&self, function: &str) -> bool {
        self.path
            .iter()
            .chain(self.hot_spot.as_ref().map(|spot| &spot.name))
            .any(|it| it == function)
    }
}
