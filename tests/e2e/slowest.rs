//! `funtrace run --slowest`, which keeps the slowest calls of one function.

use funtrace_decoder::Recording;
use funtrace_decoder::trace::Notes;

use crate::support::{Run, Sandbox, called_functions, calls, edges, have};

#[test]
fn it_keeps_exactly_the_slow_requests_whole_and_in_order() {
    let sandbox = Sandbox::with_program("gcc", "production/requests.c");
    for culling in ["", "--cull auto"] {
        // A ring that holds the whole run, since a test must pass however late we are scheduled.
        let mut run = sandbox
            .funtrace(&format!("run --slowest handle_request --top 3 {culling} -- ./program"));
        let stderr = run.env("FUNTRACE_LOG_BUF_SIZE", "25").succeeds().stderr;
        assert!(
            stderr.contains("the slowest of 40,000 calls") && !stderr.contains("would do"),
            "{stderr}"
        );
        assert_eq!(Recording::open(&sandbox.path("funtrace.raw")).unwrap().captures(), 3);
        for (sample, cause) in
            ["second_cause", "third_cause", "first_cause"].into_iter().enumerate()
        {
            let trace = sandbox.snapshot(sample);
            let edges = edges(&trace);
            for edge in [
                ("", "handle_request"),
                ("handle_request", cause),
                (cause, "stall"),
                ("", "bystander"),
            ] {
                assert_eq!(edges.get(&edge), Some(&1), "{culling} {edge:?}");
            }
            let call = |wanted| *calls(&trace).find(|&(name, _)| name == wanted).unwrap().1;
            assert_eq!(call("handle_request").notes(), Notes::empty());
            assert_eq!(call("bystander").notes(), Notes::ENTRY_LOST | Notes::RUNNING);
            assert!(call("handle_request").start.0 < 10 && trace.focus[0].calls == 40_000);
        }
    }
}

#[test]
fn it_names_the_ring_that_would_do() {
    let sandbox = Sandbox::with_program("gcc", "production/requests.c");
    let run = |size: &str| {
        let mut run = sandbox.funtrace("run --slowest handle_request -- ./program 300000");
        run.env("FUNTRACE_LOG_BUF_SIZE", size).succeeds().stderr
    };
    let advised_size =
        |stderr: String| Some(stderr.split_once("FUNTRACE_LOG_BUF_SIZE=")?.1[..2].to_owned());
    // On a busy machine the recorder may fall further behind in the next run, and advise more.
    let sizes = std::iter::successors(advised_size(run("16")), |size| advised_size(run(size)));
    assert!((1..=3).contains(&sizes.take(4).count()));
    assert_eq!(edges(&sandbox.trace())[&("second_cause", "mix")], 300_000);
}

#[test]
fn it_suggests_names_before_it_starts_the_program() {
    let outcome = Sandbox::with_program("gcc", "production/requests.c")
        .funtrace("run --slowest handle_requets -- ./program")
        .exits_with(2);
    assert_eq!(outcome.stdout, "");
    assert!(
        outcome.stderr.contains("nearest names are:\n  handle_request\n"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn it_follows_a_plugin_that_comes_and_goes() {
    let sandbox = Sandbox::with_program("gcc", "production/reloader.c");
    sandbox.build("gcc -shared -fPIC", "production/plugin.c", "plugin.so");
    let run = |name| {
        sandbox.funtrace(&format!("run --slowest {name} -- ./program {name}")).succeeds().stderr
    };
    let stderr = run("slow_plugin");
    assert!(
        stderr.contains("the slowest of 20 calls") && !stderr.contains("tail call"),
        "{stderr}"
    );
    let trace = sandbox.snapshot(0);
    let [("slow_plugin", call)] = calls(&trace).collect::<Vec<_>>()[..] else {
        panic!("{trace:?}")
    };
    assert!(call.duration().0 > 290_000_000);
    assert_eq!(called_functions(&sandbox.snapshot(1)), ["main"].into());
    assert!(run("tail_calling").contains("-fno-optimize-sibling-calls"));
}

#[test]
fn kept_calls_that_overlap_stay_whole() {
    let sandbox = Sandbox::with_program("gcc", "production/overlapping.c");
    sandbox.funtrace("run --slowest serve --top 3 -- ./program").succeeds();
    let trace = sandbox.trace();
    let whole = calls(&trace).filter(|(name, call)| *name == "serve" && call.notes().is_empty());
    let mut tenths: Vec<_> = whole.map(|(_, call)| call.duration().0 / 100_000_000).collect();
    tenths.sort();
    assert!(matches!(tenths[..], [.., (1..), (2..), (4..)]), "{tenths:?}");
}

#[test]
fn the_count_is_exact_however_the_calls_nest_and_end() {
    let mut compilers = vec!["g++", "--mode finstrument g++"];
    compilers.extend(have("clang++").then_some("clang++"));
    for compiler in compilers {
        let sandbox = Sandbox::with_program(compiler, "production/awkward_calls.cpp");
        for way in ["recursion", "exceptions", "jumps", "fibers", "threads"] {
            let stderr =
                sandbox.funtrace(&format!("run --slowest serve ./program {way}")).succeeds().stderr;
            assert!(stderr.contains("the slowest of 10,000 calls"), "{compiler} {way}: {stderr}");
            assert!(
                edges(&sandbox.trace()).contains_key(&("serve", "slow_part")),
                "{compiler} {way}"
            );
        }
    }
}

#[test]
fn several_functions_are_followed_at_once() {
    let sandbox = Sandbox::with_program("gcc", "production/requests.c");
    let stderr = sandbox
        .funtrace("run --slowest handle_request --slowest stall ./program")
        .succeeds()
        .stderr;
    assert!(
        stderr.contains("40,000 calls to handle_request") && stderr.contains("3 calls to stall"),
        "{stderr}"
    );
    let digest = sandbox.funtrace("digest funtrace.raw").succeeds().stdout;
    assert!(
        digest.contains("second_cause") && digest.contains("slowest calls to `stall` too"),
        "{digest}"
    );
}

#[test]
fn the_rings_are_saved_if_the_function_is_never_called() {
    let sandbox = Sandbox::with_program("g++", "production/awkward_calls.cpp");
    let stderr = sandbox.funtrace("run --slowest never_called ./program plain").fails();
    assert!(stderr.contains("no call to never_called was seen"), "{stderr}");
    assert!(called_functions(&sandbox.trace()).contains("slow_part"));
}
