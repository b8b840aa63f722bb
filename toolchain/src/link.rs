//! The flags that link the runtime, or the stubs that find it.

use std::ffi::OsString;

use anyhow::bail;
use funtrace_format::settings;

use super::files::LTO_SPECS;
use super::flags::joined;
use super::{Build, Family, Invocation, Mode, Product};

/// Where a program gets the runtime from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Link {
    /// The runtime is in the executable.
    #[default]
    Static,
    /// The program needs `libfuntrace.so`.
    Shared,
    /// The hooks do nothing unless `libfuntrace.so` is preloaded.
    Preload,
}

impl Link {
    pub const ALL: [Link; 3] = [Link::Static, Link::Shared, Link::Preload];

    /// Its name for `--link` and for CMake's `FUNTRACE_LINK`.
    pub fn name(self) -> &'static str {
        match self {
            Link::Static => "static",
            Link::Shared => "shared",
            Link::Preload => "preload",
        }
    }
}

/// The library functions whose calls the runtime must see, by their groups in `observed.s`.
const OBSERVED_LIBC: &str = env!("FUNTRACE_GROUP_LIBC");
const OBSERVED_CXX: &str = env!("FUNTRACE_GROUP_CXX");
const OBSERVED_C_CLEANUP: &str = "__gcc_personality_v0";
const GPROF: &str = "__monstartup _mcleanup";
/// What the other modules of a process look for in its executable.
const EXPORTED: &str = env!("FUNTRACE_EXPORTED");

/// The archives of `build.rs`. An interposer sees every module's calls to a library function, but
/// needs the library to be a shared one; a wrapper always works, and sees its own module's calls.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Archive {
    /// The runtime, with interposers.
    Runtime,
    /// The runtime, with interposers for libc and wrappers for the C++ library.
    RuntimeWrappingCxx,
    /// The runtime, with wrappers.
    RuntimeWrappingAll,
    /// Stubs, with wrappers.
    Stub,
    /// Stubs that load the runtime if the process has none.
    Loader,
    /// Hooks that do nothing, and need nothing.
    Bare,
}

impl Archive {
    fn flag(self) -> &'static str {
        match self {
            Archive::Runtime => "-l:libfuntrace.a",
            Archive::RuntimeWrappingCxx => "-lfuntrace_static_cxx",
            Archive::RuntimeWrappingAll => "-lfuntrace_static",
            Archive::Stub => "-lfuntrace_stub",
            Archive::Loader => "-lfuntrace_loader",
            Archive::Bare => "-lfuntrace_bare",
        }
    }

    fn wrapped(self) -> &'static [&'static str] {
        match self {
            Archive::Bare => &[GPROF],
            Archive::Runtime => &[GPROF, OBSERVED_C_CLEANUP],
            Archive::RuntimeWrappingCxx => &[GPROF, OBSERVED_C_CLEANUP, OBSERVED_CXX],
            _ => &[GPROF, OBSERVED_C_CLEANUP, OBSERVED_CXX, OBSERVED_LIBC],
        }
    }

    /// A symbol of each member that must be linked. Forcing a member in makes its definitions win over
    /// glibc's even with -flto, and keeps them available to libraries that come after ours.
    fn forced(self, is_cxx: bool) -> Vec<&'static str> {
        let (libc, cxx) = match self {
            Archive::Bare => return Vec::new(),
            Archive::Runtime => ("funtrace_interpose_libc", "funtrace_interpose_cxx"),
            Archive::RuntimeWrappingCxx => ("funtrace_interpose_libc", "__wrap___cxa_throw"),
            _ => ("__wrap_longjmp", "__wrap___cxa_throw"),
        };
        ["__return__", libc].into_iter().chain(is_cxx.then_some(cxx)).collect()
    }
}

pub struct LinkFlags {
    /// To go before the user's own arguments.
    pub before: Vec<OsString>,
    pub after: Vec<OsString>,
}

