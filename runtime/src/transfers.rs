//! Logs the transfers of control that are not calls or returns: exceptions, jumps and fiber switches.

use funtrace_format::event::EventKind;

use crate::arch::{Call, Landing};
use crate::thread::record;

/// Logs where the stack pointer is, and then where control goes on.
pub fn record_transfer(from_stack: u64, kind: EventKind, landing: Landing) {
    record(EventKind::Departure, 0, from_stack);
    record(kind, landing.address, landing.stack);
}

/// Shows a throw or the like as a short call. Its real return, if it has one, is not seen.
pub fn on_exception_call(call: Call) {
    record(EventKind::Enter, call.function(), call.entry_stack());
    record(EventKind::Return, call.function(), call.entry_stack());
}

pub fn on_begin_catch(call: Call) {
    record(EventKind::Catch, call.return_address(), call.caller_stack());
    on_exception_call(call);
}
