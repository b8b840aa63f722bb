//! The functions of a loaded module that has been patched, as its descriptors list them.

use std::sync::OnceLock;

use funtrace_format::patch::{Descriptor, STATE_OFFSET};
use funtrace_format::patched::PatchedModule;
use funtrace_format::registry::{Place, ProcessMemory};
use zerocopy::{FromZeros, IntoBytes};

/// Bounds what a damaged registry can make us allocate.
const MAX_FUNCTIONS: u64 = 1 << 24;

pub struct PatchedFunctions {
    pub listed: PatchedModule,
    /// The address of each descriptor's function. They are in order.
    entries: OnceLock<Vec<u64>>,
}

impl PatchedFunctions {
    pub fn new(listed: PatchedModule) -> PatchedFunctions {
        PatchedFunctions { listed, entries: OnceLock::new() }
    }

    /// The address of the state of each function that begins within `code`. `process` must be able
    /// to read any address.
    pub fn states_in(
        &self,
        code: std::ops::Range<u64>,
        process: &impl ProcessMemory,
    ) -> impl Iterator<Item = u64> {
        let entries = self.entries.get_or_init(|| self.read_entries(process));
        let [first, end] = [code.start, code.end].map(|at| entries.partition_point(|&it| it < at));
        let descriptors = self.listed.descriptors;
        (first..end)
            .map(move |index| descriptors + (index * size_of::<Descriptor>()) as u64 + STATE_OFFSET)
    }

    fn read_entries(&self, process: &impl ProcessMemory) -> Vec<u64> {
        let count = self.listed.functions.min(MAX_FUNCTIONS) as usize;
        let mut descriptors = vec![Descriptor::new_zeroed(); count];
        process.read(Place::at(self.listed.descriptors), descriptors.as_mut_bytes());
        descriptors.iter().map(Descriptor::function).collect()
    }
}
