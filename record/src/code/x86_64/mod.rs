//! All that the analysis of code knows about x86-64. Another CPU's folder must export the same names.

mod arguments;
pub mod copies;
mod hook_calls;
mod instruction;
mod naked;
mod relocations;

pub use arguments::FirstArguments;
pub use hook_calls::{ENTRY_HOOK_REACH, hook_site};
pub use instruction::{Instruction, disassemble, possible_addresses};
pub use naked::{Filler, naked_entry_hook};
pub use relocations::{RELATIVE_RELOCATION, relocate, relocated_field};
