//! `funtrace cc` and `funtrace flags`, with each compiler, linker and kind of link.

use std::fs;

use crate::support::{Run, Sandbox, calls, have, installed, program};

pub const C_PATHS: &str = "main main;escape main;leaf worker worker;leaf";
pub const CXX_PATHS: &str = "main main;__cxa_begin_catch main;__cxa_end_catch main;escape \
                             main;escape;__cxa_throw main;leaf worker worker;leaf";

/// A folder with `app.c`, `app.cpp` and the other programs of `tests/programs/builds`.
pub fn sources() -> Sandbox {
    let sandbox = Sandbox::new();
    for entry in fs::read_dir(program("builds")).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), sandbox.dir().join(entry.file_name())).unwrap();
    }
    sandbox.write("app.cpp", sandbox.read("app.c"));
    sandbox
}

/// Runs a script that builds `a.out` from `app.c` or `app.cpp`, and then checks its trace.
#[track_caller]
pub fn check_build(sandbox: &Sandbox, script: &str) {
    let built = sandbox.shell(&format!("rm -f a.out funtrace.raw; {script}; ./a.out")).succeeds();
    assert_eq!(built.stderr, "", "{script}");
    let expected = if script.contains("app.cpp") { CXX_PATHS } else { C_PATHS };
    assert_eq!(sandbox.call_paths(), expected, "{script}");
    assert!(!sandbox.path("gmon.out").exists(), "{script}");
}

/// Checks `funtrace cc` with each list of arguments.
#[track_caller]
fn check_each(tools: &[&str], commands: &[&str]) {
    if tools.iter().all(|tool| have(tool)) {
        let sandbox = sources();
        for command in commands {
            check_build(&sandbox, &format!("funtrace cc {command} -O2 -Werror"));
        }
    }
}

#[test]
fn executables_of_every_kind() {
    check_each(
        &["g++", "clang"],
        &[
            "cc app.c -no-pie -fno-pie",
            "c++ app.cpp -static-pie",
            "cc app.cpp -lstdc++",
            "cc app.cpp -Wl,-Bstatic -lstdc++ -Wl,-Bdynamic",
            "g++ app.cpp -nodefaultlibs -lstdc++ -lc -lgcc_s",
            "--link shared --mode finstrument g++ app.cpp -no-pie",
            "--mode xray clang++ app.cpp -static",
        ],
    );
}

#[test]
fn every_linker() {
    for linker in ["gold", "lld", "mold"] {
        let lean = "-ffunction-sections -Wl,--gc-sections,--as-needed";
        check_each(
            &["g++", "clang", &format!("ld.{linker}")],
            &[
                &format!("g++ app.cpp -fuse-ld={linker} {lean}"),
                &format!("gcc app.c -fuse-ld={linker} -static"),
                &format!("--mode xray --link shared clang app.c -fuse-ld={linker} {lean}"),
            ],
        );
    }
}

#[test]
fn options_that_could_get_in_the_way() {
    check_each(
        &["gcc", "clang"],
        &[
            "gcc app.c -save-temps -fomit-frame-pointer",
            "gcc app.c -pg",
            "funtrace cc --mode xray clang app.c",
            "clang app.c -pg -mfentry",
            "gcc app.c -finstrument-functions",
            "--mode pg gcc app.c -finstrument-functions",
            "clang app.c -fxray-instrument",
            "gcc -x c - < app.c",
            "gcc app.c -fsanitize=address,undefined",
            "clang app.c -fsanitize=address",
        ],
    );
}

#[test]
fn clangs_own_cxx_library() {
    if !have("clang++") {
        return;
    }
    let sandbox = sources();
    let library =
        sandbox.shell("clang++ -stdlib=libc++ -shared -fPIC plugin.cpp -o lib.so").outcome();
    if !installed("libc++", library.code == 0) {
        return;
    }
    for link in ["static", "shared"] {
        check_build(
            &sandbox,
            &format!("funtrace cc --link {link} clang++ -stdlib=libc++ app.cpp -O2"),
        );
    }
    check_build(&sandbox, "funtrace cc clang -O2 app.c ./lib.so");
}

#[test]
fn each_step_apart_gives_no_warning() {
    if have("clang") {
        let steps = "cc='funtrace cc clang -Werror'; $cc -E app.c > app.i; $cc -O2 -S app.i; \
                     $cc -c app.s; $cc -r app.o -o whole.o; $cc whole.o";
        check_build(&sources(), steps);
    }
}

