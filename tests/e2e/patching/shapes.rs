//! Every way of patching an entry or an exit, on functions that are written in assembly.

use crate::support::{Outcome, Run, Sandbox, program};

fn with_shapes() -> Sandbox {
    let sandbox = Sandbox::new();
    let compiler = format!("gcc '{}'", program("patching/shapes.s"));
    sandbox.build_plain(&compiler, "patching/shapes.c", "shapes");
    sandbox
}

#[test]
fn each_gives_its_own_results_and_its_true_calls() {
    let sandbox = with_shapes();
    let alone = sandbox.shell("./shapes").succeeds();
    assert_eq!(sandbox.funtrace("run --patch --cull off ./shapes").succeeds().stdout, alone.stdout);
    let trace = sandbox.trace();
    assert_eq!(trace.warnings, [""; 0]);
    let edges = crate::support::edges(&trace);
    let edges: Vec<String> = edges
        .iter()
        .map(|((caller, callee), count)| format!("{caller} {callee} {count}"))
        .collect();
    // The callee of a tail call shows as the caller's sibling.
    let expected = [
        " main 1",
        "begins_with_call increment 4",
        "begins_with_call_by_pointer increment 4",
        "call at_least_five 4",
        "call begins_with_call 4",
        "call begins_with_call_by_pointer 4",
        "call calls_register 4",
        "call conditional_tail_call 4",
        "call count_down 4",
        "call increment 7",
        "call indirect_tail_call 4",
        "call island_in_code 4",
        "call island_in_padding 4",
        "call reads_flags 4",
        "call switch_with_cold_case 4",
        "calls_register increment 4",
        "island_in_code increment 4",
        "island_in_padding increment 4",
        "main call 44",
        "reads_flags returns_in_flags 4",
    ];
    assert_eq!(edges, expected);
}

#[test]
fn the_unwinder_finds_its_way_from_every_instruction() {
    let sandbox = with_shapes();
    let steps = |outcome: &Outcome| -> u64 {
        let line = outcome.stderr.lines().find_map(|line| line.strip_suffix(" steps"));
        line.unwrap().parse().unwrap()
    };
    let alone = sandbox.shell("./shapes step").succeeds();
    let patched = sandbox.funtrace("run --patch --cull off ./shapes step").succeeds();
    assert_eq!(patched.stdout, alone.stdout);
    assert!(steps(&patched) > 5 * steps(&alone), "{patched:?}");
}
