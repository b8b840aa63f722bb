//! A mapped ELF file: its identity, segments, sections and unwind tables.

use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::{Deref, Range};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::{BaseAddresses, CieOrFde, EhFrame, Reader, UnwindSection};
use lzma_rust2::XzReader;
use memmap2::Mmap;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{CompressionFormat, LittleEndian, Object, ObjectSection, elf};

use super::FileAddress;

/// This is zlib's highest ratio. zstd can exceed it, but only small sections are that repetitive.
const MAX_COMPRESSION_RATIO: u64 = 1032;
/// A section up to this size is decompressed whatever its ratio.
const SMALL_SECTION_BYTES: u64 = 64 << 20;

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

pub struct ElfFile {
    path: PathBuf,
    bytes: Box<dyn Deref<Target = [u8]> + Send + Sync>,
}

pub struct Segment {
    offset: u64,
    address: u64,
    size: u64,
}

impl Segment {
    pub fn address_at_offset(&self, offset: u64) -> Option<FileAddress> {
        let within = offset.checked_sub(self.offset).filter(|&within| within < self.size)?;
        self.address.checked_add(within).map(FileAddress)
    }
}

/// A section's contents, kept without borrowing from its file.
pub enum Section {
    InFile(Range<usize>),
    Decompressed(Vec<u8>),
}

impl Section {
    pub const EMPTY: Section = Section::InFile(0..0);

    pub fn bytes<'a>(&'a self, file: &'a ElfFile) -> &'a [u8] {
        match self {
            Section::InFile(range) => file.data().get(range.clone()).unwrap_or_default(),
            Section::Decompressed(bytes) => bytes,
        }
    }
}

impl ElfFile {
    pub fn open(path: &Path) -> io::Result<ElfFile> {
        // Opening a FIFO would wait for a writer.
        if !fs::metadata(path)?.is_file() {
            return Err(io::Error::other("not a regular file"));
        }
        // SAFETY: the mapping is only read, and linkers replace binaries instead of rewriting them.
        let bytes = Box::new(unsafe { Mmap::map(&File::open(path)?)? });
        let file = ElfFile { path: path.to_owned(), bytes };
        file.parse().ok_or_else(|| io::Error::other("not a whole 64-bit ELF file"))?;
        Ok(file)
    }

    pub fn data(&self) -> &[u8] {
        &self.bytes
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads only the headers, so it is cheap to repeat.
    pub fn parse(&self) -> Option<Elf<'_>> {
        Elf::parse(self.data()).ok()
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        self.parse()?.build_id().ok()?
    }

    pub fn is_build(&self, build_id: &[u8]) -> bool {
        self.build_id() == Some(build_id)
    }

    /// The name and the CRC-32 of the separate debug file.
    pub fn debug_link(&self) -> Option<(&OsStr, u32)> {
        let (name, crc) = self.parse()?.gnu_debuglink().ok()??;
        Some((OsStr::from_bytes(name), crc))
    }

    /// The path and the id of the file that has the rest of this one's DWARF.
    pub fn supplement_link(&self) -> Option<(&OsStr, &[u8])> {
        let gnu_link = self.parse()?.gnu_debugaltlink().ok()?;
        let (path, id) = gnu_link.or_else(|| self.debug_sup())?;
        (!path.is_empty()).then_some((OsStr::from_bytes(path), id))
    }

    pub fn is_supplement(&self, id: &[u8]) -> bool {
        self.is_build(id) || self.debug_sup() == Some((b"", id))
    }

    /// The path and the checksum in DWARF 5's `.debug_sup`. The supplement's own has no path.
    fn debug_sup(&self) -> Option<(&[u8], &[u8])> {
        const VERSION_AND_FLAG_BYTES: usize = 3;
        let section = self.parse()?.section_by_name(".debug_sup")?.data().ok()?;
        let section = section.get(VERSION_AND_FLAG_BYTES..)?;
        let path = CStr::from_bytes_until_nul(section).ok()?.to_bytes();
        let mut rest = gimli::EndianSlice::new(&section[path.len() + 1..], gimli::LittleEndian);
        let length = rest.read_uleb128().ok()?;
        Some((path, rest.slice().get(..length as usize)?))
    }

