//! The results folder.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::time::SystemTime;
use std::{env, fs, io, thread};

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::job::Log;
use super::sides::{Side, Version};

const METADATA: &str = "metadata.json";
const FOLDERS: [&str; 2] = ["logs", "profiles"];
/// Every file that a comparison may write beside those folders.
const FILES: [&str; 15] = [
    METADATA,
    "summary.json",
    "report.md",
    "timing.csv",
    "metrics.csv",
    "petsc.csv",
    "perf.csv",
    "perf.svg",
    "callgrind.csv",
    "callgrind.svg",
    "trace.csv",
    "trace-functions.csv",
    "trace-functions.svg",
    "functions.csv",
    "functions.svg",
];

pub struct Results {
    folder: PathBuf,
    started: String,
}

impl Results {
    pub fn create(chosen: Option<&Path>) -> anyhow::Result<Results> {
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let folder = match chosen {
            Some(folder) => folder.to_owned(),
            None => new_dated_folder(&started).context("cannot create a results folder here")?,
        };
        let results = Results { folder: path::absolute(folder)?, started };
        results.prepare().with_context(|| format!("cannot use {}", results.folder.display()))?;
        Ok(results)
    }

    /// Removes the files of an earlier comparison, which could be taken for this one's. Others stay.
    fn prepare(&self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.folder)?;
        if fs::read_dir(&self.folder)?.next().is_none() {
            // The folder is often inside the checkout, whose status should not change.
            fs::write(self.folder.join(".gitignore"), "*\n")?;
        }
        let metadata = fs::read(self.folder.join(METADATA)).unwrap_or_default();
        let metadata: Value = serde_json::from_slice(&metadata).unwrap_or_default();
        for name in FILES.into_iter().chain(FOLDERS).filter(|name| self.folder.join(name).exists())
        {
            ensure!(metadata["funtrace"].is_string(), "its {name} is not from a comparison");
            let path = self.folder.join(name);
            if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) }?;
        }
        for name in FOLDERS {
            fs::create_dir(self.folder.join(name))?;
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn log(&self, subject: &str, name: &str) -> Log {
        Log::new(subject.to_owned(), self.folder.join(format!("logs/{name}.log")))
    }

    /// Where a tool's raw output goes.
    pub fn profile(&self, name: &str) -> PathBuf {
        self.folder.join("profiles").join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
        debug_assert!(FILES.contains(&name), "{name} would outlive its comparison");
        let path = self.folder.join(name);
        fs::write(&path, contents).with_context(|| format!("cannot write {}", path.display()))
    }

    /// `sides` is `None` until they are built.
    pub fn write_metadata(
        &self,
        versions: &[Version; 2],
        sides: Option<&[Side; 2]>,
        arguments: &[OsString],
    ) -> anyhow::Result<()> {
        let describe = |index: usize| {
            let version = &versions[index];
            let side = sides.map(|sides| &sides[index]);
            json!({
                "label": version.label,
                "commit": version.commit,
                "modified": version.is_modified,
                "executable": side.map(|side| side.program.exe.to_string_lossy()),
                "workdir": side.map(|side| side.program.workdir.to_string_lossy()),
                "source_dir": side.and_then(|side| Some(side.source_dir.as_ref()?.to_string_lossy())),
            })
        };
        let text = |word: &OsString| word.to_string_lossy().into_owned();
        let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let cpu = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").ok();
        let metadata = json!({
            "funtrace": env!("CARGO_PKG_VERSION"),
            "started": self.started,
            "command": env::args_os().map(|word| text(&word)).collect::<Vec<_>>(),
            "arguments": arguments.iter().map(text).collect::<Vec<_>>(),
            "a": describe(0),
            "b": describe(1),
            "machine": {
                "cpu": cpu.map(|(_, model)| model),
                "cores": thread::available_parallelism().ok(),
                "kernel": kernel.as_deref().map(str::trim),
            },
        });
        self.write(METADATA, funtrace_decoder::output::printable_json(format!("{metadata:#}\n")))
    }
}

fn new_dated_folder(started: &str) -> io::Result<PathBuf> {
    let name =
        format!("funtrace-compare-{}", started.replace(['-', ':', 'Z'], "").replace('T', "-"));
    let mut folder = name.clone();
    let mut number = 1;
    loop {
        match fs::create_dir(&folder) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => number += 1,
            outcome => return outcome.map(|()| folder.into()),
        }
        folder = format!("{name}-{number}");
    }
}
