//! From the bytes of a FUNTRACE file to a [`Trace`], and from a `Trace` to JSON, protobuf or text.

pub mod filter;
pub mod names;
pub mod output;
pub mod rebuild;
pub mod recording;
pub mod schedule;
pub mod symbols;
pub mod trace;

pub use recording::{Recording, Selection};
pub use trace::Trace;