    /// The file of symbols that Fedora and its kin pack into a stripped binary (MiniDebugInfo).
    pub fn packed_symbols(&self) -> Option<ElfFile> {
        let packed = self.parse()?.section_by_name(".gnu_debugdata")?.data().ok()?;
        let mut bytes = Vec::new();
        XzReader::new(packed, true).take(max_unpacked_size(packed)).read_to_end(&mut bytes).ok()?;
        Some(ElfFile { path: self.path.clone(), bytes: Box::new(bytes) })
    }

    pub fn has_lines(&self) -> bool {
        self.parse().is_some_and(|elf| debug_section(&elf, ".debug_line").is_some())
    }

    pub(super) fn debug_section(&self, name: &str) -> Option<Section> {
        let elf = self.parse()?;
        let section = debug_section(&elf, name)?;
        let stored = section.compressed_file_range().ok()?;
        if stored.format != CompressionFormat::None {
            // The stated size is allocated before anything is unpacked.
            if stored.uncompressed_size > max_unpacked_size(stored.data(self.data()).ok()?.data) {
                return None;
            }
            return Some(Section::Decompressed(section.uncompressed_data().ok()?.into_owned()));
        }
        let end = stored.offset.checked_add(stored.compressed_size)?;
        Some(Section::InFile(stored.offset as usize..end as usize))
    }

    pub fn address_at_offset(&self, file_offset: u64) -> Option<FileAddress> {
        self.segments().iter().find_map(|segment| segment.address_at_offset(file_offset))
    }

    /// The loaded segments, at the offsets that they have in the binary itself.
    pub(super) fn segments(&self) -> Vec<Segment> {
        let headers = self.parse().map(|elf| elf.elf_program_headers()).unwrap_or_default();
        let loads = headers.iter().filter(|header| header.p_type(LittleEndian) == elf::PT_LOAD);
        let code_removed = loads.clone().any(|header| {
            header.p_flags(LittleEndian).contains(elf::PF_X)
                && header.p_filesz(LittleEndian) < header.p_memsz(LittleEndian)
        });
        let mut previous_end = 0u64;
        let segment = |header: &elf::ProgramHeader64<LittleEndian>| {
            let address = header.p_vaddr(LittleEndian);
            if !code_removed {
                let (offset, size) = header.file_range(LittleEndian);
                return Segment { offset, address, size };
            }
            // A debug file has lost the offsets. Linkers put each segment at the first free offset
            // that is aligned like its address.
            let padding = address.wrapping_sub(previous_end) % header.p_align(LittleEndian).max(1);
            let offset = previous_end.wrapping_add(padding);
            let size = header.p_memsz(LittleEndian);
            previous_end = offset.wrapping_add(size);
            Segment { offset, address, size }
        };
        loads.map(segment).collect()
    }

    /// The sorted bounds of the functions in `.eh_frame`, which stripping keeps.
    pub fn unwind_ranges(&self) -> Vec<Range<u64>> {
        let Some(elf) = self.parse() else { return Vec::new() };
        let Some(section) = elf.section_by_name(".eh_frame") else { return Vec::new() };
        let frames = EhFrame::new(section.data().unwrap_or_default(), gimli::LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.address());
        let mut entries = frames.entries(&bases);
        let mut ranges = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(function) = partial.parse(EhFrame::cie_from_offset)
            {
                ranges.push(function.initial_address()..function.end_address());
            }
        }
        ranges.sort_unstable_by_key(|range| (range.start, range.end));
        ranges
    }
}

fn max_unpacked_size(packed: &[u8]) -> u64 {
    SMALL_SECTION_BYTES.max(packed.len() as u64 * MAX_COMPRESSION_RATIO)
}

/// Finds `.debug_x`, or `.zdebug_x` as older tools name it when it is compressed.
fn debug_section<'data, 'elf>(
    elf: &'elf Elf<'data>,
    name: &str,
) -> Option<impl ObjectSection<'data> + use<'data, 'elf>> {
    elf.section_by_name(name).or_else(|| elf.section_by_name(&name.replacen('.', ".z", 1)))
}
