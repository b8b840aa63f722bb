//! What a compiler must be told to build a traced program.

mod compiler;
pub mod files;
mod flags;
mod invocation;
mod link;
pub mod package;
mod path;
pub mod response;

pub use compiler::{Compiler, Family};
pub use flags::{Build, Mode};
pub use invocation::{Input, Invocation, Language, Product, Stage};
pub use link::{Link, LinkFlags};
pub use path::{find_program, is_executable};
