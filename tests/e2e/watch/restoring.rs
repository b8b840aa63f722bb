//! A culled function that was the cause of an incident gets its hooks back.

use super::*;
use crate::support::called_functions;

/// Makes `function` sleep, and tells whether the incident has a call of it.
fn is_traced(sandbox: &Sandbox, server: &mut Server, command: &str, function: &str) -> bool {
    let earlier = incidents(sandbox);
    server.run(command);
    let incident =
        await_incident(sandbox, |it| cause(it).contains(function) && !earlier.contains(it));
    called_functions(&trace_of(sandbox, &incident)).contains(function)
}

#[test]
fn a_culled_cause_is_traced_again_if_the_budget_allows() {
    let sandbox = Sandbox::with_program("gcc", "probing/culled_cause.c");
    // A call of `look_up` that is preempted can make it seem too long to cull.
    let mut server = eventually("`look_up` to be culled", || {
        let mut server = Server::watched(&sandbox, "--over serve=300ms -- ./program");
        assert!(!is_traced(&sandbox, &mut server, "m", "mix"));
        if !is_traced(&sandbox, &mut server, "l", "look_up") {
            return Some(server);
        }
        server.finish();
        None
    });
    let notice = "look_up was culled, and is traced again";
    eventually("the notice", || stderr(&sandbox).contains(notice).then_some(()));
    assert!(is_traced(&sandbox, &mut server, "l", "look_up"));
    assert!(!is_traced(&sandbox, &mut server, "m", "mix"));
}
