//! Where binaries and debug files are looked for.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::elf::ElfFile;
use super::{Binary, Debuginfod, Error, Substitutions, hex};

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

#[derive(Clone, Default)]
pub struct Search {
    /// Searched for debug files before the system's folder.
    pub debug_dirs: Vec<PathBuf>,
    pub substitutions: Substitutions,
    /// Binaries that are open already. Their files may be gone, or in a container.
    pub opened: Vec<Arc<Binary>>,
    /// The `/proc` folder of a running process. Each path is tried first as that process sees it.
    pub process: Option<PathBuf>,
    /// Asked for the debug files that are not on this machine.
    pub debuginfod: Option<Debuginfod>,
    /// For a caller that reads many traces: the latest binaries that were opened for them.
    pub recent: Option<Arc<Mutex<VecDeque<Arc<Binary>>>>>,
}

const MAX_RECENT: usize = 64;

impl Search {
    /// The open binary that has this build-id, or this path if it has none.
    pub fn find_opened(&self, path: &Path, build_id: &[u8]) -> Option<&Arc<Binary>> {
        self.opened.iter().find(|binary| match binary.build_id() {
            Some(own) => own == build_id,
            None => build_id.is_empty() && binary.path == path,
        })
    }

    /// Opens a binary, unless that has been done.
    pub fn open_shared(&self, path: &Path, build_id: &[u8]) -> Result<Arc<Binary>, Error> {
        if let Some(binary) = self.find_opened(path, build_id) {
            return Ok(binary.clone());
        }
        let open = || Binary::open_path(path, Some(build_id), self).map(Arc::new);
        let Some(recent) = self.recent.as_ref().filter(|_| !build_id.is_empty()) else {
            return open();
        };
        let mut recent = recent.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(binary) = recent.iter().find(|binary| binary.build_id() == Some(build_id)) {
            return Ok(binary.clone());
        }
        let binary = open()?;
        recent.truncate(MAX_RECENT - 1);
        recent.push_front(binary.clone());
        Ok(binary)
    }

    /// The binary that a process had mapped from `path`. Failing that, a copy or its debug file.
    pub fn binary(&self, path: &Path, build_id: Option<&[u8]>) -> Result<ElfFile, Error> {
        let mut files = self.open_all(possible_spellings(path));
        let found = match build_id {
            None => files.next(),
            Some(id) => {
                let executable = self.process.iter().flat_map(|at| ElfFile::open(&at.join("exe")));
                let copies = self.open_all(self.debug_paths(path, build_id, None));
                let found = files.chain(executable).chain(copies).find(|file| file.is_build(id));
                found.or_else(|| self.download(id))
            }
        };
        found.ok_or_else(|| {
            let outcome = ElfFile::open(path);
            let path = path.display().to_string();
            match outcome {
                Ok(_) => Error::Rebuilt { path },
                Err(cause) => Error::Unreadable { path, cause },
            }
        })
    }

    /// The file that holds what was stripped from `binary`.
    pub(super) fn debug_file(&self, path: &Path, binary: &ElfFile) -> Option<ElfFile> {
        let build_id = binary.build_id();
        let link = binary.debug_link();
        let belongs = |file: &ElfFile| match build_id {
            Some(id) => file.is_build(id),
            None => link.is_some_and(|(_, crc)| crc == crc32(file.data())),
        };
        let paths = self.debug_paths(path, build_id, link.map(|(name, _)| name));
        match self.open_all(paths).filter(belongs).min_by_key(|file| !file.has_lines()) {
            Some(file) if file.has_lines() => Some(file),
            symbols_only => build_id.and_then(|id| self.download(id)).or(symbols_only),
        }
    }

    /// The file to which `dwz` has moved what `file` shares with the rest of its package.
    pub(super) fn supplement(&self, file: &ElfFile) -> Option<ElfFile> {
        let (link, build_id) = file.supplement_link()?;
        // A relative link starts from the file itself, and not from a symbolic link to it.
        let own_path = file.path().canonicalize().unwrap_or_else(|_| file.path().to_owned());
        let linked = own_path.parent()?.join(link);
        let mut paths = self.debug_paths(&linked, Some(build_id), None);
        paths.insert(0, linked);
        let found = self.open_all(paths).find(|file| file.is_supplement(build_id));
        found.or_else(|| self.download(build_id))
    }

    fn download(&self, build_id: &[u8]) -> Option<ElfFile> {
        self.debuginfod.as_ref()?.debug_file(build_id)
    }

    /// The places where gdb looks, and the files that are named after the binary.
    fn debug_paths(
        &self,
        path: &Path,
        build_id: Option<&[u8]>,
        link: Option<&OsStr>,
    ) -> Vec<PathBuf> {
        let folder = path.parent().unwrap_or(Path::new("."));
        let name = path.file_name().unwrap_or_default();
        let mut debug_name = name.to_owned();
        debug_name.push(".debug");
        let names = || link.into_iter().chain([&debug_name, name]);
        let mut paths = Vec::new();
        for dir in self.debug_dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)])
        {
            if let Some([first, rest @ ..]) = build_id {
                let hashed = format!("{first:02x}/{}.debug", hex(rest));
                paths.extend([dir.join(".build-id").join(&hashed), dir.join(hashed)]);
            }
            let mirror = under(dir, folder);
            paths.extend(names().flat_map(|name| [dir.join(name), mirror.join(name)]));
        }
        let beside = names().flat_map(|name| [folder.join(name), folder.join(".debug").join(name)]);
        paths.extend(beside.filter(|other| other != path));
        paths
    }

    /// Those of the files that can be opened.
    fn open_all(&self, paths: Vec<PathBuf>) -> impl Iterator<Item = ElfFile> {
        let views = paths.into_iter().flat_map(|path| {
            let inside = self.process.as_ref().map(|process| under(&process.join("root"), &path));
            inside.into_iter().chain([path])
        });
        views.filter_map(|path| ElfFile::open(&path).ok())
    }
}

pub(super) fn under(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

/// The paths that a list of mappings may have meant. Linux writes a newline there as `\012` without
/// escaping backslashes, and its " (deleted)" cannot be told from the end of a name.
fn possible_spellings(path: &Path) -> Vec<PathBuf> {
    let listed = path.as_os_str().as_encoded_bytes();
    let mut unescaped = Vec::new();
    for &byte in listed {
        unescaped.push(byte);
        if let Some(before) = unescaped.strip_suffix(br"\012") {
            unescaped.truncate(before.len());
            unescaped.push(b'\n');
        }
    }
    let mut stems = vec![listed, &unescaped];
    stems.dedup();
    let endings = ["", " (deleted)"].into_iter();
    let paths =
        endings.flat_map(|end| stems.iter().map(move |stem| [stem, end.as_bytes()].concat()));
    paths.map(|path| OsString::from_vec(path).into()).collect()
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}
