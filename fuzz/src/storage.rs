//! Checks that compression, encoding and line ends do not change the result.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use funtrace_analysis::filter::Filter;
use funtrace_analysis::load::Format as InputFormat;
use funtrace_analysis::report::Options;
use funtrace_analysis::text::table::Format;

use crate::views::View;

pub fn check_storage(bytes: &[u8]) {
    let expected = report(bytes);
    let is_text = InputFormat::of(bytes).is_some_and(InputFormat::is_text);
    let is_plain = |text: &&str| is_text && !text.contains(['\0', '\r', '\u{feff}']);
    let Some(text) = str::from_utf8(bytes).ok().filter(is_plain) else { return };

    let with_bom = format!("\u{feff}{text}");
    let (head, tail) = bytes.split_at(bytes.len() / 2);
    let variants = [
        ("gzip members", [gzip(head), gzip(tail)].concat()),
        ("UTF-16LE", utf16(&with_bom, u16::to_le_bytes)),
        ("UTF-16BE", utf16(&with_bom, u16::to_be_bytes)),
        ("a BOM", with_bom.clone().into()),
        ("blank lines", format!("\n \t\n{text}").into()),
    ];
    for (variant, bytes) in variants {
        assert_eq!(report(&bytes), expected, "{variant}");
    }
    // A quoted name may hold a line end of its own.
    if expected.as_ref().is_none_or(|table| !table.contains(r"\n")) {
        assert_eq!(report(text.replace('\n', "\r\n").as_bytes()), expected, "CRLF");
    }
}

fn report(bytes: &[u8]) -> Option<String> {
    let view = View::new(crate::load(bytes)?.into_profile(), &Filter::default());
    Some(view.report(&Options { format: Format::Json, ..Options::default() }).render(Format::Json))
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}
