//! Response files: an argument `@FILE` stands for the arguments in FILE.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

/// gcc has the same limit. It ends the expansion of a file that names itself.
const MAX_FILES: usize = 2000;

/// The arguments as the compiler will see them.
pub fn expand(arguments: &[OsString]) -> Vec<OsString> {
    let mut pending: Vec<_> = arguments.iter().rev().cloned().collect();
    let mut expanded = Vec::new();
    let mut files = 0;
    while let Some(argument) = pending.pop() {
        if files < MAX_FILES
            && let Some(text) = read_response_file(&argument)
        {
            files += 1;
            pending.extend(split(&text).into_iter().rev());
        } else {
            expanded.push(argument);
        }
    }
    expanded
}

/// The text of the file that `@FILE` names. Paths in it that are not UTF-8 stay as they are.
fn read_response_file(argument: &OsStr) -> Option<Vec<u8>> {
    let path = Path::new(OsStr::from_bytes(argument.as_bytes().strip_prefix(b"@")?));
    // A pipe can be read only once, and the compiler must be the one to read it.
    if !path.is_file() {
        return None;
    }
    let mut text = Vec::new();
    funtrace_files::text::decode(File::open(path).ok()?).read_to_end(&mut text).ok()?;
    Some(text)
}

/// Expands the arguments if any that they stand for is `wanted`. Otherwise they stay short.
pub fn expand_if_any(arguments: &mut Vec<OsString>, wanted: impl Fn(&[u8]) -> bool) {
    let expanded = expand(arguments);
    if expanded.iter().any(|argument| wanted(argument.as_bytes())) {
        *arguments = expanded;
    }
}

/// Splits by gcc's rules. Unlike a shell's, they let a backslash escape inside single quotes, and
/// have no comments.
fn split(text: &[u8]) -> Vec<OsString> {
    let mut bytes = text.iter().copied();
    let mut words = Vec::new();
    let mut word: Option<Vec<u8>> = None;
    let mut quote = None;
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
    use std::fs;

    use super::*;

    #[test]
    fn words_are_quoted_as_for_gcc() {
        let words = split("-c\r\n'a b.c' \"it's\"\\ x  '' -o\tout".as_bytes());
        assert_eq!(words, ["-c", "a b.c", "it's x", "", "-o", "out"]);
    }

    #[test]
    fn a_byte_order_mark_is_dropped_and_other_bytes_are_kept() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let argument = format!("@{}", file.path().display());
        for mark in ["", "\u{feff}"] {
            fs::write(&file, [mark.as_bytes(), b"-c caf\xe9.c"].concat()).unwrap();
            let words = expand(&[argument.clone().into()]);
            assert_eq!(words, [OsStr::new("-c"), OsStr::from_bytes(b"caf\xe9.c")]);
        }
    }

    #[test]
    fn a_file_that_names_itself_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let argument = format!("@{}", file.path().display());
        fs::write(&file, format!("{argument} {argument}")).unwrap();
        assert_eq!(expand(&[argument.into()]).len(), MAX_FILES + 1);
    }
}
