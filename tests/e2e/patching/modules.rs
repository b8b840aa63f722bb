//! Which modules and functions are patched, and taking the patches out again.

use crate::support::{Run, Sandbox, called_functions, culled_functions, edges, have};

/// A sandbox with `host`, `library.so` and `plugin.so`.
pub fn with_host(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["library", "plugin"] {
        let compiler = format!("{compiler} -shared -fPIC -DNAME=in_{name}");
        sandbox.build_plain(&compiler, "patching/module.c", &format!("{name}.so"));
    }
    sandbox.build_plain(compiler, "patching/host.c", "host ./library.so");
    sandbox
}

#[track_caller]
fn run_like_alone(sandbox: &Sandbox, option: &str) -> String {
    let line = "./host ./plugin.so ./plugin.so";
    let alone = sandbox.shell(line).succeeds();
    let patched = sandbox.funtrace(&format!("run {option} -- {line}")).succeeds();
    assert_eq!(patched.stdout, alone.stdout);
    patched.stderr
}

#[test]
fn a_program_its_libraries_its_plugins_and_its_workers_are_traced() {
    for compiler in ["gcc", "clang", "gcc -fuse-ld=lld -fcf-protection"] {
        if !have(compiler.split(' ').next().unwrap()) || !have("ld.lld") {
            continue;
        }
        let sandbox = with_host(compiler);
        for layout in ["-pie", "-no-pie -fno-pie"] {
            let compiler = format!("{compiler} {layout}");
            sandbox.build_plain(&compiler, "patching/host.c", "host ./library.so");
            let stderr = run_like_alone(&sandbox, "--patch");
            assert!(stderr.contains("host and 1 library"), "{stderr}");
            let trace = sandbox.trace();
            let edges = edges(&trace);
            for (caller, callee, count) in [
                ("main", "in_library", 1),
                ("main", "use_plugin", 2),
                ("use_plugin", "in_plugin", 2),
                ("in_plugin", "helper", 2),
                ("work_in_child", "in_library", 1),
                ("in_library", "helper", 2),
            ] {
                assert_eq!(edges.get(&(caller, callee)), Some(&count), "{compiler}: {edges:?}");
            }
            assert_eq!(trace.processes.len(), 2);
        }
    }
}

#[test]
fn a_pattern_chooses_the_libraries() {
    let sandbox = with_host("gcc");
    run_like_alone(&sandbox, "--patch=plugin");
    let trace = sandbox.trace();
    let called = called_functions(&trace);
    assert!(called.contains("in_plugin") && !called.contains("in_library"), "{called:?}");

    run_like_alone(&sandbox, "--patch=libc");
    let trace = sandbox.trace();
    let called = called_functions(&trace);
    assert!(called.contains("printf") && !called.contains("in_plugin"), "{called:?}");
}

#[test]
fn modules_that_were_built_with_hooks_log_each_call_once() {
    let sandbox = with_host("gcc");
    let check = || {
        run_like_alone(&sandbox, "--patch");
        let trace = sandbox.trace();
        let edges = edges(&trace);
        assert_eq!(edges[&("main", "in_library")], 1, "{edges:?}");
        assert_eq!(edges[&("in_library", "helper")], 2, "{edges:?}");
        assert_eq!(edges[&("use_plugin", "in_plugin")], 2, "{edges:?}");
        assert!(edges.keys().all(|(caller, callee)| caller != callee), "{edges:?}");
    };
    sandbox.build_plain("funtrace cc gcc", "patching/host.c", "host ./library.so");
    check();
    let library = "funtrace cc gcc -shared -fPIC -DNAME=in_library";
    sandbox.build_plain(library, "patching/module.c", "library.so");
    sandbox.build_plain("gcc", "patching/host.c", "host ./library.so");
    check();
}

#[test]
fn a_program_that_a_script_starts_is_patched_and_its_calls_can_be_counted() {
    let sandbox = with_host("gcc");
    let mut run = sandbox.funtrace("run --patch --count -- sh -c");
    let stderr = run.arg("./host ./plugin.so; ./host").succeeds().stderr;
    let trace = sandbox.trace();
    let count = trace.counts.iter().find(|(function, _)| trace[*function].name == "in_library");
    assert_eq!(count.map(|(_, calls)| *calls), Some(4), "{stderr}");
}

#[test]
fn a_culled_function_gets_its_own_code_back_while_threads_run_it() {
    let sandbox = Sandbox::new();
    sandbox.build_plain("gcc", "patching/hot.c", "hot");
    assert_eq!(sandbox.funtrace("run --patch ./hot").succeeds().stdout, "patched\n");
    let trace = sandbox.trace();
    let culled = culled_functions(&trace);
    assert!(culled.contains("mix") && culled.contains("triple"), "{culled:?}");
    assert!(called_functions(&trace).contains("rare"));
}

#[test]
fn a_rebuilt_program_does_not_get_its_old_plan() {
    let sandbox = with_host("gcc -Wl,--build-id=none");
    run_like_alone(&sandbox, "--patch");
    let library = "gcc -Wl,--build-id=none -shared -fPIC -fcf-protection -DNAME=in_library";
    sandbox.build_plain(library, "patching/module.c", "library.so");
    run_like_alone(&sandbox, "--patch");
    assert_eq!(edges(&sandbox.trace())[&("in_library", "helper")], 2);
}
