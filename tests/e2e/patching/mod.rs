//! `funtrace run --patch`, on programs that were built without us.

mod installed;
mod modules;
mod names;
mod refusals;
mod rust;
mod shapes;
mod static_check;

use crate::support::{Run, Sandbox, program};

impl Sandbox {
    /// Builds a file of `tests/programs` with the plain compiler, which may have options after it.
    #[track_caller]
    pub fn build_plain(&self, compiler: &str, source: &str, output: &str) {
        let script = format!("{compiler} -O2 -g -pthread \"$source\" -o {output}");
        self.shell(&script).env("source", program(source)).succeeds();
    }
}
