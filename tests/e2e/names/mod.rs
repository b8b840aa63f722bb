//! Names and lines, for each way of storing debug info.

mod recorded;

use funtrace_decoder::symbols::{Binary, Error, FileAddress, Search, Substitutions};

use crate::support::{Run, Sandbox, have, program};

const COMPILERS: [&str; 2] = ["g++", "clang++"];

/// A build of `names.cpp` called `app`, and what it held before anything was stripped.
struct App {
    sandbox: Sandbox,
    build_id: Option<Vec<u8>>,
    /// Each symbol with its address and its offset in the file.
    symbols: Vec<(String, FileAddress, u64)>,
    search: Search,
}

impl App {
    fn build(compiler: &str, flags: &str) -> App {
        let sandbox = Sandbox::new();
        let sources = format!("'{}' '{}'", program("names.cpp"), program("names_other.cpp"));
        let flags = format!("-O2 -g -w -Wl,--build-id {flags}");
        sandbox
            .shell(&format!("{compiler} {flags} -c {sources}; {compiler} {flags} *.o -o app"))
            .succeeds();
        let search = Search::default();
        let mut app = App { sandbox, build_id: None, symbols: Vec::new(), search };
        let binary = app.open().unwrap();
        app.build_id = binary.build_id().map(<[u8]>::to_vec);
        for symbol in binary.symbols() {
            let mut offsets = 0..binary.data().len() as u64;
            let offset = offsets.find(|&at| binary.address_at_offset(at) == Some(symbol.start));
            app.symbols.push((symbol.name.to_owned(), symbol.start, offset.unwrap()));
        }
        app
    }

    /// Runs a script that changes the files of the build.
    fn then(self, script: &str) -> App {
        self.sandbox.shell(script).succeeds();
        self
    }

    fn with_debug_dir(mut self, dir: &str) -> App {
        self.search.debug_dirs.push(self.sandbox.path(dir));
        self
    }

    /// Moves the debug info to its place in the build-id folder `store`.
    fn with_build_id_folder(self) -> App {
        let id: String = self.build_id.iter().flatten().map(|byte| format!("{byte:02x}")).collect();
        let (dir, name) = (format!("store/.build-id/{}", &id[..2]), &id[2..]);
        self.then(&format!(
            "mkdir -p {dir}; objcopy --only-keep-debug app {dir}/{name}.debug; strip app"
        ))
        .with_debug_dir("store")
    }

    fn open(&self) -> Result<Binary, Error> {
        let path = self.sandbox.path("app");
        Binary::open(path.to_str().unwrap(), self.build_id.as_deref(), &self.search)
    }

    /// `name file:line` of each symbol called `mangled`, found from an offset inside it.
    fn describe(&self, mangled: &str) -> Vec<String> {
        let binary = self.open().unwrap();
        let namesakes = self.symbols.iter().filter(|(name, ..)| name == mangled);
        let described = namesakes.map(|&(.., offset)| {
            let function = binary.describe(binary.address_at_offset(offset + 1).unwrap());
            let source = function.source.unwrap_or_default();
            format!("{} {}:{}", function.name, source.file.rsplit('/').next().unwrap(), source.line)
        });
        let mut described: Vec<String> = described.collect();
        described.sort();
        described
    }

    fn address(&self, mangled: &str) -> FileAddress {
        self.symbols.iter().find(|(name, ..)| name == mangled).unwrap().1
    }

    #[track_caller]
    fn assert_names_and_lines(&self) {
        assert_eq!(self.describe("_ZNK3geo3Box4areaEv"), ["geo::Box::area() const names.cpp:110"]);
        assert_eq!(self.describe("_Z5twiceIsET_S0_"), ["twice<short>(short) names.cpp:120"]);
        assert_eq!(self.describe("__natural"), ["natural names.cpp:140"]);
    }
}

fn builds(flags: &str) -> impl Iterator<Item = App> {
    COMPILERS.into_iter().filter(|name| have(name)).map(move |name| App::build(name, flags))
}

fn linkers() -> impl Iterator<Item = String> {
    let installed =
        ["bfd", "gold", "lld", "mold"].into_iter().filter(|name| have(&format!("ld.{name}")));
    installed.map(|name| format!("-fuse-ld={name}"))
}

