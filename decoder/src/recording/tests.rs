//! Files made by hand, whose functions are named by a `FUNCNAME` chunk. A tick is a nanosecond.

use funtrace_format::chunk::{self, RingInfo, SnapshotInfo, Tag, ThreadId, thread_name};
use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent, StoredEvent, StoredMark};
use proptest::prelude::*;
use zerocopy::IntoBytes;

use super::{Error, Problem, Recording, Selection};
use crate::Trace;
use crate::symbols::Search;

const CODE: u64 = 0x5000_0000;
const NAMES: [&str; 4] = ["main", "step", "leaf", "other"];
const FUNCTION_SIZE: u64 = 0x100;

fn chunk(tag: Tag, payload: &[u8]) -> Vec<u8> {
    [&tag[..], &(payload.len() as u64).to_le_bytes(), payload].concat()
}

fn address(name: &str) -> u64 {
    CODE + FUNCTION_SIZE * NAMES.iter().position(|known| *known == name).unwrap() as u64
}

fn names() -> Vec<u8> {
    let function = |name| {
        let offset = address(name) - CODE;
        serde_json::json!({"name": name, "address": offset, "offsets": [offset]})
    };
    let functions = NAMES.map(function);
    let module = serde_json::json!({"path": "/no/app", "build_id": "", "functions": functions});
    chunk(chunk::FUNCNAME, module.to_string().as_bytes())
}

fn snapshot(chunks: &[Vec<u8>]) -> Vec<u8> {
    // Its length keeps the words after it aligned.
    let maps = format!("{CODE:x}-{:x} r-xp 00 0:0 0 /no/app\n", CODE + 0x1000);
    [
        chunk(chunk::PROCMAPS, maps.as_bytes()),
        chunk(chunk::FUNTRACE, 1_000_000_000u64.as_bytes()),
        chunks.concat(),
        chunk(chunk::ENDTRACE, &[]),
    ]
    .concat()
}

fn thread_id() -> Vec<u8> {
    chunk(chunk::THREADID, ThreadId { pid: 7, tid: 7, name: thread_name(b"app") }.as_bytes())
}

/// A snapshot as yosefk/funtrace writes it. Each entry is `FLAGS:FUNCTION:TIME`, or `0` if unused;
/// the flags are the top three bits.
fn original(entries: &str) -> Vec<u8> {
    let words =
        entries.split_whitespace().flat_map(|entry| match *entry.split(':').collect::<Vec<_>>() {
            [flags, name, time] => [
                u64::from_str_radix(flags, 2).unwrap() << 61 | address(name),
                time.parse().unwrap(),
            ],
            _ => [0, 0],
        });
    snapshot(&[thread_id(), chunk(chunk::TRACEBUF, words.collect::<Vec<_>>().as_bytes())])
}

/// What one thread logs, ten ticks apart: it jumps out of `leaf`, and then calls `other`.
fn logged() -> Vec<RingEvent> {
    let events = [
        (EventKind::Enter, "main", 9008),
        (EventKind::Enter, "step", 7008),
        (EventKind::Enter, "leaf", 5008),
        (EventKind::Departure, "leaf", 5000),
        (EventKind::Jump, "step", 7000),
        (EventKind::Enter, "other", 5008),
        (EventKind::Return, "other", 5008),
        (EventKind::Return, "step", 7008),
        (EventKind::Enter, "leaf", 7008),
        (EventKind::Return, "leaf", 7008),
    ];
    let event =
        |((kind, name, stack), time)| RingEvent { kind, address: address(name), stack, time };
    events.into_iter().zip((10..).step_by(10).map(Ticks)).map(event).collect()
}

/// A snapshot as we write it, of these slots of [`logged`], taken five ticks after the last.
fn ours(slots: std::ops::Range<usize>) -> Vec<u8> {
    let taken = Ticks(10 * slots.end as u64 + 5);
    let info = SnapshotInfo { version: 1, pid: 7, started: Ticks(1), capture: taken.0, taken };
    let ring = RingInfo { serial: 0, first_index: slots.start as u64, until: taken };
    let (mut stored, mut stacks, mut marks) = (Vec::new(), Vec::new(), Vec::new());
    for event in &logged()[slots] {
        if event.kind.is_mark() {
            marks.push(StoredMark::pack(event, stored.len() as u64));
        } else {
            let (event, stack) = StoredEvent::pack(event, false);
            stored.push(event);
            stacks.push(stack);
        }
    }
    snapshot(&[
        chunk(chunk::SNAPINFO, info.as_bytes()),
        thread_id(),
        chunk(chunk::TRACEBUF, stored.as_bytes()),
        chunk(chunk::RINGINFO, ring.as_bytes()),
        chunk(chunk::STACKPTR, stacks.as_bytes()),
        chunk(chunk::RINGMARK, marks.as_bytes()),
    ])
}

