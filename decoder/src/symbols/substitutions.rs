//! `substitute-path.json`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use regex::Regex;

use super::Error;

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
        self.apply_to_path(Path::new(path)).to_string_lossy().into_owned()
    }

    pub fn apply_to_path(&self, path: &Path) -> PathBuf {
        let mut path = path.as_os_str().as_encoded_bytes().to_vec();
        for (from, to) in self.0.iter().filter(|(from, _)| !from.is_empty()) {
            if let Some(at) = path.windows(from.len()).position(|part| part == from.as_bytes()) {
                path.splice(at..at + from.len(), to.bytes());
            }
        }
        OsString::from_vec(path).into()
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
