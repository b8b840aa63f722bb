//! Replacing a file that others may be reading or running.

pub mod text;

use std::fs::{self, Permissions};
use std::io::Write;
use std::path::Path;

use anyhow::Context;

/// The file appears whole or not at all, and one that is running or hard-linked is left as it was.
pub fn replace(path: &Path, contents: &[u8], permissions: Permissions) -> anyhow::Result<()> {
    let write = || -> anyhow::Result<()> {
        if fs::metadata(path).is_ok_and(|old| !old.is_file()) {
            return Ok(fs::write(path, contents)?);
        }
        let path = std::path::absolute(path)?;
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        file.write_all(contents)?;
        file.as_file().set_permissions(permissions)?;
        file.persist(path).map_err(|error| error.error)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
