//! Reading the user's repository, and copying a commit out of it. Nothing here writes to it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use super::job::Log;

/// Git sets these for hooks and `rebase --exec`. They would aim our commands at the user's checkout.
const LOCATION_VARIABLES: [&str; 5] =
    ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"];

/// A command that runs in `folder`. Any git that it starts will use that folder's repository.
pub fn command_in(folder: &Path, program: &str) -> Command {
    let mut command = Command::new(program);
    command.current_dir(folder);
    for name in LOCATION_VARIABLES {
        command.env_remove(name);
    }
    command
}

fn git(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = command_in(folder, "git");
    command.args(["--no-optional-locks", "-c", "core.hooksPath=/dev/null"]).args(arguments);
    command
}

fn ask(folder: &Path, arguments: &[&str]) -> anyhow::Result<Vec<u8>> {
    let mut output =
        git(folder, arguments).stdin(Stdio::null()).output().context("cannot run git")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    output.stdout.pop_if(|last| *last == b'\n');
    Ok(output.stdout)
}

/// The top folder of a checkout, or a bare repository.
pub struct Repository(PathBuf);

impl Repository {
    pub fn around(folder: &Path) -> anyhow::Result<Repository> {
        ensure!(folder.is_dir(), "there is no folder {}", folder.display());
        let top = ask(folder, &["rev-parse", "--show-toplevel"])
            .or_else(|_| ask(folder, &["rev-parse", "--absolute-git-dir"]))
            .with_context(|| format!("cannot read a git repository at {}", folder.display()))?;
        Ok(Repository(OsStr::from_bytes(&top).into()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    fn text(&self, arguments: &[&str]) -> Option<String> {
        Some(String::from_utf8_lossy(&ask(&self.0, arguments).ok()?).into_owned())
    }

    pub fn commit(&self, name: &str) -> Option<String> {
        // In two steps, as a suffix would become part of a `:/message` search.
        let object = self.text(&["rev-parse", "--verify", "--end-of-options", name])?;
        self.text(&["rev-parse", "--verify", &format!("{object}^{{commit}}")])
    }

    pub fn has_uncommitted_changes(&self) -> bool {
        let changes = self.text(&["status", "--porcelain", "--untracked-files=no"]);
        changes.is_some_and(|changes| !changes.is_empty())
    }

    pub fn has_path(&self, commit: &str, path: &Path) -> bool {
        let path = path.to_string_lossy();
        self.text(&["ls-tree", commit, "--", &path]).is_some_and(|entry| !entry.is_empty())
    }

    /// Makes a clone that borrows this repository's objects. A worktree would have to be
    /// recorded in the repository, which we never write to.
    pub fn check_out(&self, commit: &str, folder: &Path, log: &Log) -> anyhow::Result<()> {
        let clone = ["clone", "--quiet", "--shared", "--no-checkout", "--origin=origin"];
        log.step(git(&self.0, &clone).arg(&self.0).arg(folder))?;
        let copy = Repository(folder.to_owned());
        if copy.commit(commit).is_none() {
            // A shallow repository, as in CI, lends no objects and gives only its branches.
            log.step(&mut git(
                folder,
                &["fetch", "--quiet", "--update-shallow", "origin", commit],
            ))?;
        }
        log.step(&mut git(folder, &["checkout", "--quiet", "--detach", commit]))?;
        if let Some(origin) = self.text(&["remote", "get-url", "origin"]) {
            // Submodules' addresses may be relative to it.
            log.step(&mut git(folder, &["remote", "set-url", "--", "origin", &origin]))?;
        }
        for (path, commit) in copy.submodules()? {
            let local = Repository(self.0.join(&path));
            if local.0.join(".git").exists() && local.commit(&commit).is_some() {
                local.check_out(&commit, &folder.join(path), log)?;
            } else if folder.join(".gitmodules").exists() {
                let update = ["submodule", "update", "--init", "--recursive", "--"];
                log.step(git(folder, &update).arg(path))?;
            }
        }
        Ok(())
    }

    /// The path and the commit of each submodule.
    fn submodules(&self) -> anyhow::Result<Vec<(PathBuf, String)>> {
        let entries = ask(&self.0, &["ls-tree", "-r", "-z", "HEAD"])?;
        let submodule = |entry: &[u8]| {
            let mut fields = entry.strip_prefix(b"160000 commit ")?.splitn(2, |&c| c == b'\t');
            let commit = String::from_utf8_lossy(fields.next()?).into_owned();
            Some((OsStr::from_bytes(fields.next()?).into(), commit))
        };
        Ok(entries.split(|&byte| byte == 0).filter_map(submodule).collect())
    }
}
