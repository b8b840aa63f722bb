extern crate std;

use std::cell::RefCell;
use std::prelude::rust_2024::*;
use std::vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use zerocopy::{FromZeros, IntoBytes};

use super::*;
use crate::chunk::thread_name;
use crate::registry::{Place, ProcessMemory, RegistryHeader};

fn task(tid: u32, name: &str) -> Task {
    Task { tid, pid: 0, name: thread_name(name.as_bytes()) }
}

#[test]
fn the_kernels_lines_are_read() {
    let switch = " my app-1-301   [001] d..2. 8471: sched_switch: prev_comm=my app-1 prev_pid=301 \
                  prev_prio=120 prev_state=R+ ==> next_comm=kworker/1:1 next_pid=15 next_prio=100";
    let (task_301, other) = (task(301, "my app-1"), task(15, "kworker/1:1"));
    let expected = SchedEvent {
        time: Ticks(8471),
        kind: SchedKind::SWITCH,
        cpu: 1,
        detail: PREEMPTED,
        task: task_301,
        other,
    };
    assert_eq!(SchedEvent::parse(switch), Some(expected));

    let wake = "<idle>-0 (-------) [001] dNh2. 8471: sched_waking: comm=kworker/1:1 pid=15 prio=120 \
                target_cpu=000";
    let by_interrupt =
        SchedEvent { kind: SchedKind::WAKE, detail: 1, task: task(0, "<idle>"), ..expected };
    assert_eq!(SchedEvent::parse(wake), Some(by_interrupt));

    let rename = "<...>-301 [001] .... 8471: task_rename: oldcomm=a newcomm=b c oom_score_adj=0";
    assert_eq!(SchedEvent::parse(rename).unwrap().other, task(301, "b c"));
    assert_eq!(SchedEvent::parse("CPU:1 [LOST 5 EVENTS]"), None);
}

/// A registry's header, and then a ring.
struct Memory(RefCell<Vec<u8>>);

impl ProcessMemory for Memory {
    fn read(&self, place: Place, into: &mut [u8]) -> Option<()> {
        into.copy_from_slice(self.0.borrow().get(place.offset as usize..)?.get(..into.len())?);
        Some(())
    }

    fn thread_name(&self, _tid: u64) -> Option<ThreadName> {
        None
    }

    fn now(&self) -> Ticks {
        Ticks::NEVER
    }
}

fn any_event() -> impl Strategy<Value = SchedEvent> {
    let task = || {
        (1..u32::MAX, r"[a-z][a-z(:= \[\]-]{0,13}[a-z]")
            .prop_map(|(tid, name)| task(tid, &name.replace(": ", ":_")))
    };
    let what = prop_oneof![
        Just((SchedKind::SWITCH, ASLEEP)),
        (0..2u64).prop_map(|by_interrupt| (SchedKind::WAKE, by_interrupt)),
        any::<u64>().prop_map(|flags| (SchedKind::SPAWN, flags)),
        Just((SchedKind::RENAME, 0)),
    ];
    (what, any::<(u64, u32, u32)>(), task(), task()).prop_map(
        |((kind, detail), (time, cpu, pid), task, other)| SchedEvent {
            time: Ticks(time),
            kind,
            cpu,
            detail,
            task: Task { pid, ..task },
            other,
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_line_gives_its_event_back(event in any_event()) {
        prop_assert_eq!(SchedEvent::parse(event.to_string().trim_end()), Some(event));
    }

    #[test]
    fn any_name_stays_within_its_line(mut event in any_event(), name: [u8; 16], cut in 0..200usize) {
        (event.task.name, event.other.name) = (name, name);
        let line = event.to_string();
        prop_assert_eq!(line.find('\n'), Some(line.len() - 1));
        prop_assert_eq!(SchedEvent::parse(&line).map(|read| read.time), Some(event.time));
        SchedEvent::parse(line.get(..cut).unwrap_or_default());
    }

    #[test]
    fn a_ring_has_every_event_of_the_time_that_it_claims(
        capacity in 1..20u64,
        batches in prop::collection::vec(0..30u64, 1..6),
        since in 0..900u64,
    ) {
        let mut header = RegistryHeader::new_zeroed();
        header.schedule.capacity = capacity;
        header.schedule.events = Place::default().plus(size_of::<RegistryHeader>());
        let ring = vec![0; capacity as usize * size_of::<SchedEvent>()];
        let memory = Memory(RefCell::new([&*header.as_mut_bytes(), &ring].concat()));
        let mut all: Vec<SchedEvent> = Vec::new();
        for count in batches {
            let first = all.len();
            let time = |index: usize| Ticks(10 * index as u64 + 5);
            all.extend((first..first + count as usize).map(|index| SchedEvent { time: time(index), ..SchedEvent::default() }));
            let window = TimeWindow { from: Ticks(1), to: Ticks(10 * all.len() as u64 + 2) };
            SchedLog::append(&header, &all[first..], window, |place, bytes| {
                memory.0.borrow_mut()[place.offset as usize..][..bytes.len()].copy_from_slice(bytes);
            });
        }
        let excerpt = SchedExcerpt::read(&memory, &header, TimeWindow::since(Ticks(since))).unwrap();
        let from = excerpt.windows.first().map_or(Ticks::NEVER, |window| window.from);
        let claimed: Vec<SchedEvent> = all.iter().copied().filter(|event| event.time >= from).collect();
        prop_assert_eq!(&excerpt.events, &claimed);
        let wanted = all.iter().filter(|event| event.time.0 >= since).count();
        prop_assert_eq!(claimed.len(), wanted.min(capacity as usize));
    }
}

#[test]
fn losses_cut_the_window() {
    let window = |from, to| TimeWindow { from: Ticks(from), to: Ticks(to) };
    let losses =
        [(40, 60), (5, 20), (30, 50)].map(|(from, to)| SchedEvent::loss(Ticks(from), Ticks(to)));
    let excerpt = SchedExcerpt::new(losses.to_vec(), window(10, 100)).unwrap();
    assert_eq!((excerpt.windows, excerpt.events), (vec![window(20, 30), window(60, 100)], vec![]));
}
