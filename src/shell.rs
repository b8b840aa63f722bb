//! Quoting for the commands that we show to the user or write into scripts.

use std::ffi::OsStr;

/// The word as one would type it into a shell.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    let quoted = shlex::Quoter::new().allow_nul(true).quote(&word);
    quoted.expect("only a NUL is ever refused").into_owned()
}

/// The words as one would type them into a shell.
pub fn join(words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> String {
    words.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_shell_reads_the_words_back() {
    let words = ["-n=3", "it's $x", "", "a\\b `c` \"d\"!"];
    let script = format!("printf '<%s>' {}", join(words));
    let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
    assert_eq!(output.stdout, words.map(|word| format!("<{word}>")).concat().as_bytes());
}
