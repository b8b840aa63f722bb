//! Repairing naked functions.
//!
//! With `-finstrument-functions`, gcc and clang call the hooks even in a naked function. Its assembly
//! then finds the hook's arguments in place of its own.

use std::fs;
use std::path::Path;

use anyhow::Context;

use crate::code::Module;

/// Takes the hooks out of the naked functions of an executable or a library.
pub fn repair_naked_functions(path: &Path) -> anyhow::Result<()> {
    if !path.is_file() {
        return Ok(());
    }
    let Ok(Some(module)) = Module::open(path, None) else { return Ok(()) };
    let data = module.binary.data();
    let fillers: Vec<_> = module.code.naked_entry_hooks(data).collect();
    if fillers.is_empty() {
        return Ok(());
    }
    let mut bytes = data.to_vec();
    for filler in fillers {
        bytes[filler.file_offset..][..filler.bytes.len()].copy_from_slice(&filler.bytes);
    }
    funtrace_files::replace(path, &bytes, fs::metadata(path)?.permissions())
        .context("cannot take the hooks out of naked functions")
}
