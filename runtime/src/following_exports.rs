//! The functions that the assembly calls for following: from the hooks, and for waits for events.

use funtrace_format::follow::Following;
use funtrace_format::ring::RingStart;
use funtrace_format::slot::Slot;

use crate::arch::{Call, HookRegisters};
use crate::following;

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_follow(
    stack: u64,
    tag: u64,
    rest: u64,
    ring: &RingStart,
    process: &Following,
    registers: &HookRegisters,
) {
    following::on_event(process, ring, Slot { tag, rest }, stack, registers);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_epoll(call: Call) {
    following::on_epoll(call);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_poll(call: Call) {
    let descriptors = call.argument(1);
    following::on_poll(call, descriptors);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_select(call: Call) {
    let descriptors = call.argument(0);
    following::on_poll(call, descriptors);
}
