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
use funtrace_format::snapshot::{Snapshot, Stacks, copy_rings};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, ReadCache, elf};

struct Segment {
    addresses: Range<u64>,
    file_offset: u64,
}

pub struct CoreFile {
    file: File,
    /// By address.
    segments: Vec<Segment>,
    /// Something that was needed lay beyond the end of the file.
    is_cut_short: Cell<bool>,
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
        let header = elf::FileHeader64::<LittleEndian>::parse(&cache)
            .ok()
            .filter(|header| header.e_type(LittleEndian) == elf::ET_CORE);
        let headers = header
            .context("not a core file (decompress it first if it is packed)")?
            .program_headers(LittleEndian, &cache);
        let headers = headers.ok().context("the core file is cut short inside its headers")?;
        let loads = headers.iter().filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        let mut segments: Vec<_> = loads
            .map(|load| Segment {
                addresses: load.p_vaddr(LittleEndian)
                    ..load.p_vaddr(LittleEndian).saturating_add(load.p_filesz(LittleEndian)),
                file_offset: load.p_offset(LittleEndian),
            })
            .collect();
        segments.sort_by_key(|segment| segment.addresses.start);
        Ok(CoreFile { file, segments, is_cut_short: Cell::new(false) })
    }

    fn read_snapshot(&self) -> anyhow::Result<Snapshot> {
        const CUT_SHORT: &str =
            "the core file is cut short, and lacks the rings; raise `ulimit -c`";
        let header = super::find_registry(
            self,
            self.segments.iter().map(|segment| segment.addresses.clone()),
            None,
        )?;
        let Some(header) = header else {
            ensure!(!self.is_cut_short.get(), CUT_SHORT);
            bail!("the process was not traced: build it with `funtrace cc`");
        };
        self.is_cut_short.set(false);
        let rings = copy_rings(self, header.place, Ticks(0))?;
        let snapshot = Snapshot::around(self, header.place, rings)?.context(CUT_SHORT)?;
        let mut snapshot = snapshot.with_schedule(self, TimeWindow::ALL)?;
        ensure!(!self.is_cut_short.get(), CUT_SHORT);
        snapshot.stacks = Stacks::around(self, header.place, || ()).1;

        // A core file does not record the clock, so the newest event stands for the moment of the dump.
        let windows = header.windows();
        let last_events =
            snapshot.threads.iter().filter_map(|thread| thread.events(&windows).last());
        let newest = last_events.map(|event| event.time).max().unwrap_or(header.started);
        snapshot.taken = newest.max(header.schedule.until());
        for thread in &mut snapshot.threads {
            let was_alive = thread.until == self.now();
            if was_alive {
                thread.until = snapshot.taken;
            }
        }
        Ok(snapshot)
    }
}

impl ProcessMemory for CoreFile {
    fn read(&self, place: Place, mut into: &mut [u8]) -> Option<()> {
        let mut address = place.address;
        while !into.is_empty() {
            let after = self.segments.partition_point(|segment| segment.addresses.start <= address);
            let segment = self.segments[..after].last()?;
            if !segment.addresses.contains(&address) {
                return None;
            }
            let length = into.len().min((segment.addresses.end - address) as usize);
            let (part, rest) = into.split_at_mut(length);
            let offset = segment.file_offset.checked_add(address - segment.addresses.start)?;
            if self.file.read_exact_at(part, offset).is_err() {
                self.is_cut_short.set(true);
                return None;
            }
            address += length as u64;
            into = rest;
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
