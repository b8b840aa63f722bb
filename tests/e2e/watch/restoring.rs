//! A culled function that was the cause of an incident gets its hooks back.

use super::*;
use crate::support::called_functions;

#[test]
fn a_culled_cause_is_traced_again_if_the_budget_allows() {
    let sandbox = Sandbox::with_program("gcc", "probing/culled_cause.c");
    let mut server = Server::watched(&sandbox, "--over serve=300ms -- ./program");
    // Makes `function` sleep, and tells whether the incident has a call of it.
    let mut is_traced = |command: &str, function: &str| {
        let earlier = incidents(&sandbox);
        server.run(command);
        let incident =
            await_incident(&sandbox, |it| cause(it).contains(function) && !earlier.contains(it));
        called_functions(&trace_of(&sandbox, &incident)).contains(function)
    };
    assert!(!is_traced("m", "mix"));
    assert!(!is_traced("l", "look_up"));
    let notice = "look_up was culled, and is traced again";
    eventually("the notice", || stderr(&sandbox).contains(notice).then_some(()));
    assert!(is_traced("l", "look_up"));
    assert!(!is_traced("m", "mix"));
}
