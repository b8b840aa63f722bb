//! What the kernel allows. These checks never run funtrace, so a fault in it cannot skip a test.

use std::process::Command;
use std::sync::LazyLock;

use super::{Outcome, Run, Sandbox, program, skip};

/// Whether this user may record context switches with perf. If not, a skip is reported.
pub fn kernel_allows_perf() -> bool {
    static ANSWER: LazyLock<Outcome> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        sandbox.command("gcc").arg(program("perf_allowed.c")).succeeds();
        sandbox.command("./a.out").outcome()
    });
    if ANSWER.code != 0 {
        skip(&format!("the kernel refuses perf: {}", ANSWER.stderr.trim()));
    }
    ANSWER.code == 0
}

/// Whether this user may trace the scheduler with ftrace, in a [`Sandbox::shell_with_tracefs`].
/// If not, a skip is reported.
pub fn kernel_allows_ftrace() -> bool {
    // ftrace knows threads only by their ids in the first PID namespace, whose inode is fixed.
    let probe = r#"
        [ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ] ||
            { echo 'this is not the first PID namespace' >&2; exit 1; }
        instance=/sys/kernel/tracing/instances/probe.$$
        mkdir $instance; trap "rmdir $instance" EXIT
        echo x86-tsc > $instance/trace_clock
        echo $$ > $instance/set_event_pid
        echo sched:sched_switch sched:sched_waking > $instance/set_event"#;
    let answer = Sandbox::new().shell_with_tracefs(probe).outcome();
    if answer.code != 0 {
        skip(&format!("the kernel refuses ftrace: {}", answer.stderr.trim()));
    }
    answer.code == 0
}

/// Whether the tests run as root. If not, a skip is reported.
pub fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("this needs root");
    }
    is_root
}

impl Sandbox {
    /// Like [`Sandbox::shell`], with tracefs mounted. A new mount is private to the script.
    pub fn shell_with_tracefs(&self, script: &str) -> Command {
        let mount =
            "mountpoint -q /sys/kernel/tracing || mount -t tracefs nodev /sys/kernel/tracing";
        let mut command = self.shell(r#"exec unshare -m sh -ec "$0""#);
        command.arg(format!("{mount}\n{script}"));
        command
    }
}
