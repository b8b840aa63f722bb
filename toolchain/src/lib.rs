//! What a compiler must be told to build a traced program.

mod compiler;
pub mod files;
mod flags;
mod invocation;
mod link;
pub mod package;
pub mod response;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

pub use compiler::{Compiler, Family};
pub use flags::{Build, Mode, is_gprof_flag};
pub use invocation::{Input, Invocation, Language, Product, Stage};
pub use link::{Link, LinkFlags};
