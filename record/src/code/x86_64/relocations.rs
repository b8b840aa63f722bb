//! The relocations that compilers use for calls, for functions' addresses and in XRay's map.

use object::elf::{self, RelocationType};

use crate::code::Site;
use crate::code::relocatable::Reference;

/// The dynamic relocation that adds the module's load address to its addend.
pub const RELATIVE_RELOCATION: RelocationType = elf::R_X86_64_RELATIVE;

/// Applies a relocation to the field at the start of `bytes`. One of any other kind is of no
/// interest to us, and is skipped. Fails if the field does not fit in `bytes`.
pub fn relocate(kind: RelocationType, reference: &Reference, bytes: &mut [u8]) -> Option<()> {
    let &Reference { field, symbol, got_entry, addend } = reference;
    let (value, size) = match kind {
        elf::R_X86_64_PC64 => (symbol.wrapping_sub(field), 8),
        elf::R_X86_64_PC32 | elf::R_X86_64_PLT32 => (symbol.wrapping_sub(field), 4),
        elf::R_X86_64_GOTPCREL | elf::R_X86_64_GOTPCRELX | elf::R_X86_64_REX_GOTPCRELX => {
            (got_entry.wrapping_sub(field), 4)
        }
        elf::R_X86_64_32 | elf::R_X86_64_32S => (symbol, 4),
        _ => return Some(()),
    };
    let value = value.wrapping_add_signed(addend).to_le_bytes();
    bytes.get_mut(..size)?.copy_from_slice(&value[..size]);
    Some(())
}

/// The file offset of the field that a linker would fill in at this site. A sled has none.
pub fn relocated_field(site: &Site) -> Option<usize> {
    // Every call and jump that we know ends with its 32-bit displacement.
    Some(site.file_offset + site.on.len().checked_sub(size_of::<u32>())?)
}
