//! Following fields and elements through DWARF's types.

#![expect(non_upper_case_globals, reason = "the constants have the names that DWARF gives them")]

use funtrace_format::record::register::Register;
use gimli::constants::*;

use super::access::{Access, Form};
use super::entry::{Entry, MAX_CHAIN};
use super::listed;

const POINTERS: [DwTag; 3] =
    [DW_TAG_pointer_type, DW_TAG_reference_type, DW_TAG_rvalue_reference_type];
const STRUCTURES: [DwTag; 3] = [DW_TAG_structure_type, DW_TAG_class_type, DW_TAG_union_type];
const WORD: u64 = size_of::<u64>() as u64;

pub enum Place {
    /// At this many bytes into the argument registers that hold a parameter.
    Registers { registers: Vec<u8>, offset: u64 },
    /// As in an [`Access`]. The last offset leads to the value itself.
    Memory { register: u8, offsets: Vec<u64> },
}

/// A part of an expression.
pub struct Value<'u, 'a> {
    /// For errors.
    name: String,
    place: Place,
    kind: Entry<'u, 'a>,
    /// Of an array, how many dimensions have been indexed.
    dimensions_used: usize,
    /// Of a bit field, its first bit and its width.
    bits: Option<(u32, u32)>,
}

/// How a value is passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Integer,
    Float,
    Other,
}

/// The type of an entry, without typedefs and qualifiers. `None` for `void`.
pub fn type_of<'u, 'a>(entry: &Entry<'u, 'a>) -> Option<Entry<'u, 'a>> {
    let wrappers = [
        DW_TAG_typedef,
        DW_TAG_const_type,
        DW_TAG_volatile_type,
        DW_TAG_restrict_type,
        DW_TAG_atomic_type,
    ];
    let next = |entry: &Entry<'u, 'a>| entry.reference(DW_AT_type);
    let mut chain = std::iter::successors(next(entry), next).take(MAX_CHAIN);
    chain.find(|entry| !wrappers.contains(&entry.tag())).map(completed)
}

/// A unit may only declare a structure that another defines.
fn completed<'u, 'a>(kind: Entry<'u, 'a>) -> Entry<'u, 'a> {
    let is_declaration = |entry: &Entry| entry.own_attribute(DW_AT_declaration).is_some();
    if !is_declaration(&kind) {
        return kind;
    }
    let name = kind.name();
    let definition = kind.units().search(kind.tag(), |it| !is_declaration(it) && it.name() == name);
    definition.unwrap_or(kind)
}

pub fn class_of(kind: &Entry) -> Class {
    match scalar_form(kind) {
        Some(Form::Float { .. }) => Class::Float,
        Some(_) => Class::Integer,
        None => Class::Other,
    }
}

fn encoding_of(kind: &Entry) -> Option<DwAte> {
    let base = if kind.tag() == DW_TAG_enumeration_type { type_of(kind) } else { None };
    base.as_ref().unwrap_or(kind).number(DW_AT_encoding).map(|number| DwAte(number as u8))
}

fn is_character(kind: &Entry) -> bool {
    kind.tag() == DW_TAG_base_type && kind.name().is_some_and(|name| name == "char")
}

fn scalar_form(kind: &Entry) -> Option<Form> {
    if POINTERS.contains(&kind.tag()) {
        return Some(Form::Address);
    }
    let is_number = [DW_TAG_base_type, DW_TAG_enumeration_type].contains(&kind.tag());
    let size =
        kind.number(DW_AT_byte_size).filter(|size| is_number && (1..=WORD).contains(size))?;
    let bits = size as u32 * u8::BITS;
    match encoding_of(kind) {
        Some(DW_ATE_float) => Some(Form::Float { bits }),
        Some(DW_ATE_complex_float) => None,
        encoding => {
            let is_signed = matches!(encoding, Some(DW_ATE_signed | DW_ATE_signed_char));
            Some(Form::Integer { first_bit: 0, bits, is_signed })
        }
    }
}

