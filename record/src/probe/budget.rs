//! Keeps the probing thread within its share of a CPU.

use std::time::{Duration, Instant};

use rustix::time::ClockId;

/// Probing uses at most this share of a core, and may save up this many seconds of it.
const SHARE: f64 = 0.02;
const BURST: f64 = 0.1;

pub struct Budget {
    /// In seconds of CPU time.
    balance: f64,
    updated: Instant,
    used: Duration,
}

impl Budget {
    pub fn new() -> Budget {
        Budget { balance: BURST, updated: Instant::now(), used: Duration::ZERO }
    }

    pub fn is_low(&self) -> bool {
        self.present_balance() < BURST * 0.75
    }

    /// What is left is then kept for looks, and no census begins.
    pub fn is_nearly_spent(&self) -> bool {
        self.present_balance() < BURST * 0.4
    }

    /// How many times rarer looks should be, so that later calls get some too.
    pub fn thrift(&self) -> u32 {
        match (self.is_low(), self.is_nearly_spent()) {
            (_, true) => 8,
            (true, _) => 3,
            _ => 1,
        }
    }

    fn present_balance(&self) -> f64 {
        (self.balance + self.updated.elapsed().as_secs_f64() * SHARE).min(BURST)
    }

    /// Pays for the CPU time that this thread has used since the last call. Returns how long to rest.
    pub fn charge(&mut self) -> Duration {
        let used = super::clock::read(ClockId::ThreadCPUTime);
        let balance = self.present_balance() - (used - self.used).as_secs_f64();
        *self = Budget { balance, updated: Instant::now(), used };
        Duration::from_secs_f64((-balance).max(0.0) / SHARE)
    }
}
