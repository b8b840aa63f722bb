//! The runtime's environment variables, whose names are C strings.

use std::ffi::{CStr, OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

pub fn variable_name(name: &CStr) -> &OsStr {
    OsStr::from_bytes(name.to_bytes())
}

/// Empty if it is not set, which to the runtime is the same.
pub fn read_variable(name: &CStr) -> OsString {
    std::env::var_os(variable_name(name)).unwrap_or_default()
}
