//! The demangler in the system's libstdc++, which is the one that `c++filt` and gdb have.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::LazyLock;
use std::{mem, ptr};

/// Newer releases refuse a longer symbol, and older ones may overflow the stack.
const MAX_SYMBOL_LEN: usize = 1024;

type CxaDemangle =
    unsafe extern "C" fn(*const c_char, *mut c_char, *mut usize, *mut c_int) -> *mut c_char;

/// It is loaded on first use, so that funtrace also runs where it is not installed.
static CXA_DEMANGLE: LazyLock<Option<CxaDemangle>> = LazyLock::new(|| {
    // SAFETY: the library is never unloaded, and the C++ ABI fixes the function's signature.
    unsafe {
        let library = libc::dlopen(c"libstdc++.so.6".as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            return None;
        }
        let function = libc::dlsym(library, c"__cxa_demangle".as_ptr());
        mem::transmute::<*mut c_void, Option<CxaDemangle>>(function)
    }
});

/// The name with its return type. Nothing bounds its length.
pub fn demangle(symbol: &str) -> Option<String> {
    let cxa_demangle = (*CXA_DEMANGLE).filter(|_| symbol.len() <= MAX_SYMBOL_LEN)?;
    let symbol = CString::new(symbol).ok()?;
    // SAFETY: given no buffer, it returns null or a string from `malloc`, which is ours to free.
    unsafe {
        let text = cxa_demangle(symbol.as_ptr(), ptr::null_mut(), ptr::null_mut(), &mut 0);
        if text.is_null() {
            return None;
        }
        let name = CStr::from_ptr(text).to_string_lossy().into_owned();
        libc::free(text.cast());
        Some(name)
    }
}