#[test]
fn binaries_that_packagers_have_rewritten_are_traced() {
    if !["gcc", "patchelf", "strip", "objcopy"].into_iter().all(have) {
        return;
    }
    let sandbox = sources();
    let long_path = format!("patchelf --set-rpath /opt/{}", "x".repeat(5000));
    let rewrites = [
        format!("{long_path} a.out"),
        "patchelf --add-needed libm.so.6 a.out; patchelf --add-needed libdl.so.2 a.out".to_owned(),
        "objcopy --only-keep-debug a.out a.debug; strip -R .comment -R .note a.out; \
         objcopy --add-gnu-debuglink=a.debug a.out"
            .to_owned(),
    ];
    for rewrite in &rewrites {
        for how in ["gcc -pie", "gcc -no-pie", "--link preload gcc"] {
            let build = format!("funtrace cc {how} -O2 app.c -Wl,--build-id=none; {rewrite}");
            sandbox.shell(&format!("{build}; funtrace run ./a.out")).succeeds();
            assert_eq!(sandbox.call_paths(), C_PATHS, "{build}");
            let stderr = sandbox.funtrace("cull a.out --drop ^leaf$").succeeds().stderr;
            assert!(stderr.contains("with 1 function culled"), "{build}: {stderr}");
        }
    }
}

#[test]
fn a_naked_function_gets_its_arguments() {
    let sandbox = sources();
    for compiler in ["gcc", "clang"].into_iter().filter(|compiler| have(compiler)) {
        for flags in ["-O2", "-O0 -fPIC -fcf-protection -s", "-O2 -no-pie -fno-pic"] {
            let cc = format!("funtrace cc --mode finstrument {compiler} {flags}");
            let script = format!("{cc} -c naked.c; {cc} naked.o; funtrace run ./a.out");
            assert_eq!(sandbox.shell(&script).succeeds().stdout, "5\n", "{script}");
            // Only `main` is traced.
            assert_eq!(calls(&sandbox.trace()).count(), 1, "{script}");
        }
    }
}

#[test]
fn debug_information_is_added_unless_the_command_says_otherwise() {
    let sandbox = sources();
    for (flags, expected) in [("", true), ("-gz", true), ("-g0", false)] {
        sandbox.shell(&format!("funtrace cc gcc app.c {flags}; ./a.out")).succeeds();
        let has_lines = sandbox.trace().functions.iter().any(|function| function.source.is_some());
        assert_eq!(has_lines, expected, "{flags}");
    }
}

#[test]
fn the_originals_counting_build_is_told_of_its_replacement() {
    let stderr = sources().funtrace("cc gcc -DFUNTRACE_FUNCOUNT -c app.c").succeeds().stderr;
    assert!(stderr.contains("funtrace run --count"), "{stderr}");
}

#[test]
fn response_files_and_odd_paths() {
    if !have("gcc") {
        return;
    }
    let sandbox = sources();
    sandbox.write("my src/a,b.c", sandbox.read("app.c"));
    sandbox.write("compile", "-O2 @more\r\n'my src/a,b.c'\r\n");
    sandbox.write("more", "-c -o \"my src/app.o\"");
    sandbox.write("link", "my\\ src/app.o -static");
    sandbox.write("hide.map", "{ local: *; };");
    check_build(&sandbox, "funtrace cc gcc @compile; funtrace cc gcc @link");
    check_build(&sandbox, "funtrace cc gcc my*/app.o -Wl,--version-script=hide.map");
    for home in ["-u HOME", "HOME=\"$PWD/my src\"", "HOME=/proc"] {
        let cc = format!("env -u XDG_CACHE_HOME {home} TMPDIR=$PWD funtrace cc --link shared gcc");
        check_build(&sandbox, &format!("{cc} my*/app.o"));
    }
}

#[test]
fn ccache_inside_or_outside_keeps_traced_and_plain_objects_apart() {
    if !have("gcc") || !have("ccache") {
        return;
    }
    for cc in ["funtrace cc ccache gcc", "ccache funtrace cc gcc"] {
        let sandbox = sources();
        sandbox.write("funtrace.h", include_str!("../../include/funtrace.h"));
        let script = format!(
            "export CCACHE_DIR=$PWD/cache; ccache gcc -I. -O2 -c app.c; \
             {cc} -I. -O2 -c app.c; {cc} -I. -O2 -c app.c; {cc} app.o; \
             ccache --print-stats | grep -q '_cache_hit.1'"
        );
        check_build(&sandbox, &script);
    }
}

#[test]
fn what_makes_no_code_is_passed_through() {
    if !have("gcc") {
        return;
    }
    let sandbox = sources();
    for arguments in
        ["--version", "-v", "-dumpmachine", "-E waiter.c", "-M waiter.c", "absent.c", ""]
    {
        let [plain, ours] = ["", "funtrace cc"].map(|cc| {
            let outcome = sandbox.shell(&format!("{cc} gcc {arguments}")).outcome();
            (outcome.code, outcome.stdout, outcome.stderr)
        });
        assert_eq!(plain, ours, "{arguments}");
    }
    sandbox.shell("funtrace cc gcc -x c-header waiter.c -o all.gch; test -s all.gch").succeeds();
}