fn decode(file: Vec<u8>) -> Result<Trace, Error> {
    let selection = Selection { raw_timestamps: true, ..Selection::default() };
    on_one_thread(|| Recording::from_bytes("app.raw", file)?.trace(&selection, &Search::default()))
}

/// Handing such little work from thread to thread would take most of the time.
fn on_one_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    thread_local! {
        static POOL: rayon::ThreadPool =
            rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build().unwrap();
    }
    POOL.with(|pool| pool.install(work))
}

/// The calls, the gaps and the warnings, a line each.
fn lines(parts: &[Vec<u8>]) -> Vec<String> {
    let trace = decode([names(), parts.concat()].concat()).unwrap();
    let calls = trace.threads.iter().flat_map(|thread| &thread.calls).map(|call| {
        let (indent, name) = ("  ".repeat(call.depth() as usize), &trace[call.function].name);
        let notes: String = call.notes().words().map(|words| format!(", {words}")).collect();
        format!("{indent}{name} {}..{}{notes}", call.start.0, call.end.0)
    });
    let gaps = trace.threads.iter().flat_map(|thread| &thread.gaps);
    let gaps = gaps.map(|(from, to)| format!("gap {}..{}", from.0, to.0));
    calls.chain(gaps).chain(trace.warnings.clone()).collect()
}

#[test]
fn the_originals_entries_come_in_any_order_and_may_be_unused() {
    let expected = ["main 10..60", "  step 20..50", "    leaf 30..40"];
    for entries in [
        "0:main:10 0:step:20 0:leaf:30 100:leaf:40 100:step:50 100:main:60 0 0",
        "100:step:50 100:main:60 0 0:main:10 0:step:20 0:leaf:30 100:leaf:40",
        "100:leaf:40 0 0:step:20 100:main:60 0:leaf:30 0 0:main:10 100:step:50",
    ] {
        assert_eq!(lines(&[original(entries)]), expected, "{entries}");
    }
    assert_eq!(lines(&[original("0 0"), original("")]), [""; 0]);
}

#[test]
fn the_originals_flags_all_count() {
    assert_eq!(
        lines(&[original(
            "0:main:10 0:step:20 0:leaf:30 110:main:40 0:other:50 010:main:60 100:main:70"
        )]),
        ["main 10..70", "  step 20..40, unwound", "    leaf 30..40, unwound", "  other 50..60"]
    );
    // A call that logs its return when unwound is still open at a catch in untraced code below it.
    assert_eq!(
        lines(&[original("001:main:10 001:leaf:20 100:leaf:30 110:other:40 100:main:50")]),
        ["main 10..50", "  leaf 20..30"]
    );
    assert_eq!(
        lines(&[original("0:leaf:10 010:step:20 010:main:30 100:main:40")]),
        ["main 10..40, entry lost", "  step 10..30, entry lost", "    leaf 10..20"]
    );
}

#[test]
fn the_originals_snapshots_are_joined_where_they_overlap() {
    let first = original("0:main:10 0:leaf:20 100:leaf:30 0:step:40");
    assert_eq!(
        lines(&[first, original("100:leaf:30 0:step:40 100:step:50 100:main:60")]),
        ["main 10..60", "  leaf 20..30", "  step 40..50"]
    );
}

#[test]
fn snapshots_that_overlap_or_touch_give_the_calls_of_one() {
    let expected = [
        "main 10..105, still running",
        "  step 20..80",
        "    leaf 30..50, jumped over",
        "    other 60..70",
        "  leaf 90..100",
    ];
    assert_eq!(lines(&[ours(0..10)]), expected);
    for end in 1..=10 {
        for start in 0..=end.min(9) {
            assert_eq!(lines(&[ours(0..end), ours(start..10)]), expected, "{end} {start}");
            assert_eq!(lines(&[ours(start..10), ours(0..end)]), expected, "{end} {start}");
        }
    }
}

#[test]
fn no_call_is_carried_over_a_gap() {
    assert_eq!(
        lines(&[ours(0..2), ours(5..8)]),
        [
            "main 10..25, still running",
            "  step 20..25, still running",
            "step 60..80, entry lost",
            "  other 60..70",
            "gap 25..60"
        ]
    );
}

#[test]
fn unknown_chunks_are_skipped_wherever_they_are() {
    let (unknown, plain) = (chunk(*b"TOMORROW", b"12345"), ours(0..10));
    let (body, end) = plain.split_at(plain.len() - size_of::<chunk::ChunkHeader>());
    let parts = [&unknown, body, &unknown, end, &unknown].map(<[u8]>::to_vec);
    assert_eq!(lines(&parts), lines(&[plain]));
}

