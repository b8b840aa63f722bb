//! Finding the registers that the kernel has saved on a stack for a signal's handler.

use std::mem::offset_of;
use std::ops::Range;

use libc::{mcontext_t, stack_t, ucontext_t};

/// The segment selectors of any 64-bit thread, as only the kernel stores them.
const SELECTORS: u64 = 0x002b_0000_0000_0033;
/// The handler may leave the alternate stack, as to switch fibers.
const SS_AUTODISARM: u64 = 1 << 31;

pub struct SignalFrame {
    /// Where the address of the interrupted instruction is kept.
    pub instruction_slot: u64,
    pub instruction: u64,
    pub stack: u64,
    /// The thread's alternate stack for signals, unless its handlers may leave that.
    pub alternate_stack: Range<u64>,
}

const fn register(number: libc::c_int) -> usize {
    offset_of!(ucontext_t, uc_mcontext) + offset_of!(mcontext_t, gregs) + 8 * number as usize
}

impl SignalFrame {
    /// How much of a frame is looked at.
    pub const BYTES: usize = register(libc::REG_CSGSFS) + 8;
}

/// The frames in a copy of the memory at `address`, whether or not their handlers have returned.
pub fn signal_frames(address: u64, bytes: &[u8]) -> Vec<SignalFrame> {
    let frame_with = |selectors: usize| {
        let start = selectors.checked_sub(register(libc::REG_CSGSFS))?;
        let word =
            |offset: usize| Some(u64::from_ne_bytes(*bytes[start + offset..].first_chunk()?));
        let has_few_flags = word(offset_of!(ucontext_t, uc_flags))? < 8;
        if !has_few_flags || word(offset_of!(ucontext_t, uc_link))? != 0 {
            return None;
        }
        let alternate = |offset| word(offset_of!(ucontext_t, uc_stack) + offset);
        let may_leave = alternate(offset_of!(stack_t, ss_flags))? & SS_AUTODISARM != 0;
        let bottom = alternate(offset_of!(stack_t, ss_sp))?;
        let size = if may_leave { 0 } else { alternate(offset_of!(stack_t, ss_size))? };
        Some(SignalFrame {
            instruction_slot: address + (start + register(libc::REG_RIP)) as u64,
            instruction: word(register(libc::REG_RIP))?,
            stack: word(register(libc::REG_RSP))?,
            alternate_stack: bottom..bottom.saturating_add(size),
        })
    };
    memchr::memmem::find_iter(bytes, &SELECTORS.to_ne_bytes()).filter_map(frame_with).collect()
}
