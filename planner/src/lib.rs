//! Plans how to patch the entry and the exits of every function in an x86-64 ELF module, and makes
//! the shared object that holds their stubs. It does no I/O. docs/patching.md explains the method.
//!
//! The steps are `module` and `parts`, which read the file; `survey`, which finds the targets;
//! `grouping` and `body`, which make functions of the parts; `windows`, which chooses where to jump
//! from; and `stub` and `assembly`, which write the code.
//!
//! A [`Plan`] depends only on the file, so it can be cached. [`Plan::link`] gives it addresses.

#![forbid(unsafe_code)]

mod assembly;
mod body;
mod cache;
mod error;
mod grouping;
mod indirect;
mod instruction;
mod landing_pads;
mod link;
mod module;
mod parts;
mod plan;
mod stub;
mod survey;
mod windows;

pub use error::{Error, Reason};
pub use link::{Edit, Linked, Placement, Segment};
pub use plan::{Function, LeftOut, Plan};

/// What a plan may do. It depends on when the code is patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// A signal's handler may throw, so this needs an unwinder that knows of the stubs.
    moves_faulting_instructions: bool,
    /// Then there are no islands, which a thread might be on, and the stubs' code never changes.
    is_removed_later: bool,
    /// No thread can then be in the middle of a window.
    has_one_instruction_per_window: bool,
}

impl Options {
    /// Before the module's code has run, with stubs that the dynamic linker loads.
    pub const AT_LOAD: Options = Options {
        moves_faulting_instructions: true,
        is_removed_later: false,
        has_one_instruction_per_window: false,
    };
    /// While all threads are stopped, and can be moved out of the windows.
    pub const WHILE_STOPPED: Options =
        Options { moves_faulting_instructions: false, is_removed_later: true, ..Options::AT_LOAD };
    /// The same, but signal handlers may have put interrupted fibers aside where we cannot find them.
    pub const WITH_HIDDEN_FIBERS: Options =
        Options { has_one_instruction_per_window: true, ..Options::WHILE_STOPPED };
}

/// A function for [`Plan::of_chosen`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Chosen {
    pub entry: u64,
    /// Without its exits, even a function that switches stacks can be patched.
    pub with_exits: bool,
}
