//! Finding code that was moved, and turning a table back in time.

use alloc::vec;

use super::*;
use crate::chunk::ThreadName;
use crate::registry::{Place, ProcessMemory};

const BASE: u64 = 0x40_0000;

/// A process whose only readable memory is an ELF file's headers at [`BASE`].
struct Headers(Vec<u8>);

impl Headers {
    /// Each segment is its flags, its offset in the file and in memory, and its size.
    fn new(loads: &[(u32, u64, u64)]) -> Headers {
        let mut bytes = vec![0; 64];
        bytes[..4].copy_from_slice(b"\x7fELF");
        bytes[32] = 64;
        bytes[56] = loads.len() as u8;
        for &(flags, offset, size) in loads {
            bytes.put(&[1, flags]).unwrap();
            bytes.put(&[offset, offset, offset, size, size, 0x1000]).unwrap();
        }
        Headers(bytes)
    }

    #[track_caller]
    fn finds_only(&self, addresses: Range<u64>, maps: &str) {
        let table = scan(self, maps.as_bytes(), &[]).unwrap();
        let file_offset = addresses.start - BASE;
        let expected =
            Segment { file_offset, path: b"/app", ..Segment::forgotten(addresses, Ticks::NEVER) };
        assert_eq!(segments(&table).collect::<Vec<_>>(), [expected], "{maps}");
    }
}

impl ProcessMemory for Headers {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        let offset = place.address.checked_sub(BASE)? as usize;
        into.copy_from_slice(self.0.get(offset..)?.get(..into.len())?);
        Some(())
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        Ticks(1)
    }
}

const COPIES: [&str; 4] = ["", "[anon:text]", "/anon_hugepage (deleted)", "/huge/tmp.1 (deleted)"];
const DATA_AND_JIT: &str = "405000-406000 rw-p 5000 8:1 7 /app\n406000-407000 rwxp 0 0:0 0\n";

#[test]
fn moved_code_is_named_after_the_headers_before_it() {
    let process = Headers::new(&[(4, 0, 0x1000), (5, 0x1000, 0x4000), (6, 0x5000, 0x1000)]);
    for copy in COPIES {
        let whole = alloc::format!("401000-405000 r-xp 0 0:0 0 {copy}\n");
        let middle = alloc::format!(
            "401000-402000 r-xp 1000 8:1 7 /app\n402000-404000 r-xp 0 0:0 0 {copy}\n\
             404000-405000 r-xp 4000 8:1 7 /app\n"
        );
        for code in [whole, middle] {
            let maps = ["400000-401000 r--p 0 8:1 7 /app\n", &code, DATA_AND_JIT].concat();
            process.finds_only(0x40_1000..0x40_5000, &maps);
        }
    }
}

#[test]
fn code_that_was_moved_with_its_headers_is_named_after_its_data() {
    let process = Headers::new(&[(5, 0, 0x5000), (6, 0x5000, 0x1000)]);
    for copy in COPIES {
        let whole = alloc::format!("400000-405000 r-xp 0 0:0 0 {copy}\n");
        let start = alloc::format!(
            "400000-402000 r-xp 0 0:0 0 {copy}\n402000-405000 r-xp 2000 8:1 7 /app\n"
        );
        for code in [whole, start] {
            process.finds_only(BASE..0x40_5000, &(code + DATA_AND_JIT));
        }
    }
}

#[test]
fn an_earlier_table_has_what_was_loaded_then() {
    let segment = |path: &'static str, start: u64, gone| Segment {
        path: path.as_bytes(),
        ..Segment::forgotten(start..start + 10, gone)
    };
    let app = segment("app", 100, Ticks::NEVER);
    let first = segment("first", 0, Ticks(10));
    let later = [segment("second", 5, Ticks(20)), segment("third", 0, Ticks(30))];
    let mut table = Vec::new();
    for segment in [app, segment("fourth", 2, Ticks::NEVER), first].iter().chain(&later) {
        segment.write(&mut table).unwrap();
    }
    let table = as_of(table, Ticks(15)).unwrap();
    let expected = [segment("second", 5, Ticks::NEVER), app, first];
    assert_eq!(segments(&table).collect::<Vec<_>>(), expected);
}
