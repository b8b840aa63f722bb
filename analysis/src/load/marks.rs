//! The marks of a Chrome trace: its instants, counters and GPU batches.

use funtrace_decoder::trace::{FunctionId, Nanos};

use crate::profile::{Name, Names};

/// Each list is in time order. A `thread` is a position in the trace's `threads`.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub names: Names,
    pub instants: Vec<Instant>,
    pub counters: Vec<Counter>,
    pub batches: Vec<Batch>,
    /// Whether another tool than `funtrace decode` wrote the Chrome trace.
    pub is_foreign: bool,
    /// The text of `systemTraceEvents`.
    pub system_trace: String,
    /// The nanoseconds to add to a time to get the time that the file states. This is 0 unless the
    /// file's times are negative or do not fit in 64 bits.
    pub time_origin: i128,
}

/// An `i` or `I` event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instant {
    pub time: Nanos,
    pub thread: u32,
    pub name: Name,
    /// The number of the presented frame, from `args.present`.
    pub present: Option<i64>,
}

/// One number among the `args` of a `C` event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Counter {
    pub time: Nanos,
    pub thread: u32,
    pub name: Name,
    /// Its key in `args`.
    pub series: Name,
    pub value: f64,
}

/// A slice that has `args.batch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batch {
    pub start: Nanos,
    pub end: Nanos,
    pub thread: u32,
    pub function: FunctionId,
    pub batch: i64,
}
