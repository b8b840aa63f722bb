//! Following a function: finding its calls in the rings as they fill, without holding the program
//! up, and copying what every thread did during one of them.
//!
//! Nothing here decides which calls are worth keeping. That is the job of a [mode](super::modes).

mod calls;
mod capture;
mod function;
mod process;
mod suggestions;
mod thread;

pub use calls::FoundCall;
pub use capture::Capture;
pub use function::FollowedFunction;
pub use process::{FollowedProcess, Loss};
