//! The names of patched functions, and what `doctor` and the trace say is missing.

use super::modules::with_host;
use crate::support::{Run, Sandbox, have};

#[test]
fn a_function_without_a_name_gets_one_when_its_debug_file_turns_up() {
    if !have("objcopy") {
        return;
    }
    let sandbox = with_host("gcc");
    let record = r#"
        id=$(readelf -n library.so | sed -n 's/.*Build ID: \(..\)/\1\//p')
        mkdir -p "debug/.build-id/${id%/*}"
        objcopy --only-keep-debug library.so "debug/.build-id/$id.debug"
        nm library.so | sed -n 's/^0*\(.*\) t helper$/\1/p' >address
        strip library.so
        funtrace run --patch -o first.raw ./host
        funtrace decode first.raw --format raw -o funtrace.raw"#;
    sandbox.shell(record).succeeds();
    let address = String::from_utf8(sandbox.read("address")).unwrap();
    let unnamed = format!("in_library;library.so+0x{} ", address.trim());
    let decode = |options: &str| {
        sandbox.funtrace(&format!("decode funtrace.raw --format folded {options}")).succeeds()
    };
    let stripped = decode("");
    assert!(stripped.stdout.contains(&unnamed), "{stripped:?}");
    assert!(stripped.stderr.contains("library.so is stripped"), "{stripped:?}");

    sandbox.shell("rm library.so").succeeds();
    assert!(decode("").stdout.contains(&unnamed));
    let named = decode("--debug-dir debug");
    assert!(named.stdout.contains("in_library;helper "), "{named:?}");
    assert!(!named.stderr.contains("stripped"), "{named:?}");
}

#[test]
fn the_trace_and_doctor_name_a_function_that_is_left_out() {
    let sandbox = Sandbox::new();
    sandbox.build_plain("gcc", "patching/unsafe_function.c", "program");
    sandbox.funtrace("run --patch ./program").succeeds();
    let warnings = sandbox.trace().warnings.join("\n");
    assert!(warnings.contains("odd") && warnings.contains("not be patched"), "{warnings}");

    let error = sandbox.funtrace("run --patch --slowest odd ./program").fails();
    assert!(error.contains("odd could not be patched"), "{error}");

    let report = sandbox.funtrace("doctor ./program").succeeds().stdout;
    let says =
        |words: [&str; 2]| report.lines().any(|it| words.iter().all(|word| it.contains(word)));
    assert!(says(["left out", "odd"]) && says(["can be patched", "%"]), "{report}");
    assert!(!report.contains("(100%)"), "{report}");
}

#[test]
fn doctor_names_the_debug_package_of_an_installed_program() {
    if !have("dpkg") || !have("make") {
        return;
    }
    let report = Sandbox::new().funtrace("doctor make").succeeds().stdout;
    for expected in ["$ funtrace run --patch -- ", "show as addresses", "$ apt install make-dbgsym"]
    {
        assert!(report.contains(expected), "{report}");
    }
}
