//! The functions of `include/funtrace.h` that make notes.

use core::ffi::c_char;

use crate::notes;

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_funtrace_note(name: *const c_char, text: *const c_char) {
    // SAFETY: the caller passes strings.
    unsafe { notes::text(bytes_of(name), bytes_of(text)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_funtrace_note_number(name: *const c_char, value: i64) {
    // SAFETY: the caller passes a string.
    unsafe { notes::number(bytes_of(name), value) }
}

/// Reads a string only as far as it is asked to, so a long one costs no more than a short one.
///
/// # Safety
/// `text` must be null, or readable up to its NUL or as far as the bytes are taken.
unsafe fn bytes_of(text: *const c_char) -> impl Iterator<Item = u8> {
    let text = if text.is_null() { c"(null)".as_ptr() } else { text };
    // SAFETY: as the caller promises.
    (0..).map(move |index| unsafe { text.add(index).read() } as u8).take_while(|&byte| byte != 0)
}
