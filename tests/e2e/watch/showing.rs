//! `--show`, in programs that were built with hooks, patched at their start, or attached to.

use serde_json::json;

use super::visiting::may_attach;
use super::*;
use crate::support::{Run, have};

const SOURCE: &str = "production/arguments.cpp";

/// Each expression with its value in a slow request.
fn expected() -> Value {
    json!({
        "id": -9,
        "return": 9,
        "path": "/cart",
        "arg3:s": "/cart",
        "request->words[1]->text:s": "user:*",
        "request->words[0]->text": "0x0",
        "request->port": 8080,
        "request->peer": "10.0.0.7",
        "request->grid[1][2]": 6,
        "request->priority": -3,
        "request->is_secure": 1,
        "request->weight": "0.5",
        "request->method": 1,
        "word.length": 6,
    })
}

fn options() -> String {
    let expressions = expected().as_object().unwrap().clone();
    expressions.keys().map(|it| format!("--show shop::serve:{it} ")).collect()
}

fn await_notes(sandbox: &Sandbox, count: usize) -> Value {
    let slow =
        || incidents(sandbox).into_iter().filter(|it| milliseconds(it) >= 300).nth(count - 1);
    eventually("an incident", slow)["notes"].clone()
}

#[test]
fn arguments_fields_and_results_are_shown_however_the_program_is_built() {
    for compiler in [
        "funtrace cc g++",
        "funtrace cc clang++",
        "funtrace cc --mode xray clang++",
        "g++",
        "clang++ -gdwarf-4",
        "g++ -fno-var-tracking -fno-ipa-sra",
    ] {
        if compiler.contains("clang") && !have("clang++") {
            continue;
        }
        let sandbox = Sandbox::new();
        sandbox.build_plain(&format!("{compiler} -std=c++17"), SOURCE, "program");
        let mut server =
            Server::watched(&sandbox, &format!("--over serve=200ms {} ./program", options()));
        server.run("qqs");
        assert_eq!(await_notes(&sandbox, 1), expected(), "{compiler}");
    }
}

#[test]
fn they_are_shown_in_a_running_process_and_a_bad_pointer_does_no_harm() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    sandbox.build_plain("g++", SOURCE, "program");
    let mut server = Server::start(&sandbox, &mut sandbox.command("./program"));
    let options = format!("--over serve=200ms --keep step --show greet:greeting {}", options());
    let _watch = attach(&sandbox, &server, &options);
    server.run("sno");
    let mut expected = expected();
    // That call was over before the request was overdue.
    expected["greeting"] = json!("(missing: it was not read in time)");
    assert_eq!(await_notes(&sandbox, 1), expected);

    let notes = await_notes(&sandbox, 2);
    assert_eq!(notes["request->words[1]->text:s"], "(missing: a pointer led nowhere)");
    assert_eq!((&notes["path"], &notes["id"]), (&json!("(null)"), &json!(-9)));

    let notes = await_notes(&sandbox, 3);
    assert_eq!(notes["request->words[1]->text:s"], "user:*");
    assert_eq!((&notes["id"], &notes["return"]), (&json!(-9), &json!(9)));
    assert_eq!(server.finish(), Some(0));
}

#[test]
fn slowest_shows_them_in_the_timeline_and_keeps_nothing_that_was_not_asked_for() {
    let sandbox = Sandbox::with_program("g++", SOURCE);
    let run =
        "printf qsq | funtrace run --slowest serve --show serve:path --show serve:return ./program";
    sandbox.shell(run).succeeds();
    let timeline = sandbox.funtrace("decode funtrace.raw -o -").succeeds().stdout;
    let call = timeline.lines().find(|line| line.contains("shop::serve") && line.contains("/cart"));
    assert!(call.is_some_and(|call| call.contains(r#""return":9"#)), "{timeline}");
    assert!(!String::from_utf8_lossy(&sandbox.read("funtrace.raw")).contains("user:*"));
}

#[test]
fn a_wrong_expression_is_an_error_at_the_start_that_lists_the_right_names() {
    let sandbox = Sandbox::new();
    sandbox.build_plain("g++", SOURCE, "program");
    sandbox.shell("objcopy --strip-debug program stripped").succeeds();
    for (show, program, words) in [
        ("serve:req", "program", "`request`, `id`, `path`, `word` and `command`"),
        ("serve:request->word", "program", "no field `word`; it has `words`, `grid`"),
        ("serve:request->words[0]->text->x", "program", "points to void"),
        ("serve:request->grid[1]", "program", "add an index"),
        ("serve:id[0]", "program", "neither an array nor a pointer"),
        ("serve:id:s", "program", "no pointer"),
        ("serve:load", "program", "not passed in an integer register"),
        ("serve:word", "program", "its fields are `length` and `text`"),
        ("step:return", "program", "returns nothing"),
        ("pass_on:return", "program", "jump to another function"),
        ("serv:arg1", "program", "serve"),
        ("serve", "program", "FUNCTION:EXPR"),
        ("serve:id", "stripped", "no debug information"),
    ] {
        let error = sandbox.funtrace(&format!("watch --show {show} ./{program}")).fails();
        assert!(error.contains(words), "{show}: {error}");
    }
    assert!(sandbox.funtrace("run --show serve:id ./program").fails().contains("--slowest"));
}
