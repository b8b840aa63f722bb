//! The call of an incident, whose start is known even if its entry was overwritten.

use crate::trace::{Call, FunctionId, Incident, Nanos, Notes, Thread, nest};

/// Makes the thread's call of `function` begin at `start`. If none of the call's own events is in
/// the ring, it is added around all that are.
pub fn restore(thread: &mut Thread, function: FunctionId, start: Nanos, incident: &Incident) {
    let first_seen = thread.calls.partition_point(|call| call.start < incident.seen_from);
    let seen = &mut thread.calls[first_seen..];
    let mut lost = seen.iter().take_while(|call| call.notes().contains(Notes::ENTRY_LOST));
    let own = lost.position(|call| call.function == function);
    let mut restored = Call::new(function, start, incident.end);
    restored.add_notes(Notes::OLDER_THAN_RING);
    match own {
        Some(position) => {
            restored.end = seen[position].end;
            restored.add_notes(seen[position].notes() - Notes::ENTRY_LOST);
            seen[position] = restored;
            for caller in &mut seen[..position] {
                caller.start = start;
            }
        }
        None if incident.is_running => {
            restored.end = seen.iter().map(|call| call.end).fold(incident.end, Nanos::max);
            restored.add_notes(Notes::RUNNING);
            thread.calls.insert(first_seen, restored);
        }
        None => return,
    }
    // Other snapshots in the file may hold calls from the time that is lost here.
    thread.calls.sort_by_key(|call| call.start);
    nest(&mut thread.calls);
    if !thread.gaps.iter().any(|&(_, to)| to >= start) {
        thread.gaps.push((start, incident.seen_from));
    }
}

#[test]
fn the_call_gets_its_true_start_whether_or_not_it_was_found_on_the_stack() {
    let call = |function, start, end, notes| {
        let mut call = Call::new(FunctionId(function), Nanos(start), Nanos(end));
        call.add_notes(notes);
        call
    };
    let on_stack = Notes::ENTRY_LOST | Notes::OLDER_THAN_RING | Notes::RUNNING;
    let incident = Incident {
        trigger: crate::trace::Trigger::Call,
        tid: 1,
        duration: Nanos(190),
        seen_from: Nanos(100),
        end: Nanos(200),
        is_running: true,
        signal: String::new(),
    };
    let leaf = call(2, 102, 110, Notes::empty());
    let found = vec![call(0, 100, 200, on_stack), call(1, 101, 200, on_stack), leaf];
    for (calls, expected) in [
        (found, "0 10..200 0, 1 10..200 1, 2 102..110 2"),
        (vec![leaf], "1 10..200 0, 2 102..110 1"),
    ] {
        let mut thread = Thread { calls, ..Thread::default() };
        restore(&mut thread, FunctionId(1), Nanos(10), &incident);
        let show = |call: &Call| {
            format!("{} {}..{} {}", call.function.0, call.start.0, call.end.0, call.depth())
        };
        assert_eq!(thread.calls.iter().map(show).collect::<Vec<_>>().join(", "), expected);
        let own = thread.calls.iter().find(|call| call.function == FunctionId(1)).unwrap();
        assert_eq!(own.notes(), Notes::OLDER_THAN_RING | Notes::RUNNING);
        assert_eq!(thread.gaps, [(Nanos(10), Nanos(100))]);
    }
}
