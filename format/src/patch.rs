//! What the stubs of a patched module share with the runtime's hooks.
//!
//! At a function's entry and at each exit, while `rsp` points at its return address, a stub runs:
//!
//! ```text
//! lea  rsp, [rsp - 128]
//! push qword ptr [rip + descriptor]
//! call qword ptr [rip + hook]
//! lea  rsp, [rsp + 136]
//! ```
//!
//! An entry that is logged after a few pushes has smaller distances in the two `lea`s, so that the
//! hook finds everything in the same place.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// The bytes below the stack pointer that a function may be using.
pub const RED_ZONE: u64 = 128;
/// From a hook's stack pointer up to the function's: a return address, a word and the red zone.
pub const HOOK_DEPTH: u64 = 16 + RED_ZONE;
/// From the end of the `push` to the hook's return address. The `push` ends with an i32, the
/// distance from its end to the descriptor.
pub const HOOK_CALL_BYTES: u64 = 6;

/// Where a descriptor keeps the function's state: in the top byte of its word.
pub const STATE_OFFSET: u64 = 7;
/// The state in which a function starts.
pub const STATE_TRACED: u8 = 0;
/// The tool sets this. The function's next hook logs nothing, and makes its stores.
pub const STATE_CULLED: u8 = 1;
/// The stores have been made, or cannot be. A hook that is still called returns at once.
pub const STATE_OFF: u8 = 2;

/// The states of the library functions that are patched in a visited process, where nothing can be
/// interposed. Their hooks show the runtime their arguments, and log nothing themselves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes)]
#[repr(u8)]
pub enum Observed {
    Epoll = 0x10,
    Poll,
    Select,
    Longjmp,
    Setcontext,
    Swapcontext,
    /// The descriptor of `_Unwind_SetIP` has the address of `_Unwind_GetCFA` in place of its own.
    UnwindSetIp,
}

/// What `funtrace_visitor` in `libfuntrace.so` holds. A tool that copies the library into a running
/// process uses nothing else of it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct VisitorEntries {
    /// Starts the runtime if need be. It takes the distance from a thread pointer to the thread's
    /// id, and the executable's entry point.
    pub begin: u64,
    pub enter_hook: u64,
    pub return_hook: u64,
    /// Stands in for the functions that the library imports.
    pub return_zero: u64,
}

/// No store crosses a multiple of this.
pub const CACHE_LINE: u64 = 64;

/// A patched function, in writable memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Descriptor {
    /// The function's address, with its state in the top byte.
    pub word: u64,
    /// The distance from this descriptor to its stores.
    pub stores: i32,
    pub store_count: u32,
}

/// The address and the state in a descriptor's word.
pub fn split_word(word: u64) -> (u64, u8) {
    const STATE_SHIFT: u64 = STATE_OFFSET * u8::BITS as u64;
    (word % (1 << STATE_SHIFT), (word >> STATE_SHIFT) as u8)
}

impl Descriptor {
    /// The function's address.
    pub fn function(&self) -> u64 {
        split_word(self.word).0
    }
}

/// A step in switching a function off. Threads may run while it is made, if it is made atomically.
/// The target is code, of the module or of a stub. Making a store again does no harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Store {
    /// The distance from this store to the bytes that it replaces.
    pub target: i32,
    /// How many of `bytes` to write.
    pub length: u8,
    pub bytes: [u8; 8],
    pub padding: [u8; 3],
}