impl Build {
    pub fn link_flags(&self, call: &Invocation) -> anyhow::Result<LinkFlags> {
        let adds_cxx_library = (self.compiler.is_cxx || call.has("--driver-mode=g++"))
            && call.has_default_libraries()
            && !call.has("-nostdlib++");
        let is_cxx = adds_cxx_library || call.links_cxx_library;
        let archive = self.archive(call, is_cxx)?;
        let has_runtime = !matches!(archive, Archive::Stub | Archive::Loader | Archive::Bare);
        let is_static = call.product == Product::StaticExecutable;
        let interposes_if_dynamic = archive == Archive::RuntimeWrappingAll && !is_static;

        let mut forced = archive.forced(is_cxx);
        let may_be_static = is_static || call.product == Product::AnyExecutable;
        if has_runtime && (may_be_static || call.has_static_cxx_library) {
            forced.push("__wrap___gcc_personality_v0");
        }
        if interposes_if_dynamic {
            forced.push("funtrace_interpose_libc");
        }
        let for_each_name = |option: &'static str, names: &'static str| {
            names.split(' ').map(move |name| format!("{option}={name}"))
        };
        let mut options: Vec<_> =
            forced.iter().flat_map(|name| for_each_name("--undefined", name)).collect();
        // If a library of a C program uses the C++ library, wrapping would make the program need it too.
        let is_pure_c = self.compiler.is_c && !is_cxx && call.product == Product::Executable;
        let wrapped =
            archive.wrapped().iter().filter(|&&names| !is_pure_c || names != OBSERVED_CXX);
        options.extend(wrapped.flat_map(|names| for_each_name("--wrap", names)));
        if call.product == Product::SharedLibrary {
            options.push(
                "--exclude-libs=libfuntrace_stub.a,--exclude-libs=libfuntrace_loader.a".into(),
            );
        }
        if has_runtime && call.product == Product::AnyExecutable {
            options.extend(for_each_name("--export-dynamic-symbol", EXPORTED));
            // Should these flags reach a shared library, its runtime must outlast `dlclose`.
            options.push("-z,nodelete".into());
        }

        let lib = self.prefix.lib();
        let mut before = vec![joined("-Wl,", options.join(",")), joined("-L", &lib)];
        let mut after = vec![archive.flag().into()];
        if archive == Archive::Bare {
            return Ok(LinkFlags { before, after });
        }
        if has_runtime && call.product == Product::Executable {
            before.push(self.export_list_flag()?);
        }
        before.push(archive.flag().into());
        if interposes_if_dynamic {
            before.push("-lfuntrace_interpose".into());
        }
        if self.link == Link::Shared {
            before.push("-Wl,--push-state,--no-as-needed,-l:libfuntrace.so,--pop-state".into());
        }
        let mut defaults = call.defaults.clone();
        if (self.compiler.family, self.mode) == (Family::Clang, Mode::Finstrument) {
            defaults.push(format!("{}=clang", settings::HOOKS.to_string_lossy()));
        }
        if !defaults.is_empty() {
            before.push(joined("-Wl,-l:", self.prefix.defaults_object(&defaults)?));
        }

        // It comes last, so that a `poll` or `select` of the program's own is found first.
        if has_runtime && call.product == Product::Executable {
            after.push("-lfuntrace_common_names".into());
        } else if is_static {
            after.push("-lfuntrace_common_names_static".into());
        }
        after.extend(["-ldl", "-lpthread"].map(Into::into));
        if !call.has_default_libraries() {
            after.push("-lc".into());
        }
        if self.link == Link::Shared || archive == Archive::Loader {
            after.push(joined("-Wl,-rpath,", &lib));
        }
        Ok(LinkFlags { before, after })
    }

    /// GNU ld before 2.35 has no `--export-dynamic-symbol`. A list does the same for an executable,
    /// but would change how a shared library binds its other symbols.
    fn export_list_flag(&self) -> anyhow::Result<OsString> {
        const NAME: &str = "funtrace-exports.list";
        let list = format!("{{ {}; }};\n", EXPORTED.replace(' ', "; "));
        self.prefix.write(&format!("lib/{NAME}"), list)?;
        Ok(joined("-Wl,--dynamic-list=", self.prefix.lib().join(NAME)))
    }

    /// For a link that may not get the compile flags. With -flto gcc makes the code only then, and
    /// forgets `-pg`; this brings it back without instrumenting any source on the same line.
    pub fn link_time_flag(&self) -> Option<OsString> {
        let specs = || joined("-specs=", self.prefix.lib().join(LTO_SPECS));
        (self.mode == Mode::Pg).then(specs)
    }

    fn archive(&self, call: &Invocation, is_cxx: bool) -> anyhow::Result<Archive> {
        Ok(match (self.link, call.product) {
            (Link::Static, Product::SharedLibrary) => Archive::Loader,
            (_, Product::SharedLibrary) => Archive::Stub,
            _ if !call.links_libc() => Archive::Bare,
            (Link::Static, Product::StaticExecutable | Product::AnyExecutable) => {
                Archive::RuntimeWrappingAll
            }
            (_, Product::StaticExecutable) => {
                bail!("a -static program can only have --link static")
            }
            // A sanitizer in the executable takes the names that the interposers would.
            (Link::Static, _) if call.has_starting("-fsanitize=") => Archive::RuntimeWrappingAll,
            (Link::Static, _) if is_cxx && !call.has_static_cxx_library => Archive::Runtime,
            (Link::Static, _) => Archive::RuntimeWrappingCxx,
            (Link::Shared | Link::Preload, _) => Archive::Stub,
        })
    }
}
