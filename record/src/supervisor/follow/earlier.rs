//! The calls that were already running when we began to follow a process, which it knows nothing of.
//! One of them may be the hang that the user has come for.

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{FollowedCall, Position};
use funtrace_format::ring::{RingExcerpt, RingHeader};

use super::function::LoadedRange;
use super::process::stack_windows;
use super::scanner::Scanner;
use crate::process::Shared;

pub struct EarlierCalls {
    /// The process itself times the calls that begin after this.
    until: Ticks,
    /// For the serial number of each thread that may be in such a call.
    scanners: Vec<(u64, Scanner)>,
}

impl EarlierCalls {
    pub fn new(rings: &[RingHeader], functions: usize, until: Ticks) -> EarlierCalls {
        let scanner = |ring: &RingHeader| Scanner::new(ring.serial, functions, Position::default());
        EarlierCalls {
            until,
            scanners: rings.iter().map(|ring| (ring.serial, scanner(ring))).collect(),
        }
    }

    /// Returns those that are running, and those that have ended since the last time.
    pub fn look(
        &mut self,
        process: &Shared,
        rings: &[RingHeader],
        code: &[LoadedRange],
    ) -> anyhow::Result<Vec<FollowedCall>> {
        let mut calls = Vec::new();
        let is_relevant =
            |call: &FollowedCall| call.start.time < self.until && self.until < call.end.time;
        for (serial, mut scanner) in std::mem::take(&mut self.scanners) {
            let Some(ring) = rings.iter().find(|ring| ring.serial == serial) else { continue };
            if let Some(excerpt) = RingExcerpt::read(process, ring.place, scanner.next_index)? {
                scanner.scan(&excerpt, code, &stack_windows(process));
            }
            calls.extend(scanner.take_calls().into_iter().filter(is_relevant));
            let known = calls.len();
            calls.extend(scanner.running().filter(is_relevant));
            if calls.len() > known && ring.exited().is_none() {
                self.scanners.push((serial, scanner));
            }
        }
        Ok(calls)
    }
}
