//! Where the tests find funtrace and their own files.

use std::env;
use std::path::{Path, PathBuf};

/// Set while `ordinary_user.rs` reruns tests. It names a folder with copies of `tests/` and of the
/// programs, because that user may be unable to read the checkout.
pub const RERUN_FOLDER: &str = "E2E_RERUN_FOLDER";

/// The folder that holds `funtrace` and `funtrace-decode`.
pub fn binaries() -> PathBuf {
    match env::var_os(RERUN_FOLDER) {
        Some(folder) => folder.into(),
        None => Path::new(env!("CARGO_BIN_EXE_funtrace")).parent().unwrap().into(),
    }
}

/// The absolute path of a file in this repository.
pub fn repository_file(name: &str) -> String {
    let root = env::var(RERUN_FOLDER).unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    format!("{root}/{name}")
}

/// The path of a file in `tests/programs`.
pub fn program(name: &str) -> String {
    repository_file(&format!("tests/programs/{name}"))
}
