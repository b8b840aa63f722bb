//! Why a module, or one of its functions, cannot be patched.

use std::fmt;

use zerocopy::{Immutable, IntoBytes, KnownLayout, TryFromBytes};

/// Why nothing in a module can be patched. The text does not name the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not an x86-64 ELF program or library")]
    NotElf,
    #[error("its {0} cannot be read")]
    Damaged(&'static str),
    #[error("it is written in Go, whose stacks are too small for hooks")]
    Go,
    #[error("its code is changed by relocations when it is loaded")]
    TextRelocations,
    #[error("it holds funtrace's own stubs")]
    Stubs,
    #[error("it has no .eh_frame section to say where its functions are")]
    NoUnwindInfo,
    #[error("it is too large for a jump to reach across it")]
    TooLarge,
    #[error("its cached plan is damaged or out of date")]
    BadCache,
    #[error("its stubs would be more than 2 GB away from it")]
    OutOfReach,
}

/// Why a function is left as it is.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    TryFromBytes,
    IntoBytes,
    Immutable,
    KnownLayout,
)]
#[repr(u64)]
pub enum Reason {
    /// The linker's jumps to other modules. This is not a function.
    Plt,
    Undecodable,
    OddUnwindInfo,
    SpecialReturn,
    SwitchesStacks,
    RestartableSequence,
    NoEntry,
    SeveralEntries,
    FallsOffEnd,
    LeavesFrameOpen,
    UsesOwnAddress,
    UnreachedCode,
    UnknownJump,
    NoRoomAtEntry,
    NoRoomAtExit,
    NoRoomInLoop,
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Reason::Plt => "it is part of the PLT",
            Reason::Undecodable => "its instructions cannot be told apart",
            Reason::OddUnwindInfo => "its unwind information does not match its code",
            Reason::SpecialReturn => "it does not return in the ordinary way",
            Reason::SwitchesStacks => "it switches stacks",
            Reason::RestartableSequence => "it has a restartable sequence",
            Reason::NoEntry => "it is a part of an unknown function",
            Reason::SeveralEntries => "it has several entries",
            Reason::FallsOffEnd => "it runs on past its end",
            Reason::LeavesFrameOpen => "it leaves without removing its stack frame",
            Reason::UsesOwnAddress => "an address inside it is used as data",
            Reason::UnreachedCode => "some of its code is reached in an unknown way",
            Reason::UnknownJump => "it jumps to places that cannot be found",
            Reason::NoRoomAtEntry => "there is no room for a jump at its entry",
            Reason::NoRoomAtExit => "there is no room for a jump at one of its exits",
            Reason::NoRoomInLoop => "there is no room for a jump where it loops back to its entry",
        })
    }
}
