//! Turning the bytes of a text file into UTF-8.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Removes a leading byte-order mark, and converts the text to UTF-8 if the mark says UTF-16.
///
/// Any other input passes through unchecked, so a large file costs nothing extra, and the caller
/// may still meet bytes that are not UTF-8.
pub fn decode(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Reads a whole text file through [`decode`]. Bytes that are not UTF-8 become U+FFFD.
pub fn read(path: impl AsRef<Path>) -> io::Result<String> {
    let mut bytes = Vec::new();
    decode(File::open(path)?).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[test]
fn a_file_is_read_in_the_encoding_that_its_mark_names() {
    let cases: [(&[u8], &str); 6] = [
        (b"", ""),
        (b"\xc3\xa9\n", "é\n"),
        (b"\xef\xbb\xbf\xc3\xa9\n", "é\n"),
        (b"\xff\xfe\xe9\0\n\0", "é\n"),
        (b"\xfe\xff\0\xe9\0\n", "é\n"),
        (b"caf\xe9\n", "caf\u{fffd}\n"),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    for (bytes, text) in cases {
        std::fs::write(&file, bytes).unwrap();
        assert_eq!(read(&file).unwrap(), text, "{bytes:?}");
    }
}
