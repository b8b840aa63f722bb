//! Giving hooks to the plain modules of a program that we start.
//!
//! Before a module's code runs, its process asks for [orders](funtrace_format::patch_orders). We
//! plan the module, write its stubs as a shared object for a free place near it, and answer with
//! the jumps that lead there.

mod choice;
mod folder;
mod modules;
mod orders;
mod plans;
mod refusal;
mod room;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};

use funtrace_decoder::parallel::thread_builder;
use funtrace_format::patch_orders::{
    Answer, COVERS_EVERYTHING, READY, Request, SIGN_OF_LIFE_PERIOD, STILL_WORKING,
};
use rustc_hash::FxHashSet;
use zerocopy::IntoBytes;

use crate::process::Shared;
use crate::{Notice, Notices};
pub use choice::{Choice, Programs, is_language_runtime};
use folder::ObjectFolder;
pub use folder::is_stub_object;
pub(crate) use modules::{OpenModule, changes, is_ours_or_the_linker, open_modules};
pub(crate) use plans::hash;
pub use plans::{Plans, missing_functions};
pub use refusal::{Refusal, has_hooks, refusal};
pub(crate) use room::Room;

/// A build or a script may start any number of programs. This many notices say enough.
const MAX_NOTICES: usize = 8;

/// What patching has to tell.
pub enum PatchNotice {
    /// A program is starting with this many of its functions and its libraries' patched.
    Patched { program: PathBuf, libraries: usize, functions: usize, left_out: usize },
    /// A module runs without hooks.
    NotPatched { module: PathBuf, error: anyhow::Error },
}

/// Answers the requests of any number of processes.
#[derive(Clone)]
pub struct Patching(Arc<Inner>);

struct Inner {
    choice: Choice,
    plans: Plans,
    folder: ObjectFolder,
    /// The modules that a notice has been sent about.
    reported: Mutex<FxHashSet<PathBuf>>,
    notices: Notices,
}

impl Patching {
    /// Plans and stubs are kept under `cache`, from which the program must be able to load code.
    pub fn new(choice: Choice, cache: &Path, notices: Notices) -> anyhow::Result<Patching> {
        Ok(Patching(Arc::new(Inner {
            choice,
            plans: Plans::new(cache),
            folder: ObjectFolder::create(cache)?,
            reported: Mutex::default(),
            notices,
        })))
    }

    /// Returns at once, since planning a large library takes seconds. Without an answer, the
    /// process goes on unpatched.
    pub(crate) fn answer(&self, pid: u32, request: Request, stream: UnixStream, living: &[Shared]) {
        self.0.folder.remove_unused(living);
        let (sender, receiver) = mpsc::channel();
        let inner = self.0.clone();
        let work = move || drop(sender.send(inner.prepare(pid, &request)));
        let started = thread_builder()
            .and_then(|new| new.spawn(work))
            .and_then(|_| thread_builder()?.spawn(move || send_when_ready(stream, &receiver)));
        if let Err(error) = started {
            self.0.report_failure(pid, anyhow::Error::new(error).context("cannot start a thread"));
        }
    }

    /// Deletes the files of the stubs. The processes that have loaded them need them no more.
    pub(crate) fn finish(&self) {
        self.0.folder.remove();
    }
}

/// An answer with its orders.
struct Reply {
    covers: u64,
    orders: Vec<u8>,
}

impl Inner {
    fn prepare(&self, pid: u32, request: &Request) -> Reply {
        self.write_orders(pid, request).unwrap_or_else(|error| {
            self.report_failure(pid, error);
            Reply { covers: COVERS_EVERYTHING, orders: Vec::new() }
        })
    }

    fn report_failure(&self, pid: u32, error: anyhow::Error) {
        let path = format!("/proc/{pid}/exe");
        let module = std::fs::read_link(&path).unwrap_or(path.into());
        self.report(&module.clone(), PatchNotice::NotPatched { module, error });
    }

    fn report(&self, module: &Path, notice: PatchNotice) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.len() < MAX_NOTICES && reported.insert(module.to_owned()) {
            self.notices.send(Notice::Patch(notice));
        }
    }
}

fn send_when_ready(mut stream: UnixStream, reply: &mpsc::Receiver<Reply>) -> std::io::Result<()> {
    loop {
        match reply.recv_timeout(SIGN_OF_LIFE_PERIOD) {
            Ok(Reply { covers, orders }) => {
                let answer = Answer { covers, length: orders.len() as u64 };
                stream.write_all(&[&[READY], answer.as_bytes()].concat())?;
                return stream.write_all(&orders);
            }
            Err(RecvTimeoutError::Timeout) => stream.write_all(&[STILL_WORKING])?,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}
