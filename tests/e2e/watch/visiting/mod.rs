//! `attach` and `watch -p` on processes that were built and started without us.

mod endurance;
mod recording;
mod refusals;

use std::os::unix::fs::FileExt;

use funtrace_format::modules::mappings;

use super::*;
use crate::support::{Outcome, Run, is_root, skip};

/// A test's processes are the tool's siblings, and Yama may allow only its descendants.
pub fn may_attach() -> bool {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or("0".into());
    let may = scope.trim() == "0" || (is_root() && scope.trim() != "3");
    if !may {
        skip("kernel.yama.ptrace_scope forbids attaching");
    }
    may
}

/// The program that uses exceptions, fibers, signals and more all at once.
fn start_busy(sandbox: &Sandbox, arguments: &str) -> Server {
    sandbox.build_plain("gcc -shared -fPIC -DNAME=in_plugin", "patching/module.c", "plugin.so");
    sandbox.build_plain("g++", "visiting/busy.cpp", "busy");
    Server::start(sandbox, &mut sandbox.shell(&format!("exec ./busy {arguments}")))
}

#[track_caller]
fn visit(sandbox: &Sandbox, server: &Server, arguments: &str) -> Outcome {
    let outcome = sandbox.funtrace(&format!("attach {} {arguments}", server.pid)).outcome();
    assert_eq!(outcome.code, 0, "{}\n{}", outcome.stderr, stderr(sandbox));
    outcome
}

fn maps(pid: u32) -> Vec<u8> {
    fs::read(format!("/proc/{pid}/maps")).unwrap()
}

/// Whether the code of every module is what its file has. The plugin comes and goes.
fn has_own_code(pid: u32) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = maps(pid);
    let mut code = mappings(&maps).filter(|it| it.is_code_from_a_file());
    code.all(|mapping| {
        let path = format!("/proc/{pid}/root{}", str::from_utf8(mapping.path).unwrap());
        let file = &fs::read(&path).unwrap()[mapping.file_offset as usize..];
        let mut bytes = vec![0; file.len().min((mapping.end - mapping.start) as usize)];
        path.ends_with("plugin.so")
            || (memory.read_exact_at(&mut bytes, mapping.start).is_ok() && file.starts_with(&bytes))
    })
}

/// The bytes of code that come from no file.
fn our_code_size(pid: u32) -> u64 {
    let maps = maps(pid);
    let ours = mappings(&maps).filter(|mapping| mapping.is_code() && mapping.path.is_empty());
    ours.map(|mapping| mapping.end - mapping.start).sum()
}

/// Ends a `watch -p` or an `attach` as Ctrl-C does.
fn interrupt(mut job: Job) {
    let pid = rustix::process::Pid::from_child(&job.0);
    rustix::process::kill_process(pid, rustix::process::Signal::INT).unwrap();
    assert!(job.0.wait().unwrap().success());
}
