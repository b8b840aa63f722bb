//! Lets another thread see the progress of a load, get a partial profile, or cancel it.

use std::io::{self, Read};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use funtrace_decoder::trace::Nanos;

use super::Problem;
use crate::Profile;

/// Readers report after this many samples, events or lines.
pub(super) const REPORT_EVERY: u64 = 4096;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// The bytes of the file that have been read, counted before decompression.
    pub bytes_read: u64,
    /// The size of the file, or 0 if it is unknown.
    pub bytes_total: u64,
    pub samples: u64,
    /// What `samples` counts: `sample`, or where a format has none, `event` or `line`.
    pub sample_noun: &'static str,
    /// The time that the samples span, if they have times.
    pub trace_time: Nanos,
}

impl Progress {
    /// From 0 to 1, if the input's size is known.
    pub fn fraction(&self) -> Option<f64> {
        (self.bytes_total > 0).then(|| self.bytes_read as f64 / self.bytes_total as f64)
    }
}

/// Finishes a partial profile on the thread that asked for it.
type MakePartial = Box<dyn FnOnce() -> Profile + Send>;

#[derive(Default)]
pub struct Monitor {
    bytes_read: AtomicU64,
    bytes_total: AtomicU64,
    samples: AtomicU64,
    sample_noun: OnceLock<&'static str>,
    trace_time: AtomicU64,
    cancelled: AtomicBool,
    partial_wanted: AtomicBool,
    partial: Mutex<Option<MakePartial>>,
    last_partial: Mutex<Option<Instant>>,
}

impl Monitor {
    pub fn progress(&self) -> Progress {
        Progress {
            bytes_read: self.bytes_read.load(Relaxed),
            bytes_total: self.bytes_total.load(Relaxed),
            samples: self.samples.load(Relaxed),
            sample_noun: self.sample_noun.get().unwrap_or(&"sample"),
            trace_time: Nanos(self.trace_time.load(Relaxed)),
        }
    }

    /// Ends the load soon, with [`Problem::Cancelled`].
    pub fn cancel(&self) {
        self.cancelled.store(true, Relaxed);
    }

    /// Asks for a profile of what has been read. The reader stops to make it, for a time that grows
    /// with what it has read, so ask less and less often.
    pub fn request_partial(&self) {
        self.partial_wanted.store(true, Relaxed);
    }

    /// The answer to [`Monitor::request_partial`], once it is ready. The caller's thread does
    /// the part of the work that the reader need not stop for.
    pub fn take_partial(&self) -> Option<Profile> {
        let partial = locked(&self.partial).take();
        partial.map(|finish| finish())
    }

    /// When the reader last stopped to make a partial profile.
    pub fn last_partial(&self) -> Option<Instant> {
        *locked(&self.last_partial)
    }

    /// Whether a partial profile was ever asked for.
    pub(super) fn has_partial_requests(&self) -> bool {
        self.partial_wanted.load(Relaxed) || self.last_partial().is_some()
    }

    /// Fails if the load has been cancelled.
    pub(super) fn check(&self) -> Result<(), Problem> {
        if self.cancelled.load(Relaxed) { Err(Problem::Cancelled) } else { Ok(()) }
    }

    /// Publishes progress, calls `partial` if a partial profile is wanted, and fails if the load
    /// has been cancelled.
    pub(super) fn report(
        &self,
        samples: u64,
        time: Nanos,
        partial: impl FnOnce() -> Profile,
    ) -> Result<(), Problem> {
        self.report_later(samples, time, || {
            let profile = partial();
            move || profile
        })
    }

    /// Like [`Monitor::report`], but `copy` only copies what it takes to make the profile later.
    pub(super) fn report_later<Finish: FnOnce() -> Profile + Send + 'static>(
        &self,
        samples: u64,
        time: Nanos,
        copy: impl FnOnce() -> Finish,
    ) -> Result<(), Problem> {
        self.set_samples(samples, time);
        if self.partial_wanted.swap(false, Relaxed) {
            *locked(&self.last_partial) = Some(Instant::now());
            let partial = Box::new(copy());
            *locked(&self.partial) = Some(partial);
        }
        self.check()
    }

    pub(super) fn set_samples(&self, samples: u64, time: Nanos) {
        self.samples.store(samples, Relaxed);
        self.trace_time.store(time.0, Relaxed);
    }

    pub(super) fn set_sample_noun(&self, noun: &'static str) {
        self.sample_noun.get_or_init(|| noun);
    }

    pub(super) fn add_bytes_read(&self, bytes: u64) {
        self.bytes_read.fetch_add(bytes, Relaxed);
    }

    pub(super) fn expect_bytes(&self, bytes: u64) {
        self.bytes_total.fetch_add(bytes, Relaxed);
    }

    /// Wraps `source` so that its bytes are counted, and reading fails after a cancellation.
    pub(super) fn watch<R: Read>(&self, source: R) -> impl Read {
        MonitoredReader { source, monitor: self }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct MonitoredReader<'a, R> {
    source: R,
    monitor: &'a Monitor,
}

impl<R: Read> Read for MonitoredReader<'_, R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.monitor.check().map_err(io::Error::other)?;
        let bytes = self.source.read(out)?;
        self.monitor.add_bytes_read(bytes as u64);
        Ok(bytes)
    }
}
