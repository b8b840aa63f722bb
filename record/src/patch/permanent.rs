//! The modules that a process loaded at start-up, which nothing can unload.

use funtrace_format::registry::{Place, ProcessMemory};
use zerocopy::{FromBytes, IntoBytes};

use crate::code::Loaded;

/// Bounds every walk through the process's memory, which may hold anything.
const MAX_ITEMS: usize = 1 << 14;

const DT_NULL: u64 = 0;
const DT_DEBUG: u64 = 21;

#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct ProgramHeader {
    kind: u32,
    _flags: u32,
    _file_offset: u64,
    address: u64,
    _rest: [u64; 4],
}

/// `struct r_debug` of `<link.h>`, which the dynamic linker keeps for debuggers.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct LinkerState {
    _version: u64,
    first_module: u64,
    _breakpoint_and_state: [u64; 2],
    linker_bias: u64,
}

/// The public part of `struct link_map`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
struct LinkMap {
    bias: u64,
    _name: u64,
    dynamic_section: u64,
    next: u64,
}

pub struct PermanentModules {
    /// The address of the executable's first instruction.
    pub entry_point: u64,
    /// The address of each one's dynamic section.
    dynamic_sections: Vec<u64>,
}

impl PermanentModules {
    pub fn find(process: &impl ProcessMemory, auxiliary_vector: &[u8]) -> PermanentModules {
        let value = |key| {
            let pairs = auxiliary_vector.chunks(size_of::<[u64; 2]>());
            let mut pairs = pairs.filter_map(|pair| <[u64; 2]>::read_from_bytes(pair).ok());
            pairs.find(|pair| pair[0] == key).map_or(0, |pair| pair[1])
        };
        let linker = linker_state(process, value(libc::AT_PHDR), value(libc::AT_PHNUM));
        let listed = linker.and_then(|linker| listed_before_linker(process, &linker));
        PermanentModules {
            entry_point: value(libc::AT_ENTRY),
            dynamic_sections: listed.unwrap_or_default(),
        }
    }

    pub fn contains(&self, module: &Loaded) -> bool {
        module.addresses.contains(&self.entry_point)
            || module.dynamic_section().is_some_and(|own| self.has_dynamic_section(own))
    }

    pub fn has_dynamic_section(&self, address: u64) -> bool {
        self.dynamic_sections.contains(&address)
    }
}

/// The items of an array in the process, as far as they can be read.
fn array<T: FromBytes + IntoBytes>(
    process: &impl ProcessMemory,
    address: u64,
) -> impl Iterator<Item = T> {
    let first = Place::at(address);
    (0..MAX_ITEMS).map_while(move |index| process.get(first.plus(index * size_of::<T>())))
}

/// The executable's dynamic section points to it. A static program has none.
fn linker_state(process: &impl ProcessMemory, headers: u64, count: u64) -> Option<LinkerState> {
    let all: Vec<ProgramHeader> = array(process, headers).take(count as usize).collect();
    let address_of = |kind| Some(all.iter().find(|header| header.kind == kind)?.address);
    let bias = headers.wrapping_sub(address_of(libc::PT_PHDR)?);
    let dynamic = array::<[u64; 2]>(process, address_of(libc::PT_DYNAMIC)?.wrapping_add(bias));
    let [_, address] =
        dynamic.take_while(|&[tag, _]| tag != DT_NULL).find(|&[tag, _]| tag == DT_DEBUG)?;
    process.get(Place::at(address))
}

/// `dlopen` adds to the end of the dynamic linker's list, so all that comes before the linker itself
/// is from start-up: the executable, what is preloaded, the libraries that it names, and as a rule
/// those that they name. That part of the list never changes, so it can be read at any time.
fn listed_before_linker(process: &impl ProcessMemory, linker: &LinkerState) -> Option<Vec<u64>> {
    let mut dynamic_sections = Vec::new();
    let mut address = linker.first_module;
    while dynamic_sections.len() < MAX_ITEMS {
        let module: LinkMap = process.get(Place::at(address))?;
        if module.bias == linker.linker_bias {
            return Some(dynamic_sections);
        }
        dynamic_sections.push(module.dynamic_section);
        address = module.next;
    }
    None
}
