//! Following functions: learning of their slow calls without holding the program up, and copying
//! what every thread did during one of them.
//!
//! As a rule the process times the calls itself, and we read a few words (`counter`). Where it
//! cannot, as with an older runtime or with fibers, we find the calls among its events (`scanner`).
//!
//! Nothing here decides which calls are worth keeping. That is the job of a [mode](super::modes).

mod calls;
mod capture;
mod counter;
mod earlier;
mod follower;
mod function;
mod histogram;
mod overdue;
mod pace;
mod parked;
mod process;
mod scanner;
mod show;
mod suggestions;
mod typical;

pub use capture::Capture;
pub use counter::ensure_not_followed;
pub use follower::{Follower, Thoroughness};
pub use function::FollowedFunction;
pub use histogram::Histogram;
pub use scanner::Loss;
pub use show::{Show, Shows};
