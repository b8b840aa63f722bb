//! Changing a process's code by whole pages. They are prepared while it runs, so that little is
//! left to do while it is stopped.

use std::io;

use funtrace_arch::PAGE_SIZE;
use funtrace_format::patch_orders::Change;
use funtrace_format::registry::{Place, ProcessMemory};

use crate::process::Live;

const PAGE: u64 = PAGE_SIZE as u64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Patch,
    Restore,
}

pub struct Rewrite {
    runs: Vec<Run>,
    /// How many of the changes it makes. The others did not find their old bytes.
    pub changes: usize,
}

/// Neighbouring pages.
struct Run {
    address: u64,
    bytes: Vec<u8>,
    /// Shows whether the same module is still there.
    witness: Change,
}

impl Rewrite {
    pub fn prepare(live: &Live, mut changes: Vec<Change>, direction: Direction) -> Rewrite {
        let first_page = |change: &Change| change.address / PAGE;
        let last_page =
            |change: &Change| (change.address + change.original().len() as u64 - 1) / PAGE;
        changes.retain(|change| !change.original().is_empty());
        changes.sort_unstable_by_key(|change| change.address);
        let mut rewrite = Rewrite { runs: Vec::new(), changes: 0 };
        for changes in changes.chunk_by(|one, next| first_page(next) <= last_page(one) + 1) {
            let address = first_page(&changes[0]) * PAGE;
            let end = changes.iter().map(last_page).max().unwrap_or_default() * PAGE + PAGE;
            let mut bytes = vec![0; (end - address) as usize];
            if live.read(Place::at(address), &mut bytes).is_none() {
                continue;
            }
            let mut witness = None;
            for change in changes {
                let (old, new) = match direction {
                    Direction::Patch => (change.original(), change.patched()),
                    Direction::Restore => (change.patched(), change.original()),
                };
                let place = &mut bytes[(change.address - address) as usize..][..old.len()];
                if place == old {
                    place.copy_from_slice(new);
                    witness.get_or_insert(*change);
                    rewrite.changes += 1;
                }
            }
            rewrite.runs.extend(witness.map(|witness| Run { address, bytes, witness }));
        }
        rewrite
    }

    /// Has the kernel give the process its own copy of each page now, which is most of the cost of
    /// a first write. That is safe only for modules that cannot be unloaded meanwhile.
    pub fn copy_pages(&self, live: &Live, is_permanent: impl Fn(u64) -> bool) {
        for run in self.runs.iter().filter(|run| is_permanent(run.witness.address)) {
            for page in (run.address..).step_by(PAGE_SIZE).take(run.bytes.len() / PAGE_SIZE) {
                let _ = live.get::<u8>(Place::at(page)).map(|byte| live.write(page, &[byte]));
            }
        }
    }

    /// Forgets the pages of the modules that have gone, and returns whether there were any. The
    /// process must be stopped.
    pub fn drop_unloaded(&mut self, live: &Live) -> bool {
        let count = self.runs.len();
        self.runs.retain(|Run { witness, .. }| {
            let mut found = witness.original().to_vec();
            live.read(Place::at(witness.address), &mut found).is_some()
                && [witness.original(), witness.patched()].contains(&&found[..])
        });
        self.runs.len() < count
    }

    pub fn write(&self, live: &Live) -> io::Result<()> {
        self.runs.iter().try_for_each(|run| live.write(run.address, &run.bytes))
    }
}
