//! The assembly of the runtime, given its constants.

use core::arch::global_asm;
use core::mem::offset_of;
use core::sync::atomic::AtomicI8;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::EventKind;
use funtrace_format::ring::{RingHeader, SLOTS_OFFSET};
use funtrace_format::{link, slot};

use crate::{process, startup, sys, thread, transfers};

#[derive(Clone, Copy)]
pub enum Mode {
    /// Another copy of the runtime is the active one.
    Forwarding = -1,
    Off = 0,
    Recording = 1,
}

static MODE: AtomicI8 = AtomicI8::new(Mode::Off as i8);

pub fn set_mode(mode: Mode) {
    MODE.store(mode as i8, Relaxed);
}

/// Logs an event of the runtime's own, on a thread that has a ring.
pub fn record(kind: EventKind, address: u64, stack: u64) {
    unsafe extern "C" {
        safe fn funtrace_record(address: u64, stack: u64, shifted_kind: u64);
    }
    if MODE.load(Relaxed) == Mode::Recording as i8 && thread::has_recorded() {
        funtrace_record(address, stack, (kind as u64) << slot::KIND_SHIFT);
    }
}

global_asm!(
    include_str!("../../asm/x86_64/entries.s"),
    include_str!("../../asm/x86_64/hooks.s"),
    include_str!("../../asm/x86_64/sleds.s"),
    include_str!("../../asm/x86_64/runtime.s"),
    include_str!("../../asm/x86_64/threads.s"),
    include_str!("../../asm/x86_64/landings.s"),
    include_str!("../../asm/x86_64/strings.s"),
    // hooks.s
    recording = sym MODE,
    window_numbers = sym process::WIPED_BY_FORK,
    make_room = sym thread::make_room,
    THREAD_SIZE = const size_of::<thread::Local>(),
    HEAD = const offset_of!(RingHeader, head),
    LIMIT = const offset_of!(RingHeader, limit),
    DEADLINE = const offset_of!(RingHeader, deadline),
    LAP_SCALE = const offset_of!(RingHeader, lap_scale),
    MASK = const offset_of!(RingHeader, mask),
    SLOTS = const SLOTS_OFFSET,
    LAP_BITS = const slot::LAP_BITS,
    LAPS = const 1 << slot::LAP_BITS,
    TSC_HIGH_BITS = const slot::TSC_HIGH_BITS,
    WINDOW_SHIFT = const slot::WINDOW_SHIFT,
    KIND_SHIFT = const slot::KIND_SHIFT,
    ADDRESS_SHIFT = const slot::ADDRESS_SHIFT,
    STACK_SHIFT = const slot::STACK_SHIFT,
    LOG_WINDOW_SIZE = const slot::LOG_WINDOW_SIZE,
    ALL_WINDOWS = const slot::ALL_WINDOWS,
    ENTER = const EventKind::Enter as u8,
    RETURN = const EventKind::Return as u8,
    ENTER_IN_FRAME = const EventKind::EnterInFrame as u8,
    RETURN_IN_FRAME = const EventKind::ReturnInFrame as u8,
    // runtime.s
    construct = sym startup::construct,
    destruct = sym startup::destruct,
    NOTE_RUNTIME = const link::NOTE_RUNTIME,
    // landings.s
    on_cleanup_landing = sym transfers::on_cleanup_landing,
    on_fiber_end = sym transfers::on_fiber_end,
    // threads.s
    begin = sym thread::begin,
    on_unwound = sym thread::on_unwound,
    CLONE_FLAGS = const sys::CLONE_FLAGS,
    SYS_CLONE = const libc::SYS_clone,
    SYS_MUNMAP = const libc::SYS_munmap,
    SYS_EXIT = const libc::SYS_exit,
);
