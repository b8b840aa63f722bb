//! A temporary folder in which a test builds and runs its programs.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use super::Run;
use super::locations::{binaries, program};

pub struct Sandbox(tempfile::TempDir);

impl Default for Sandbox {
    fn default() -> Sandbox {
        Sandbox(tempfile::tempdir().expect("a temporary folder"))
    }
}

impl Sandbox {
    pub fn new() -> Sandbox {
        Sandbox::default()
    }

    /// A sandbox in which `source` is built as `./program`. See [`Sandbox::build`].
    #[track_caller]
    pub fn with_program(compiler: &str, source: &str) -> Sandbox {
        let sandbox = Sandbox::new();
        sandbox.build(compiler, source, "program");
        sandbox
    }

    /// Builds a file of `tests/programs` with `funtrace cc`. `compiler` may have options of
    /// `funtrace cc` before it, and its own after it.
    #[track_caller]
    pub fn build(&self, compiler: &str, source: &str, output: &str) {
        let arguments = format!("cc {compiler} -O2 -g -pthread -o {output}");
        self.funtrace(&arguments).arg(program(source)).succeeds();
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file, making its folders.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    /// A command that runs in this folder, free of the user's funtrace settings.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir()).env_remove("DEBUGINFOD_URLS");
        for (name, _) in env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"FUNTRACE_") {
                command.env_remove(name);
            }
        }
        command
    }

    /// `funtrace` with these arguments, which are split at spaces. `arg` adds more.
    pub fn funtrace(&self, arguments: &str) -> Command {
        let mut command = self.command(binaries().join("funtrace"));
        command.args(arguments.split_whitespace());
        command
    }

    /// A shell script that stops at its first failure, with our programs on its `PATH`.
    pub fn shell(&self, script: &str) -> Command {
        let path = format!("{}:{}", binaries().display(), env::var("PATH").unwrap());
        let mut command = self.command("sh");
        command.args(["-ec", script]).env("PATH", path);
        command
    }
}
