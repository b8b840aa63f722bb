//! Choosing which incidents of a storm to save.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

/// A function is new again when this long has passed since it was new.
const MEMORY: Duration = Duration::from_secs(60);
/// A call that takes this many times as long as a typical incident stands out.
const OUTLIER_FACTOR: u32 = 4;
/// A call that takes this many times as long as the slowest is always saved. That limits itself.
const RECORD_FACTOR: u32 = 2;

/// Admits a burst of 50 incidents, and then two a second. Beyond those it admits some that are of
/// a new function, or much slower than the others.
pub struct RateLimit {
    ordinary: Allowance,
    new_functions: Allowance,
    outliers: Allowance,
    /// It has only functions that were admitted lately, so the allowances bound it.
    recent: FxHashMap<String, Recent>,
    skipped: u64,
}

/// The admitted calls of one function.
struct Recent {
    since: Instant,
    /// The last one that was admitted for no merit of its own.
    typical: Duration,
    slowest: Duration,
}

/// Allows `burst` uses at once, and regains one in each `period`.
struct Allowance {
    burst: u32,
    period: Duration,
    /// When all that was used will have been regained.
    full_at: Option<Instant>,
}

impl Allowance {
    fn new(burst: u32, period: Duration) -> Allowance {
        Allowance { burst, period, full_at: None }
    }

    /// `None` if no use is left.
    fn full_after_one_more(&self, now: Instant) -> Option<Instant> {
        let full_at = self.full_at.map_or(now, |time| time.max(now)) + self.period;
        (full_at <= now + self.period * self.burst).then_some(full_at)
    }

    fn take(&mut self, now: Instant) -> bool {
        let full_at = self.full_after_one_more(now);
        self.full_at = full_at.or(self.full_at);
        full_at.is_some()
    }
}

impl Default for RateLimit {
    fn default() -> RateLimit {
        RateLimit {
            ordinary: Allowance::new(50, Duration::from_millis(500)),
            new_functions: Allowance::new(20, Duration::from_secs(2)),
            outliers: Allowance::new(10, Duration::from_secs(2)),
            recent: FxHashMap::default(),
            skipped: 0,
        }
    }
}

impl RateLimit {
    /// Whether any call would be admitted now.
    pub fn has_room(&self, now: Instant) -> bool {
        self.ordinary.full_after_one_more(now).is_some()
    }

    /// Whether to save a call that took `duration`. If not, it is counted as skipped.
    pub fn admit(&mut self, function: &str, duration: Duration, now: Instant) -> bool {
        let is_recent = |recent: &Recent| now.duration_since(recent.since) < MEMORY;
        let is_ordinary = self.ordinary.take(now);
        let is_admitted = match self.recent.get_mut(function).filter(|recent| is_recent(recent)) {
            Some(recent) => {
                let is_admitted = is_ordinary
                    || duration / RECORD_FACTOR > recent.slowest
                    || (duration / OUTLIER_FACTOR > recent.typical && self.outliers.take(now));
                if is_ordinary {
                    recent.typical = duration;
                }
                if is_admitted {
                    recent.slowest = recent.slowest.max(duration);
                }
                is_admitted
            }
            None if is_ordinary || self.new_functions.take(now) => {
                self.recent.retain(|_, recent| is_recent(recent));
                let recent = Recent { since: now, typical: duration, slowest: duration };
                self.recent.insert(function.to_owned(), recent);
                true
            }
            None => false,
        };
        self.skipped += u64::from(!is_admitted);
        is_admitted
    }

    /// How many incidents have not been admitted so far.
    pub fn skipped(&self) -> u64 {
        self.skipped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_burst_passes_and_a_storm_is_thinned_and_counted() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        let mut admit = |at| limit.admit("serve", millis(10), start + millis(at));
        assert_eq!((0..100).filter(|_| admit(0)).count(), 50);
        assert_eq!((1..=10_000).filter(|&at| admit(at)).count(), 20);
        assert_eq!((0..100).filter(|_| admit(3_600_000)).count(), 50);
        assert_eq!(limit.skipped(), 10_200 - 120);
    }

    #[test]
    fn a_new_function_or_a_much_slower_call_passes_in_a_storm() {
        let (mut limit, now) = (RateLimit::default(), Instant::now());
        let mut admit = |function, duration| limit.admit(function, millis(duration), now);
        while admit("serve", 10) {}
        assert!(!admit("serve", 15));
        assert!(admit("serve", 1000));
        assert_eq!((0..100).filter(|_| admit("serve", 900)).count(), 10);
        assert!(admit("serve", 2500));
        assert!(admit("flush", 1) && !admit("flush", 1));
    }

    #[test]
    fn endless_new_functions_are_limited_too_and_forgotten() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        let admit = |&at: &u64| limit.admit(&at.to_string(), millis(at), start + millis(at));
        let admitted = (0..600_000).step_by(10).filter(admit).count();
        assert!((1500..=1570).contains(&admitted), "{admitted}");
        assert!(limit.recent.len() <= 160);
    }
}
