//! Writing to the code of a running process. [`CodeWriter`] is the only way to do that.
//!
//! A write to an address whose module has just been unloaded would corrupt whatever took its place.
//! So code is written only in two kinds of module:
//!
//! - One that was loaded at start-up, and so stays.
//! - One whose destructor calls the runtime, however it is unloaded. The runtime holds it back while
//!   we have a lease, for at most a little longer than [`CODE_LEASE`]. The kernel sees to it that we
//!   write nothing after the lease has run out, even if we are stopped meanwhile.

mod deadline;
mod permanent;

use std::fs::File;
use std::io;
use std::sync::atomic::{Ordering, fence};

use anyhow::Context;
use funtrace_format::link::CODE_LEASE;
use funtrace_format::modules::segments;
use funtrace_format::patch::STATE_CULLED;
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};

use crate::code::{Function, Loaded};
use crate::process::{self, Live};
use deadline::Deadline;
pub(crate) use permanent::PermanentModules;

/// A change to some bytes of code. It is made only if they are exactly `old`, and so not under a
/// breakpoint. Only the bytes that differ are written.
pub struct Edit {
    pub address: u64,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Written,
    /// Some or all of the edits remain, and may be tried again. The module is being loaded or
    /// unloaded, another funtrace is writing, or the lease ran out.
    Postponed,
}

pub struct CodeWriter {
    /// It keeps to the memory that it was opened on, whatever `exec` or a new owner does to the pid.
    live: Live,
    registry: Place,
    /// What a module's table of entry points holds while its destructor is yet to call the runtime.
    unload_observer: u64,
    /// The address of the word that the runtime's `on_unload` looks at.
    lease_word: u64,
    permanent: PermanentModules,
    /// The process's folder in `/proc`. A lock on it keeps two tools from sharing the one lease.
    folder: File,
}

impl CodeWriter {
    /// `live` must be open for patching, and `header` be that of its registry.
    pub fn new(pid: u32, live: Live, header: &RegistryHeader) -> io::Result<CodeWriter> {
        Ok(CodeWriter {
            registry: header.place,
            unload_observer: header.unload_observer,
            lease_word: header.code_lease,
            permanent: PermanentModules::find(&live, &live.auxiliary_vector()?),
            folder: File::open(format!("/proc/{pid}"))?,
            live,
        })
    }

    pub fn memory(&self) -> &Live {
        &self.live
    }

    /// Some kernels let nobody write to code. The test is to write the program's first byte over itself.
    pub fn check_permission(&self) -> anyhow::Result<()> {
        let address = self.permanent.entry_point;
        let Some(byte) = self.read::<[u8; 1]>(address) else { return Ok(()) };
        self.unless_ended(self.live.write(address, &byte))
            .context("the kernel does not allow writing to a process's code")
    }

    /// Whether there is a safe way to write to this module.
    pub fn supports(&self, module: &Loaded) -> bool {
        self.permanent.contains(module)
            || (self.unload_observer != 0 && module.unload_entry().is_some())
    }

    /// Whether a write is worth trying now.
    pub fn is_ready(&self, module: &Loaded) -> bool {
        module.patched.is_some()
            || self.permanent.contains(module)
            || self.will_report_unloading(module)
    }

    /// Makes edits, which must lie in the module that has this segment, if that is safe at present.
    pub fn write(&self, module: &Loaded, edits: &[Edit]) -> anyhow::Result<Outcome> {
        let outcome = if self.permanent.contains(module) {
            self.apply(edits).map(|()| Outcome::Written)
        } else {
            self.write_under_lease(module, edits)
        };
        let outcome = outcome.or_else(|error| {
            self.unless_ended(Err(error))?;
            io::Result::Ok(Outcome::Postponed)
        });
        outcome.context("cannot write to the process's code")
    }

    /// Whether a function of a patched module was itself patched.
    pub fn can_mark_culled(&self, module: &Loaded, function: &Function) -> bool {
        !self.states(module, function).is_empty()
    }

