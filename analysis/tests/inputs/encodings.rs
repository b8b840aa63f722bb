//! Ordinary variations of a text file change nothing.

use funtrace_analysis::load::read_lines;
use funtrace_fuzz::{gzip, utf16};

use crate::*;

#[test]
fn each_text_format_gives_one_answer_however_it_is_stored() {
    let tabbed = [
        (CHROME, CHROME.replace(": ", ":\t")),
        (COLLAPSED, COLLAPSED.replace(") 1", ")\t1").replace("read ", "read \t")),
        (CALLGRIND, CALLGRIND.replace(' ', "\t")),
        (CSV, CSV.replace(',', "\t").replace("a\t b", "a, b")),
    ];
    for (text, tabbed) in tabbed {
        let expected = csv(load(text));
        let with_bom = format!("\u{feff}{text}");
        assert!(expected.lines().count() > 2);
        let (head, tail) = text.as_bytes().split_at(text.len() / 2);
        let variants = [
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("a BOM", with_bom.clone().into()),
            ("UTF-16LE", utf16(&with_bom, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&with_bom, u16::to_be_bytes)),
            ("tabs", tabbed.into()),
            ("blank lines", format!("\n \n{}", text.replace('\n', "\n\n \t\n")).into()),
            ("no last newline", text.trim_end().into()),
            ("gzip", gzip(text.as_bytes())),
            ("gzip members", [gzip(head), gzip(b""), gzip(tail)].concat()),
            ("gzipped UTF-16", gzip(&utf16(&with_bom, u16::to_le_bytes))),
        ];
        for (variant, bytes) in variants {
            assert_eq!(try_load(bytes).map(csv).as_ref(), Ok(&expected), "{variant}");
        }
    }
}

#[test]
fn utf16_without_a_byte_order_mark_is_refused_with_the_reason() {
    const REASON: &str = "text must be UTF-8, or UTF-16 with a byte-order mark";
    for byte_order in [u16::to_le_bytes, u16::to_be_bytes] {
        for text in [CHROME, COLLAPSED, CALLGRIND, CSV] {
            let error = try_load(utf16(text, byte_order)).unwrap_err();
            assert!(error.starts_with("in: ") && error.ends_with(REASON), "{error}");
        }
        let names = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&names, utf16("parse\nread\n", byte_order)).unwrap();
        let error = read_lines(names.path()).unwrap_err().to_string();
        assert!(error.ends_with(REASON), "{error}");
    }
}

#[test]
fn a_latin1_byte_spoils_only_its_own_character() {
    let inputs: [&[u8]; 4] = [
        b"[{\"ph\":\"X\",\"ts\":0,\"dur\":0.005,\"name\":\"caf\xe9s\"}]",
        b"caf\xe9s 5",
        b"events: Ir\nfn=caf\xe9s\n1 5\n",
        b"function,self\ncaf\xe9s,5\n",
    ];
    for input in inputs {
        for mark in ["", "\u{feff}"] {
            let profile = load([mark.as_bytes(), input].concat());
            assert_eq!(rows(profile, columns("self")), ["5,caf\u{fffd}s"]);
        }
    }
}

#[test]
fn items_may_straddle_the_pieces_that_are_read() {
    let event = |index| format!(r#"{{"ph":"X","ts":{index},"dur":1,"name":"😀😀😀\"x"}},"#);
    let text = format!("\u{feff}[{}", (0..20_000).map(event).collect::<String>());
    for bytes in [utf16(&text, u16::to_le_bytes), text.into()] {
        assert_eq!(rows(load(bytes), columns("self calls")), [r#"20000000,20000,"😀😀😀""x""#]);
    }
}

#[test]
fn a_cut_gzip_is_an_error() {
    let compressed = gzip(COLLAPSED.as_bytes());
    assert!(
        try_load(&compressed[..compressed.len() - 9])
            .unwrap_err()
            .starts_with("in: cannot unpack gzip")
    );
}
