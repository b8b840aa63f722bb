//! From the bytes of a FUNTRACE file to a [`Trace`], and from a `Trace` to JSON, protobuf or text.

mod cache;
pub mod filter;
pub mod names;
pub mod output;
pub mod parallel;
pub mod parked;
pub mod probe;
pub mod rebuild;
pub mod recording;
#[cfg(test)]
mod seeded;
pub mod state_filter;
pub mod sums;
pub mod symbols;
pub mod thread_states;
pub mod trace;

pub use recording::{Recording, Selection};
/// Another name for [`thread_states`].
pub use thread_states as schedule;
pub use trace::Trace;
