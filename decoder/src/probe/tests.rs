use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::symbols::Substitutions;
use crate::trace::{Function, Trace};

fn decode(payloads: &[Vec<u8>]) -> Trace {
    let serve = Function {
        name: "serve".to_owned(),
        module: Some("/bin/server".to_owned()),
        address: 0x40,
        source: None,
    };
    let mut trace = Trace { functions: vec![serve], ..Trace::default() };
    let payloads = payloads.iter().map(Vec::as_slice);
    add_to_trace(&mut trace, payloads, |ticks| Nanos(ticks.0), &Substitutions::default());
    trace
}

/// One thread that waits for a mutex in each range, in `lookup`, which is inlined into `serve`.
fn stored(ranges: &[(u64, u64)]) -> Vec<u8> {
    let frame = |name: &str, address| StoredFrame {
        name: name.to_owned(),
        module: "/bin/server".to_owned(),
        address,
        inlined: address == 0,
        ..StoredFrame::default()
    };
    let lock =
        Lock { kind: LockKind::Mutex, address: 8, variable: None, holder: None, is_internal: true };
    let sighting = |&(from, to): &(u64, u64)| Sighting {
        from,
        to,
        seen: to,
        state: State::Lock(lock.clone()),
        stack: Some(0),
        ..Sighting::default()
    };
    let thread =
        ProbedThread { sightings: ranges.iter().map(sighting).collect(), ..Default::default() };
    let frames = vec![frame("serve", 0x40), frame("lookup", 0)];
    StoredProbes { threads: vec![thread], frames, stacks: vec![vec![0, 1]], missing: vec![] }
        .to_json()
}

fn check_invariants(trace: &Trace) {
    for thread in trace.probes.threads.values() {
        assert!(thread.sightings.iter().all(|sighting| sighting.from <= sighting.to));
        assert!(thread.sightings.is_sorted_by(|earlier, later| earlier.to <= later.from));
        for frame in thread.sightings.iter().flat_map(|sighting| trace.probes.stack(sighting)) {
            assert!((frame.function.0 as usize) < trace.functions.len());
        }
    }
}

#[test]
fn overlapping_snapshots_share_their_sightings_and_functions() {
    let trace = decode(&[stored(&[(0, 5), (5, 7)]), stored(&[(5, 9), (9, 12)])]);
    let sightings = &trace.probes.threads[&0].sightings;
    let ranges: Vec<_> = sightings.iter().map(|seen| (seen.from.0, seen.to.0)).collect();
    assert_eq!(ranges, [(0, 5), (5, 9), (9, 12)]);
    for sighting in sightings {
        let ids: Vec<_> = trace.probes.stack(sighting).map(|frame| frame.function.0).collect();
        assert_eq!(ids, [0, 1]);
    }
}

#[test]
fn what_a_later_release_adds_is_skipped() {
    let json = String::from_utf8(stored(&[(0, 5)])).unwrap();
    let trace = decode(&[json.replace(r#""is":"lock""#, r#""is":"frozen","by":1"#).into_bytes()]);
    assert_eq!(trace.probes.threads[&0].sightings[0].state, State::Unknown);
    assert_eq!(trace.warnings, [""; 0]);
}

#[test]
fn a_stack_that_is_not_there_is_damage() {
    let json = String::from_utf8(stored(&[(0, 5)])).unwrap();
    let trace = decode(&[json.replace(r#""stack":0"#, r#""stack":1"#).into_bytes()]);
    assert_eq!(trace.probes, Probes::default());
    assert_eq!(trace.warnings, ["a damaged PROBINGS chunk is left out"]);
}

proptest! {
    #![proptest_config(crate::seeded::cases(256))]

    #[test]
    fn any_chunks_give_ordered_sightings_with_whole_stacks(
        chunks in vec(vec((0..40u64, 0..40u64), 0..6), 1..4),
        damage in vec((any::<prop::sample::Index>(), prop::sample::select(&b"0129,]}\"\xff"[..])), 0..3),
    ) {
        let mut payloads: Vec<_> = chunks.iter().map(|ranges| stored(ranges)).collect();
        for (position, byte) in damage {
            *position.get_mut(&mut payloads[0]) = byte;
        }
        check_invariants(&decode(&payloads));
    }
}
