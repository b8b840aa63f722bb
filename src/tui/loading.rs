//! Loading in the background, with previews of what has been read.

use std::path::PathBuf;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use funtrace_analysis::load::Progress;
use funtrace_analysis::{CallTree, Loader};
use funtrace_decoder::parallel::thread_builder;

use super::Message;

const MIN_PREVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// After a preview, the load runs undisturbed for this many times what the preview cost.
const INTERVAL_PER_COST: u32 = 16;
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Dropping it cancels the load, without waiting for it.
pub struct Loading {
    loader: Arc<Loader>,
    /// Alive while the load runs.
    running: Weak<()>,
    sender: Sender<Message>,
    /// `None` while a preview is under way.
    next_preview: Option<Instant>,
}

impl Loading {
    pub fn start(input: PathBuf, loader: Loader, sender: Sender<Message>) -> io::Result<Loading> {
        let loader = Arc::new(loader);
        let running = Arc::new(());
        let loading = Loading {
            loader: loader.clone(),
            running: Arc::downgrade(&running),
            sender: sender.clone(),
            next_preview: Some(Instant::now()),
        };
        thread_builder()?.spawn(move || {
            let input = loader.load_sum(&[input]);
            drop(running);
            let tree = input.map(|mut profile| {
                let left_out = profile.left_out_line();
                profile.warnings.extend(left_out);
                CallTree::new(profile)
            });
            let _ = sender.send(Message::Loaded(tree));
        })?;
        Ok(loading)
    }

    pub fn progress(&self) -> Progress {
        self.loader.monitor.progress()
    }

    pub fn preview_if_due(&mut self) {
        if self.next_preview.take_if(|due| *due <= Instant::now()).is_none() {
            return;
        }
        let loader = self.loader.clone();
        let running = self.running.clone();
        let sender = self.sender.clone();
        loader.monitor.request_partial();
        let preview = move || {
            while running.strong_count() > 0 {
                if let Some(profile) = loader.monitor.take_partial() {
                    let _ = sender.send(Message::Preview(CallTree::new(profile)));
                    return;
                }
                thread::sleep(POLL_INTERVAL);
            }
        };
        // Without a thread for it, there are no previews.
        let _ = thread_builder().and_then(|thread| thread.spawn(preview));
    }

    /// Sets the time of the next preview by what this one cost, from the reader's pause until now.
    pub fn preview_shown(&mut self) {
        let cost = self.loader.monitor.last_partial().map(|begun| begun.elapsed());
        self.next_preview = Some(Instant::now() + interval_after(cost.unwrap_or_default()));
    }
}

impl Drop for Loading {
    fn drop(&mut self) {
        self.loader.monitor.cancel();
    }
}

fn interval_after(cost: Duration) -> Duration {
    MIN_PREVIEW_INTERVAL.max(cost * INTERVAL_PER_COST)
}
