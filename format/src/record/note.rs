//! A note: a name with a text or a number, which the program attaches to its running call.
//!
//! It is stored as a record. A text's data is its name, zeros to the end of a slot, and the text. There
//! is at least one zero unless the name has its full length. A number's data is its eight bytes and then
//! its name. The tool's own texts have a name of any length, one zero, and the text.

use alloc::vec::Vec;

use super::{RecordData, RecordKind, tail_start};
use crate::buffer::{Append, OutOfMemory, until_nul};

pub const MAX_NAME_BYTES: usize = 32;
pub const MAX_TEXT_BYTES: usize = 96;

const TEXT: RecordKind = RecordKind(1);
const NUMBER: RecordKind = RecordKind(2);
const TOOL_TEXT: RecordKind = RecordKind(5);

/// A note that is ready to be logged. What is too long is cut.
pub struct NoteRecord<'a> {
    pub kind: RecordKind,
    pub data: RecordData<'a>,
}

#[inline]
fn cut(bytes: &[u8], limit: usize) -> &[u8] {
    &bytes[..bytes.len().min(limit)]
}

#[inline]
fn room_for(name: &[u8]) -> usize {
    (name.len() + 1).min(MAX_NAME_BYTES)
}

impl<'a> NoteRecord<'a> {
    /// The name must have no NUL.
    #[inline]
    pub fn text(name: &'a [u8], text: &'a [u8]) -> NoteRecord<'a> {
        let data = RecordData::in_two(
            cut(name, MAX_NAME_BYTES),
            room_for(name),
            cut(text, MAX_TEXT_BYTES),
        );
        NoteRecord { kind: TEXT, data }
    }

    /// `number` is little-endian.
    #[inline]
    pub fn number(name: &'a [u8], number: &'a [u8; 8]) -> NoteRecord<'a> {
        NoteRecord { kind: NUMBER, data: RecordData::in_two(number, 0, cut(name, MAX_NAME_BYTES)) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum StoredValue<'a> {
    Text(&'a [u8]),
    Number(i64),
}

/// The kind and the data of a note that goes straight to a file. The name must have no NUL.
pub fn of_any_length(
    name: &[u8],
    value: StoredValue,
) -> Result<(RecordKind, Vec<u8>), OutOfMemory> {
    let mut data = Vec::new();
    let (kind, parts): (_, [&[u8]; 3]) = match value {
        StoredValue::Number(number) => (NUMBER, [&number.to_le_bytes(), name, b""]),
        StoredValue::Text(text) => (TOOL_TEXT, [name, b"\0", text]),
    };
    parts.into_iter().try_for_each(|part| data.put(part))?;
    Ok((kind, data))
}

/// The name and the value, if this record is a note.
pub fn parse(kind: RecordKind, data: &[u8]) -> Option<(&[u8], StoredValue<'_>)> {
    match kind {
        TEXT => {
            let name = until_nul(cut(data, MAX_NAME_BYTES));
            Some((name, StoredValue::Text(data.get(tail_start(room_for(name))..)?)))
        }
        NUMBER => {
            let (number, name) = data.split_first_chunk()?;
            Some((name, StoredValue::Number(i64::from_le_bytes(*number))))
        }
        TOOL_TEXT => {
            let name = until_nul(data);
            Some((name, StoredValue::Text(data.get(name.len() + 1..)?)))
        }
        _ => None,
    }
}

#[test]
fn a_note_is_read_back_cut_to_its_limits() {
    let stored = |note: &NoteRecord| {
        let mut slots = alloc::vec![note.data.first_slot(note.kind)];
        note.data.for_other_slots(|slot| slots.push(slot));
        super::find_all(&slots)
            .flat_map(|record| record.data().collect::<alloc::vec::Vec<_>>())
            .collect::<alloc::vec::Vec<_>>()
    };
    for (name_length, text_length) in
        (0..40).flat_map(|name| [0, 1, 12, 96, 200].map(|text| (name, text)))
    {
        let name = &[b'n'; 40][..name_length];
        let text = &[b't'; 200][..text_length];
        let expected = (cut(name, 32), StoredValue::Text(cut(text, 96)));
        assert_eq!(parse(TEXT, &stored(&NoteRecord::text(name, text))), Some(expected));
    }
    let number = stored(&NoteRecord::number(b"id", &i64::MIN.to_le_bytes()));
    assert_eq!(parse(NUMBER, &number), Some((&b"id"[..], StoredValue::Number(i64::MIN))));
    assert_eq!(parse(NUMBER, b"short"), None);
}
