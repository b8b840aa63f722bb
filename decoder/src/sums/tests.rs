//! Adding calls up as they come gives the sums of their list.

use funtrace_format::event::EventKind;
use proptest::prelude::*;

use super::*;
use crate::rebuild::{CallList, CallSink, Callee, CulledFunctions, Naming, Rebuilder, Step};

/// `None` is a gap in the events.
type Event = Option<(EventKind, u32, u64, u64)>;

fn event() -> impl Strategy<Value = Event> {
    use EventKind::*;
    let kinds = [
        [Enter, Return],
        [Enter, Return],
        [Enter, Enter],
        [EnterInFrame, ReturnInFrame],
        [Jump, Switch],
        [Unwind, Catch],
    ];
    let kind = prop::sample::select(kinds.concat());
    // There are three stacks, each with a few places for frames.
    let stack = (1..4u64, 0..6u64).prop_map(|(stack, frame)| (stack << 24) - frame * 8);
    prop::option::weighted(0.98, (kind, 1..4u32, stack, 0..20u64))
}

fn feed<Sink: CallSink + Default>(events: &[Event], culled: &CulledFunctions, sink: Sink) -> Sink {
    let callee = |id| Callee { id: FunctionId(id), naming: Naming::Symbol };
    let mut rebuilder = Rebuilder::with_sink(culled, callee(0), sink);
    let mut time = Nanos(0);
    for &event in events.iter().chain([&None]) {
        let Some((kind, function, stack, delay)) = event else {
            rebuilder.end_stretch(time);
            continue;
        };
        time = time + Nanos(delay);
        rebuilder.step(&Step { kind, callee: callee(function), stack, time });
    }
    std::mem::take(rebuilder.sink())
}

proptest! {
    #![proptest_config(crate::seeded::cases(2000))]

    #[test]
    fn any_events_give_the_sums_of_their_listed_calls(
        events in prop::collection::vec(event(), 0..50),
        culled_from in 0..900u64,
    ) {
        let culling = (FunctionId(1), Nanos(culled_from)..Nanos(culled_from + 100));
        let culled = CulledFunctions::from_iter([culling]);
        let mut sink = feed(&events, &culled, SummingSink::default());
        if sink.needs_second_pass() {
            sink = feed(&events, &culled, sink.for_second_pass());
        }
        let calls = feed(&events, &culled, CallList::default()).finish();
        prop_assert_eq!(sink.finish(), CallSums::of(&calls));
    }
}
