//! `funtrace doctor`: say what is instrumented, what is missing, and how to mend it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use crate::doctor;

/// Say what is instrumented, what is missing, and how to mend it
///
/// PROGRAM is read, along with the libraries that it would load, and is never run.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  funtrace doctor ./server\n  funtrace doctor 4711")]
pub struct Args {
    /// An executable, a shared library, or the pid of a process to attach to. Without one, only
    /// this machine is checked
    program: Option<OsString>,
    /// Look for separate debug files here too; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut sections = match self.program {
            Some(program) => match program.to_str().and_then(|word| word.parse().ok()) {
                Some(pid) if !Path::new(&program).is_file() => {
                    doctor::process(pid, self.debug_dir)?
                }
                _ => doctor::program(&program, self.debug_dir)?,
            },
            None => Vec::new(),
        };
        sections.push(doctor::machine());
        write!(io::stdout(), "{}", doctor::Report(sections))?;
        Ok(ExitCode::SUCCESS)
    }
}
