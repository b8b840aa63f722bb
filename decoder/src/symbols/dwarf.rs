//! DWARF, read one compilation unit at a time as addresses are asked for.
//!
//! Split DWARF leaves the line tables in the binary, so `.dwo` and `.dwp` files are never needed.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::OnceLock;

use gimli::{DebugInfoOffset, DwarfSections, LittleEndian, SectionId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::elf::{ElfFile, Section};
use super::lines::LineTable;
use super::{FileAddress, definitions};
use crate::trace::SourceLine;

pub type Reader<'a> = gimli::EndianSlice<'a, LittleEndian>;
pub type Dwarf<'a> = gimli::Dwarf<Reader<'a>>;
pub type Unit<'a> = gimli::UnitRef<'a, Reader<'a>>;

pub struct DebugInfo {
    sections: DwarfSections<Section>,
    /// Ordered by offset.
    units: Vec<LazyUnit>,
    /// The code of each unit, by address.
    ranges: Vec<(Range<u64>, DebugInfoOffset)>,
}

struct LazyUnit {
    offset: DebugInfoOffset,
    lines: OnceLock<LineTable>,
    /// Where each function is defined, by the address of its code.
    definitions: OnceLock<FxHashMap<u64, SourceLine>>,
}

impl DebugInfo {
    /// Finds which unit covers which code. The other methods take the same `file`.
    pub fn index(file: &ElfFile) -> DebugInfo {
        let Ok(sections) = DwarfSections::load(|id| {
            use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes};
            let unused = [DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugTypes];
            let section = if unused.contains(&id) { None } else { file.debug_section(id.name()) };
            Ok::<_, Infallible>(section.unwrap_or(Section::EMPTY))
        });
        let mut info = DebugInfo { sections, units: Vec::new(), ranges: Vec::new() };
        let dwarf = info.dwarf(file);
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
        info.ranges = ranges;
        info
    }

    pub fn line_at(&self, file: &ElfFile, address: FileAddress) -> Option<SourceLine> {
        self.lines(file, self.unit_at(address)?).line_at(address.0)
    }

    /// The line that defines the function at `start`, or else the first line of its code.
    pub fn function_line(&self, file: &ElfFile, start: FileAddress) -> Option<SourceLine> {
        let unit = self.unit_at(start)?;
        let definitions = unit.definitions.get_or_init(|| {
            definitions::read(&self.dwarf(file), unit.offset, |inside| {
                Some(unit_containing(&self.units, inside)?.offset)
            })
        });
        definitions.get(&start.0).cloned().or_else(|| self.lines(file, unit).first_line_at(start.0))
    }

    fn dwarf<'a>(&'a self, file: &'a ElfFile) -> Dwarf<'a> {
        self.sections.borrow(|section| Reader::new(section.bytes(file), LittleEndian))
    }

    fn unit_at(&self, address: FileAddress) -> Option<&LazyUnit> {
        let after = self.ranges.partition_point(|(range, _)| range.start <= address.0);
        let (_, offset) = self.ranges[..after].last().filter(|(range, _)| address.0 < range.end)?;
        unit_containing(&self.units, *offset)
    }

    fn lines<'a>(&self, file: &ElfFile, unit: &'a LazyUnit) -> &'a LineTable {
        unit.lines.get_or_init(|| {
            let dwarf = self.dwarf(file);
            let parsed = parse_unit(&dwarf, unit.offset);
            parsed.map(|parsed| LineTable::read(parsed.unit_ref(&dwarf))).unwrap_or_default()
        })
    }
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
