//! The functions of `include/funtrace.h` that make notes.

use core::ffi::c_char;
use core::slice;

use funtrace_format::record::note::{MAX_NAME_BYTES, MAX_TEXT_BYTES};

use crate::{arch, notes};

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_funtrace_note(name: *const c_char, text: *const c_char) {
    // SAFETY: the caller passes strings.
    unsafe { notes::text(start_of(name, MAX_NAME_BYTES), start_of(text, MAX_TEXT_BYTES)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_funtrace_note_number(name: *const c_char, value: i64) {
    // SAFETY: the caller passes a string.
    unsafe { notes::number(start_of(name, MAX_NAME_BYTES), value) }
}

/// # Safety
/// `text` must be null, or readable for `'a` up to its NUL or for `limit` bytes.
unsafe fn start_of<'a>(text: *const c_char, limit: usize) -> &'a [u8] {
    if text.is_null() {
        return b"(null)";
    }
    // SAFETY: as the caller promises.
    unsafe { slice::from_raw_parts(text.cast(), arch::string_length(text as usize, limit)) }
}
