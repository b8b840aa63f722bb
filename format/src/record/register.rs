//! One register of a function that `--show` names, as a hook logs it.
//!
//! The tool turns these records into notes when it copies a ring. Their data is the number that the
//! tool has given the expression, as a u32, and then the register.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Record, RecordKind};

/// At the function's entry, with an argument.
pub const AT_ENTRY: RecordKind = RecordKind(3);
/// At its return, with its result. It has no register if it only shows that the call has ended.
pub const AT_RETURN: RecordKind = RecordKind(4);

/// A register by its role in the calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    /// The integer arguments count from 0.
    Argument(u8),
    Result,
}

/// What the tool asks for, in place of the number of a followed function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Wanted {
    mark: u16,
    /// The register's position among those that a hook can log.
    pub register: u8,
    /// 1 if it is to be logged at the return, and 0 if at the entry.
    pub is_result: u8,
    pub number: u32,
}

impl Wanted {
    const MARK: u16 = u16::MAX;

    pub fn new(number: u32, register: u8, is_result: bool) -> Wanted {
        Wanted { mark: Wanted::MARK, register, is_result: is_result.into(), number }
    }

    pub fn to_word(self) -> u64 {
        zerocopy::transmute!(self)
    }

    #[inline]
    pub fn from_word(word: u64) -> Option<Wanted> {
        Some(zerocopy::transmute!(word)).filter(|wanted: &Wanted| wanted.mark == Wanted::MARK)
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C, packed)]
pub struct Logged {
    pub number: u32,
    pub value: u64,
}

impl Logged {
    /// `None` for a record of another kind. The value is 0 if the record has none.
    pub fn of(record: &Record) -> Option<Logged> {
        let mut logged = Logged { number: 0, value: 0 };
        logged.as_mut_bytes().iter_mut().zip(record.data()).for_each(|(to, from)| *to = from);
        [AT_ENTRY, AT_RETURN].contains(&record.kind).then_some(logged)
    }
}
