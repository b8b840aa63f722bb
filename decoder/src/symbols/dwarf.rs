//! DWARF, read one compilation unit at a time as addresses are asked for.
//!
//! Split DWARF leaves the line tables in the binary, so `.dwo` and `.dwp` files are never needed.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{DebugInfoOffset, DwarfSections, LittleEndian, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::definitions::{Definition, EntryPlace};
use super::elf::{ElfFile, Section};
use super::lines::LineTable;
use super::{FileAddress, definitions};
use crate::trace::SourceLine;

pub type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::UnitRef<'a, Reader<'a>>;

#[derive(Clone, Copy)]
pub struct DwarfFiles<'a> {
    pub main: &'a ElfFile,
    pub supplement: Option<&'a ElfFile>,
}

/// The sections of both files.
pub struct Sections {
    main: DwarfSections<Section>,
    supplement: Option<DwarfSections<Section>>,
}

impl Sections {
    /// With the locations of variables, which are large.
    pub fn load(files: DwarfFiles) -> Sections {
        Sections::load_without(files, &[])
    }

    fn load_without(files: DwarfFiles, unwanted: &[SectionId]) -> Sections {
        let load = |file| load_sections(file, unwanted);
        Sections { main: load(files.main), supplement: files.supplement.map(load) }
    }

    pub fn dwarf<'a>(&'a self, files: DwarfFiles<'a>) -> Dwarf<'a> {
        let borrow = |sections: &'a DwarfSections<Section>, file| {
            sections.borrow(|section| Reader::new(section.bytes(file), LittleEndian))
        };
        let mut dwarf = borrow(&self.main, files.main);
        if let Some((sections, file)) = self.supplement.as_ref().zip(files.supplement) {
            dwarf.set_sup(borrow(sections, file));
        }
        dwarf
    }
}

pub struct DebugInfo {
    sections: Sections,
    /// Ordered by offset.
    units: Vec<LazyUnit>,
    supplement_units: Vec<DebugInfoOffset>,
    /// The code of each unit, by address.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
}

struct LazyUnit {
    offset: DebugInfoOffset,
    lines: OnceLock<LineTable>,
    /// Where each function is defined, by the address of its code.
    definitions: OnceLock<FxHashMap<u64, Definition>>,
}

