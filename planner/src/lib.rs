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
pub use link::{Edit, Linked, Origin, Placement, Segment};
pub use plan::{Function, LeftOut, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Whether the program's unwinder will know of the stubs. If not, no instruction is moved that
    /// can fault other than on the stack, since the signal's handler might throw.
    pub stubs_have_unwind_info: bool,
}
