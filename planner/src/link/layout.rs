//! Where things are in the shared object. An offset in the file is also one in memory.

use funtrace_format::patch::{Descriptor, Store};

use super::{headers, unwind};
use crate::Plan;

pub const PAGE: usize = 4096;
/// The stubs follow the ELF header and the program headers, at the start of a cache line.
pub const CODE: usize = 512;

#[derive(Clone, Copy)]
pub struct Layout {
    /// The second segment starts with the dynamic section.
    pub writable: usize,
    /// The addresses of the entry hook and the return hook.
    pub hooks: usize,
    descriptors: usize,
    /// The third segment starts with the section headers and the tables of names.
    pub read_only: usize,
    pub stores: usize,
    pub eh_frame_hdr: usize,
    pub eh_frame: usize,
    pub eh_frame_end: usize,
    pub size: usize,
}

impl Layout {
    pub fn of(plan: &Plan) -> Layout {
        let functions = plan.functions.len();
        let writable = (CODE + plan.code.len()).next_multiple_of(PAGE);
        let hooks = writable + headers::DYNAMIC_BYTES;
        let descriptors = hooks + 2 * size_of::<u64>();
        let read_only = (descriptors + functions * size_of::<Descriptor>()).next_multiple_of(PAGE);
        let stores = read_only + headers::TABLE_BYTES;
        let eh_frame_hdr = stores + plan.totals.stores as usize * size_of::<Store>();
        let eh_frame = eh_frame_hdr + unwind::index_size(functions);
        let eh_frame_end = eh_frame + unwind::section_size(plan.totals.unwind_bytes);
        let size = eh_frame_end.next_multiple_of(PAGE);
        Layout {
            writable,
            hooks,
            descriptors,
            read_only,
            stores,
            eh_frame_hdr,
            eh_frame,
            eh_frame_end,
            size,
        }
    }

    pub fn descriptor(&self, function: usize) -> usize {
        self.descriptors + function * size_of::<Descriptor>()
    }
}
