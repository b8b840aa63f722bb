//! An executable or a library, as far as unwinding needs it. Its symbols are read only when a
//! trace is written, since the call that is being probed would be over by then.

use std::fs::File;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, Range};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use framehop::ExplicitModuleSectionInfo;
use funtrace_decoder::probe::StoredFrame;
use funtrace_decoder::symbols::{Binary, Search};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;
use zerocopy::FromBytes;

/// An address in a module, which means the same after the process has gone.
#[derive(Clone)]
pub struct Location {
    pub module: Arc<ModuleFile>,
    /// As the symbol table has it.
    pub address: u64,
}

impl PartialEq for Location {
    fn eq(&self, other: &Location) -> bool {
        Arc::ptr_eq(&self.module, &other.module) && self.address == other.address
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (Arc::as_ptr(&self.module), self.address).hash(hasher);
    }
}

pub struct ModuleFile {
    /// As the process knows it.
    pub path: PathBuf,
    /// Where we found it.
    found_at: PathBuf,
    build_id: Vec<u8>,
    /// The file offsets of each loaded segment, and its address.
    segments: Vec<(Range<u64>, u64)>,
    /// The addresses of its code and data.
    pub extent: Range<u64>,
    pub sections: ExplicitModuleSectionInfo<Section>,
    binary: OnceLock<Option<Binary>>,
    /// The frames at each address that has been named, the innermost first.
    pub named: Mutex<FxHashMap<u64, Vec<StoredFrame>>>,
}

#[derive(Clone)]
pub struct Section {
    file: Arc<Mmap>,
    range: Range<usize>,
}

impl Deref for Section {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.file.get(self.range.clone()).unwrap_or_default()
    }
}

impl ModuleFile {
    /// The process may be in a container, or its executable may have been replaced.
    pub fn open(path: &Path, build_id: &[u8], pid: u32) -> Option<ModuleFile> {
        let mut places = vec![path.to_owned()];
        if !build_id.is_empty() {
            places.push(format!("/proc/{pid}/root{}", path.display()).into());
            places.push(format!("/proc/{pid}/exe").into());
        }
        places.into_iter().find_map(|place| ModuleFile::open_at(place, path, build_id))
    }

    fn open_at(found_at: PathBuf, path: &Path, build_id: &[u8]) -> Option<ModuleFile> {
        let file = found_at.is_file().then(|| File::open(&found_at))?.ok()?;
        // SAFETY: the mapping is only read, and linkers replace binaries instead of rewriting them.
        let file = Arc::new(unsafe { Mmap::map(&file) }.ok()?);
        let elf = ElfFile64::<LittleEndian>::parse(&file[..]).ok()?;
        if !build_id.is_empty() && elf.build_id() != Ok(Some(build_id)) {
            return None;
        }
        let span = |start: u64, size: u64| start..start.saturating_add(size);
        let addresses =
            |name| elf.section_by_name(name).map(|section| span(section.address(), section.size()));
        let contents = |name| {
            let (offset, size) = elf.section_by_name(name)?.file_range()?;
            let Range { start, end } = span(offset, size);
            Some(Section { file: file.clone(), range: start as usize..end as usize })
        };
        let sections = ExplicitModuleSectionInfo {
            base_svma: 0,
            text_svma: addresses(".text"),
            got_svma: addresses(".got"),
            eh_frame_svma: addresses(".eh_frame"),
            eh_frame: contents(".eh_frame"),
            eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
            eh_frame_hdr: contents(".eh_frame_hdr"),
            text: None,
            stubs_svma: None,
            stub_helper_svma: None,
            unwind_info: None,
            debug_frame: None,
            text_segment_svma: None,
            text_segment: None,
        };
        let segments = elf.segments().map(|segment| {
            let (offset, size) = segment.file_range();
            (span(offset, size), segment.address())
        });
        let loaded = || elf.segments().map(|segment| span(segment.address(), segment.size()));
        Some(ModuleFile {
            path: path.to_owned(),
            found_at,
            build_id: build_id.to_vec(),
            segments: segments.collect(),
            extent: loaded().next()?.start..loaded().last()?.end,
            sections,
            binary: OnceLock::new(),
            named: Mutex::default(),
        })
    }

    /// What is added to its addresses in a process that has mapped its code at `mapped`.
    pub fn bias(&self, mapped: &Range<u64>, file_offset: u64) -> Option<u64> {
        // Some linkers let segments share a page of the file, so the largest overlap decides.
        let end_offset = file_offset.saturating_add(mapped.end - mapped.start);
        let overlap = |(offsets, _): &&(Range<u64>, u64)| {
            offsets.end.min(end_offset).saturating_sub(offsets.start.max(file_offset))
        };
        let (offsets, address) = self.segments.iter().max_by_key(overlap)?;
        let first_mapped = address.wrapping_sub(offsets.start).wrapping_add(file_offset);
        Some(mapped.start.wrapping_sub(first_mapped))
    }

    /// The start of the function at `address`, from the sorted table in `.eh_frame_hdr`.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        /// The version, and the encodings that every linker uses: 32-bit offsets from the header.
        const HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
        const POINTER_AND_COUNT_BYTES: usize = 8;
        let base = self.sections.eh_frame_hdr_svma.as_ref()?.start;
        let table = self.sections.eh_frame_hdr.as_ref()?.strip_prefix(&HEADER)?;
        let table = <[[i32; 2]]>::ref_from_bytes(table.get(POINTER_AND_COUNT_BYTES..)?).ok()?;
        let start = |entry: &[i32; 2]| base.wrapping_add_signed(entry[0].into());
        table[..table.partition_point(|entry| start(entry) <= address)].last().map(start)
    }

    pub fn binary(&self) -> Option<&Binary> {
        let open = || Binary::open_path(&self.found_at, Some(&self.build_id), &Search::default());
        self.binary.get_or_init(|| open().ok()).as_ref()
    }
}
