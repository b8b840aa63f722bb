//! Whether a running process can be attached to.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use funtrace_record::visit::{self, Obstacle};

use super::{Finding, Section};

pub fn process(pid: u32, debug_dirs: Vec<PathBuf>) -> anyhow::Result<Vec<Section>> {
    let folder = PathBuf::from(format!("/proc/{pid}"));
    ensure!(folder.exists(), "there is no running process {pid}, and no program of that name");
    let finding = if !visit::is_needed(pid) {
        Finding::good(format!("it is traced already, so `funtrace watch -p {pid}` patches nothing"))
    } else if let Err(Obstacle { cause, command }) = visit::check(pid) {
        Finding::problem(format!("attaching would not work: {cause}"), command)
    } else {
        Finding::good(format!("attaching would work, with `funtrace watch -p {pid}`"))
    };
    let mut sections = vec![Section { title: format!("Process {pid}"), findings: vec![finding] }];
    // In a container, its path may lead to another file or to none.
    let link = folder.join("exe");
    let is_same_file = |path: &PathBuf| file_id(path).is_some() && file_id(path) == file_id(&link);
    if let Some(program) = link.read_link().ok().filter(is_same_file) {
        sections.extend(super::program(program.as_os_str(), debug_dirs)?);
    }
    Ok(sections)
}

fn file_id(path: &Path) -> Option<(u64, u64)> {
    rustix::fs::stat(path).ok().map(|stat| (stat.st_dev, stat.st_ino))
}
