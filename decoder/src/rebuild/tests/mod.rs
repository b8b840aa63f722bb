//! Events in, a printed tree out.

mod model;

use funtrace_format::event::EventKind;

use super::{Callee, CulledFunctions, Naming, Rebuilder, Step};
use crate::trace::{Call, FunctionId, Nanos};

fn callee(id: u32) -> Callee {
    Callee { id: FunctionId(id), naming: if id == 0 { Naming::None } else { Naming::Symbol } }
}

fn rebuild(steps: &[Step], culled: &CulledFunctions, until: Nanos) -> Vec<Call> {
    let mut rebuilder = Rebuilder::new(culled, callee(0), 0);
    for step in steps {
        rebuilder.step(step);
    }
    rebuilder.end_stretch(until);
    rebuilder.finish()
}

fn print(calls: &[Call], name: impl Fn(FunctionId) -> String) -> String {
    let line = |call: &Call| {
        let (indent, name) = ("  ".repeat(call.depth() as usize), name(call.function));
        let notes: String = call.notes().words().map(|words| format!(", {words}")).collect();
        format!("{indent}{name} {}..{}{notes}\n", call.start.0, call.end.0)
    };
    calls.iter().map(line).collect()
}

/// Each event is `KIND [FUNCTION] [STACK]`, and they are 10 ns apart. `+` and `-` are hooks outside the
/// frame, `{` and `}` hooks inside it. The function `hot` is culled from 25 ns to 55.
#[track_caller]
fn check(events: &str, expected: &str) {
    let mut names = vec!["??", "hot"];
    let mut steps = Vec::new();
    for (event, time) in events.split(',').zip((10..).step_by(10)) {
        let mut words = event.split_whitespace();
        let kind = match words.next().unwrap() {
            "+" => EventKind::Enter,
            "-" => EventKind::Return,
            "{" => EventKind::EnterInFrame,
            "}" => EventKind::ReturnInFrame,
            "back-in" => EventKind::ReturnToCaller,
            "catch" => EventKind::Catch,
            "from" => EventKind::Departure,
            "unwind" => EventKind::Unwind,
            "jump" => EventKind::Jump,
            "switch" => EventKind::Switch,
            "exit" => EventKind::ThreadExit,
            other => panic!("{other}"),
        };
        let mut step = Step { kind, callee: callee(0), stack: 0, time: Nanos(time) };
        for word in words {
            let Ok(stack) = word.parse() else {
                let id = names.iter().position(|name| *name == word).unwrap_or(names.len());
                names.resize(names.len().max(id + 1), word);
                step.callee = callee(id as u32);
                step.callee.naming = if word == "thunk" { Naming::Thunk } else { Naming::Symbol };
                continue;
            };
            step.stack = stack;
        }
        steps.push(step);
    }
    let culled = [(FunctionId(1), Nanos(25)..Nanos(55))].into_iter().collect();
    let calls = rebuild(&steps, &culled, Nanos(10 + 10 * steps.len() as u64));
    let actual = print(&calls, |id| names[id.0 as usize].to_owned());
    let expected: String =
        expected.lines().skip(1).map(|line| format!("{}\n", &line[8..])).collect();
    assert!(actual == expected, "the tree is:\n{actual}");
}

#[test]
fn lost_entries_start_at_the_oldest_event_and_open_calls_end_at_the_snapshot() {
    check(
        "+ leaf 700, - leaf 700, - inner 800, - outer 900, + next 900",
        "
        outer 10..40, entry lost
          inner 10..30, entry lost
            leaf 10..20
        next 50..60, still running",
    );
}

#[test]
fn a_jump_ends_the_levels_below_its_landing() {
    check(
        "{ f 900, { f 800, { f 700, { inlined 700, from 700, jump f 800, { big 100, } big 100, } f 800",
        "
        f 10..100, still running
          f 20..90
            f 30..60, jumped over
              inlined 40..60, jumped over
            big 70..80",
    );
}

#[test]
fn a_destructor_belongs_to_the_frame_that_is_being_unwound() {
    check(
        "+ catcher 908, + owner 808, + thrower 708, from 100, unwind 800, + destructor 792,
         - destructor 792, from 100, unwind 900, catch catcher 900, - catcher 908",
        "
        catcher 10..110
          owner 20..90, unwound
            thrower 30..50, unwound
            destructor 60..70",
    );
}

#[test]
fn an_end_that_nothing_logged_is_marked_as_a_guess() {
    check(
        "+ main 900, + skipped 800, + deeper 700, + next 800, - next 800, + last 800, - main 900",
        "
        main 10..71
          skipped 20..40, end guessed
            deeper 30..40, end guessed
          next 41..50
          last 60..70, end guessed",
    );
}

#[test]
fn a_thunk_ends_nothing_and_a_tail_call_follows_its_caller() {
    check(
        "+ main 900, - thunk 800, + first 800, - first 800, + second 800, - second 800, exit 950",
        "
        main 10..70, unwound
          first 30..40
          second 50..60",
    );
}

#[test]
fn a_call_that_spans_a_switch_of_fibers_comes_in_pieces() {
    check(
        "+ main 900008, from 900000, switch fiber 5000, + fiber 5000, from 4992, switch main 900000,
         from 900000, switch fiber 4992, - fiber 5000",
        "
        main 10..30, suspended
        fiber 40..60, suspended
        main 61..80, resumed, suspended
        fiber 81..90, resumed",
    );
}

#[test]
fn a_switch_that_was_not_logged_is_found_from_the_returns() {
    check(
        "+ main 900008, + resume 900000, + fiber 5000, - resume 900000, - fiber 5000",
        "
        main 10..60, still running
          resume 20..41
            fiber 30..40, end guessed, suspended
          fiber 42..50, resumed",
    );
}

#[test]
fn a_switch_that_was_not_logged_is_found_from_the_entries() {
    check(
        "+ main 9000008, + fiber 5000, + yield 4900, + in_main 9000000, - in_main 9000000,
         + in_fiber 4800, - in_fiber 4800",
        "
        main 10..80, still running
          fiber 20..40, caller guessed, end guessed, suspended
            yield 30..40, end guessed, suspended
          in_main 41..50
          fiber 60..80, caller guessed, resumed, still running
            yield 61..80, resumed, still running
              in_fiber 62..70",
    );
}

#[test]
fn a_large_frame_is_not_another_stack() {
    check(
        "+ main 9000008, + leaf 8500000, - leaf 8500000",
        "
        main 10..40, still running
          leaf 20..30",
    );
}

#[test]
fn calls_that_a_culling_cuts_through_are_left_to_their_callers() {
    check(
        "+ main 900, + hot 800, + leaf 700, - leaf 700, + hot 800, - hot 800, + hot 800, - hot 800",
        "
        main 10..90, still running
          leaf 30..40
          hot 70..80",
    );
}

#[test]
fn without_stack_pointers_the_functions_alone_give_the_tree() {
    check(
        "+ catcher, + middle, + thrower, catch catcher, + leaf, back-in catcher, - catcher, - outer",
        "
        outer 10..80, entry lost
          catcher 10..70
            middle 20..40, unwound
              thrower 30..40, unwound
            leaf 50..60",
    );
}
