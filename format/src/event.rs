//! What a thread logs, and how a file stores it.

use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

use crate::clock::Ticks;

/// The numbers are those of `RINGMARK`, and up to `ThreadExit` also those of a ring's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum EventKind {
    /// A slot that is reserved and not yet filled. It stays so if a signal handler jumps away.
    Unwritten = 0,
    /// A hook outside the function's frame (`-pg`, XRay), so the return has the same stack pointer.
    Enter = 1,
    Return = 2,
    /// A hook inside the frame (`-finstrument-functions`), which may be an inlined function's.
    EnterInFrame = 3,
    ReturnInFrame = 4,
    /// A handler in the function at `address` caught an exception.
    Catch = 5,
    /// Where the stack pointer was just before one of the next three.
    Departure = 6,
    /// The unwinder gave control to the frame at `stack`, in the function at `address` unless that is 0.
    Unwind = 7,
    /// A `longjmp` to the frame at `stack`, in the function at `address`.
    Jump = 8,
    /// A `swapcontext` or `setcontext` to the frame at `stack`, in the function at `address`.
    Switch = 9,
    /// The thread's start routine has ended, in whatever way.
    ThreadExit = 10,
    /// A slot that holds no event: a move of the deadline, or a part of a record.
    Filler = 11,
    /// A return whose address is in the caller. Only yosefk/funtrace logs these, under XRay.
    ReturnToCaller = 12,
}

impl EventKind {
    /// Kinds from a later version count as fillers.
    #[inline]
    pub fn from_number(number: u64) -> EventKind {
        let byte = u8::try_from(number).unwrap_or(u8::MAX);
        EventKind::try_read_from_bytes(&[byte]).unwrap_or(EventKind::Filler)
    }

    pub fn is_entry(self) -> bool {
        matches!(self, EventKind::Enter | EventKind::EnterInFrame)
    }

    pub fn is_return(self) -> bool {
        matches!(self, EventKind::Return | EventKind::ReturnInFrame | EventKind::ReturnToCaller)
    }

    /// Whether a [`EventKind::Switch`] to `stack` starts a fiber, as opposed to resuming one.
    pub fn starts_fiber(stack: u64) -> bool {
        funtrace_arch::is_entry_stack(stack)
    }

    /// Whether this kind is stored in `RINGMARK`, because `TRACEBUF` has no flags for it.
    pub fn is_mark(self) -> bool {
        !(self.is_entry() || self.is_return() || self == EventKind::Catch)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingEvent {
    pub kind: EventKind,
    pub address: u64,
    /// The stack pointer of the code that called the hook, or 0 if it is not known.
    pub stack: u64,
    pub time: Ticks,
}

const RETURN: u64 = 1 << 63;
const RETURN_TO_CALLER: u64 = 1 << 62;
const CATCH: u64 = RETURN | RETURN_TO_CALLER;
const RETURNS_WHEN_UNWOUND: u64 = 1 << 61;
const ADDRESS: u64 = RETURNS_WHEN_UNWOUND - 1;
/// In a word of `STACKPTR`.
const IN_FRAME: u64 = 1 << 63;
/// By the bits of `CATCH`, and then by `IN_FRAME`. A `match` would cost a jump for every event.
const KINDS: [[EventKind; 2]; 4] = [
    [EventKind::Enter, EventKind::EnterInFrame],
    [EventKind::ReturnToCaller; 2],
    [EventKind::Return, EventKind::ReturnInFrame],
    [EventKind::Catch; 2],
];

/// A record of `TRACEBUF`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredEvent {
    pub address_and_flags: u64,
    pub time: Ticks,
}

impl StoredEvent {
    /// Splits an event that is not a mark into its records of `TRACEBUF` and `STACKPTR`.
    #[inline]
    pub fn pack(event: &RingEvent, gcc_hooks: bool) -> (StoredEvent, u64) {
        let (flags, in_frame) = match event.kind {
            EventKind::EnterInFrame if gcc_hooks => (RETURNS_WHEN_UNWOUND, IN_FRAME),
            EventKind::EnterInFrame => (0, IN_FRAME),
            EventKind::Return => (RETURN, 0),
            EventKind::ReturnInFrame => (RETURN, IN_FRAME),
            EventKind::ReturnToCaller => (RETURN_TO_CALLER, 0),
            EventKind::Catch => (CATCH, 0),
            _ => (0, 0),
        };
        let stored = StoredEvent { address_and_flags: event.address | flags, time: event.time };
        (stored, event.stack | in_frame)
    }

    /// `stack_word` is 0 for a file without `STACKPTR`.
    #[inline]
    pub fn unpack(self, stack_word: u64) -> RingEvent {
        let word = self.address_and_flags;
        let in_frame = stack_word & IN_FRAME != 0 || word & RETURNS_WHEN_UNWOUND != 0;
        let kind = KINDS[(word >> CATCH.trailing_zeros()) as usize][usize::from(in_frame)];
        RingEvent { kind, address: word & ADDRESS, stack: stack_word & !IN_FRAME, time: self.time }
    }
}

/// A record of `RINGMARK`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct StoredMark {
    /// The index in `TRACEBUF` of the event that follows.
    pub before: u64,
    kind: u64,
    address: u64,
    stack: u64,
    time: Ticks,
}

impl StoredMark {
    pub fn pack(&RingEvent { kind, address, stack, time }: &RingEvent, before: u64) -> StoredMark {
        StoredMark { before, kind: kind as u64, address, stack, time }
    }

    pub fn unpack(self) -> RingEvent {
        let StoredMark { kind, address, stack, time, .. } = self;
        RingEvent { kind: EventKind::from_number(kind), address, stack, time }
    }
}
