//! The lines at which a compilation unit's functions are defined.

use std::collections::hash_map::Entry;

use gimli::{AttributeValue, DebugInfoOffset};
use rustc_hash::FxHashMap;

use super::dwarf::{Dwarf, Unit, parse_unit};
use super::lines::file_path;
use crate::trace::SourceLine;

/// A valid chain of references runs from a function's copy to its origin and then its declaration.
/// A corrupt one may be a loop.
const MAX_REFERENCES: usize = 8;

/// Maps the address of each function in the unit at `offset` to its line. `unit_containing` gives the
/// unit that holds an entry, as link-time optimization refers from one unit to another.
pub fn read(
    dwarf: &Dwarf<'_>,
    offset: DebugInfoOffset,
    unit_containing: impl Fn(DebugInfoOffset) -> Option<DebugInfoOffset>,
) -> FxHashMap<u64, SourceLine> {
    let Ok(unit) = parse_unit(dwarf, offset) else { return FxHashMap::default() };
    let mut functions = Vec::new();
    // A corrupt unit still gives the functions before the damage.
    let _ = find_functions(unit.unit_ref(dwarf), &mut functions);

    let mut units = FxHashMap::from_iter([(offset, unit)]);
    let mut paths = FxHashMap::default();
    let mut definition = |mut at: DebugInfoOffset| {
        // An entry states only what differs from the entry that it refers to.
        let mut file = None;
        let mut line = None;
        for _ in 0..MAX_REFERENCES {
            let unit_offset = unit_containing(at)?;
            let unit = match units.entry(unit_offset) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => new.insert(parse_unit(dwarf, unit_offset).ok()?),
            };
            let entry = unit.entry(at.to_unit_offset(&unit.header)?).ok()?;
            let number = |name| entry.attr(name)?.udata_value();
            line = line.or(number(gimli::DW_AT_decl_line));
            if let (None, Some(index)) = (&file, number(gimli::DW_AT_decl_file)) {
                let path = || file_path(unit.unit_ref(dwarf), index);
                file = paths.entry((unit_offset, index)).or_insert_with(path).clone();
            }
            if let (Some(_), Some(line @ 1..)) = (&file, line) {
                return Some(SourceLine { file: file?, line: line as u32 });
            }
            let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
            at = match origin.or(entry.attr_value(gimli::DW_AT_specification))? {
                AttributeValue::UnitRef(next) => {
                    DebugInfoOffset(unit_offset.0.checked_add(next.0)?)
                }
                AttributeValue::DebugInfoRef(next) => next,
                _ => return None,
            };
        }
        None
    };
    functions.into_iter().filter_map(|(start, entry)| Some((start, definition(entry)?))).collect()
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