pub fn form_of_result(function: &Entry) -> Result<Form, String> {
    let kind = type_of(function).ok_or("it returns nothing")?;
    let form = scalar_form(&kind).filter(|_| class_of(&kind) == Class::Integer);
    form.ok_or_else(|| "its result is not returned in an integer register".to_owned())
}

/// The lengths of an array's dimensions. An unknown one is `None`.
fn dimensions(array: &Entry) -> Vec<Option<u64>> {
    let length = |range: &Entry| {
        range.number(DW_AT_count).or_else(|| range.number(DW_AT_upper_bound)?.checked_add(1))
    };
    array.children(&[DW_TAG_subrange_type]).iter().map(length).collect()
}

/// `skipped` is how many of an array's dimensions do not count.
fn size_of_type(kind: &Entry, skipped: usize, depth: usize) -> Option<u64> {
    if kind.tag() != DW_TAG_array_type {
        return kind.number(DW_AT_byte_size).or(POINTERS.contains(&kind.tag()).then_some(WORD));
    }
    let element = size_of_type(&type_of(kind)?, 0, depth.checked_sub(1)?)?;
    dimensions(kind).into_iter().skip(skipped).try_fold(element, |size, it| size.checked_mul(it?))
}

/// The named members of a structure, with their offsets. They include those of its base classes and
/// of its anonymous members.
fn members<'u, 'a>(structure: &Entry<'u, 'a>, depth: usize) -> Vec<(String, u64, Entry<'u, 'a>)> {
    let (mut own, mut inner) = (Vec::new(), Vec::new());
    for member in structure.children(&[DW_TAG_member, DW_TAG_inheritance]) {
        let is_elsewhere = [DW_AT_declaration, DW_AT_virtuality].map(|it| member.own_attribute(it));
        if is_elsewhere.iter().any(Option::is_some) {
            continue;
        }
        let offset = member.number(DW_AT_data_member_location).unwrap_or(0);
        match member.name() {
            Some(name) => own.push((name, offset, member)),
            None => {
                let found =
                    type_of(&member).filter(|_| depth > 0).map(|it| members(&it, depth - 1));
                let moved = |(name, within, entry)| (name, offset.wrapping_add(within), entry);
                inner.extend(found.into_iter().flatten().map(moved));
            }
        }
    }
    own.extend(inner);
    own
}

/// Of a bit field: its first bit, counted from its member's offset, and its width.
fn bit_field(member: &Entry) -> Option<(u64, u32)> {
    let width = member.number(DW_AT_bit_size).filter(|width| (1..=56).contains(width))?;
    let from_top = || {
        let bits = member.number(DW_AT_byte_size)?.checked_mul(8)?;
        bits.checked_sub(member.number(DW_AT_bit_offset)?)?.checked_sub(width)
    };
    Some((member.number(DW_AT_data_bit_offset).or_else(from_top)?, width as u32))
}

impl<'u, 'a> Value<'u, 'a> {
    pub fn new(name: &str, place: Place, kind: Entry<'u, 'a>) -> Value<'u, 'a> {
        Value { name: name.to_owned(), place, kind, dimensions_used: 0, bits: None }
    }

    fn advance(&mut self, bytes: u64) {
        let offset = match &mut self.place {
            Place::Registers { offset, .. } => Some(offset),
            Place::Memory { offsets, .. } => offsets.last_mut(),
        };
        offset.into_iter().for_each(|offset| *offset = offset.wrapping_add(bytes));
    }

    /// The register from which it is reached, and the offsets from there.
    fn path(&self) -> Result<(u8, Vec<u64>), String> {
        match &self.place {
            Place::Memory { register, offsets } => Ok((*register, offsets.clone())),
            Place::Registers { registers, offset } => match registers.get((offset / WORD) as usize)
            {
                Some(&register) => Ok((register, Vec::new())),
                None => Err(format!("`{}` is not passed in an integer register", self.name)),
            },
        }
    }

    fn pointee(self) -> Result<Value<'u, 'a>, String> {
        let name = &self.name;
        let kind = type_of(&self.kind).ok_or_else(|| format!("`{name}` points to void"))?;
        let (register, mut offsets) = self.path()?;
        offsets.push(0);
        Ok(Value::new(name, Place::Memory { register, offsets }, kind))
    }

