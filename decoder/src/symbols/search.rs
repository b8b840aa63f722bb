//! Where binaries, debug files and sources are looked for.

use std::path::{Path, PathBuf};
use std::{fs, io};

use regex::Regex;

use super::Error;
use super::elf::ElfFile;

const SYSTEM_DEBUG_DIR: &str = "/usr/lib/debug";

#[derive(Clone, Default)]
pub struct Search {
    /// Searched for debug files before the system's folder.
    pub debug_dirs: Vec<PathBuf>,
    pub substitutions: Substitutions,
    /// Binaries that are open already, and known by their build-ids.
    pub opened: Vec<std::sync::Arc<super::Binary>>,
}

impl Search {
    /// A copy of the binary that was at `path`, or its debug file.
    pub(super) fn by_build_id(&self, path: &str, build_id: &[u8]) -> Option<ElfFile> {
        self.candidates(path, Some(build_id), None).find(|file| file.build_id() == Some(build_id))
    }

    /// The file that holds what was stripped from `binary`.
    pub(super) fn debug_file(&self, path: &str, binary: &ElfFile) -> Option<ElfFile> {
        let build_id = binary.build_id();
        let link = binary.debug_link();
        let belongs = |file: &ElfFile| match build_id {
            Some(_) => file.build_id() == build_id,
            None => link.is_some_and(|(_, crc)| crc == crc32(file.data())),
        };
        let files = self.candidates(path, build_id, link.map(|(name, _)| name)).filter(belongs);
        files.min_by_key(|file| !file.has_lines())
    }

    /// The files in the places where gdb looks, and those named after the binary.
    fn candidates(
        &self,
        path: &str,
        build_id: Option<&[u8]>,
        link: Option<&str>,
    ) -> impl Iterator<Item = ElfFile> {
        let (folder, name) = path.rsplit_once('/').unwrap_or((".", path));
        let debug_name = format!("{name}.debug");
        let names = || link.into_iter().chain([debug_name.as_str(), name]);
        let mut paths = Vec::new();
        for dir in self.debug_dirs.iter().map(PathBuf::as_path).chain([Path::new(SYSTEM_DEBUG_DIR)])
        {
            if let Some([first, rest @ ..]) = build_id {
                let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
                let hashed = format!("{first:02x}/{rest}.debug");
                paths.extend([dir.join(".build-id").join(&hashed), dir.join(hashed)]);
            }
            let mirror = dir.join(folder.trim_start_matches('/'));
            paths.extend(names().flat_map(|name| [dir.join(name), mirror.join(name)]));
        }
        let beside = names()
            .flat_map(|name| [format!("{folder}/{name}"), format!("{folder}/.debug/{name}")]);
        paths.extend(beside.filter(|other| other != path).map(PathBuf::from));
        paths.into_iter().filter_map(|path| ElfFile::open(&path).ok())
    }
}

fn crc32(bytes: &[u8]) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum()
}

/// Replacements in the paths of binaries and sources, for files that have moved.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Substitutions(Vec<(String, String)>);

impl Substitutions {
    pub const FILE: &str = "substitute-path.json";

    /// Reads [`Self::FILE`], if there is one.
    pub fn from_current_dir() -> Result<Substitutions, Error> {
        match fs::read_to_string(Self::FILE) {
            Ok(text) => Substitutions::parse(&text),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Substitutions::default()),
            Err(error) => Err(Error::Substitutions(error.to_string())),
        }
    }

    /// Parses `[["from", "to"], …]`, with trailing commas allowed.
    pub fn parse(text: &str) -> Result<Substitutions, Error> {
        let text = text.trim_start_matches('\u{feff}');
        if text.trim().is_empty() {
            return Ok(Substitutions::default());
        }
        let string_or_last_comma = Regex::new(r#"("(?:[^"\\]|\\.)*")|,(\s*\])"#).expect("is valid");
        let pairs = serde_json::from_str(&string_or_last_comma.replace_all(text, "$1$2"));
        pairs.map(Substitutions).map_err(|error| Error::Substitutions(error.to_string()))
    }

    /// Makes each replacement in turn, at its first match.
    pub fn apply(&self, path: &str) -> String {
        let pairs = self.0.iter().filter(|(from, _)| !from.is_empty());
        pairs.fold(path.to_owned(), |path, (from, to)| path.replacen(from, to, 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trailing_commas_are_accepted_but_strings_are_untouched() {
        let text = "\u{feff}[\r\n[\"/a,]\", \"/b\\\",]\",],\r\n[\"/b\", \"/c\"],\r\n]";
        assert_eq!(Substitutions::parse(text).unwrap().apply("/a,]/x.c"), "/c\",]/x.c");
    }

    #[test]
    fn a_bad_file_is_named() {
        let error = Substitutions::parse(r#"[["only"]]"#).unwrap_err().to_string();
        assert!(error.starts_with("substitute-path.json: "), "{error}");
    }
}
