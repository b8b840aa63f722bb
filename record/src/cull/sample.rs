//! A sum of the recent calls in some of a process's rings.

use funtrace_decoder::rebuild::{Callee, CulledFunctions, Naming, Rebuilder, Step};
use funtrace_decoder::trace::{FunctionId, Nanos};
use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::registry::RegistryHeader;
use funtrace_format::ring::RingExcerpt;
use rustc_hash::FxHashMap;

use super::Patcher;
use super::policy::Usages;

#[derive(Default)]
pub struct Sample {
    pub usages: Usages,
    /// The address of each function, by id.
    pub starts: Vec<u64>,
    callees: FxHashMap<u64, Callee>,
}

impl Sample {
    fn callee(&mut self, patcher: &Patcher, address: u64) -> Callee {
        if let Some(&known) = self.callees.get(&address) {
            return known;
        }
        let start = patcher
            .code
            .function_at(address)
            .map(|(loaded, function)| loaded.address(function.start));
        let callee = match start.filter(|&start| start != address) {
            Some(start) => self.callee(patcher, start),
            None => {
                self.starts.push(address);
                Callee { id: FunctionId(self.starts.len() as u32 - 1), naming: Naming::None }
            }
        };
        *self.callees.entry(address).or_insert(callee)
    }

    pub fn add(
        &mut self,
        patcher: &Patcher,
        header: &RegistryHeader,
        excerpt: &RingExcerpt,
        weight: f64,
    ) {
        let nanos_per_tick = NANOS_PER_SECOND as f64 / header.rate() as f64;
        let nanos =
            |time: Ticks| Nanos((time.since(header.started) as f64 * nanos_per_tick) as u64);
        let none = CulledFunctions::default();
        let mut rebuilder = Rebuilder::new(&none, self.callee(patcher, 0), excerpt.slots.len() / 2);
        for event in excerpt.events(&header.windows()) {
            let callee = self.callee(patcher, event.address);
            rebuilder.step(&Step {
                kind: event.kind,
                callee,
                stack: event.stack,
                time: nanos(event.time),
            });
        }
        rebuilder.end_stretch(nanos(excerpt.until));
        self.usages.add(&rebuilder.finish(), weight);
    }
}