    pub fn field(self, name: &str) -> Result<Value<'u, 'a>, String> {
        let mut whole = if POINTERS.contains(&self.kind.tag()) { self.pointee()? } else { self };
        if !STRUCTURES.contains(&whole.kind.tag()) {
            return Err(format!("`{}` has no fields", whole.name));
        }
        let members = members(&whole.kind, MAX_CHAIN);
        let Some((_, offset, member)) = members.iter().find(|(other, ..)| other == name) else {
            let names: Vec<String> = members.into_iter().map(|(name, ..)| name).collect();
            return Err(format!(
                "`{}` has no field `{name}`; it has {}",
                whole.name,
                listed(&names)
            ));
        };
        let bits = bit_field(member);
        whole.advance(offset.wrapping_add(bits.map_or(0, |(first, _)| first / 8)));
        let kind = type_of(member).ok_or_else(|| format!("`{name}` has no known type"))?;
        let bits = bits.map(|(first, width)| (first as u32 % 8, width));
        Ok(Value { bits, ..Value::new(name, whole.place, kind) })
    }

    pub fn element(self, index: u64) -> Result<Value<'u, 'a>, String> {
        let name = format!("{}[{index}]", self.name);
        let mut element = match self.kind.tag() {
            DW_TAG_array_type => Value { dimensions_used: self.dimensions_used + 1, ..self },
            DW_TAG_pointer_type => self.pointee()?,
            _ => return Err(format!("`{}` is neither an array nor a pointer", self.name)),
        };
        let size = size_of_type(&element.kind, element.dimensions_used, MAX_CHAIN);
        element.advance(
            size.ok_or_else(|| format!("`{name}` has no known size"))?.wrapping_mul(index),
        );
        if element.dimensions_used > 0 && element.dimensions_used >= dimensions(&element.kind).len()
        {
            let kind =
                type_of(&element.kind).ok_or_else(|| format!("`{name}` has no known type"))?;
            element = Value::new(&name, element.place, kind);
        }
        Ok(Value { name, ..element })
    }

    pub fn into_access(self, is_text: bool) -> Result<Access, String> {
        if self.kind.tag() != DW_TAG_pointer_type && POINTERS.contains(&self.kind.tag()) {
            return self.pointee()?.into_access(is_text);
        }
        let name = &self.name;
        let (register, offsets) = self.path()?;
        let has_characters = || is_text || type_of(&self.kind).is_some_and(|it| is_character(&it));
        let form = match (self.kind.tag(), scalar_form(&self.kind)) {
            (DW_TAG_pointer_type, _) if has_characters() => Form::TextPointer,
            (DW_TAG_array_type, _) if has_characters() && !offsets.is_empty() => {
                let size = size_of_type(&self.kind, self.dimensions_used, MAX_CHAIN);
                Form::Text(size.filter(|&size| size > 0).map_or(usize::MAX, |size| size as usize))
            }
            (_, Some(_)) if is_text => {
                return Err(format!("`{name}` is no pointer, so it has no text"));
            }
            (_, Some(Form::Integer { bits, is_signed, .. })) => {
                let (first_bit, bits) = self.bits.unwrap_or((0, bits));
                let in_register = match self.place {
                    Place::Registers { offset, .. } => (offset % WORD) as u32 * u8::BITS,
                    Place::Memory { .. } => 0,
                };
                let first_bit = (first_bit + in_register).min(u64::BITS - bits);
                Form::Integer { first_bit, bits, is_signed }
            }
            (_, Some(form)) => form,
            (DW_TAG_array_type, None) => return Err(format!("`{name}` is an array; add an index")),
            (_, None) => {
                let fields: Vec<_> =
                    members(&self.kind, MAX_CHAIN).into_iter().map(|it| it.0).collect();
                return Err(format!(
                    "`{name}` is no number or text; its fields are {}",
                    listed(&fields)
                ));
            }
        };
        Ok(Access { register: Register::Argument(register), offsets, form })
    }
}
