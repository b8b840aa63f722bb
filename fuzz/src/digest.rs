//! Checks that a trace or a summary gives either a digest or an error that names the file.

use std::fs;
use std::path::Path;

use funtrace_analysis::Loader;
use funtrace_analysis::digest::{Digest, Options};

use crate::output::{check_error, check_json, check_markdown};

const PRESENTS: &str = r#"[
    {"ph": "i", "name": "present", "ts": 0, "args": {"present": 600}},
    {"ph": "X", "name": "draw", "ts": 1000, "dur": 7000},
    {"ph": "i", "name": "present", "ts": 9000, "args": {"present": 601}}]"#;

pub fn check_digest(bytes: &[u8]) {
    check_folder(&[("trace", bytes)]);
}

/// Digests the summary by itself, and then a trace in the same folder, which also reads it.
pub fn check_summary(bytes: &[u8]) {
    check_folder(&[("summary.jsonl", bytes), ("game.json", PRESENTS.as_bytes())]);
}

fn check_folder(files: &[(&str, &[u8])]) {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::write(&path, bytes).unwrap();
        check_file(&path);
    }
}

fn check_file(path: &Path) {
    let options = Options { frames: 3, top: 3, ..Options::default() };
    match Digest::load(Loader::default(), path, &options) {
        Ok(digest) => {
            check_json(&digest.to_json());
            check_markdown(&digest.to_markdown());
        }
        Err(error) => check_error(&error.to_string(), &path.to_string_lossy()),
    }
}
