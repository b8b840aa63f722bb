//! Command-line options that several commands take.

use std::path::PathBuf;
use std::time::Duration;

use funtrace_analysis::Loader;
use funtrace_decoder::symbols::{Debuginfod, Search, Substitutions};

#[derive(clap::Args)]
pub struct Symbols {
    /// Look here too for binaries and debug files; repeatable
    #[arg(long, value_name = "DIR")]
    debug_dir: Vec<PathBuf>,
}

impl Symbols {
    pub fn search(&self) -> anyhow::Result<Search> {
        for dir in &self.debug_dir {
            anyhow::ensure!(dir.is_dir(), "--debug-dir {}: no such folder", dir.display());
        }
        let (debug_dirs, substitutions) =
            (self.debug_dir.clone(), Substitutions::from_current_dir()?);
        let debuginfod = Debuginfod::from_environment();
        Ok(Search { debug_dirs, substitutions, debuginfod, ..Search::default() })
    }

    /// It keeps the binaries open from one trace to the next.
    pub fn search_for_many(&self) -> anyhow::Result<Search> {
        Ok(Search { recent: Some(Default::default()), ..self.search()? })
    }

    pub fn loader(&self) -> anyhow::Result<Loader> {
        Ok(Loader { search: self.search()?, ..Loader::default() })
    }
}

/// Reads `5` or `5%`.
pub fn percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse::<f64>().ok();
    percent
        .filter(|percent| percent.is_finite() && *percent >= 0.0)
        .ok_or("expected a percentage, such as 5")
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("expected a duration above 0".to_owned()),
        Ok(duration) => Ok(duration),
        Err(_) => Err("expected a duration with a unit, such as 250us, 10ms or 2s".to_owned()),
    }
}
