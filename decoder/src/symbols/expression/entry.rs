//! Moving among DWARF's entries, which may refer to other units and to a supplementary file.

use std::cell::RefCell;
use std::rc::Rc;

use gimli::{
    AttributeValue, DW_AT_abstract_origin, DW_AT_name, DW_AT_specification, DW_TAG_subprogram,
    DebugInfoOffset, DebuggingInformationEntry, DwAt, DwTag, UnitOffset,
};
use rustc_hash::FxHashMap;

pub use crate::symbols::dwarf::Sections;
use crate::symbols::dwarf::{Dwarf, Reader, parse_unit, unit_offsets};

/// Bounds a chain of references, which damaged DWARF may make a cycle.
pub const MAX_CHAIN: usize = 32;

type ParsedUnit<'a> = Rc<gimli::Unit<Reader<'a>>>;

pub struct Units<'a> {
    dwarf: &'a Dwarf<'a>,
    /// By whether they are in the supplementary file, and by their offsets.
    parsed: RefCell<FxHashMap<(bool, DebugInfoOffset), ParsedUnit<'a>>>,
}

#[derive(Clone)]
pub struct Entry<'u, 'a> {
    units: &'u Units<'a>,
    is_in_supplement: bool,
    unit: ParsedUnit<'a>,
    raw: DebuggingInformationEntry<Reader<'a>>,
}

impl<'a> Units<'a> {
    pub fn new(dwarf: &'a Dwarf<'a>) -> Units<'a> {
        Units { dwarf, parsed: RefCell::default() }
    }

    fn file(&self, is_in_supplement: bool) -> &'a Dwarf<'a> {
        self.dwarf.sup().filter(|_| is_in_supplement).unwrap_or(self.dwarf)
    }

    /// The entry of a whole unit.
    fn root(&self, is_in_supplement: bool, offset: DebugInfoOffset) -> Option<Entry<'_, 'a>> {
        let known = self.parsed.borrow().get(&(is_in_supplement, offset)).cloned();
        let parse = || parse_unit(self.file(is_in_supplement), offset).ok().map(Rc::new);
        let unit = known.or_else(parse)?;
        self.parsed.borrow_mut().insert((is_in_supplement, offset), unit.clone());
        let raw = unit.entry(unit.header.root_offset()).ok()?;
        Some(Entry { units: self, is_in_supplement, unit, raw })
    }

    fn entry_at(&self, is_in_supplement: bool, offset: DebugInfoOffset) -> Option<Entry<'_, 'a>> {
        let units = unit_offsets(self.file(is_in_supplement));
        let root = self.root(is_in_supplement, units.into_iter().rfind(|&unit| unit <= offset)?)?;
        root.at(offset.to_unit_offset(&root.unit.header)?)
    }

    pub fn function_at(&self, unit: DebugInfoOffset, address: u64) -> Option<Entry<'_, 'a>> {
        let root = self.root(false, unit)?;
        root.search(|entry| {
            let Ok(mut ranges) = root.unit().die_ranges(entry) else { return false };
            let mut ranges = std::iter::from_fn(|| ranges.next().ok()?);
            entry.tag() == DW_TAG_subprogram
                && ranges.any(|it| (it.begin..it.end).contains(&address))
        })
    }

    /// The first entry of any unit that has this tag and is wanted.
    pub fn search(&self, tag: DwTag, is_wanted: impl Fn(&Entry) -> bool) -> Option<Entry<'_, 'a>> {
        let files = [false].into_iter().chain(self.dwarf.sup().map(|_| true));
        let units = files
            .flat_map(|file| unit_offsets(self.file(file)).into_iter().map(move |it| (file, it)));
        units.filter_map(|(file, offset)| self.root(file, offset)).find_map(|root| {
            root.search(|raw| {
                raw.tag() == tag && is_wanted(&Entry { raw: raw.clone(), ..root.clone() })
            })
        })
    }
}

impl<'u, 'a> Entry<'u, 'a> {
    pub fn units(&self) -> &'u Units<'a> {
        self.units
    }

    pub fn unit(&self) -> gimli::UnitRef<'_, Reader<'a>> {
        self.unit.unit_ref(self.units.file(self.is_in_supplement))
    }

    pub fn tag(&self) -> DwTag {
        self.raw.tag()
    }

    fn at(&self, offset: UnitOffset) -> Option<Entry<'u, 'a>> {
        Some(Entry { raw: self.unit.entry(offset).ok()?, ..self.clone() })
    }

    /// Searches its whole unit.
    fn search(
        &self,
        is_wanted: impl Fn(&DebuggingInformationEntry<Reader<'a>>) -> bool,
    ) -> Option<Entry<'u, 'a>> {
        let mut cursor = self.unit.entries();
        while let Some(raw) = cursor.next_dfs().ok()? {
            if is_wanted(raw) {
                return self.at(raw.offset());
            }
        }
        None
    }

    pub fn children(&self, tags: &[DwTag]) -> Vec<Entry<'u, 'a>> {
        let Ok(mut tree) = self.unit.entries_tree(Some(self.raw.offset())) else {
            return Vec::new();
        };
        let Ok(mut children) = tree.root().map(|root| root.children()) else { return Vec::new() };
        let all = std::iter::from_fn(|| Some(children.next().ok()??.entry().clone()));
        all.filter(|raw| tags.contains(&raw.tag()))
            .map(|raw| Entry { raw, ..self.clone() })
            .collect()
    }

    pub fn own_attribute(&self, name: DwAt) -> Option<AttributeValue<Reader<'a>>> {
        self.raw.attr_value(name)
    }

    /// The entry that has an attribute: this one, or one that this one is an instance of.
    fn owner_of(&self, name: DwAt) -> Option<Entry<'u, 'a>> {
        let origin = |entry: &Entry<'u, 'a>| {
            entry.follow(DW_AT_abstract_origin).or_else(|| entry.follow(DW_AT_specification))
        };
        let mut chain = std::iter::successors(Some(self.clone()), origin).take(MAX_CHAIN);
        chain.find(|entry| entry.own_attribute(name).is_some())
    }

    fn follow(&self, name: DwAt) -> Option<Entry<'u, 'a>> {
        match self.own_attribute(name)? {
            AttributeValue::UnitRef(offset) => self.at(offset),
            AttributeValue::DebugInfoRef(offset) => {
                self.units.entry_at(self.is_in_supplement, offset)
            }
            AttributeValue::DebugInfoRefSup(offset) => self.units.entry_at(true, offset),
            _ => None,
        }
    }

    /// The entry that an attribute refers to.
    pub fn reference(&self, name: DwAt) -> Option<Entry<'u, 'a>> {
        self.owner_of(name)?.follow(name)
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        match self.own_attribute(name)? {
            AttributeValue::Encoding(encoding) => Some(encoding.0.into()),
            value => value.udata_value(),
        }
    }

    pub fn name(&self) -> Option<String> {
        let owner = self.owner_of(DW_AT_name)?;
        let text = owner.unit().attr_string(owner.own_attribute(DW_AT_name)?).ok()?;
        Some(text.to_string_lossy().into_owned())
    }
}
