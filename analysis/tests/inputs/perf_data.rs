//! perf.data written by hand, for what real recordings show only by chance.

use crate::*;

const FRAME_HEADER: &[u8] = b"\x28\xb5\x2f\xfd\x00\x48";

fn record(kind: u32, words: &[u64], text: &str, trailer: &[u64]) -> Vec<u8> {
    let bytes =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<u8>>();
    let mut body = [bytes(words), text.into()].concat();
    body.resize((body.len() + usize::from(!text.is_empty())).next_multiple_of(8), 0);
    body.extend(bytes(trailer));
    unpadded_record(kind, &body)
}

fn unpadded_record(kind: u32, body: &[u8]) -> Vec<u8> {
    [&(u64::from(kind) | (body.len() as u64 + 8) << 48).to_le_bytes(), body].concat()
}

fn task(pid: u64) -> u64 {
    pid << 32 | pid
}

fn mmap(time: u64, start: u64, length: u64, name: &str) -> Vec<u8> {
    record(1, &[task(1), start, length, 0], name, &[task(1), time, 0])
}

/// `event` is 0 for cycles and 1 for instructions.
pub fn sample(event: u64, pid: u64, time: u64, period: u64, stack: &[u64]) -> Vec<u8> {
    const USER: u64 = -512i64 as u64;
    let fields = [stack[0], task(pid), time, 100 + event, period, stack.len() as u64 + 1, USER];
    record(9, &[&fields, stack].concat(), "", &[])
}

/// A piped recording of process 1, with `[a]` mapped at 0x1000 and `[b]` at 0x2000.
pub fn recording(records: &[Vec<u8>]) -> Vec<u8> {
    const IP_TID_TIME_CHAIN_ID_PERIOD: u64 = 0x167;
    let event = |config| {
        record(
            64,
            &[48 << 32, config, 1, IP_TID_TIME_CHAIN_ID_PERIOD, 0, 1 << 18, 100 + config],
            "",
            &[],
        )
    };
    let name = record(3, &[task(1)], "app", &[task(1), 0, 0]);
    let start =
        [event(0), event(1), name, mmap(0, 0x1000, 0x1000, "[a]"), mmap(0, 0x2000, 0x1000, "[b]")];
    [b"PERFILE2\x10\0\0\0\0\0\0\0".to_vec(), start.concat(), records.concat()].concat()
}

#[test]
fn samples_see_the_mappings_of_their_own_time_and_process() {
    let fork = record(7, &[1 << 32 | 2, 1 << 32 | 2, 5], "", &[task(1), 5, 0]);
    let profile = load(recording(&[
        sample(0, 1, 20, 1, &[0x1500]),
        sample(0, 1, 20, 2, &[0x1900, 0x2100]),
        sample(0, 2, 20, 4, &[0x1500]),
        sample(1, 1, 7, 8, &[0x1500]),
        mmap(10, 0x1400, 0x200, "[c]"),
        fork,
    ]));
    let expected =
        ["4,4,0,[a],app (2)", "2,2,8,[a],app (1)", "1,1,0,[c],app (1)", "0,2,0,[b],app (1)"];
    assert_eq!(rows(profile, columns("self total instructions function thread")), expected);
}

#[test]
fn a_mapping_of_no_bytes_changes_nothing() {
    let profile = load(recording(&[mmap(1, 0x1400, 0, "[c]"), sample(0, 1, 2, 5, &[0x1500])]));
    assert_eq!(rows(profile, columns("self")), ["5,[a]"]);
}

#[test]
fn a_cut_recording_keeps_its_whole_samples() {
    let whole = recording(&[sample(0, 1, 1, 5, &[0x1000]), sample(0, 1, 2, 7, &[0x1000])]);
    let profile = load(&whole[..whole.len() - 3]);
    assert!(profile.warnings[0].contains("cut short"));
    assert_eq!(rows(profile, columns("self")), ["5,[a]"]);
}

/// `records` as `perf record -z` writes them: one zstd frame that never ends, spread over records
/// of the older kind or of the padded one.
pub fn compressed(records: &[Vec<u8>], is_padded: bool) -> Vec<Vec<u8>> {
    let verbatim_block = |bytes: &[u8]| [&(bytes.len() << 3).to_le_bytes()[..3], bytes].concat();
    let blocks: Vec<Vec<u8>> = records.concat().chunks(50).map(verbatim_block).collect();
    let frame = [FRAME_HEADER, &blocks.concat()].concat();
    let wrap = |piece: &[u8]| {
        let size = (piece.len() as u64).to_le_bytes();
        match is_padded {
            true => unpadded_record(83, &[&size, piece, &[0; 3]].concat()),
            false => unpadded_record(81, piece),
        }
    };
    frame.chunks(37).map(wrap).collect()
}

#[test]
fn compressed_records_are_read_up_to_a_cut() {
    let records = [
        sample(0, 1, 20, 1, &[0x1500]),
        mmap(10, 0x1400, 0x200, "[c]"),
        sample(0, 1, 5, 2, &[0x1500]),
    ];
    for is_padded in [false, true] {
        let pieces = compressed(&records, is_padded);
        assert_eq!(rows(load(recording(&pieces)), columns("self")), ["2,[a]", "1,[c]"]);
        let cut = load(recording(&pieces[..pieces.len() - 1]));
        assert!(cut.warnings[0].contains("compressed records are damaged or cut short"));
        assert_eq!(rows(cut, columns("self")), ["1,[c]"]);
    }
}

#[test]
fn compressed_records_after_a_damaged_block_are_not_lost_in_silence() {
    let record = sample(0, 1, 1, 1, &[0x1500]);
    let block = |flags: usize| [&(record.len() << 3 | flags).to_le_bytes()[..3], &record].concat();
    let (is_last, is_too_long) = (1, 1 << 16);
    for (damage, kept) in [(is_last, "2,[a]"), (is_too_long, "1,[a]")] {
        let frame = [FRAME_HEADER, &block(0), &block(damage), &block(0)].concat();
        let profile = load(recording(&[unpadded_record(81, &frame)]));
        assert!(profile.warnings[0].contains("compressed records are damaged"));
        assert_eq!(rows(profile, columns("self")), [kept]);
    }
}
