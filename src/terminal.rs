//! Printing results and warnings, in the width and the colours that the terminal allows.

use std::env;
use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Context;
use funtrace_analysis::text::{Style, escape};

use crate::say;

#[derive(clap::Args)]
pub struct Terminal {
    /// Fit the output into N columns [default: the terminal's width, or $COLUMNS]
    #[arg(long, value_name = "N")]
    width: Option<usize>,
    /// When to use colour; `auto` honours NO_COLOR
    #[arg(long, value_name = "WHEN", default_value = "auto", num_args = 0..=1, default_missing_value = "always")]
    color: clap::ColorChoice,
}

impl Terminal {
    pub fn style(&self) -> Style {
        let measured =
            rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| usize::from(size.ws_col));
        let width = self
            .width
            .or(measured.filter(|&width| width > 0))
            .or_else(|| env::var("COLUMNS").ok()?.parse().ok());
        let color = match self.color {
            clap::ColorChoice::Auto => io::stdout().is_terminal() && allows_color(),
            choice => choice == clap::ColorChoice::Always,
        };
        Style { width: width.filter(|&width| width > 0), color }
    }
}

pub fn allows_color() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Prints each warning once.
pub fn warn<'a>(warnings: impl IntoIterator<Item = &'a String>) {
    let mut seen = std::collections::HashSet::new();
    for warning in warnings.into_iter().filter(|warning| seen.insert(*warning)) {
        say(format_args!("warning: {}", escape::terminal(warning)));
    }
}

pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut out).and_then(|()| out.flush()).context("cannot write to stdout")
}
