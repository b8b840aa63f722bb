//! One process's rings, scanned for the followed function.

use std::sync::atomic::Ordering::Relaxed;

use funtrace_format::clock::Ticks;
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::slot::WINDOWS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::calls::FoundCall;
use super::function::{CodeRange, FollowedFunction};
use super::thread::FollowedThread;
use crate::process::Shared;

/// A ring is filling fast if one scan finds this fraction of it new.
const BUSY_FRACTION: u64 = 8;

#[derive(Default)]
pub struct FollowedProcess {
    /// By serial number.
    pub(super) threads: FxHashMap<u64, FollowedThread>,
    /// The latest end of a thread whose ring has since been freed.
    pub(super) last_freed_exit: Ticks,
    module_table: Vec<u8>,
    /// Where `module_table` puts the function.
    code: Vec<CodeRange>,
    last_scan: Ticks,
    /// Kept for its memory.
    excerpt: RingExcerpt,
}

/// What one scan of the rings found.
#[derive(Default)]
pub struct Scan {
    pub calls: Vec<FoundCall>,
    pub losses: Vec<Loss>,
    /// The function ended with a jump to another, whose time is then not its own.
    pub has_tail_call: bool,
    /// A ring is filling fast, so the next scan should not wait.
    pub is_busy: bool,
}

/// Events were overwritten before they were scanned.
pub struct Loss {
    /// The longest that a call which was missed or cut short can be.
    pub ticks: u64,
    /// How large a ring would have avoided it.
    pub slots_needed: u64,
}

impl FollowedProcess {
    /// Reads the events since the last scan. With `is_last`, calls that are still running count too.
    pub fn scan(
        &mut self,
        process: &Shared,
        function: &mut FollowedFunction,
        is_last: bool,
    ) -> anyhow::Result<Scan> {
        let mut scan = Scan::default();
        let Some(header) = process.current_header() else { return Ok(scan) };
        let rings: Vec<_> = header
            .read_rings(process)?
            .into_iter()
            .filter_map(|place| RingHeader::read(process, place))
            .collect();
        self.forget_freed_threads(&rings);
        let unread_since = std::mem::replace(&mut self.last_scan, process.now());
        for ring in rings {
            let thread = self
                .threads
                .entry(ring.serial)
                .or_insert_with(|| FollowedThread::new(&ring, header.started));
            // A thread moves to another ring when it changes its size.
            thread.place = ring.place;
            thread.exited = ring.exited();
            if ring.head.load(Relaxed) > thread.next_index
                && self.excerpt.read_into(process, ring.place, thread.next_index)?
            {
                // These are read after the slots, so they cover all code and stacks in those.
                let module_table = process.modules()?;
                let windows =
                    process.current_header().map_or([0; WINDOWS], |header| header.windows());
                if module_table != self.module_table {
                    self.code = function.locate(&module_table, unread_since, process.pid);
                    self.module_table = module_table;
                }
                scan.has_tail_call |= thread.scan(&self.excerpt, &self.code, &windows);
                scan.is_busy |= self.excerpt.slots.len() as u64 * BUSY_FRACTION >= ring.capacity();
            }
            if is_last {
                thread.finder.finish(ring.exited().unwrap_or(process.now()));
            }
            let findings = thread.finder.take_findings();
            scan.calls.extend(findings.calls);
            scan.losses.extend(findings.losses.iter().map(|span| Loss {
                ticks: span.ticks(),
                slots_needed: span.slots() + ring.capacity(),
            }));
        }
        Ok(scan)
    }

    fn forget_freed_threads(&mut self, rings: &[RingHeader]) {
        let listed: FxHashSet<u64> = rings.iter().map(|ring| ring.serial).collect();
        for (_, thread) in self.threads.extract_if(|serial, _| !listed.contains(serial)) {
            self.last_freed_exit = self.last_freed_exit.max(thread.exited.unwrap_or_default());
        }
    }
}
