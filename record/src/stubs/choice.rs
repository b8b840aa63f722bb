//! Which processes and which of their libraries are patched.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use regex::bytes::Regex;

/// The names of the libraries of C, C++ and the sanitizers, up to the first `.`.
const LANGUAGE_RUNTIMES: [&str; 22] = [
    "libanl",
    "libasan",
    "libatomic",
    "libc",
    "libc++",
    "libc++abi",
    "libclang_rt",
    "libdl",
    "libgcc_s",
    "libhwasan",
    "liblsan",
    "libm",
    "libmvec",
    "libnsl",
    "libpthread",
    "libresolv",
    "librt",
    "libstdc++",
    "libtsan",
    "libubsan",
    "libunwind",
    "libutil",
];

#[derive(Clone, Default)]
pub struct Choice {
    pub programs: Programs,
    /// Matches the paths of the libraries. Without it, all but the language runtimes are patched.
    pub libraries: Option<Regex>,
    /// Whether to leave a process alone if one of its modules was built with hooks.
    pub only_without_hooks: bool,
}

/// Among the program and its descendants.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Programs {
    #[default]
    All,
    /// Those that `cargo run` or `cargo test` starts, as opposed to Cargo and the compiler.
    BuiltByCargo,
}

impl Choice {
    pub(super) fn wants_program(&self, path: &Path) -> bool {
        // Cargo keeps this file in each profile's folder. Tests and examples are one level below
        // it, and build scripts further down.
        let mut folders = path.ancestors().skip(1).take(2);
        self.programs == Programs::All || folders.any(|folder| folder.join(".cargo-lock").exists())
    }

    pub(crate) fn wants_library(&self, path: &Path) -> bool {
        match &self.libraries {
            Some(pattern) => pattern.is_match(path.as_os_str().as_bytes()),
            None => !is_language_runtime(path),
        }
    }
}

/// Whether a library is one of those that are patched only on request.
pub fn is_language_runtime(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.split('.').next().unwrap_or_default();
    // An older glibc has its version in the name, as in `libc-2.31.so`.
    let unversioned = stem.strip_suffix("-2").unwrap_or(stem);
    LANGUAGE_RUNTIMES.contains(&unversioned)
        || stem.starts_with("libnss_")
        || path.parent().is_some_and(|folder| folder.ends_with("gconv"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_languages_own_libraries_are_left_out_by_default() {
        let wants = |path| Choice::default().wants_library(Path::new(path));
        for path in ["/lib/libc.so.6", "/lib/libm-2.31.so", "/lib/libstdc++.so.6.0.30"] {
            assert!(!wants(path), "{path}");
        }
        for path in ["/lib/libcrypto.so.3", "/lib/libmagic.so.1", "/libc/plugin.so"] {
            assert!(wants(path), "{path}");
        }
    }
}
