//! How long to wait between two readings of the rings.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(50);
const LONGEST: Duration = Duration::from_millis(1);

/// No wait after a busy reading, and a longer one after each idle one.
#[derive(Default)]
pub struct Backoff(Duration);

impl Backoff {
    pub fn next_wait(&mut self, was_busy: bool) -> Duration {
        self.0 = if was_busy { Duration::ZERO } else { (self.0 * 3 / 2).clamp(SHORTEST, LONGEST) };
        self.0
    }
}