#[test]
fn what_cannot_be_traced_still_builds_and_says_so() {
    if !have("gcc") {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.write("bare.c", r#"void _start(void) { __asm__("syscall" :: "a"(60), "D"(3)); }"#);
    let bare = sandbox.shell("funtrace cc gcc -nostdlib -static bare.c; ./a.out").exits_with(3);
    assert!(bare.stderr.contains("without libc cannot be traced"), "{}", bare.stderr);
    assert!(sandbox.funtrace("cc gcc -m32 -c bare.c").succeeds().stderr.contains("-m32"));
}

#[test]
fn impossible_choices_are_errors() {
    let sandbox = Sandbox::new();
    for (arguments, message) in [
        ("cc --mode pg clang a.c", "--mode pg needs gcc"),
        ("cc --mode xray gcc a.c", "--mode xray needs clang"),
        ("cc --link shared gcc -static a.c", "only have --link static"),
        ("cc gcc -DFUNTRACE_LOG_BUF_SIZE=big a.c", "expected a number"),
        ("cc no-such-compiler a.c", "cannot run no-such-compiler"),
    ] {
        let error = sandbox.funtrace(arguments).fails();
        assert!(error.contains(message), "{arguments}: {error}");
    }
}

#[test]
fn definitions_are_defaults_that_the_environment_overrides() {
    if !have("gcc") {
        return;
    }
    let sandbox = sources();
    let build = "funtrace cc gcc -O2 app.c -DFUNTRACE_LOG_BUF_SIZE=0";
    check_build(&sandbox, &format!("{build}; export FUNTRACE_LOG_BUF_SIZE=16"));
    sandbox.shell("rm funtrace.raw; ./a.out").succeeds();
    assert_eq!(sandbox.call_paths(), "");
    let trapped = "ulimit -c 0; funtrace cc gcc host.c -D FUNTRACE_NO_SIGTRAP; ./a.out";
    sandbox.shell(trapped).exits_with(128 + libc::SIGTRAP);
}

#[test]
fn printed_flags_serve_whatever_link_they_are_given_to() {
    if !have("g++") || !have("clang") {
        return;
    }
    let sandbox = sources();
    for script in [
        "gcc -O2 app.c $(funtrace flags --cflags) $(funtrace flags --libs)",
        "gcc -O2 app.c $(funtrace flags --cflags --libs) -static",
        "g++ -O2 -flto -c app.cpp $(funtrace flags --cflags); g++ app.o $(funtrace flags --libs)",
        "g++ -O2 app.cpp $(funtrace flags --cflags --libs g++) -static-libstdc++",
        "gcc -O2 $(funtrace flags --cflags --libs --link shared) app.c",
        "clang -Werror -O2 app.c $(funtrace flags --cflags --libs --mode xray clang)",
    ] {
        check_build(&sandbox, script);
    }
}

#[test]
fn the_header_is_strict_c99_and_cxx11() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "use.c",
        "#include <funtrace.h>\n#include <funtrace.h>\n\
         NOFUNTRACE static int a(void) { return funtrace_time() > 0; }\n\
         DOFUNTRACE int main(void) { return a(); }\n",
    );
    for compiler in ["gcc", "clang"].into_iter().filter(|compiler| have(compiler)) {
        for language in ["-std=c99 -Wstrict-prototypes", "-x c++ -std=c++11"] {
            let strict = "-pedantic-errors -Wall -Wextra -Wundef -Werror";
            sandbox.funtrace(&format!("cc {compiler} {language} {strict} -c use.c")).succeeds();
        }
    }
}

#[test]
fn a_program_keeps_its_own_select_poll_and_signal() {
    let sandbox = Sandbox::new();
    sandbox.write("select.c", "double select(double a, double b) { return a + b; }");
    sandbox.write("data.c", "int poll = 3; double signal[2] = {4, 5};");
    let main = "double select(double, double); extern int poll; extern double signal[];
                int main(void) { signal[0] += poll; return select(signal[0], signal[1]); }";
    sandbox.write("main.c", main);
    let library =
        "funtrace cc gcc -w -fPIC -c select.c data.c main.c; ar rc libown.a select.o data.o";
    sandbox.shell(library).succeeds();
    for link in [
        "main.o libown.a",
        "-static main.o libown.a",
        "-shared main.o libown.a -o libmain.so; gcc ./libmain.so",
    ] {
        sandbox.shell(&format!("funtrace cc gcc {link}; ./a.out 2>/dev/null")).exits_with(12);
    }
}

#[test]
fn a_librarys_resolver_may_make_a_system_call_before_the_program_is_relocated() {
    let sandbox = Sandbox::new();
    let library = r#"#include <sys/syscall.h>
        #include <unistd.h>
        static int answer(void) { return 42; }
        static void *resolve(void) { return syscall(SYS_getpid) > 0 && syscall(-1) == -1 ? answer : 0; }
        static int chosen(void) __attribute__((ifunc("resolve")));
        int ask(void) { return chosen(); }"#;
    sandbox.write("library.c", library);
    sandbox.write("main.c", "int ask(void); int main(void) { return ask(); }");
    sandbox
        .shell(
            "gcc -shared -fPIC library.c -o libask.so; funtrace cc gcc main.c ./libask.so; ./a.out",
        )
        .exits_with(42);
}
