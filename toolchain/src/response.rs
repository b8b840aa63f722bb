//! Response files: an argument `@FILE` stands for the arguments in FILE.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

/// gcc gives up here too, which ends a file that names itself.
const MOST_FILES: usize = 2000;

/// The arguments as the compiler will see them. A file that cannot be read stays an argument, and so
/// does a pipe, which only the compiler may drain.
pub fn expand(arguments: &[OsString]) -> Vec<OsString> {
    let mut pending: Vec<_> = arguments.iter().rev().cloned().collect();
    let (mut expanded, mut files) = (Vec::new(), 0);
    while let Some(argument) = pending.pop() {
        let path = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
        let is_file = |path: &&OsStr| fs::metadata(path).is_ok_and(|metadata| metadata.is_file());
        match path.filter(is_file).filter(|_| files < MOST_FILES).map(fs::read) {
            Some(Ok(text)) => {
                files += 1;
                pending.extend(split(&text).into_iter().rev());
            }
            _ => expanded.push(argument),
        }
    }
    expanded
}

/// Expands the arguments if any that they stand for is `wanted`. Otherwise they stay short.
pub fn expand_if_any(arguments: &mut Vec<OsString>, wanted: impl Fn(&[u8]) -> bool) {
    let expanded = expand(arguments);
    if expanded.iter().any(|argument| wanted(argument.as_bytes())) {
        *arguments = expanded;
    }
}

fn split(text: &[u8]) -> Vec<OsString> {
    let mut bytes = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).iter().copied();
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    while let Some(byte) = bytes.next() {
        if quote.is_none() && byte.is_ascii_whitespace() {
            words.extend(word.take());
            continue;
        }
        let word = word.get_or_insert_default();
        match byte {
            b'\\' => word.extend(bytes.next()),
            b'\'' | b'"' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            _ => word.push(byte),
        }
    }
    words.into_iter().chain(word).map(OsString::from_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_quoted_as_for_gcc() {
        let words = split("\u{feff}-c\r\n'a b.c' \"it's\"\\ x  '' -o\tout".as_bytes());
        assert_eq!(words, ["-c", "a b.c", "it's x", "", "-o", "out"]);
    }

    #[test]
    fn a_file_that_names_itself_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let argument = format!("@{}", file.path().display());
        fs::write(&file, format!("{argument} {argument}")).unwrap();
        assert_eq!(expand(&[argument.into()]).len(), MOST_FILES + 1);
    }
}
