//! Logs the registers that `--show` asks for. It never follows a pointer.

use funtrace_format::event::RingEvent;
use funtrace_format::record::RecordData;
use funtrace_format::record::register::{AT_ENTRY, AT_RETURN, Logged, Wanted};
use zerocopy::IntoBytes;

use crate::arch::{self, HookRegisters};
use crate::process::Process;

/// The thread has just logged `event`, of the function that the register is wanted of.
#[inline(never)]
pub fn log(wanted: Wanted, event: &RingEvent, registers: &HookRegisters) {
    let value = registers.get(wanted.register);
    let (kind, value) = match wanted.is_result != 0 {
        false if event.kind.is_entry() => (AT_ENTRY, value),
        is_result if event.kind.is_return() => (AT_RETURN, value.filter(|_| is_result)),
        _ => return,
    };
    let logged = Logged { number: wanted.number, value: value.unwrap_or(0) };
    let length = if value.is_some() { size_of::<Logged>() } else { size_of::<u32>() };
    let data = RecordData::whole(&logged.as_bytes()[..length]);
    if let Some(process) = Process::if_open() {
        process
            .rings
            .with_own_ring(|it| it.writer.append_record(kind, data, arch::fetch_add_unlocked));
    }
}
