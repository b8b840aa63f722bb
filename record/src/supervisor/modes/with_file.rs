//! The modes of `run`, which all write one trace file.

use std::ffi::CStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::FileMode;
use crate::code::Modules;
use crate::process::Shared;
use crate::supervisor::Mode;
use crate::trace_file::{TraceFile, output_path};
use crate::{Failure, Notices};

/// Gives a [`FileMode`] its file, and adds the requested snapshots and the names to that.
pub struct WithFile {
    pub file: TraceFile,
    inner: Box<dyn FileMode>,
    output: Option<PathBuf>,
    /// Those that were read for culling or following need not be read again for their names.
    modules: Arc<Modules>,
    notices: Notices,
}

impl WithFile {
    /// `output` is the file, if not the one that the environment names. `%p` is the program's pid.
    pub fn open(
        inner: Box<dyn FileMode>,
        output: Option<&Path>,
        modules: Arc<Modules>,
        notices: Notices,
    ) -> anyhow::Result<WithFile> {
        // The path may depend on the pid, but a bad one should stop us before the program starts.
        let file = TraceFile::open(output_path(output, 0), &notices)?;
        Ok(WithFile { file, inner, output: output.map(Path::to_owned), modules, notices })
    }
}

impl Mode for WithFile {
    fn is_lossless(&self) -> bool {
        self.inner.is_lossless()
    }

    fn default_settings(&self) -> &[(&'static CStr, u64)] {
        self.inner.default_settings()
    }

    fn start(&mut self, pid: u32) -> anyhow::Result<()> {
        let path = output_path(self.output.as_deref(), pid);
        if path != output_path(self.output.as_deref(), 0) {
            self.file = TraceFile::open(path, &self.notices)?;
        }
        Ok(())
    }

    fn add_process(&mut self, process: &Shared) {
        self.inner.add_process(process);
    }

    fn keep_snapshot(&mut self, bytes: Vec<u8>) -> anyhow::Result<bool> {
        self.inner.keep_snapshot(bytes, &mut self.file)?;
        Ok(true)
    }

    fn poll(&mut self, living: &[Shared]) -> anyhow::Result<Duration> {
        self.inner.poll(living, &mut self.file)
    }

    fn remove_process(&mut self, process: &Shared) -> anyhow::Result<()> {
        self.inner.remove_process(process, &mut self.file)
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.file.search.opened.extend(self.modules.binaries());
        let finished = self.inner.finish(&mut self.file);
        let embedded = if self.file.is_empty() { Ok(()) } else { self.file.embed_names() };
        finished?;
        Ok(embedded?)
    }
}
