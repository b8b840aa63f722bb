//! What must hold for any bytes. Each check panics if it does not.
//!
//! The fuzzer and the property tests share these.

mod binary;
mod digest;
mod output;
mod storage;
mod timeline;
mod views;

use funtrace_analysis::load::Format;
use funtrace_analysis::{Input, Loader};

pub use binary::check_binary;
pub use digest::check_summary;
pub use storage::{check_storage, gzip, utf16};

/// Checks that an input is either read or refused with an error that names it. This is much quicker
/// than [`check_input`].
pub fn check_reading(bytes: &[u8]) {
    if let Some(Input::Trace(trace, _)) = load(bytes) {
        timeline::check_nesting(&trace);
    }
}

/// Like [`check_reading`], and also checks that every command can show an input that was read.
pub fn check_input(bytes: &[u8]) {
    let Some(input) = load(bytes) else { return };
    if let Input::Trace(trace, _) = &input {
        timeline::check_nesting(trace);
        digest::check_digest(bytes);
        if Format::of(bytes) == Some(Format::Recording) {
            timeline::check_decoding(bytes, trace);
        }
    }
    views::check_views(input.into_profile());
}

fn load(bytes: &[u8]) -> Option<Input> {
    let outcome = Loader { keep_marks: true, ..Loader::default() }.read("in", bytes);
    match outcome {
        Ok(input) => Some(input),
        Err(error) => {
            output::check_error(&error.to_string(), "in");
            None
        }
    }
}
