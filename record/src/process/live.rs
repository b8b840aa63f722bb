//! A running process, read through `/proc` without its help.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};
use funtrace_format::chunk::{ThreadName, thread_name};
use funtrace_format::clock::Ticks;
use funtrace_format::modules;
use funtrace_format::registry::{Place, ProcessMemory, RegistryHeader};
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, Stacks, copy_rings};

pub struct Live {
    pid: u32,
    /// The `/proc` folder of a living thread. The process's own folder shows no memory once its main
    /// thread has ended.
    folder: PathBuf,
    memory: File,
}

pub fn read_thread_name(pid: u32, tid: u64) -> Option<ThreadName> {
    let line = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(thread_name(line.strip_suffix(b"\n")?))
}

impl Live {
    pub fn open(pid: u32) -> anyhow::Result<Live> {
        Live::open_with(pid, File::options().read(true))
    }

    pub fn open_for_patching(pid: u32) -> anyhow::Result<Live> {
        Live::open_with(pid, File::options().read(true).write(true))
    }

    fn open_with(pid: u32, options: &fs::OpenOptions) -> anyhow::Result<Live> {
        let open = || -> io::Result<Live> {
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                let folder = thread?.path();
                let has_ended = fs::read_link(folder.join("exe"))
                    .is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
                if !has_ended {
                    return Ok(Live { pid, memory: options.open(folder.join("mem"))?, folder });
                }
            }
            Err(io::ErrorKind::NotFound.into())
        };
        open().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!("there is no running process {pid}"),
            io::ErrorKind::PermissionDenied => anyhow!(
                "no permission to access the memory of process {pid}: it takes what a debugger \
                 needs (root, or the same user with kernel.yama.ptrace_scope=0)"
            ),
            _ => anyhow!("cannot access the memory of process {pid}: {error}"),
        })
    }

    /// False also for a process that has ended and not been waited for.
    pub fn is_running(pid: u32) -> bool {
        let state = fs::read(format!("/proc/{pid}/statm"));
        state.is_ok_and(|sizes| !sizes.starts_with(b"0 "))
    }

    pub fn maps(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.join("maps"))
    }

    /// What the kernel told the program when it started it, such as where its headers are.
    pub fn auxiliary_vector(&self) -> io::Result<Vec<u8>> {
        fs::read(self.folder.join("auxv"))
    }

    /// For the runtime's own memory. Code can be unloaded, so only [`crate::patch`] may write to it.
    pub(crate) fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    pub fn program(&self) -> io::Result<PathBuf> {
        fs::read_link(self.folder.join("exe"))
    }

    /// A file in its folder of `/proc`.
    pub fn open_file(&self, name: &str) -> io::Result<File> {
        File::open(self.folder.join(name))
    }

    fn find_registry(&self) -> anyhow::Result<Option<RegistryHeader>> {
        let pid = self.pid;
        let maps =
            self.maps().with_context(|| format!("cannot read the mappings of process {pid}"))?;
        let candidates = modules::mappings(&maps).filter(|mapping| {
            let is_plain_memory = mapping.path.is_empty() || mapping.path == b"/memfd:funtrace";
            is_plain_memory && mapping.permissions.starts_with(b"rw")
        });
        let candidates = candidates.map(|mapping| mapping.start..mapping.end);
        let found = super::find_registry(self, candidates, self.own_pid());
        found.with_context(|| format!("cannot read process {pid}"))
    }

    /// Whether it has a runtime other than one that a visit has left, or is funtrace itself. One that
    /// has just ended has none.
    pub fn has_own_runtime(&self) -> bool {
        let is_own = |header: RegistryHeader| !header.features.has(RegistryHeader::VISITOR);
        self.is_funtrace() || self.find_registry().is_ok_and(|found| found.is_some_and(is_own))
    }

    fn is_funtrace(&self) -> bool {
        self.program().is_ok_and(|program| program.ends_with("funtrace"))
    }

    /// The header of the process's registry.
    pub fn header(&self) -> anyhow::Result<RegistryHeader> {
        let pid = self.pid;
        match self.find_registry()? {
            None if self.is_funtrace() => {
                bail!("process {pid} is funtrace itself: name its child, or send it SIGTRAP")
            }
            None => bail!(
                "process {pid} is not traced: build it with `funtrace cc`, or use `funtrace attach {pid}`"
            ),
            Some(header) if self.own_pid().is_some_and(|own| own != header.pid) => {
                bail!("process {pid} has made no traced call since it was forked")
            }
            Some(header) => Ok(header),
        }
    }

    fn own_pid(&self) -> Option<u64> {
        super::Status::read(self.pid)?.own_pid().map(u64::from)
    }

    /// The module table `known`, brought up to date. The runtime does not see a plain `dlopen`.
    pub fn scan_modules(&self, known: &[u8]) -> Option<Vec<u8>> {
        let maps = self.maps().ok()?;
        if maps.is_empty() {
            return None;
        }
        modules::scan(self, &maps, known).ok()
    }

    pub fn snapshot(&self) -> anyhow::Result<Snapshot> {
        let header = self.header()?;
        let registry = header.place;
        let (rings, stacks) =
            Stacks::around(self, registry, || copy_rings(self, registry, header.recorded_since()));
        let snapshot = Snapshot::around(self, registry, rings?)?;
        let mut snapshot =
            snapshot.with_context(|| format!("process {} has just ended", self.pid))?;
        snapshot.stacks = stacks;
        snapshot.origin.update(&super::stamp())?;
        snapshot.modules = self.scan_modules(&snapshot.modules).unwrap_or(snapshot.modules);
        Ok(snapshot.with_schedule(self, TimeWindow::ALL)?)
    }
}

impl ProcessMemory for Live {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        self.memory.read_exact_at(into, place.address).ok()
    }

    fn thread_name(&self, tid: u64) -> Option<ThreadName> {
        read_thread_name(self.pid, tid)
    }

    fn now(&self) -> Ticks {
        super::now()
    }
}