#[test]
fn dwarf_4() {
    for app in builds("-gdwarf-4") {
        app.assert_names_and_lines();
    }
}

#[test]
fn dwarf_5() {
    for app in builds("-gdwarf-5") {
        app.assert_names_and_lines();
    }
}

#[test]
fn line_tables_only() {
    for app in builds("-g1") {
        app.assert_names_and_lines();
    }
}

#[test]
fn link_time_optimization() {
    App::build("g++", "-flto").assert_names_and_lines();
}

#[test]
fn compressed_sections() {
    for method in ["zlib", "zlib-gnu", "zstd"] {
        let compress = format!("objcopy --compress-debug-sections={method} app");
        for app in builds("") {
            app.then(&compress).assert_names_and_lines();
        }
    }
}

#[test]
fn split_dwarf() {
    for app in builds("-gsplit-dwarf -gdwarf-4").chain(builds("-gsplit-dwarf -gdwarf-5")) {
        app.assert_names_and_lines();
        app.then("rm names.dwo").assert_names_and_lines();
    }
}

const SPLIT_OFF: &str = "objcopy --only-keep-debug app info; strip app
                         objcopy --add-gnu-debuglink=info app";

#[test]
fn debug_link() {
    for app in builds("").chain(builds("-Wl,--build-id=none")) {
        let app = app.then(SPLIT_OFF);
        app.assert_names_and_lines();
        app.then("mkdir .debug; mv info .debug").assert_names_and_lines();
    }
}

#[test]
fn symbols_packed_into_a_stripped_binary() {
    if have("xz") {
        let app = App::build("g++", "").then(
            "objcopy --only-keep-debug app mini; strip --strip-debug mini; xz mini
             strip app; objcopy --add-section .gnu_debugdata=mini.xz app",
        );
        assert_eq!(app.describe("_Z5twiceIsET_S0_"), ["twice<short>(short) :0"]);
    }
}

#[test]
fn dwarf_names_a_function_that_has_no_symbol() {
    for app in builds("") {
        let app = app.then("objcopy --strip-symbol=_ZNK3geo3Box4areaEv app");
        app.assert_names_and_lines();
    }
}

#[test]
fn dwz_moves_what_two_binaries_share_to_a_third_file() {
    for (dwarf, standard) in [("-gdwarf-4", ""), ("-gdwarf-5", ""), ("-gdwarf-5", "--dwarf-5")] {
        if !have("dwz") {
            return;
        }
        let app = App::build("g++", dwarf);
        let source = |app: &App| app.open().unwrap().describe(app.address("main")).source;
        let before = source(&app);
        let app =
            app.then(&format!("cp app twin; mkdir .dwz; dwz {standard} -r -m .dwz/all app twin"));
        app.assert_names_and_lines();
        assert_eq!(source(&app), before);
        let app = app.then("objcopy --strip-symbol=_ZNK3geo3Box4areaEv app").then(SPLIT_OFF);
        app.assert_names_and_lines();
    }
}

#[test]
fn a_debug_file_of_another_build_is_ignored() {
    for flags in ["", "-Wl,--build-id=none"] {
        let other = App::build("g++", &format!("{flags} -O0"));
        let app = App::build("g++", flags).then(SPLIT_OFF);
        app.sandbox.write("info", other.sandbox.read("app"));
        assert_eq!(app.describe("natural"), [format!("app+{:#x} :0", app.address("natural").0)]);
    }
}

#[test]
fn debug_dir() {
    for app in builds("") {
        let app = app.then(SPLIT_OFF).then("mkdir away; mv info away");
        assert!(!app.open().unwrap().has_lines());
        app.with_debug_dir("away").assert_names_and_lines();
    }
}

#[test]
fn build_id_folder() {
    for app in builds("") {
        app.with_build_id_folder().assert_names_and_lines();
    }
}

#[test]
fn a_debug_file_stands_in_for_a_deleted_or_rebuilt_binary() {
    let layouts = ["-no-pie", "-Wl,-z,noseparate-code", "-Wl,-z,max-page-size=0x10000"];
    for flags in linkers().chain(layouts.map(str::to_owned)) {
        let app = App::build("g++", &flags).with_build_id_folder().then("rm app");
        app.assert_names_and_lines();
        app.then("cp /bin/sh app").assert_names_and_lines();
    }
}

