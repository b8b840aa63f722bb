//! A set of source files, given by a path or by a regular expression.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use regex::Regex;

/// Matches the files in or under a path, and those in whose path its text is found as a regular
/// expression. A relative path may be any run of whole components, such as `src/net`.
#[derive(Clone, Debug)]
pub struct SourcePattern {
    /// The path as written and, if it exists here, its absolute form without symbolic links.
    paths: Vec<PathBuf>,
    regex: Option<Regex>,
}

impl From<&OsStr> for SourcePattern {
    fn from(text: &OsStr) -> SourcePattern {
        let path = Path::new(text);
        let written: PathBuf =
            path.components().filter(|component| *component != Component::CurDir).collect();
        let mut paths = Vec::from_iter(path.canonicalize());
        if !written.as_os_str().is_empty() {
            paths.push(written);
        }
        SourcePattern { paths, regex: text.to_str().and_then(|text| Regex::new(text).ok()) }
    }
}

impl From<&str> for SourcePattern {
    fn from(text: &str) -> SourcePattern {
        SourcePattern::from(OsStr::new(text))
    }
}

impl SourcePattern {
    /// If one of `files` is in or under the path, stops reading it as a regular expression.
    pub fn prefer_exact<'a>(&mut self, files: impl IntoIterator<Item = &'a str>) {
        if files.into_iter().any(|file| self.contains(file)) {
            self.regex = None;
        }
    }

    pub fn matches(&self, file: &str) -> bool {
        self.contains(file) || self.regex.as_ref().is_some_and(|regex| regex.is_match(file))
    }

    fn contains(&self, file: &str) -> bool {
        let is_named = |ancestor: &Path| self.paths.iter().any(|path| ancestor.ends_with(path));
        Path::new(file).ancestors().any(is_named)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILES: [&str; 3] = ["/app/net/io.c", "/app/network/io.cpp", "/app/c++ (old/io.cc"];

    fn selected(pattern: &SourcePattern) -> Vec<&'static str> {
        FILES.into_iter().filter(|file| pattern.matches(file)).collect()
    }

    #[test]
    fn a_source_is_a_path_or_a_regular_expression() {
        for (text, expected) in [
            ("./net/", &FILES[..1]),
            (r"\.c$", &FILES[..1]),
            ("net", &FILES[..2]),
            ("c++ (old", &FILES[2..]),
            ("/app", &FILES[..]),
            ("^net", &[]),
        ] {
            assert_eq!(selected(&SourcePattern::from(text)), expected, "{text}");
        }
    }

    #[test]
    fn an_exact_path_is_preferred() {
        for (text, expected) in [("net", &FILES[..1]), ("io.c", &FILES[..1]), ("ne", &FILES[..2])] {
            let mut pattern = SourcePattern::from(text);
            pattern.prefer_exact(FILES);
            assert_eq!(selected(&pattern), expected, "{text}");
        }
    }
}
