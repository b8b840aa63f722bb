//! `funtrace doctor`: say what is instrumented, what is missing, and how to mend it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use crate::doctor;

/// Say what is instrumented, what is missing, and how to mend it
///
/// PROGRAM is read, along with the libraries that it would load, and is never run.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  funtrace doctor ./server")]
pub struct Args {
    /// An executable or a shared library. Without one, only this machine is checked
    program: Option<OsString>,
    /// Look for separate debug files here too; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut sections = match self.program {
            Some(program) => doctor::program(&program, self.debug_dir)?,
            None => Vec::new(),
        };
        sections.push(doctor::machine());
        write!(io::stdout(), "{}", doctor::Report(sections))?;
        Ok(ExitCode::SUCCESS)
    }
}
