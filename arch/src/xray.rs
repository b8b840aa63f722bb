//! The sleds that clang's XRay leaves at the entries and exits of functions. A sled is a run of
//! no-ops with room for a call.

use zerocopy::FromBytes;

pub use crate::cpu::sled::{CODE_BYTES, Patch};

/// The section that lists a module's sleds.
pub const MAP_SECTION: &str = "xray_instr_map";

#[derive(FromBytes)]
#[repr(C)]
struct Record {
    /// Each of these two counts from its own address.
    sled: u64,
    function: u64,
    kind: u8,
    _always_instrument: u8,
    version: u8,
    _padding: [u8; 13],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SledKind {
    Entry,
    Return,
    TailCall,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sled {
    pub address: u64,
    pub function: u64,
    pub kind: SledKind,
}

/// The sleds listed by a map that lies at `map_address`, as clang 11 and later write it.
pub fn sleds(map: &[u8], map_address: u64) -> impl Iterator<Item = Sled> + Clone {
    map.chunks_exact(size_of::<Record>()).enumerate().filter_map(move |(index, bytes)| {
        let record = Record::read_from_bytes(bytes).ok().filter(|record| record.version == 2)?;
        let here = map_address.wrapping_add((index * size_of::<Record>()) as u64);
        let kind = match record.kind {
            0 | 3 => SledKind::Entry,
            1 => SledKind::Return,
            2 => SledKind::TailCall,
            _ => return None,
        };
        let function = here.wrapping_add(size_of::<u64>() as u64).wrapping_add(record.function);
        Some(Sled { address: here.wrapping_add(record.sled), function, kind })
    })
}
