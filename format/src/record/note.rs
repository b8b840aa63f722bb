//! A note: a name with a text or a number, which the program attaches to its running call.
//!
//! It is stored as a record. A text's data is its name, a NUL and the text. A number's is its eight
//! bytes and then its name.

use super::RecordKind;

pub const MAX_NAME_BYTES: usize = 32;
pub const MAX_TEXT_BYTES: usize = 96;

const TEXT: RecordKind = RecordKind(1);
const NUMBER: RecordKind = RecordKind(2);

/// A note that is ready to be logged. What is too long is cut.
pub struct NoteRecord {
    pub kind: RecordKind,
    bytes: [u8; MAX_NAME_BYTES + 1 + MAX_TEXT_BYTES],
    length: usize,
}

impl NoteRecord {
    /// The name must have no NUL.
    #[inline]
    pub fn text(name: &[u8], text: &[u8]) -> NoteRecord {
        let mut record = NoteRecord { kind: TEXT, bytes: [0; _], length: 0 };
        record.add(name, MAX_NAME_BYTES);
        record.length += 1;
        record.add(text, MAX_TEXT_BYTES);
        record
    }

    #[inline]
    pub fn number(name: &[u8], number: i64) -> NoteRecord {
        let mut record = NoteRecord { kind: NUMBER, bytes: [0; _], length: 0 };
        record.add(&number.to_le_bytes(), size_of::<i64>());
        record.add(name, MAX_NAME_BYTES);
        record
    }

    #[inline]
    fn add(&mut self, bytes: &[u8], limit: usize) {
        let kept = &bytes[..bytes.len().min(limit)];
        self.bytes[self.length..][..kept.len()].copy_from_slice(kept);
        self.length += kept.len();
    }

    pub fn data(&self) -> &[u8] {
        &self.bytes[..self.length]
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum StoredValue<'a> {
    Text(&'a [u8]),
    Number(i64),
}

/// The name and the value, if this record is a note.
pub fn parse(kind: RecordKind, data: &[u8]) -> Option<(&[u8], StoredValue<'_>)> {
    match kind {
        TEXT => {
            let end = data.iter().position(|&byte| byte == 0)?;
            Some((&data[..end], StoredValue::Text(&data[end + 1..])))
        }
        NUMBER => {
            let (number, name) = data.split_first_chunk()?;
            Some((name, StoredValue::Number(i64::from_le_bytes(*number))))
        }
        _ => None,
    }
}

#[test]
fn a_note_is_read_back_cut_to_its_limits() {
    let long = NoteRecord::text(&[b'n'; 200], &[b't'; 200]);
    assert_eq!(
        parse(long.kind, long.data()),
        Some((&[b'n'; 32][..], StoredValue::Text(&[b't'; 96])))
    );
    let number = NoteRecord::number(b"id", i64::MIN);
    assert_eq!(
        parse(number.kind, number.data()),
        Some((&b"id"[..], StoredValue::Number(i64::MIN)))
    );
    assert_eq!(parse(NUMBER, b"short"), None);
}
