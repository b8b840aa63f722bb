//! The words for what the recorder has to tell its user.

use funtrace_analysis::text::escape;
use funtrace_record::{Notice, Notices};

use crate::say;

/// Prints each notice on stderr as it comes.
pub fn printer() -> Notices {
    Notices::new(print)
}

pub fn print(notice: Notice) {
    say(describe(notice));
}

fn describe(notice: Notice) -> String {
    match notice {
        Notice::ModuleMissing { path } => {
            format!("{} is gone or was replaced, so its functions cannot be found", path.display())
        }
        Notice::UnmatchedDrop { pattern } => {
            format!("no function to drop matches {}", escape::terminal(&pattern))
        }
    }
}
