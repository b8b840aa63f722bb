//! Prints notices on a thread of their own, so that a stderr which nobody reads holds nothing up.

use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use funtrace_decoder::parallel::thread_builder;
use funtrace_record::{Notice, Notices};
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::notices;

/// While this many notices are waiting, further ones are dropped.
const MAX_WAITING: usize = 1000;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

pub struct BackgroundPrinter {
    /// `None` ends the thread.
    queue: SyncSender<Option<Notice>>,
    /// It is closed when the thread ends.
    ended: Receiver<()>,
}

impl BackgroundPrinter {
    pub fn start() -> anyhow::Result<BackgroundPrinter> {
        let (queue, waiting) = mpsc::sync_channel(MAX_WAITING);
        let (alive, ended) = mpsc::channel::<()>();
        // The thread must not take the signals that the supervisor will block and read.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let thread = thread_builder()?.spawn(move || {
            waiting.iter().map_while(|notice| notice).for_each(notices::print);
            drop(alive);
        });
        mask.thread_set_mask()?;
        thread?;
        Ok(BackgroundPrinter { queue, ended })
    }

    pub fn notices(&self) -> Notices {
        let queue = self.queue.clone();
        Notices::new(move |notice| drop(queue.try_send(Some(notice))))
    }
}

impl Drop for BackgroundPrinter {
    fn drop(&mut self) {
        let _ = self.queue.try_send(None);
        let _ = self.ended.recv_timeout(FLUSH_TIMEOUT);
    }
}
