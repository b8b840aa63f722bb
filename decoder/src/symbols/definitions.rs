//! The names of a compilation unit's functions, and the lines at which they are defined.

use std::collections::hash_map::Entry;

use gimli::{AttributeValue, DebugInfoOffset};
use rustc_hash::FxHashMap;

use super::dwarf::{Dwarf, Reader, Unit, parse_unit};
use super::lines::file_path;
use crate::trace::SourceLine;

/// A valid chain of references runs from a function's copy to its origin and then its declaration.
/// A corrupt one may be a loop.
const MAX_REFERENCES: usize = 8;

pub struct Definition {
    pub name: Option<String>,
    pub source: Option<SourceLine>,
}

/// Where an entry or a unit is. Link-time optimization refers from one unit to another, and `dwz`
/// even to another file.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct EntryPlace {
    pub is_in_supplement: bool,
    pub offset: DebugInfoOffset,
}

/// The functions of the unit at `offset`, by address. `unit_of` gives the unit that holds an entry.
pub fn read(
    dwarf: &Dwarf<'_>,
    offset: DebugInfoOffset,
    unit_of: impl Fn(EntryPlace) -> Option<EntryPlace>,
) -> FxHashMap<u64, Definition> {
    let Ok(unit) = parse_unit(dwarf, offset) else { return FxHashMap::default() };
    let mut functions = Vec::new();
    // A corrupt unit still gives the functions before the damage.
    let _ = find_functions(unit.unit_ref(dwarf), &mut functions);

    let in_main_file = |offset| EntryPlace { is_in_supplement: false, offset };
    let units = FxHashMap::from_iter([(in_main_file(offset), unit)]);
    let mut reader = EntryReader { dwarf, units, paths: FxHashMap::default() };
    let mut definition = |offset| {
        let mut facts = Facts::default();
        let mut next = Some(in_main_file(offset));
        for _ in 0..MAX_REFERENCES {
            next = next.and_then(|entry| reader.add_facts(entry, unit_of(entry)?, &mut facts));
        }
        let line = facts.line.filter(|&line| line > 0);
        let source =
            facts.file.zip(line).map(|(file, line)| SourceLine { file, line: line as u32 });
        Definition { name: facts.linkage_name.or(facts.name), source }
    };
    functions.into_iter().map(|(start, entry)| (start, definition(entry))).collect()
}

/// An entry states only what differs from the entry that it refers to, so the first value holds.
#[derive(Default)]
struct Facts {
    linkage_name: Option<String>,
    name: Option<String>,
    file: Option<String>,
    line: Option<u64>,
}

struct EntryReader<'a> {
    dwarf: &'a Dwarf<'a>,
    units: FxHashMap<EntryPlace, gimli::Unit<Reader<'a>>>,
    /// By unit and file number.
    paths: FxHashMap<(EntryPlace, u64), Option<String>>,
}

impl EntryReader<'_> {
    /// Adds what the entry at `at` says. Returns the entry that it refers to.
    fn add_facts(
        &mut self,
        at: EntryPlace,
        unit_place: EntryPlace,
        facts: &mut Facts,
    ) -> Option<EntryPlace> {
        let dwarf = if at.is_in_supplement { self.dwarf.sup()? } else { self.dwarf };
        let unit = match self.units.entry(unit_place) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(parse_unit(dwarf, unit_place.offset).ok()?),
        };
        let unit = unit.unit_ref(dwarf);
        let entry = unit.entry(at.offset.to_unit_offset(&unit.header)?).ok()?;
        let number = |name| entry.attr(name)?.udata_value();
        let text =
            |name| Some(unit.attr_string(entry.attr_value(name)?).ok()?.to_string_lossy().into());
        facts.linkage_name = facts.linkage_name.take().or_else(|| text(gimli::DW_AT_linkage_name));
        facts.name = facts.name.take().or_else(|| text(gimli::DW_AT_name));
        facts.line = facts.line.or(number(gimli::DW_AT_decl_line));
        if let (None, Some(index)) = (&facts.file, number(gimli::DW_AT_decl_file)) {
            let path = self.paths.entry((unit_place, index));
            facts.file = path.or_insert_with(|| file_path(unit, index)).clone();
        }
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
            AttributeValue::UnitRef(next) => Some(EntryPlace {
                offset: DebugInfoOffset(unit_place.offset.0.checked_add(next.0)?),
                ..at
            }),
            AttributeValue::DebugInfoRef(offset) => Some(EntryPlace { offset, ..at }),
            AttributeValue::DebugInfoRefSup(offset) => {
                Some(EntryPlace { is_in_supplement: true, offset })
            }
            _ => None,
        }
    }
}

/// Lists the start of each piece of a function's code, with the function's entry.
fn find_functions(unit: Unit<'_>, found: &mut Vec<(u64, DebugInfoOffset)>) -> gimli::Result<()> {
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let offset = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        entries.skip_attributes(abbreviation.attributes())?;
        let has_code = |attribute: &gimli::AttributeSpecification| {
            [gimli::DW_AT_low_pc, gimli::DW_AT_ranges].contains(&attribute.name())
        };
        if abbreviation.tag() == gimli::DW_TAG_subprogram
            && abbreviation.attributes().iter().any(has_code)
            && let Some(entry) = offset.to_debug_info_offset(&unit.header)
            && let Ok(mut ranges) = unit.die_ranges(&unit.entry(offset)?)
        {
            while let Ok(Some(range)) = ranges.next() {
                found.push((range.begin, entry));
            }
        }
    }
    Ok(())
}
