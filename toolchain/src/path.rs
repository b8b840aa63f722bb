//! Finding programs.

use std::env;
use std::path::{self, Path, PathBuf};

use rustix::fs::{Access, access};

pub fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// The absolute path of the program that a shell would run for `name`.
pub fn find_program(name: impl AsRef<Path>) -> Option<PathBuf> {
    let name = name.as_ref();
    let found = if name.components().count() > 1 {
        Some(name.to_owned()).filter(|path| is_executable(path))
    } else {
        let folders = env::var_os("PATH")?;
        env::split_paths(&folders).map(|folder| folder.join(name)).find(|path| is_executable(path))
    };
    path::absolute(found?).ok()
}
