//! Where a parameter is when its function is entered.

use gimli::{AttributeValue, DW_AT_location, DW_TAG_formal_parameter, Operation, X86_64};

use super::entry::Entry;
use super::listed;
use super::types::{Class, Place, Value, class_of, type_of};

const ARGUMENT_REGISTERS: [gimli::Register; 6] =
    [X86_64::RDI, X86_64::RSI, X86_64::RDX, X86_64::RCX, X86_64::R8, X86_64::R9];

/// `start` is the function's address.
pub fn find<'u, 'a>(
    function: &Entry<'u, 'a>,
    start: u64,
    name: &str,
    is_clone: bool,
) -> Result<Value<'u, 'a>, String> {
    let parameters = function.children(&[DW_TAG_formal_parameter]);
    let Some(position) = parameters.iter().position(|it| it.name().as_deref() == Some(name)) else {
        let names: Vec<String> = parameters.iter().filter_map(Entry::name).collect();
        return Err(format!("it has no parameter `{name}`; it has {}", listed(&names)));
    };
    let by_convention = || by_convention(function, &parameters[..=position]).filter(|_| !is_clone);
    let place = by_location(&parameters[position], start).or_else(by_convention);
    let place = place.ok_or_else(|| format!("`{name}` is not passed in an integer register"))?;
    let kind =
        type_of(&parameters[position]).ok_or_else(|| format!("`{name}` has no known type"))?;
    Ok(Value::new(name, place, kind))
}

/// Optimised code has the true place in its debug information.
fn by_location(parameter: &Entry, start: u64) -> Option<Place> {
    let unit = parameter.unit();
    let expression = match parameter.own_attribute(DW_AT_location)? {
        AttributeValue::Exprloc(expression) => expression,
        list => {
            let mut list = unit.attr_locations(list).ok()??;
            let mut entries = std::iter::from_fn(|| list.next().ok()?);
            entries.find(|entry| entry.range.begin == start)?.data
        }
    };
    let index =
        |register| ARGUMENT_REGISTERS.iter().position(|&it| it == register).map(|it| it as u8);
    let mut operations = expression.operations(unit.encoding());
    let operations: Vec<_> = std::iter::from_fn(|| operations.next().ok()?).collect();
    if let [Operation::RegisterOffset { register, offset, .. }] = operations[..] {
        return Some(Place::Memory { register: index(register)?, offsets: vec![offset as u64] });
    }
    let registers = operations.chunks(2).map(|piece| match *piece {
        [Operation::Register { register }] => index(register),
        [Operation::Register { register }, Operation::Piece { size_in_bits: 64, .. }] => {
            index(register)
        }
        _ => None,
    });
    let registers: Vec<u8> = registers.collect::<Option<_>>()?;
    (!registers.is_empty()).then_some(Place::Registers { registers, offset: 0 })
}

/// The place of the last of these parameters, if the calling convention makes that plain.
fn by_convention(function: &Entry, parameters: &[Entry]) -> Option<Place> {
    let class = |entry: &Entry| type_of(entry).map(|kind| class_of(&kind));
    let classes: Vec<Class> = parameters.iter().map(class).collect::<Option<_>>()?;
    let integers = classes.iter().filter(|&&class| class == Class::Integer).count();
    let is_plain = !classes.contains(&Class::Other) && class(function) != Some(Class::Other);
    (is_plain && classes.last() == Some(&Class::Integer) && integers <= ARGUMENT_REGISTERS.len())
        .then(|| Place::Registers { registers: vec![integers as u8 - 1], offset: 0 })
}
