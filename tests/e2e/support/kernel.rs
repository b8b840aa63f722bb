//! What the kernel allows. These checks never run funtrace, so a fault in it cannot skip a test.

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