#[test]
fn a_rebuilt_or_unreadable_binary_is_refused() {
    let mut app = App::build("g++", "");
    for (script, cause) in [
        ("g++ -Wl,--build-id=0x1234 *.o -o app", "was rebuilt"),
        ("truncate -s 2000 app", "not a whole 64-bit ELF file"),
        ("rm app", "No such file"),
        ("mkfifo app", "not a regular file"),
    ] {
        app = app.then(script);
        let error = app.open().err().unwrap().to_string();
        assert!(error.contains("/app ") && error.contains(cause), "{error}");
    }
}

#[test]
fn a_stripped_binary_gives_its_exports_and_then_offsets() {
    for app in builds("-Wl,--export-dynamic-symbol=natural") {
        let app = app.then("strip app");
        assert_eq!(app.describe("natural"), ["natural :0"]);
        assert_eq!(app.describe("main"), [format!("app+{:#x} :0", app.address("main").0)]);
    }
}

#[test]
fn a_cold_part_belongs_to_its_own_function() {
    for linker in linkers() {
        let app = App::build("g++", &linker);
        let expected = ["check(int) names.cpp:130", "check(int) names_other.cpp:200"];
        assert_eq!(app.describe("_ZL5checki.cold"), expected, "{linker}");
    }
}

#[test]
fn an_instruction_keeps_the_line_that_was_inlined() {
    for app in builds("") {
        let line = app.open().unwrap().line_at(app.address("_ZNK3geo3Box4areaEv")).unwrap();
        assert!(line.file.ends_with("/inlined.h") && line.line == 10, "{line:?}");
    }
}

#[test]
fn a_canonical_plt_entry_has_the_imported_name() {
    let app = App::build("g++", "-fno-pie -no-pie");
    let listed =
        app.sandbox.shell("readelf -W --dyn-syms app | awk '/ puts@/ { print $2 }'").succeeds();
    let address = FileAddress(u64::from_str_radix(listed.stdout.trim(), 16).unwrap());
    assert_eq!(app.open().unwrap().describe(address).name, "puts");
}

#[test]
fn substitutions_move_binaries_and_sources() {
    let mut app = App::build("g++", "").then("mv app moved");
    let pairs = r#"[["/app", "/moved"], ["names.cpp", "renamed.cpp"],]"#;
    app.search.substitutions = Substitutions::parse(pairs).unwrap();
    assert_eq!(app.describe("natural"), ["natural renamed.cpp:140"]);
}

#[test]
fn damage_to_a_binary_never_panics() {
    let app = App::build("g++", "");
    let whole = app.sandbox.read("app");
    let mut seed = 1u64;
    let mut random = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize
    };
    let mut named = 0;
    for _ in 0..300 {
        let mut damaged = whole.clone();
        for _ in 0..40 {
            damaged[random() % whole.len()] = random() as u8;
        }
        app.sandbox.write("app", damaged);
        let Ok(binary) = app.open() else { continue };
        for &(_, address, offset) in &app.symbols {
            let _ = (binary.address_at_offset(offset), binary.line_at(address));
            named += usize::from(binary.describe(address).name == "natural");
        }
    }
    assert!(named > 100, "only {named} damaged copies were read");
}

#[test]
fn a_compressed_section_that_claims_a_huge_size_is_not_believed() {
    use object::{Object, ObjectSection};
    const CLAIM: u64 = 1 << 30;
    if !have("python3") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("app.c", "void nap(void) {}\nint main(void) { nap(); }");
    sandbox.shell("funtrace cc gcc -g -gz app.c -o app").succeeds();
    let mut app = sandbox.read("app");
    let elf = object::File::parse(&*app).unwrap();
    let (header, _) = elf.section_by_name(".debug_info").unwrap().file_range().unwrap();
    app[header as usize + 8..][..8].copy_from_slice(&CLAIM.to_le_bytes());
    sandbox.write("app", app);

    let measured = r#"python3 -c "import os, resource
os.system('funtrace run -- ./app; funtrace report funtrace.raw > report')
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)""#;
    let peak = sandbox.shell(measured).succeeds().stdout;
    assert!(peak.trim().parse::<u64>().unwrap() < CLAIM / 2, "{peak}");
    assert!(String::from_utf8_lossy(&sandbox.read("report")).contains("nap"));
}
