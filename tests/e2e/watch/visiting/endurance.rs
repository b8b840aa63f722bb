//! Many visits, and killed ones, change nothing that a process can tell. `VISITS` sets how many.

use super::*;

fn visit_often(arguments: &str, has_hidden_fibers: bool) {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start_busy(&sandbox, arguments);
    // The plugin gets stubs for each place at which it is found.
    let options = "--patch=libstdc --for 20ms";
    let first = visit(&sandbox, &server, options).stderr;
    assert_eq!(first.contains("stacks of fibers"), has_hidden_fibers, "{first}");
    let code_size = our_code_size(server.pid);
    for _ in 0..setting("VISITS", 10) {
        let stderr = visit(&sandbox, &server, options).stderr;
        assert!(stderr.contains("wrote funtrace.raw") && stderr.contains("restored"), "{stderr}");
        assert!(has_own_code(server.pid));
    }
    assert_eq!(our_code_size(server.pid), code_size);
    assert_eq!(server.finish(), Some(0), "{}", stderr(&sandbox));
}

#[test]
fn visits_change_no_result_and_reuse_their_memory() {
    visit_often("", false);
}

#[test]
fn nor_do_they_where_signals_switch_fibers() {
    visit_often("preemptive", true);
}

#[test]
fn a_visit_can_be_killed_at_any_moment_and_the_next_cleans_up() {
    if !may_attach() {
        return;
    }
    let sandbox = Sandbox::new();
    let server = start_busy(&sandbox, "");
    let began = Instant::now();
    visit(&sandbox, &server, "--for 20ms");
    let whole_visit = began.elapsed();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..setting("VISITS", 10) {
        let mut attach = sandbox.funtrace(&format!("attach {} --for 20ms", server.pid));
        let job = Job(attach.stderr(Stdio::null()).spawn().unwrap());
        thread::sleep(whole_visit.mul_f64(random.f64()));
        drop(job);
    }
    drop(attach(&sandbox, &server, ""));
    assert!(!has_own_code(server.pid));
    assert!(visit(&sandbox, &server, "--for 1ms").stderr.contains("an earlier run left"));
    assert!(has_own_code(server.pid));
    assert_eq!(server.finish(), Some(0), "{}", stderr(&sandbox));
}
