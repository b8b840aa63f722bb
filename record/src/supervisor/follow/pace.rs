//! How soon to look at a process again.
//!
//! A slow call must be captured before its events are overwritten. But no call can become slow in
//! less than its threshold, so we need to look closely only while one is overdue.

use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::follow::FollowedCall;

use super::counter::Wishes;
use super::overdue::until_next_look;

// The times are in nanoseconds.
const MIN_WAIT: u64 = 250_000;
const MAX_WAIT: u64 = 50_000_000;
/// Threads that we scan are read at least this often, since we must see each of their events.
const MAX_WAIT_WHILE_SCANNING: u64 = 1_000_000;
/// No thread logs events faster than this.
const MIN_TIME_PER_EVENT: u64 = 10;
/// We look again before a ring has filled by this fraction at its present rate.
const FILL_FRACTION: u64 = 8;
/// The longest wait for an idle process is this, or this for each process, whichever is more.
const MAX_IDLE_WAIT: u64 = 10_000_000;
const MAX_IDLE_WAIT_PER_PROCESS: u64 = 1_000_000;

#[derive(Default)]
pub struct Pace {
    look: Ticks,
    /// The ticks between the last two looks.
    interval: u64,
    pub last_activity: Ticks,
    /// The largest part of a ring that was filled in that time.
    filled: f64,
    /// The slots in the smallest ring, or 0.
    capacity: u64,
    is_scanning: bool,
    /// In ticks after `look`.
    wait: u64,
    ticks_per_nano: f64,
}

impl Pace {
    pub fn begin_look(&mut self, now: Ticks) {
        let last_activity = if self.look == Ticks(0) { now } else { self.last_activity };
        let interval = now.since(self.look);
        *self = Pace { look: now, interval, last_activity, ..Pace::default() };
    }

    pub fn add_ring(&mut self, new_slots: u64, capacity: u64, is_scanned: bool) {
        if new_slots > 0 {
            self.last_activity = self.look;
        }
        self.filled = self.filled.max(new_slots as f64 / capacity as f64);
        self.capacity = if self.capacity == 0 { capacity } else { self.capacity.min(capacity) };
        self.is_scanning |= is_scanned;
    }

    pub fn end_look(&mut self, running: &[FollowedCall], wishes: &Wishes, ticks_per_second: u64) {
        self.ticks_per_nano = ticks_per_second as f64 / NANOS_PER_SECOND as f64;
        let close_wait = self.close_wait();
        if self.is_scanning {
            let is_filling_fast = self.filled * FILL_FRACTION as f64 >= 1.0;
            let wait = close_wait.min(self.ticks(MAX_WAIT_WHILE_SCANNING));
            self.wait = if is_filling_fast { 0 } else { wait };
            return;
        }
        let until_slow = |call: &FollowedCall| {
            let elapsed = self.look.since(call.start.time);
            // A call that has hung for long is unlikely to end at any given moment.
            until_next_look(elapsed, wishes.slow_ticks[call.function as usize]).max(elapsed / 100)
        };
        let of_new_calls = wishes.slow_ticks.map(|slow_ticks| until_next_look(0, slow_ticks));
        let soonest = running.iter().map(until_slow).chain(of_new_calls).min().unwrap_or(0);
        self.wait = soonest.max(close_wait).min(self.ticks(MAX_WAIT));
    }

    /// The ticks in which the rings cannot lose much.
    fn close_wait(&self) -> u64 {
        let at_full_speed = self.capacity.saturating_mul(MIN_TIME_PER_EVENT);
        let at_full_speed = self.ticks(at_full_speed.max(MAX_WAIT_WHILE_SCANNING));
        // Dividing by zero gives the largest number.
        let at_present_speed = self.interval as f64 / (self.filled * FILL_FRACTION as f64);
        (at_present_speed as u64).min(at_full_speed).max(self.ticks(MIN_WAIT))
    }

    fn ticks(&self, nanos: u64) -> u64 {
        (nanos as f64 * self.ticks_per_nano) as u64
    }

    /// When to look next, given how many processes there are to look at.
    pub fn next_look(&self, processes: usize) -> Ticks {
        let longest = MAX_IDLE_WAIT.max(processes as u64 * MAX_IDLE_WAIT_PER_PROCESS);
        let idle_wait = (self.look.since(self.last_activity) / 8).min(self.ticks(longest));
        Ticks(self.look.0 + self.wait.max(idle_wait))
    }
}

#[cfg(test)]
mod tests {
    use funtrace_format::follow::{FOLLOWED, Position};

    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// The wait after a look at 1 s, where a tick is a nanosecond and the ring has 2^18 slots.
    fn wait(threshold: u64, new_slots: u64, running_for: Option<u64>) -> u64 {
        let mut slow_ticks = [u64::MAX; FOLLOWED];
        slow_ticks[0] = threshold;
        let now = 1000 * MILLISECOND;
        let running = running_for.map(|elapsed| FollowedCall {
            start: Position { time: Ticks(now - elapsed), index: 0 },
            ..FollowedCall::default()
        });
        let mut pace = Pace::default();
        pace.begin_look(Ticks(now - 10 * MILLISECOND));
        pace.begin_look(Ticks(now));
        pace.add_ring(new_slots, 1 << 18, false);
        let wishes = Wishes { follower: 1, follows_rounds: false, slow_ticks };
        pace.end_look(running.as_slice(), &wishes, NANOS_PER_SECOND);
        pace.next_look(1).0 - now
    }

    #[test]
    fn we_look_closely_only_while_a_call_is_overdue() {
        let threshold = 30 * MILLISECOND;
        assert_eq!(wait(threshold, 100, None), threshold / 2);
        assert_eq!(wait(threshold, 100, Some(10 * MILLISECOND)), 5 * MILLISECOND);
        assert_eq!(wait(threshold, 100, Some(40 * MILLISECOND)), MIN_TIME_PER_EVENT << 18);
        assert_eq!(wait(threshold, 1 << 18, Some(40 * MILLISECOND)), 10 * MILLISECOND / 8);
        assert_eq!(wait(threshold, 100, Some(900 * MILLISECOND)), 9 * MILLISECOND);
    }
}