#[test]
fn a_cut_file_gives_the_whole_snapshots_before_the_cut() {
    let (first, second) = (ours(0..6), ours(2..10));
    let whole = lines(std::slice::from_ref(&first));
    for length in 0..first.len() {
        let error = decode(first[..length].to_vec()).unwrap_err().to_string();
        assert!(error.starts_with("app.raw: "), "{length}: {error}");
    }
    for length in 1..second.len() {
        let lines = lines(&[first.clone(), second[..length].to_vec()]);
        let (warning, calls) = lines.split_last().unwrap();
        assert!(warning.starts_with("app.raw: the file is truncated"), "{length}: {warning}");
        assert_eq!(calls, whole, "{length}");
    }
}

#[test]
fn a_snapshot_that_is_cut_anywhere_hides_no_later_one() {
    let (first, torn, last) = (ours(0..3), ours(0..9), ours(2..10));
    let whole = lines(&[first.clone(), last.clone()]);
    for length in 1..torn.len() {
        let torn = torn[..length].to_vec();
        let lines = lines(&[first.clone(), torn.clone(), last.clone(), torn, last.clone()]);
        let (warning, calls) = lines.split_last().unwrap();
        assert!(warning.starts_with("app.raw: 2 snapshot(s) were not"), "{length}: {warning}");
        assert_eq!(calls, whole, "{length}");
    }
}

#[test]
fn a_large_file_is_read_past_a_cut_too() {
    let large = snapshot(&[thread_id(), chunk(chunk::TRACEBUF, &vec![0; 12 << 20])]);
    let whole = lines(&[ours(0..10)]);
    for missing in [24, 6 << 20] {
        let lines = lines(&[large[..large.len() - missing].to_vec(), ours(0..10)]);
        assert_eq!(lines[..lines.len() - 1], whole, "{missing}");
    }
}

#[test]
fn a_warning_about_the_whole_file_is_shown_and_copied() {
    let file = [ours(0..10), chunk(chunk::WARNINGS, b"some is missing"), names()].concat();
    let recording = Recording::from_bytes("old.raw", file).unwrap();
    assert_eq!(recording.warnings(), ["old.raw: some is missing"]);
    let mut copy = Vec::new();
    let (selection, search) = (Selection::default(), Search::default());
    recording.write_with_symbols(&selection, &search, &mut copy).unwrap();
    assert_eq!(decode(copy).unwrap().warnings, ["app.raw: old.raw: some is missing"]);
}

#[test]
fn what_is_no_trace_is_refused_with_its_cause() {
    let problem = |file: &[u8]| match decode(file.to_vec()) {
        Err(Error::Invalid { problem, .. }) => problem,
        other => panic!("{other:?}"),
    };
    assert_eq!(problem(b""), Problem::Empty);
    assert_eq!(problem(b"{\"traceEvents\": []}"), Problem::Foreign);
    let endless = [ours(0..10), chunk::PROCMAPS.to_vec(), u64::MAX.to_le_bytes().to_vec()].concat();
    let Problem::DamagedAfter { whole, problem: cause } = problem(&endless) else { panic!() };
    assert!(matches!(*cause, Problem::TooLong { at, length: u64::MAX, .. } if at == whole));
    let ragged = snapshot(&[thread_id(), chunk(chunk::TRACEBUF, &[1; 17])]);
    assert!(matches!(problem(&ragged), Problem::Malformed { tag: chunk::TRACEBUF, .. }));
}

/// Whatever the bytes, each use gives an error or something no bigger than the file warrants.
fn use_in_every_way(file: Vec<u8>) {
    let length = file.len();
    let Ok(recording) = Recording::from_bytes("", file) else { return };
    for max_event_age in [None, Some(35)] {
        let (selection, search) =
            (Selection { max_event_age, ..Selection::default() }, Search::default());
        let trace = recording.trace(&selection, &search).unwrap();
        assert!(
            trace.threads.iter().map(|thread| thread.calls.capacity()).sum::<usize>() <= length
        );
        recording.summary(&selection).unwrap();
        recording.write_with_symbols(&selection, &search, &mut Vec::new()).unwrap();
    }
}

fn sample_file() -> Vec<u8> {
    [ours(0..6), ours(3..10), original("0:leaf:110 010:step:120 110:main:130"), names()].concat()
}

#[test]
fn no_extreme_value_of_any_word_does_harm() {
    let file = sample_file();
    for at in (0..file.len() - names().len()).step_by(size_of::<u64>()) {
        for value in [0, u64::MAX, 1 << 40] {
            let mut file = file.clone();
            file[at..][..size_of::<u64>()].copy_from_slice(&value.to_le_bytes());
            on_one_thread(|| use_in_every_way(file));
        }
    }
}

proptest! {
    #![proptest_config(crate::seeded::cases(400))]

    #[test]
    fn no_changed_bytes_do_harm(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let mut file = sample_file();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut file) = byte);
        on_one_thread(|| use_in_every_way(file));
    }
}
