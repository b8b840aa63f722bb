//! Build systems, the installed prefix and the release tarball.

use crate::cc::{C_PATHS, CXX_PATHS, check_build, sources};
use crate::support::{Run, Sandbox, binaries, have, repository_file};

const PROJECT: &str = "cmake_minimum_required(VERSION 3.18)
project(app C CXX)
find_package(Threads REQUIRED)
add_library(objects STATIC app.c)
add_library(plugin MODULE plugin.cpp)
file(WRITE ${CMAKE_BINARY_DIR}/empty.c \"\")
add_executable(app_c ${CMAKE_BINARY_DIR}/empty.c)
add_executable(app_cxx app.cpp)
target_link_libraries(app_c PRIVATE objects)
";

const WITH_PACKAGE: &str = "find_package(funtrace 0.1 REQUIRED)
find_package(funtrace REQUIRED)
foreach(target objects plugin app_cxx)
    target_link_libraries(${target} PRIVATE funtrace::funtrace)
endforeach()
";

fn check_cmake(project: &str, configure: &str) {
    if !["cmake", "ninja", "make", "g++", "clang"].into_iter().all(have) {
        return;
    }
    let sandbox = sources();
    sandbox.write("CMakeLists.txt", project);
    let install = "funtrace install --prefix first; mv first 'moved prefix'";
    let options = "-DCMAKE_BUILD_TYPE=Release -DCMAKE_PREFIX_PATH=\"$PWD/moved prefix\"";
    let script = format!("{install}; {configure} -B build {options}; cmake --build build");
    sandbox.shell(&script).succeeds();
    for (program, expected) in [("build/app_c", C_PATHS), ("build/app_cxx", CXX_PATHS)] {
        sandbox.shell(&format!("rm -f funtrace.raw; {program}")).succeeds();
        assert_eq!(sandbox.call_paths(), expected, "{program}");
    }
    sandbox.shell("rm funtrace.raw; gcc host.c; ./a.out build/libplugin.so").succeeds();
    assert!(sandbox.call_paths().contains("plugin_catch;plugin_throw;__cxa_throw"));
}

#[test]
fn cmake_launches_compilers_and_linkers_through_cc() {
    let launchers = ["C_COMPILER", "CXX_COMPILER", "C_LINKER", "CXX_LINKER"]
        .map(|tool| format!("'-DCMAKE_{tool}_LAUNCHER=funtrace;cc'"));
    let configure = "cmake -G Ninja -DCMAKE_NINJA_FORCE_RESPONSE_FILE=ON";
    check_cmake(PROJECT, &format!("{configure} {}", launchers.join(" ")));
}

#[test]
fn cmake_takes_cc_as_its_compiler() {
    check_cmake(PROJECT, "CC='funtrace cc gcc' CXX='funtrace cc g++' cmake");
}

#[test]
fn the_cmake_package_serves_gcc_with_lto() {
    check_cmake(&[PROJECT, WITH_PACKAGE].concat(), "cmake -DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON");
}

#[test]
fn the_cmake_package_takes_a_mode_and_a_link() {
    let configure =
        "CC=clang CXX=clang++ cmake -G Ninja -DFUNTRACE_MODE=xray -DFUNTRACE_LINK=shared";
    check_cmake(&[PROJECT, WITH_PACKAGE].concat(), configure);
}

#[test]
fn make_takes_cc_as_its_compiler() {
    if have("make") && have("gcc") {
        check_build(&sources(), "make -s CC='funtrace cc cc' CFLAGS=-O2 app.o app; mv app a.out");
    }
}

#[test]
fn pkg_config_follows_a_moved_prefix() {
    if !["pkg-config", "g++", "clang"].into_iter().all(have) {
        return;
    }
    let sandbox = sources();
    sandbox.shell("funtrace install --prefix first; mv first moved").succeeds();
    let flags = "$(PKG_CONFIG_PATH=$PWD/moved/lib/pkgconfig pkg-config --cflags --libs funtrace";
    check_build(&sandbox, &format!("gcc -O2 app.c {flags})"));
    check_build(&sandbox, &format!("g++ -O2 app.cpp -static {flags})"));
    check_build(&sandbox, &format!("clang++ -O2 -Werror app.cpp {flags}-clang)"));
    let plugin = format!("g++ -O2 -shared -fPIC plugin.cpp -o p.so {flags}-library)");
    sandbox.shell(&format!("rm funtrace.raw; {plugin}; gcc host.c; ./a.out ./p.so")).succeeds();
    assert!(sandbox.call_paths().contains("plugin_catch;plugin_throw;__cxa_throw"));
}

#[test]
fn a_prefix_that_cannot_be_written_is_named() {
    let sandbox = Sandbox::new();
    sandbox.write("file", "");
    assert!(sandbox.funtrace("install --prefix file").fails().contains("/file/include"));
}

#[test]
fn the_tarball_has_all_that_a_user_needs() {
    if !have("gcc") {
        return;
    }
    let sandbox = sources();
    let mut package = sandbox.command(repository_file("scripts/package"));
    package.arg("out").env("PROGRAMS", binaries()).succeeds();
    let unpack = "tar xf out/*.tar.gz; mv funtrace-*-linux usr; PATH=$PWD/usr/bin:$PATH";
    check_build(&sandbox, &format!("{unpack}; funtrace cc gcc -O2 app.c"));
    sandbox.shell("usr/bin/funtrace-decode funtrace.raw | grep -q leaf").succeeds();

    let page = String::from_utf8(sandbox.read("usr/share/man/man1/funtrace-cc.1")).unwrap();
    assert!(page.contains(".SH EXAMPLES"), "{page}");
    let complete = ". usr/share/bash-completion/completions/funtrace
        COMP_WORDS=(funtrace ins) COMP_CWORD=1; _funtrace funtrace ins funtrace; echo $COMPREPLY";
    assert_eq!(sandbox.command("bash").args(["-c", complete]).succeeds().stdout, "install\n");
}

#[test]
fn every_command_has_an_example() {
    let sandbox = Sandbox::new();
    let help = sandbox.funtrace("--help").succeeds().stdout;
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = listed.map_while(|line| line.strip_prefix("  ")?.split(' ').next());
    let commands: Vec<_> = commands.filter(|name| !["", "help"].contains(name)).collect();
    assert!(commands.contains(&"decode"), "{help}");
    for command in commands {
        let help = sandbox.funtrace(&format!("{command} --help")).succeeds().stdout;
        let example = help.split_once("\nExample").map_or("", |(_, example)| example);
        assert!(example.contains(command), "{help}");
    }
}
