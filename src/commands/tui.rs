//! `funtrace tui`: browse a profile in the terminal.

use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, ensure};
use funtrace_analysis::load::View;

use crate::options::Symbols;
use crate::terminal;
use crate::thread_options::ThreadOptions;

const DEFAULT_INPUTS: [&str; 2] = ["funtrace.raw", "perf.data"];

/// Browse the call tree and the flame graph in the terminal
#[derive(clap::Args)]
#[command(after_help = "Press ? for the keys, and q to quit.

Examples:
  funtrace tui
  funtrace tui trace.json.gz
  ssh -t server funtrace tui /tmp/perf.data")]
pub struct Args {
    /// Any file that `report` reads [default: funtrace.raw, else perf.data]
    input: Option<PathBuf>,
    #[command(flatten)]
    symbols: Symbols,
    #[command(flatten)]
    threads: ThreadOptions,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let default = || DEFAULT_INPUTS.map(PathBuf::from).into_iter().find(|path| path.exists());
        let input = self.input.or_else(default);
        let input = input.context("there is no funtrace.raw or perf.data here; name an input")?;
        ensure!(!is_stdin(&input), "tui needs stdin for its keys; save the input to a file first");
        ensure!(
            io::stdin().is_terminal() && io::stdout().is_terminal(),
            "tui needs a terminal (over ssh, use -t); `funtrace report` prints {} as text",
            input.display()
        );
        let mut loader = self.symbols.loader()?;
        loader.view = View { has_samples: true, ..self.threads.view(true) };
        let warnings = crate::tui::browse(input, loader, terminal::allows_color())?;
        terminal::warn(&warnings);
        Ok(ExitCode::SUCCESS)
    }
}

/// Stdin has other names too, such as `/dev/stdin`.
fn is_stdin(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
    path == "-" || identity(path).is_some_and(|file| Some(file) == identity("/dev/stdin".as_ref()))
}
