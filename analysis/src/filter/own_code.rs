//! Telling the user's code from libraries.

use crate::Profile;
use crate::profile::Frame;

/// The frame without what is a library's. Library code that was inlined into the user's function
/// stays in that function, on no line: which line called it is not known.
pub fn own_part(profile: &Profile, frame: Frame) -> Option<Frame> {
    is_own(profile, &frame).then(|| match is_library_source(&profile[frame.file]) {
        true => Frame { file: frame.function_file, line: 0, ..frame },
        false => frame,
    })
}

/// Judges by the module, the source file and the name, as far as the input has them.
fn is_own(profile: &Profile, frame: &Frame) -> bool {
    const SYSTEM_MODULES: &[&str] = &["/lib/", "/lib64/", "/usr/lib", "/usr/local/lib", "["];
    const SYSTEM_LIBRARIES: &[&str] =
        &["libc.so", "libm.so", "libstdc++.", "libc++", "libgcc_s.", "ld-linux"];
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
    let (function, module, file) =
        (&profile[frame.function], &profile[frame.module], &profile[frame.function_file]);
    // A template's name may start with its return type.
    let name = function
        .split(['<', '('])
        .next()
        .and_then(|head| head.rsplit(' ').next())
        .unwrap_or_default();
    let is_library = starts(module, SYSTEM_MODULES)
        || starts(module.rsplit('/').next().unwrap_or_default(), SYSTEM_LIBRARIES)
        || is_library_source(file)
        || (file.is_empty() && (starts(name, LIBRARY_NAMES) || starts(module, SYSTEM_PROGRAMS)));
    let is_glue = ["_start", "(below main)"].contains(&function) || function.ends_with("@plt");
    // Collapsed stacks mark the kernel's functions with a suffix.
    !(is_library || is_glue || function.ends_with("_[k]"))
}

fn is_library_source(file: &str) -> bool {
    const SYSTEM_SOURCES: &[&str] =
        &["/usr/include/", "/usr/local/include/", "/usr/lib", "/rustc/"];
    const PACKAGES: &[&str] =
        &["/include/c++/", "/.cargo/registry/", "/site-packages/", "/_deps/", "/sysdeps/"];
    starts(file, SYSTEM_SOURCES) || PACKAGES.iter().any(|part| file.contains(part))
}

fn starts(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}
