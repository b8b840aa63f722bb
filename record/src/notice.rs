//! What the recorder has to tell its user. It prints nothing itself: it sends each [`Notice`] to
//! the caller, who chooses the words.

use std::path::PathBuf;
use std::sync::Arc;

/// Something that happened while recording. Names and paths are raw, so escape them for display.
pub enum Notice {
    /// A loaded module's file is gone or was replaced, so its functions cannot be found.
    ModuleMissing { path: PathBuf },
    /// A pattern of functions to drop matched none.
    UnmatchedDrop { pattern: String },
}

/// Where notices go. Clones share one receiver, and any thread may send.
#[derive(Clone)]
pub struct Notices(Arc<dyn Fn(Notice) + Send + Sync>);

impl Notices {
    /// `receiver` is called at once, on the thread that sends.
    pub fn new(receiver: impl Fn(Notice) + Send + Sync + 'static) -> Notices {
        Notices(Arc::new(receiver))
    }

    pub fn send(&self, notice: Notice) {
        (self.0)(notice);
    }
}
