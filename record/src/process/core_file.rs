//! A core file, written by the kernel or by `gcore`.

use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, bail, ensure};
use funtrace_format::chunk::ThreadName;
use funtrace_format::clock::Ticks;
use funtrace_format::registry::{Place, ProcessMemory};
use funtrace_format::schedule::TimeWindow;
use funtrace_format::snapshot::{Snapshot, copy_rings};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, ReadCache, elf};

struct Segment {
    addresses: Range<u64>,
    file_offset: u64,
}

pub struct CoreFile {
    file: File,
    /// By address.
    segments: Vec<Segment>,
    /// Something that was needed lay beyond the end of the file.
    missed: Cell<bool>,
}

impl CoreFile {
    pub fn snapshot(path: &Path) -> anyhow::Result<Snapshot> {
        CoreFile::open(path)
            .and_then(|core| core.read_snapshot())
            .with_context(|| path.display().to_string())
    }

    fn open(path: &Path) -> anyhow::Result<CoreFile> {
        ensure!(std::fs::metadata(path)?.is_file(), "not a core file");
        let file = File::open(path)?;
        let cache = ReadCache::new(&file);
        let header = elf::FileHeader64::<LE>::parse(&cache)
            .ok()
            .filter(|header| header.e_type(LE) == elf::ET_CORE);
        let headers = header
            .context("not a core file (decompress it first if it is packed)")?
            .program_headers(LE, &cache);
        let headers = headers.ok().context("the core file is cut short inside its headers")?;
        let loads = headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
        let mut segments: Vec<_> = loads
            .map(|load| Segment {
                addresses: load.p_vaddr(LE)..load.p_vaddr(LE).saturating_add(load.p_filesz(LE)),
                file_offset: load.p_offset(LE),
            })
            .collect();
        segments.sort_by_key(|segment| segment.addresses.start);
        Ok(CoreFile { file, segments, missed: Cell::new(false) })
    }

    fn read_snapshot(&self) -> anyhow::Result<Snapshot> {
        const CUT: &str = "the core file is cut short, and lacks the rings; raise `ulimit -c`";
        let header = super::find_registry(
            self,
            self.segments.iter().map(|segment| segment.addresses.clone()),
        )?;
        let Some(header) = header else {
            ensure!(!self.missed.get(), CUT);
            bail!("the process was not traced: build it with `funtrace cc`");
        };
        self.missed.set(false);
        let snapshot =
            Snapshot::around(self, header.place, copy_rings(self, header.place, Ticks(0))?)?;
        let snapshot = snapshot.map(|it| it.with_schedule(self, TimeWindow::ALL)).transpose()?;
        let mut snapshot = snapshot.filter(|_| !self.missed.get()).context(CUT)?;

        // A core file has no TSC, so the newest event stands for the moment of the dump.
        let windows = header.windows();
        let last_events =
            snapshot.threads.iter().filter_map(|thread| thread.events(&windows).last());
        let newest = last_events.map(|event| event.time).max().unwrap_or(header.started);
        snapshot.taken = newest.max(header.schedule.until());
        let living = snapshot.threads.iter_mut().filter(|thread| thread.until == self.now());
        living.for_each(|thread| thread.until = snapshot.taken);
        Ok(snapshot)
    }
}

impl ProcessMemory for CoreFile {
    fn read(&self, place: Place, mut into: &mut [u8]) -> Option<()> {
        let mut address = place.address;
        while !into.is_empty() {
            let after = self.segments.partition_point(|segment| segment.addresses.start <= address);
            let segment =
                self.segments[..after].last().filter(|last| last.addresses.contains(&address))?;
            let part;
            (part, into) =
                into.split_at_mut(into.len().min((segment.addresses.end - address) as usize));
            let offset = segment.file_offset.checked_add(address - segment.addresses.start)?;
            self.file.read_exact_at(part, offset).inspect_err(|_| self.missed.set(true)).ok()?;
            address += part.len() as u64;
        }
        Some(())
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        Ticks::NEVER
    }
}
