//! Telling the user's code from libraries.

use funtrace_decoder::names::without_return_type;

use crate::Profile;
use crate::profile::Frame;

/// The part of a frame that is the user's code, or `None` for a library's function. Library code
/// that was inlined into the user's function stays in that function, but on no line, because the
/// line that called it is not known.
pub fn own_part(profile: &Profile, frame: Frame) -> Option<Frame> {
    if !is_own(profile, &frame) {
        None
    } else if is_library_source(&profile[frame.file]) {
        Some(Frame { file: frame.function_file, line: 0, ..frame })
    } else {
        Some(frame)
    }
}

fn is_own(profile: &Profile, frame: &Frame) -> bool {
    is_own_function(&profile[frame.function], &profile[frame.module], &profile[frame.function_file])
}

/// Judges by the name, the module and the source file, as far as the input has them.
pub fn is_own_function(function: &str, module: &str, file: &str) -> bool {
    const SYSTEM_MODULES: &[&str] = &["/lib/", "/lib64/", "/usr/lib", "/usr/local/lib", "["];
    const SYSTEM_LIBRARIES: &[&str] =
        &["libc.so", "libm.so", "libstdc++.", "libc++", "libgcc_s.", "ld-linux", "libfuntrace.so"];
    const SYSTEM_PROGRAMS: &[&str] = &["/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/"];
    const LIBRARY_NAMES: &[&str] = &[
        "std::",
        "__gnu_cxx::",
        "__cxa_",
        "__libc_",
        "__GI_",
        "_dl_",
        "_IO_",
        "_Unwind_",
        "[",
        "0x",
    ];
    // Other tools' names may start with a return type.
    let name = without_return_type(function).unwrap_or(function);
    let is_library = starts_with_any(module, SYSTEM_MODULES)
        || starts_with_any(module.rsplit('/').next().unwrap_or_default(), SYSTEM_LIBRARIES)
        || is_library_source(file)
        || (file.is_empty()
            && (starts_with_any(name, LIBRARY_NAMES) || starts_with_any(module, SYSTEM_PROGRAMS)));
    let is_startup_or_stub =
        ["_start", "(below main)"].contains(&function) || function.ends_with("@plt");
    // Collapsed stacks mark the kernel's functions with a suffix.
    !(is_library || is_startup_or_stub || function.ends_with("_[k]"))
}

fn is_library_source(file: &str) -> bool {
    const SYSTEM_SOURCES: &[&str] =
        &["/usr/include/", "/usr/local/include/", "/usr/lib", "/rustc/"];
    const PACKAGES: &[&str] =
        &["/include/c++/", "/.cargo/registry/", "/site-packages/", "/_deps/", "/sysdeps/"];
    starts_with_any(file, SYSTEM_SOURCES) || PACKAGES.iter().any(|part| file.contains(part))
}

fn starts_with_any(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
