//! The way from a register to a value, and following it through a process's memory.

use funtrace_format::buffer::until_nul;
use funtrace_format::record::note::MAX_TEXT_BYTES;
use funtrace_format::record::register::Register;

use crate::trace::NoteValue;

/// Memory is read in pieces that never cross a page.
const PIECE_BYTES: u64 = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    pub register: Register,
    /// Each is added to the pointer that has been found so far, and the next thing is read there.
    pub(super) offsets: Vec<u64>,
    pub(super) form: Form,
}

/// What the last thing is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Integer {
        first_bit: u32,
        bits: u32,
        is_signed: bool,
    },
    Float {
        bits: u32,
    },
    Address,
    TextPointer,
    /// An array of this many characters.
    Text(usize),
}

impl Form {
    pub const WHOLE_REGISTER: Form = Form::Integer { first_bit: 0, bits: 64, is_signed: true };

    /// How many bytes hold it.
    fn size(self) -> usize {
        match self {
            Form::Integer { first_bit, bits, .. } => (first_bit + bits).div_ceil(8) as usize,
            Form::Float { bits } => bits as usize / 8,
            Form::Address | Form::TextPointer => size_of::<u64>(),
            Form::Text(length) => length,
        }
    }
}

impl Access {
    pub(super) fn of_register(register: Register, form: Form) -> Access {
        Access { register, offsets: Vec::new(), form }
    }

    /// Whether its value can be found only while the call lasts.
    pub fn needs_memory(&self) -> bool {
        !self.offsets.is_empty() || self.form == Form::TextPointer
    }

    /// `read` fills a buffer from an address. `None` if a pointer leads nowhere.
    pub fn evaluate(
        &self,
        register: u64,
        read: impl Fn(u64, &mut [u8]) -> Option<()>,
    ) -> Option<NoteValue> {
        let mut word = register;
        for (position, &offset) in self.offsets.iter().enumerate() {
            let address = word.wrapping_add(offset);
            let form = if position + 1 == self.offsets.len() { self.form } else { Form::Address };
            if let Form::Text(length) = form {
                return read_text(address, length, read);
            }
            let mut bytes = [0; size_of::<u64>()];
            read(address, bytes.get_mut(..form.size())?)?;
            word = u64::from_le_bytes(bytes);
        }
        Some(match self.form {
            Form::Integer { first_bit, bits, is_signed } => {
                let top = word << (u64::BITS - first_bit - bits);
                let unsigned = top >> (u64::BITS - bits);
                match i64::try_from(unsigned) {
                    _ if is_signed => NoteValue::Number(top as i64 >> (u64::BITS - bits)),
                    Ok(number) => NoteValue::Number(number),
                    Err(_) => NoteValue::Text(unsigned.to_string()),
                }
            }
            Form::Float { bits: 32 } => NoteValue::Text(f32::from_bits(word as u32).to_string()),
            Form::Float { .. } => NoteValue::Text(f64::from_bits(word).to_string()),
            Form::TextPointer if word == 0 => NoteValue::Text("(null)".to_owned()),
            Form::TextPointer => return read_text(word, MAX_TEXT_BYTES, read),
            Form::Address | Form::Text(_) => NoteValue::Text(format!("{word:#x}")),
        })
    }
}

fn read_text(
    start: u64,
    limit: usize,
    read: impl Fn(u64, &mut [u8]) -> Option<()>,
) -> Option<NoteValue> {
    let limit = limit.min(MAX_TEXT_BYTES);
    let mut bytes = Vec::new();
    while bytes.len() < limit && !bytes.contains(&0) {
        let address = start.wrapping_add(bytes.len() as u64);
        let mut piece = vec![0; (PIECE_BYTES - address % PIECE_BYTES) as usize];
        read(address, &mut piece)?;
        bytes.extend(piece);
    }
    bytes.truncate(limit);
    Some(NoteValue::Text(String::from_utf8_lossy(until_nul(&bytes)).into_owned()))
}
