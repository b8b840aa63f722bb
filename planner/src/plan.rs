//! A plan is a few flat arrays, so that it can be loaded and linked quickly.

use std::ops::Range;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

use crate::Reason;

/// How to patch one module. Its addresses are those in the file.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub(crate) totals: Totals,
    pub(crate) functions: Vec<Function>,
    pub(crate) left_out: Vec<LeftOut>,
    /// The functions' code, in the order of the functions.
    pub(crate) parts: Vec<Span>,
    /// The same parts, sorted by address.
    pub(crate) owners: Vec<Owner>,
    pub(crate) jumps: Vec<Jump>,
    /// The code of all the stubs.
    pub(crate) code: Vec<u8>,
    /// Where `code` has a 32-bit distance to the module. Each is written as if the module and the
    /// code both started at address zero.
    pub(crate) fixups: Vec<u32>,
    pub(crate) rows: Vec<Row>,
    /// Where `code` has a hook's call that must be skipped to switch its function off.
    pub(crate) skips: Vec<u32>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub(crate) struct Totals {
    /// The addresses of the whole module.
    pub module: Span,
    pub stores: u32,
    /// The size of the stubs' FDEs.
    pub unwind_bytes: u32,
}

/// A function that can be patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Function {
    pub entry: u64,
    /// The bytes in all its parts.
    pub size: u32,
    /// How many of its exits are jumps to other functions.
    pub tail_calls: u32,
    // Its share of the plan's arrays.
    pub(crate) parts: Span,
    pub(crate) jumps: Span,
    pub(crate) code: Span,
    pub(crate) rows: Span,
    pub(crate) skips: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LeftOut {
    pub address: u64,
    pub size: u64,
    pub reason: Reason,
}

/// A range that can be stored.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub(crate) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    pub fn at(start: u32, length: u32) -> Span {
        Span { start, end: start + length }
    }

    pub fn of<T>(self, items: &[T]) -> &[T] {
        &items[self.start as usize..self.end as usize]
    }

    pub fn len(self) -> u32 {
        self.end - self.start
    }

    pub fn contains(self, value: u32) -> bool {
        (self.start..self.end).contains(&value)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Owner {
    pub part: Span,
    pub function: u32,
}

/// A branch that is written over the module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub(crate) struct Jump {
    pub address: u32,
    /// An offset in the stubs' code. For a short jump, the address of its island.
    pub destination: u32,
    pub original: [u8; 8],
    pub length: u8,
    pub kind: JumpKind,
    /// Whether the original bytes can come back while threads run.
    pub is_restored: bool,
    pub padding: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(u8)]
pub(crate) enum JumpKind {
    /// A 5-byte jump at the start of a window.
    Near,
    /// A 2-byte jump to an island.
    Short,
    /// A 5-byte jump that only a short jump leads to.
    Island,
    /// A branch or a call with a new 32-bit offset.
    Retargeted,
    /// A direct call in place of a 6-byte call through memory.
    Call,
}

impl JumpKind {
    /// How many bytes at the start of such an instruction never change.
    pub fn kept_bytes(self, length: u8) -> u8 {
        if self == JumpKind::Retargeted { length - 4 } else { 0 }
    }
}

/// What a thread is doing in the next `length` bytes of a stub: it is as if at `origin`, with
/// `stack_bytes` more on its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C, packed)]
pub(crate) struct Row {
    pub origin: u32,
    pub length: u8,
    pub stack_bytes: u8,
}

impl Plan {
    /// Sorted by entry. A function is known by its index here.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The code of a function, the part with the entry first.
    pub fn ranges(&self, function: usize) -> impl Iterator<Item = Range<u64>> {
        let parts = self.functions[function].parts.of(&self.parts);
        parts.iter().map(|part| part.start.into()..part.end.into())
    }

    /// The index of the planned function that has code at an address.
    pub fn function_at(&self, address: u64) -> Option<usize> {
        let address = u32::try_from(address).ok()?;
        let index = self.owners.partition_point(|owner| owner.part.end <= address);
        let owner = self.owners.get(index).filter(|owner| owner.part.contains(address))?;
        Some(owner.function as usize)
    }

    /// For all its functions together.
    pub fn edit_count(&self) -> usize {
        self.jumps.len()
    }

    /// Sorted by address.
    pub fn left_out(&self) -> &[LeftOut] {
        &self.left_out
    }

    /// A function's rows, each with its offset in the stubs' code.
    pub(crate) fn rows_of(&self, function: &Function) -> impl Iterator<Item = (u32, Row)> {
        function.rows.of(&self.rows).iter().scan(function.code.start, |next, &row| {
            let offset = *next;
            *next += u32::from(row.length);
            Some((offset, row))
        })
    }
}