    /// Has these functions of a patched module take out their own hooks, when they next run. That
    /// writes only to the data of their stubs, which are never unloaded.
    pub fn mark_culled<'a>(
        &self,
        module: &Loaded,
        functions: impl Iterator<Item = &'a Function>,
    ) -> anyhow::Result<Outcome> {
        let mut states = functions.flat_map(|function| self.states(module, function));
        let written = states.try_for_each(|state| self.live.write(state, &[STATE_CULLED]));
        self.unless_ended(written).context("cannot write to the process's stubs")?;
        Ok(Outcome::Written)
    }

    /// As a rule there is one. But a cold part, or an entry within a symbol, may have its own.
    fn states(&self, module: &Loaded, function: &Function) -> Vec<u64> {
        let Some(patched) = &module.patched else { return Vec::new() };
        let parts = function.parts.iter();
        let parts = parts.map(|part| module.address(part.start)..module.address(part.end));
        parts.flat_map(|part| patched.states_in(part, &self.live)).collect()
    }

    /// Writes to the registry, which is never unmapped.
    pub fn write_registry(&self, offset: usize, bytes: &[u8]) -> io::Result<()> {
        self.live.write(self.registry.plus(offset).address, bytes)
    }

    /// The order matters. A destructor first clears its module's entry and then looks for a lease,
    /// so either it finds our lease or we find the entry cleared.
    fn write_under_lease(&self, module: &Loaded, edits: &[Edit]) -> io::Result<Outcome> {
        let Some(lease) = Lease::take(self)? else { return Ok(Outcome::Postponed) };
        // The first test shows that what is there will stay, and the second that it is our module.
        if self.will_report_unloading(module)
            && self.is_mapped(module)
            // SAFETY: `apply` is written to be killed.
            && let Some(applied) = unsafe { lease.deadline.run(|| self.apply(edits)) }?
        {
            return applied.map(|()| Outcome::Written);
        }
        Ok(Outcome::Postponed)
    }

    fn will_report_unloading(&self, module: &Loaded) -> bool {
        let entry = module.unload_entry().and_then(|address| self.read::<u64>(address));
        self.unload_observer != 0 && entry == Some(self.unload_observer)
    }

    fn is_mapped(&self, module: &Loaded) -> bool {
        let table = self.live.scan_modules(&[]).unwrap_or_default();
        segments(&table).any(|segment| module.is(&segment))
    }

    /// This may be killed at any point, so it takes no lock and allocates nothing.
    fn apply(&self, edits: &[Edit]) -> io::Result<()> {
        for edit in edits.iter().filter(|edit| self.has_bytes(edit.address, &edit.old)) {
            let differs = |&position: &usize| edit.old[position] != edit.new[position];
            let mut changed = (0..edit.old.len()).filter(differs);
            let Some(first) = changed.next() else { continue };
            let last = changed.next_back().unwrap_or(first);
            self.live.write(edit.address + first as u64, &edit.new[first..=last])?;
        }
        Ok(())
    }

    fn has_bytes(&self, address: u64, expected: &[u8]) -> bool {
        let mut buffer = [0; 32];
        let addresses = (address..).step_by(buffer.len());
        expected.chunks(buffer.len()).zip(addresses).all(|(part, address)| {
            let found = &mut buffer[..part.len()];
            self.live.read(Place::at(address), found).is_some() && found == part
        })
    }

    fn read<T: zerocopy::FromBytes + zerocopy::IntoBytes>(&self, address: u64) -> Option<T> {
        self.live.get(Place::at(address))
    }

    /// A write also fails if the process has just ended, but then so does a read.
    fn unless_ended(&self, written: io::Result<()>) -> io::Result<()> {
        if self.read::<u64>(self.registry.address).is_some() { written } else { Ok(()) }
    }

    fn set_lease(&self, token: u32) -> io::Result<()> {
        self.live.write(self.lease_word, &token.to_ne_bytes())
    }
}

/// While this lives, and until its deadline, a module that reports its unloading stays loaded.
struct Lease<'a> {
    writer: &'a CodeWriter,
    deadline: Deadline,
}

impl Lease<'_> {
    /// Returns `None` if another funtrace has the lease, or the runtime knows of none.
    fn take(writer: &CodeWriter) -> io::Result<Option<Lease<'_>>> {
        if writer.unload_observer == 0 || writer.folder.try_lock().is_err() {
            return Ok(None);
        }
        // Our time starts before the program can see the lease, and so ends before its wait does.
        let lease = Lease { writer, deadline: Deadline::after(CODE_LEASE) };
        writer.set_lease(process::now().0 as u32 | 1)?;
        fence(Ordering::SeqCst);
        Ok(Some(lease))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let _ = self.writer.set_lease(0);
        let _ = self.writer.folder.unlock();
    }
}
