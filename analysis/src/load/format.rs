//! Telling the kinds of input apart by how they start.

use funtrace_decoder::recording::is_recording;

use super::{callgrind, chrome, collapsed, perf, report_csv, runs};

pub const KNOWN_FORMATS: &str = "a FUNTRACE file, Chrome trace JSON, collapsed stacks, perf.data, \
                                 callgrind output or a report's CSV";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Recording,
    Perf,
    /// What `funtrace sample` writes.
    Runs,
    Chrome,
    Callgrind,
    Csv {
        delimiter: u8,
    },
    /// Collapsed stacks have no signature, so any other text is taken for them.
    Collapsed,
}

impl Format {
    /// Recognises an input by its first bytes, once it has been decompressed and decoded.
    pub fn of(head: &[u8]) -> Option<Format> {
        let text = head.trim_ascii_start();
        if is_recording(head) {
            Some(Format::Recording)
        } else if perf::recognises(head) {
            Some(Format::Perf)
        } else if runs::recognises(text) {
            Some(Format::Runs)
        } else if chrome::recognises(text) {
            Some(Format::Chrome)
        } else if callgrind::recognises(text) {
            Some(Format::Callgrind)
        } else if let Some(delimiter) = report_csv::delimiter(text) {
            Some(Format::Csv { delimiter })
        } else if text[..text.len().min(1024)].contains(&0) && !collapsed::starts_with_stack(text) {
            None
        } else {
            Some(Format::Collapsed)
        }
    }

    pub fn is_text(self) -> bool {
        !matches!(self, Format::Recording | Format::Perf)
    }
}

/// Whether `head` starts one of the binary formats, which must not be decoded as text.
pub fn is_binary(head: &[u8]) -> bool {
    is_recording(head) || perf::recognises(head)
}
