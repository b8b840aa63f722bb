//! What was seen during one call. It is complete only after a last look at the threads, which the
//! probing thread takes while the capture goes on.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::schedule::TimeWindow;

use super::history::History;
use super::naming::Seen;
use super::{Requests, Shared, lock};

/// The probing thread can hang in a read of a process's memory.
const LAST_LOOK_TIMEOUT: Duration = Duration::from_millis(200);

/// A part of the history, which is copied out once.
pub struct Excerpt {
    pid: u32,
    pub window: TimeWindow,
    seen: OnceLock<Seen>,
}

impl Excerpt {
    pub fn new(pid: u32, window: TimeWindow) -> Excerpt {
        Excerpt { pid, window, seen: OnceLock::new() }
    }

    pub fn take(&self, history: &Mutex<History>) -> &Seen {
        self.seen.get_or_init(|| {
            let history = lock(history);
            let missing = history.missing.iter().cloned().collect();
            Seen { threads: history.excerpt(self.pid, self.window), missing }
        })
    }
}

/// It is empty by default, as for a call that was not probed.
#[derive(Default)]
pub struct Probed(Option<(Arc<Excerpt>, Arc<Shared>)>);

impl Probed {
    pub(super) fn new(excerpt: Arc<Excerpt>, shared: Arc<Shared>) -> Probed {
        Probed(Some((excerpt, shared)))
    }

    /// As [`Seen::write`], once the last look has been taken.
    pub fn write(&self, out: &mut Vec<u8>) -> Result<(), OutOfMemory> {
        let Some((excerpt, shared)) = &self.0 else { return Ok(()) };
        let is_pending = |it: &mut Requests| excerpt.seen.get().is_none() && !it.is_closed;
        let requests = lock(&shared.requests);
        drop(shared.changed.wait_timeout_while(requests, LAST_LOOK_TIMEOUT, is_pending));
        excerpt.take(&shared.history).write(out)
    }
}
