//! The pkg-config files and the CMake package. They hold the flags that `funtrace cc` would add, and
//! name the prefix only by their own place in it, so that it can be moved.

use std::ffi::OsString;
use std::fmt::Write;

use super::files::Prefix;
use super::{Build, Compiler, Family, Invocation, Link, Mode, Product};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const PRODUCTS: [(&str, Product); 2] =
    [("executable", Product::AnyExecutable), ("library", Product::SharedLibrary)];

/// The flags of one way to build.
struct Flags {
    compile: Vec<String>,
    link_options: Vec<String>,
    libraries: Vec<String>,
}

impl Flags {
    fn new(build: &Build, product: Product, is_cxx: bool) -> anyhow::Result<Flags> {
        let mut call = Invocation::default();
        call.product = product;
        call.links_cxx_library = is_cxx;
        let lib = build.prefix.lib();
        let movable = |flags: Vec<OsString>| -> Vec<String> {
            let relative = |flag: &str| flag.replace(&*lib.to_string_lossy(), "${prefix}/lib");
            flags.iter().map(|flag| relative(&flag.to_string_lossy())).collect()
        };
        let mut link = build.link_flags(&call)?;
        link.before.extend(build.link_time_flag());
        // CMake quotes a path with spaces in an option, but not among libraries.
        let (libraries, options): (Vec<_>, _) =
            movable(link.after).into_iter().partition(|flag| flag.starts_with("-l"));
        let link_options = [movable(link.before), options].concat();
        Ok(Flags { compile: movable(build.instrumenting_flags(&call)), link_options, libraries })
    }
}

pub fn write(prefix: &Prefix) -> anyhow::Result<()> {
    let build = |family, mode, link| {
        let compiler = Compiler { program: OsString::new(), family, is_cxx: false, is_c: false };
        Build::new(compiler, mode, link, prefix.clone())
    };
    for (name, family) in [("funtrace", Family::Gcc), ("funtrace-clang", Family::Clang)] {
        for (suffix, (_, product)) in ["", "-library"].into_iter().zip(PRODUCTS) {
            let flags = Flags::new(&build(family, None, Link::Static)?, product, false)?;
            let name = format!("{name}{suffix}");
            prefix.write(&format!("lib/pkgconfig/{name}.pc"), pkg_config(&name, &flags))?;
        }
    }

    let mut table = String::from("# The flags that funtraceConfig.cmake chooses from.\n");
    for (compiler, family) in [("GNU", Family::Gcc), ("Clang", Family::Clang)] {
        for mode in Mode::ALL {
            for link in Link::ALL {
                // Each compiler lacks one of the modes.
                if let Ok(build) = build(family, Some(mode), link) {
                    add_to_table(&mut table, compiler, &build)?;
                }
            }
        }
    }
    let config = include_str!("../../packaging/funtraceConfig.cmake");
    let version = include_str!("../../packaging/funtraceConfigVersion.cmake");
    let write = |name, text: &str| prefix.write(&format!("lib/cmake/funtrace/{name}.cmake"), text);
    write("funtraceFlags", &table)?;
    write("funtraceConfigVersion", &version.replace("@VERSION@", VERSION))?;
    write("funtraceConfig", config)
}

fn pkg_config(name: &str, flags: &Flags) -> String {
    let [compile, options, libraries] =
        [&flags.compile, &flags.link_options, &flags.libraries].map(|flags| flags.join(" "));
    format!(
        "prefix=${{pcfiledir}}/../..\n\
         includedir=${{prefix}}/include\n\
         libdir=${{prefix}}/lib\n\n\
         Name: {name}\n\
         Description: {}\n\
         Version: {VERSION}\n\
         Cflags: {compile} -I${{includedir}}\n\
         Libs: {options} {libraries}\n",
        env!("CARGO_PKG_DESCRIPTION")
    )
}

fn add_to_table(table: &mut String, compiler: &str, build: &Build) -> anyhow::Result<()> {
    let mode = format!("{compiler}_{}", build.mode.name());
    let mut set =
        |name: &str, flags: &[String]| writeln!(table, "set({name} \"{}\")", flags.join(";"));
    if build.link == Link::default() {
        set(&format!("{mode}_compile"), &Flags::new(build, Product::default(), false)?.compile)?;
    }
    for (kind, product) in PRODUCTS {
        for (language, is_cxx) in [("C", false), ("CXX", true)] {
            let flags = Flags::new(build, product, is_cxx)?;
            let name = format!("{mode}_{}_{kind}_{language}", build.link.name());
            set(&format!("{name}_options"), &flags.link_options)?;
            set(&format!("{name}_libraries"), &flags.libraries)?;
        }
    }
    Ok(())
}
