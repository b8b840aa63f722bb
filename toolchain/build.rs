//! Builds the libraries that traced programs link, for `src/files.rs` to embed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use funtrace_format::link;

/// The groups of library functions in `observed.s` that get an archive member each.
const GROUPS: [&str; 2] = ["GROUP_LIBC", "GROUP_CXX"];
/// The groups of one name each, which a program may have defined itself.
const COMMON_NAMES: [&str; 3] = ["GROUP_SIGNAL", "GROUP_POLL", "GROUP_SELECT"];

fn main() {
    for input in ["arch", "asm", "runtime", "format", "sched", "seccomp", "Cargo.lock"] {
        println!("cargo::rerun-if-changed=../{input}");
    }
    println!("cargo::rerun-if-changed={}", assembler_flags_file());
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let assemble = |source: &str, symbols: &[&str]| assemble(&out, source, symbols);
    let archive = |name: &str, members: &[&PathBuf]| {
        let _ = fs::remove_file(out.join(name));
        run(Command::new("ar").arg("rcsD").arg(out.join(name)).args(members));
    };

    export_names();
    let runtime = build_runtime(&out);
    let [interpose_libc, interpose_cxx] = GROUPS.map(|group| assemble("interpose", &[group]));
    let common_names = COMMON_NAMES.map(|group| assemble("interpose", &[group]));
    let preload_libc =
        assemble("interpose", &[&COMMON_NAMES[..], &["GROUP_LIBC", "PRELOAD"]].concat());
    let [preload_cxx, preload_c_cleanup] =
        ["GROUP_CXX", "GROUP_C_CLEANUP"].map(|group| assemble("interpose", &[group, "PRELOAD"]));
    let [module_start, visitor] = ["module_start", "visitor"].map(|source| assemble(source, &[]));
    let [wrap_libc, wrap_cxx] = GROUPS.map(|group| assemble("wrap", &[group]));
    let [wrap_c_cleanup, wrap_gprof] =
        ["GROUP_C_CLEANUP", "GROUP_GPROF"].map(|group| assemble("wrap", &[group]));
    let stub = assemble("stub", &[]);
    let loader = assemble("stub", &["LOAD"]);
    assemble("defaults", &[]);

    // The members are separate so that a C program links no C++ library.
    for (name, members) in [
        ("libfuntrace.a", [&runtime, &interpose_libc, &interpose_cxx]),
        ("libfuntrace_static_cxx.a", [&runtime, &interpose_libc, &wrap_cxx]),
        ("libfuntrace_static.a", [&runtime, &wrap_libc, &wrap_cxx]),
        ("libfuntrace_stub.a", [&stub, &wrap_libc, &wrap_cxx]),
        ("libfuntrace_loader.a", [&loader, &wrap_libc, &wrap_cxx]),
    ] {
        archive(name, &[&members[..], &[&wrap_c_cleanup, &wrap_gprof]].concat());
    }
    archive("libfuntrace_interpose_libc.a", &[&interpose_libc]);
    archive("libfuntrace_common_names.a", &common_names.each_ref());
    let aliases = COMMON_NAMES.map(|group| assemble("alias", &[group]));
    archive("libfuntrace_common_names_static.a", &aliases.each_ref());
    archive("libfuntrace_bare.a", &[&assemble("stub", &["BARE"]), &wrap_gprof]);
    run(Command::new("cc")
        .args(["-shared", "-Wl,-soname,libfuntrace.so,-z,now,-z,nodelete,-z,defs,--gc-sections"])
        .arg(format!("-Wl,-Bsymbolic-functions,--version-script={}/libfuntrace.map", asm_folder()))
        .args([&runtime, &preload_libc, &preload_cxx, &preload_c_cleanup, &module_start, &visitor])
        .args(["-pthread", "-ldl", "-o"])
        .arg(out.join("libfuntrace.so")));
}

/// The name of the CPU that we build for, which is also that of its folders.
fn cpu() -> String {
    env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets CARGO_CFG_TARGET_ARCH")
}

fn asm_folder() -> String {
    format!("../asm/{}", cpu())
}

fn assembler_flags_file() -> String {
    format!("src/{}/assembler.flags", cpu())
}

/// Gives the linker flags their lists of names from the assembly, which is where they are defined.
fn export_names() {
    let read = |name| {
        fs::read_to_string(format!("{}/{name}.s", asm_folder())).expect("the assembly is there")
    };
    let observed = read("observed");
    let entries = read("entries");
    for group in GROUPS {
        let lines = observed.lines().skip_while(|line| !line.ends_with(group)).skip(1);
        let names = lines.map_while(|line| line.trim().strip_prefix("\\each ")?.split(',').next());
        println!("cargo::rustc-env=FUNTRACE_{group}={}", names.collect::<Vec<_>>().join(" "));
    }
    let public = entries.lines().filter_map(|line| {
        let mut fields = line.trim().strip_prefix("\\each ")?.split(", ");
        let class = fields.next()?;
        if class == "internal" { None } else { fields.next() }
    });
    let exported: Vec<_> = public.chain(["funtrace_attach"]).collect();
    println!("cargo::rustc-env=FUNTRACE_EXPORTED={}", exported.join(" "));
}

/// Compiles the `runtime` crate to one object file.
fn build_runtime(out: &Path) -> PathBuf {
    // Beside the profiles' folders, so that check, test and release builds share the work.
    let target =
        out.ancestors().nth(4).expect("OUT_DIR is deep in the target folder").join("nested");
    let mut emit = std::ffi::OsString::from("--emit=link,obj=");
    emit.push(target.join("runtime.o"));
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["rustc", "--locked", "--package=funtrace-runtime", "--profile=runtime"]);
    cargo.args(["--crate-type=staticlib", "--target-dir"]).arg(&target).arg("--").arg(emit);
    // The hooks count on code for the baseline CPU, whatever flags the tool is built with.
    cargo.env("CARGO_ENCODED_RUSTFLAGS", "").env("CARGO_INCREMENTAL", "0");
    run(cargo.env_remove("RUSTC_WORKSPACE_WRAPPER"));
    let object = out.join("runtime.o");
    run(Command::new("objcopy").arg("--strip-debug").arg(target.join("runtime.o")).arg(&object));
    object
}

/// Assembles a file with each of `symbols` defined.
fn assemble(out: &Path, source: &str, symbols: &[&str]) -> PathBuf {
    let object = out.join([&[source], symbols].concat().join("-").to_lowercase() + ".o");
    let constants = [
        ("NOTE_STUB", link::NOTE_STUB as usize),
        ("NOTE_DEFAULTS", link::NOTE_DEFAULTS as usize),
        ("DEFAULTS_BYTES", link::DEFAULTS_BYTES),
    ];
    let definitions = symbols.iter().map(|&symbol| (symbol, 1)).chain(constants);
    run(Command::new("as")
        .arg(format!("@{}", assembler_flags_file()))
        .args(["--noexecstack", "-I", &asm_folder()])
        .args(definitions.map(|(symbol, value)| format!("--defsym={symbol}={value}")))
        .arg(format!("{}/{source}.s", asm_folder()))
        .arg("-o")
        .arg(&object));
    object
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(status.success(), "{command:?} failed");
}