impl DebugInfo {
    /// Finds which unit covers which code. The other methods take the same `files`.
    pub fn index(files: DwarfFiles) -> DebugInfo {
        let mut info = DebugInfo {
            sections: Sections::load_without(
                files,
                &[SectionId::DebugLoc, SectionId::DebugLocLists],
            ),
            units: Vec::new(),
            supplement_units: Vec::new(),
            ranges: Vec::new(),
        };
        let dwarf = info.dwarf(files);
        let supplement_units = dwarf.sup().map(unit_offsets).unwrap_or_default();
        let mut ranges = listed_ranges(&dwarf);
        let listed: FxHashSet<_> = ranges.iter().map(|&(_, unit)| unit).collect();
        let mut units = Vec::new();
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let Some(offset) = header.debug_info_offset() else { continue };
            units.push(LazyUnit { offset, lines: OnceLock::new(), definitions: OnceLock::new() });
            if !listed.contains(&offset)
                && let Ok(mut own) = dwarf.unit(header).and_then(|unit| dwarf.unit_ranges(&unit))
            {
                while let Ok(Some(range)) = own.next() {
                    ranges.push((range.begin..range.end, offset));
                }
            }
        }
        ranges.retain(|(range, _)| range.start != 0 && !range.is_empty());
        ranges.sort_by_key(|(range, _)| range.start);
        // Each unit that had a copy of an inline function may claim the one that was linked.
        ranges.dedup_by_key(|(range, _)| range.start);
        info.units = units;
        info.supplement_units = supplement_units;
        info.ranges = ranges;
        info
    }

    pub fn line_at(&self, files: DwarfFiles, address: FileAddress) -> Option<SourceLine> {
        self.lines(files, self.unit_at(address)?).line_at(address.0)
    }

    /// The line that defines the function at `start`, or else the first line of its code.
    pub fn function_line(&self, files: DwarfFiles, start: FileAddress) -> Option<SourceLine> {
        let defined = self.definition(files, start).and_then(|found| found.source.clone());
        let first = self.lines(files, self.unit_at(start)?).first_line_at(start.0);
        match (defined, first) {
            // If a system header declares a C function, gcc gives that as its definition.
            (Some(defined), Some(first)) if defined.file != first.file => Some(first),
            (defined, first) => defined.or(first),
        }
    }

    /// Mangled, if DWARF has it so.
    pub fn function_name(&self, files: DwarfFiles, start: FileAddress) -> Option<&str> {
        self.definition(files, start)?.name.as_deref()
    }

    fn definition(&self, files: DwarfFiles, start: FileAddress) -> Option<&Definition> {
        let unit = self.unit_at(start)?;
        let unit_of = |entry: EntryPlace| {
            let offset = if entry.is_in_supplement {
                let before = self.supplement_units.partition_point(|&unit| unit <= entry.offset);
                *self.supplement_units[..before].last()?
            } else {
                unit_containing(&self.units, entry.offset)?.offset
            };
            Some(EntryPlace { offset, ..entry })
        };
        let read = || definitions::read(&self.dwarf(files), unit.offset, unit_of);
        unit.definitions.get_or_init(read).get(&start.0)
    }

    pub fn dwarf<'a>(&'a self, files: DwarfFiles<'a>) -> Dwarf<'a> {
        self.sections.dwarf(files)
    }

    pub fn unit_offset_at(&self, address: FileAddress) -> Option<DebugInfoOffset> {
        self.unit_at(address).map(|unit| unit.offset)
    }

    fn unit_at(&self, address: FileAddress) -> Option<&LazyUnit> {
        let after = self.ranges.partition_point(|(range, _)| range.start <= address.0);
        let (_, offset) = self.ranges[..after].last().filter(|(range, _)| address.0 < range.end)?;
        unit_containing(&self.units, *offset)
    }

    fn lines<'a>(&self, files: DwarfFiles, unit: &'a LazyUnit) -> &'a LineTable {
        unit.lines.get_or_init(|| {
            let dwarf = self.dwarf(files);
            let parsed = parse_unit(&dwarf, unit.offset);
            parsed.map(|parsed| LineTable::read(parsed.unit_ref(&dwarf))).unwrap_or_default()
        })
    }
}

fn load_sections(file: &ElfFile, unwanted: &[SectionId]) -> DwarfSections<Section> {
    let Ok(sections) = DwarfSections::load(|id| {
        let unused = [SectionId::DebugMacinfo, SectionId::DebugMacro, SectionId::DebugTypes];
        let section = if unused.contains(&id) || unwanted.contains(&id) {
            None
        } else {
            file.debug_section(id.name())
        };
        Ok::<_, Infallible>(section.unwrap_or(Section::EMPTY))
    });
    sections
}

pub fn unit_offsets(dwarf: &Dwarf<'_>) -> Vec<DebugInfoOffset> {
    let mut headers = dwarf.units();
    std::iter::from_fn(|| headers.next().ok()??.debug_info_offset()).collect()
}

fn unit_containing(units: &[LazyUnit], offset: DebugInfoOffset) -> Option<&LazyUnit> {
    units[..units.partition_point(|unit| unit.offset <= offset)].last()
}

pub fn parse_unit<'a>(
    dwarf: &Dwarf<'a>,
    at: DebugInfoOffset,
) -> gimli::Result<gimli::Unit<Reader<'a>>> {
    dwarf.unit(dwarf.unit_header(at)?)
}

/// The ranges in `.debug_aranges`, which let us avoid parsing the units that it lists.
fn listed_ranges(dwarf: &Dwarf<'_>) -> Vec<(Range<u64>, DebugInfoOffset)> {
    let mut ranges = Vec::new();
    let mut headers = dwarf.debug_aranges.headers();
    while let Ok(Some(header)) = headers.next() {
        let mut entries = header.entries();
        while let Ok(Some(entry)) = entries.next() {
            ranges.push((entry.range().begin..entry.range().end, header.debug_info_offset()));
        }
    }
    ranges
}
