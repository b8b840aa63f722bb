//! Starts rayon's workers, as many as the process has room for.
//!
//! Left to itself, rayon panics if one of its threads cannot be started, as under `RLIMIT_NPROC`,
//! `pids.max` or `RLIMIT_AS`.

use std::sync::{LazyLock, mpsc};
use std::{env, io, iter, mem, thread};

use memmap2::MmapMut;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

/// A thread is started only while this much address space is left, because one that gets its stack
/// but not its signal stack aborts the process.
const ROOM_FOR_A_THREAD: usize = 16 << 20;

/// Call this before using rayon. If no worker can be started, the calling thread does the work.
///
/// It is not done once at start-up, because `funtrace run` must leave the room for threads to the
/// traced program for as long as it can.
pub fn prepare() {
    static HAS_WORKERS: LazyLock<bool> = LazyLock::new(start_workers);
    if rayon::current_thread_index().is_none() && !*HAS_WORKERS {
        // The thread stays a member of this pool for good.
        mem::forget(ThreadPoolBuilder::new().num_threads(1).use_current_thread().build());
    }
}

/// A builder for one more thread, unless the address space is nearly used up.
pub fn thread_builder() -> io::Result<thread::Builder> {
    MmapMut::map_anon(ROOM_FOR_A_THREAD).map(|_| thread::Builder::new())
}

/// Rayon has one attempt at its global pool, so the threads are started first and then handed to it.
fn start_workers() -> bool {
    let mut threads: Vec<_> = iter::from_fn(start_waiting_thread).take(wanted_workers()).collect();
    if threads.is_empty() {
        return false;
    }
    let pool = ThreadPoolBuilder::new().num_threads(threads.len()).spawn_handler(|worker| {
        let thread = threads.pop().ok_or(io::ErrorKind::WouldBlock)?;
        thread.send(worker).map_err(|_| io::ErrorKind::BrokenPipe.into())
    });
    // This fails only if there is a global pool already.
    let _ = pool.build_global();
    true
}

fn start_waiting_thread() -> Option<mpsc::Sender<ThreadBuilder>> {
    let (sender, receiver) = mpsc::channel();
    thread_builder().ok()?.spawn(move || receiver.recv().map(ThreadBuilder::run)).ok()?;
    Some(sender)
}

fn wanted_workers() -> usize {
    let chosen = env::var("RAYON_NUM_THREADS").ok().and_then(|count| count.parse().ok());
    let cores = || thread::available_parallelism().map_or(1, usize::from);
    chosen.filter(|&count| count > 0).unwrap_or_else(cores)
}
