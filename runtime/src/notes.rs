//! Logs the program's notes. Like a hook, this takes no lock and makes no system call while the
//! thread has a ring with room.

use funtrace_format::record::note::NoteRecord;

use crate::process::Process;
use crate::ring_table::this_thread;
use crate::{arch, hook_state, thread};

#[inline]
pub fn text(name: &[u8], text: &[u8]) {
    if hook_state::is_recording() {
        log(&NoteRecord::text(name, text));
    }
}

#[inline]
pub fn number(name: &[u8], number: i64) {
    if hook_state::is_recording() {
        log(&NoteRecord::number(name, &number.to_le_bytes()));
    }
}

fn log(note: &NoteRecord) {
    let on_this_stack = &raw const *note as u64;
    while !try_log(note) && !this_thread().is_ignored() && thread::make_room(on_this_stack) {}
}

/// Returns false where a hook would take its slow path.
fn try_log(note: &NoteRecord) -> bool {
    let Some(process) = Process::if_open().filter(|_| this_thread().is_ring_shown_to_hooks())
    else {
        return false;
    };
    let had_room = process.rings.with_own_ring(|ring| {
        let has_room = !ring.is_at_limit();
        if has_room {
            ring.writer.append_record(note.kind, note.data, arch::fetch_add_unlocked);
        }
        has_room
    });
    had_room == Some(true)
}
