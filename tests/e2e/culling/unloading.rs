//! Culling a module that can be unloaded.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::released_runtime::build_as_released;
use crate::support::{Run, Sandbox, calls, culled_functions, have};

/// A run of `unloader.c`, which ends when this is dropped.
struct Host {
    process: Child,
    answers: Lines<BufReader<ChildStdout>>,
}

impl Host {
    fn start(sandbox: &Sandbox) -> Host {
        let mut command = sandbox.command("./program");
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let answers = BufReader::new(process.stdout.take().unwrap()).lines();
        Host { process, answers }
    }

    #[track_caller]
    fn obey(&mut self, letters: &str) {
        for letter in letters.bytes() {
            self.process.stdin.as_mut().unwrap().write_all(&[letter]).unwrap();
            assert_eq!(self.answers.next().unwrap().unwrap(), "ok", "{}", letter as char);
        }
    }

    fn cull(&self, sandbox: &Sandbox, options: &str) -> String {
        sandbox.funtrace(&format!("cull {} {options}", self.process.id())).succeeds().stderr
    }

    /// The calls to `hot_plugin` that a snapshot shows.
    fn plugin_calls(&self, sandbox: &Sandbox) -> usize {
        sandbox.funtrace(&format!("snapshot {}", self.process.id())).succeeds();
        calls(&sandbox.trace()).filter(|&(name, _)| name == "hot_plugin").count()
    }
}

fn with_host_and_plugin() -> Sandbox {
    let sandbox = Sandbox::with_program("gcc", "production/unloader.c");
    sandbox.build("gcc -shared -fPIC", "production/plugin.c", "plugin.so");
    sandbox
}

#[test]
fn a_plugin_is_culled_and_restored_and_has_its_hooks_again_when_reloaded() {
    let sandbox = with_host_and_plugin();
    let mut host = Host::start(&sandbox);
    host.obey("lw");
    let culled = host.cull(&sandbox, "--drop hot_plugin");
    assert!(culled.contains("culled 1 function") && !culled.contains("still on"), "{culled}");
    host.obey("ww");
    assert!(host.cull(&sandbox, "--undo").contains("restored 1 function"));
    host.obey("w");
    assert_eq!(host.plugin_calls(&sandbox), 2);

    host.cull(&sandbox, "--drop hot_plugin");
    host.obey("wuclw");
    assert!(host.cull(&sandbox, "--undo").contains("restored 0 functions"));
    assert_eq!(host.plugin_calls(&sandbox), 3);
}

/// strace holds each process's first write back at the entry to the kernel, which is after every
/// check that the tool could make. The plugin is unloaded meanwhile.
#[test]
fn a_write_that_is_held_up_neither_hangs_the_program_nor_lands_late() {
    if !have("strace") {
        return;
    }
    let sandbox = with_host_and_plugin();
    for unload in ["u", "U"] {
        let mut host = Host::start(&sandbox);
        host.obey("lw");
        let strace = "strace -f -e trace=pwrite64 -e inject=pwrite64:delay_enter=1500ms:when=1";
        let script = format!("{strace} funtrace cull {} --drop hot_plugin", host.process.id());
        let mut tool = sandbox.shell(&script).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(tool.stderr.take().unwrap());
        // Only the process that writes code shows with its pid, and its line is not finished yet.
        let mut seen = Vec::new();
        while !String::from_utf8_lossy(&seen).contains("] pwrite64(") {
            let read = log.read_until(b'(', &mut seen).unwrap();
            assert!(read > 0, "no code was written: {}", String::from_utf8_lossy(&seen));
        }
        host.obey(unload);
        log.lines().for_each(drop);
        assert!(tool.wait().unwrap().success());
        host.obey("c");
    }
}

#[test]
fn a_released_library_is_culled_only_if_it_was_loaded_at_start_up() {
    let sandbox = Sandbox::new();
    build_as_released(&sandbox, "plugin", "../production/plugin.c", "plugin.so");
    for (libraries, is_culled) in [("", false), ("-Wl,--no-as-needed ./plugin.so", true)] {
        for is_host_released in [false, true] {
            if is_host_released {
                let output = format!("program {libraries}");
                build_as_released(&sandbox, "executable", "../production/unloader.c", &output);
            } else {
                sandbox.build(&format!("gcc {libraries}"), "production/unloader.c", "program");
            }
            let mut host = Host::start(&sandbox);
            host.obey("l");
            let stderr = host.cull(&sandbox, "--drop hot_plugin");
            assert_eq!(stderr.contains("could be unloaded"), !is_culled, "{stderr}");
            host.obey("w");
            assert_eq!(host.plugin_calls(&sandbox), usize::from(!is_culled), "{stderr}");
            assert_eq!(culled_functions(&sandbox.trace()).len(), usize::from(is_culled));
        }
    }
}
