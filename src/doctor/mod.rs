//! Finding out why a trace would be empty or unreadable, before it is taken.

mod facts;
mod machine;
mod patching;
mod process;
mod program;

#[cfg(target_arch = "x86_64")]
#[path = "x86_64/mod.rs"]
mod cpu;

use std::fmt;

use funtrace_decoder::output::printable;

pub use machine::machine;
pub use process::process;
pub use program::program;

pub enum Finding {
    Good(String),
    /// Something optional is missing. The second string is the command that gets it.
    Note(String, String),
    /// The trace will be empty or hard to read. The second string is the command that mends it.
    Problem(String, String),
}

impl Finding {
    fn good(what: impl Into<String>) -> Finding {
        Finding::Good(what.into())
    }

    fn note(what: impl Into<String>, command: impl Into<String>) -> Finding {
        Finding::Note(what.into(), command.into())
    }

    fn problem(what: impl Into<String>, command: impl Into<String>) -> Finding {
        Finding::Problem(what.into(), command.into())
    }
}

pub struct Section {
    title: String,
    findings: Vec<Finding>,
}

pub struct Report(pub Vec<Section>);

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut problems = 0;
        for section in &self.0 {
            writeln!(f, "{}", printable(&section.title))?;
            for finding in &section.findings {
                let (label, what, command) = match finding {
                    Finding::Good(what) => ("ok", what, None),
                    Finding::Note(what, command) => ("note", what, Some(command)),
                    Finding::Problem(what, command) => ("problem", what, Some(command)),
                };
                if matches!(finding, Finding::Problem(..)) {
                    problems += 1;
                }
                writeln!(f, "  {label:8} {}", printable(what))?;
                if let Some(command) = command {
                    writeln!(f, "  {:8} $ {}", "", printable(command))?;
                }
            }
            writeln!(f)?;
        }
        match problems {
            0 => writeln!(f, "Nothing to mend."),
            1 => writeln!(f, "1 problem."),
            _ => writeln!(f, "{problems} problems."),
        }
    }
}
