//! Feeds each thread's events to the call reconstructor.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::{iter, mem};

use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent};

use super::address_space::{AddressSpace, Resolver};
use super::join::{Addition, History, histories};
use super::parse::Snapshot;
use super::timeline::TimeScale;
use super::watch::{Sampler, Watch};
use crate::rebuild::{Callee, CulledFunctions, Fibers, Rebuilder, Step};
use crate::trace::Thread;

/// The threads of one process, in groups that can be rebuilt apart. Those that switch fibers stay
/// together, because one may resume what another has suspended.
pub fn teams<'a>(snapshots: &[&'a Snapshot<'a>]) -> Vec<Vec<History<'a>>> {
    let switches = |history: &History| history.additions.iter().any(|a| a.piece.switches_fibers());
    let (mut teams, mut switching) = (Vec::<Vec<History>>::new(), None);
    for history in histories(snapshots) {
        let own = teams.len();
        let team = if switches(&history) { *switching.get_or_insert(own) } else { own };
        teams.resize_with(own.max(team + 1), Vec::new);
        teams[team].push(history);
    }
    teams
}

/// What the threads of one process share.
pub struct Source<'a> {
    pub space: AddressSpace<'a>,
    pub culled: CulledFunctions,
    pub scale: TimeScale,
    pub unknown: Callee,
}

impl Source<'_> {
    /// The threads that have calls, or none if the watcher has had enough.
    pub fn rebuild(&self, team: &[History], watch: &Watch) -> Vec<Thread> {
        let mut jobs: Vec<_> = team.iter().map(|history| Job::new(self, history, watch)).collect();
        let fed = match &mut jobs[..] {
            [job] => job.take_all(),
            jobs => take_turns(jobs),
        };
        jobs.into_iter().filter(|_| fed.is_continue()).filter_map(Job::finish).collect()
    }
}

/// Feeds several threads, so that their switches of fibers come in the order of time.
fn take_turns(jobs: &mut [Job]) -> ControlFlow<()> {
    let mut pending: Vec<_> = jobs.iter().map(|job| inputs(job.history).peekable()).collect();
    let mut turns: BinaryHeap<_> = (0..jobs.len()).map(|job| Reverse((Ticks(0), job))).collect();
    let mut fibers = Fibers::default();
    while let Some(Reverse((now, number))) = turns.pop() {
        let (job, inputs) = (&mut jobs[number], &mut pending[number]);
        *job.rebuilder.suspended() = fibers;
        while let Some(input) = inputs.next_if(|input| input.turn() <= now) {
            job.take(input)?;
        }
        fibers = mem::take(job.rebuilder.suspended());
        turns.extend(inputs.peek().map(|input| Reverse((input.turn(), number))));
    }
    ControlFlow::Continue(())
}

enum Input<'a> {
    /// Comes before its events.
    Addition(&'a Addition<'a>),
    Event(RingEvent),
}

impl Input<'_> {
    /// The time that the other threads must have reached first.
    fn turn(&self) -> Ticks {
        match self {
            Input::Event(RingEvent { kind: EventKind::Switch | EventKind::Jump, time, .. }) => {
                *time
            }
            Input::Event(_) => Ticks(0),
            Input::Addition(addition) => addition.fresh_start.unwrap_or_default(),
        }
    }
}

fn inputs<'a>(history: &'a History) -> impl Iterator<Item = Input<'a>> {
    history.additions.iter().flat_map(|addition| {
        iter::once(Input::Addition(addition)).chain(addition.events().map(Input::Event))
    })
}

/// One thread that is being rebuilt.
struct Job<'a> {
    source: &'a Source<'a>,
    history: &'a History<'a>,
    thread: Thread,
    rebuilder: Rebuilder<'a>,
    resolver: Resolver<'a>,
    sampler: Sampler<'a>,
}

impl<'a> Job<'a> {
    fn new(source: &'a Source, history: &'a History, watch: &'a Watch) -> Job<'a> {
        let (id, name) = (history.named.id.unwrap_or_default(), history.named.name());
        let most_events = history.additions.iter().map(|addition| addition.piece.len()).max();
        let expected_calls = most_events.unwrap_or(0) / 2 * 101 / 100 + 16;
        Job {
            source,
            history,
            thread: Thread { pid: id.pid, tid: id.tid, name, ..Thread::default() },
            rebuilder: Rebuilder::new(&source.culled, source.unknown, expected_calls),
            resolver: source.space.resolver(),
            sampler: Sampler::new(watch),
        }
    }

    fn take_all(&mut self) -> ControlFlow<()> {
        for addition in &self.history.additions {
            self.begin(addition);
            for event in addition.events() {
                self.take(Input::Event(event))?;
            }
        }
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn take(&mut self, input: Input) -> ControlFlow<()> {
        match input {
            Input::Addition(addition) => self.begin(addition),
            Input::Event(event) => {
                let step = self.step_for(event);
                self.sampler.event(step.time, &self.thread, &self.rebuilder)?;
                self.rebuilder.step(&step);
            }
        }
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn step_for(&mut self, RingEvent { kind, address, stack, time }: RingEvent) -> Step {
        let callee = match address {
            0 => self.source.unknown,
            _ => self.resolver.resolve(address, time),
        };
        Step { kind, callee, stack, time: self.source.scale.nanos(time) }
    }

    fn begin(&mut self, addition: &Addition) {
        let Addition { piece, fresh_start, known_until, .. } = *addition;
        let scale = self.source.scale;
        if let Some(start) = fresh_start {
            self.sampler.skip_to(scale.nanos(start));
            if let Some(until) = known_until {
                // A hook may read the clock just before a snapshot and log just after it.
                let from = scale.nanos(until.min(start));
                self.rebuilder.end_stretch(from);
                self.thread.gaps.push((from, scale.nanos(start)));
            }
            let mut earlier = Rebuilder::new(&self.source.culled, self.source.unknown, 0);
            addition.unshown_events().for_each(|event| earlier.step(&self.step_for(event)));
            self.rebuilder.inherit(&earlier, scale.nanos(start));
        }
        if let Some((first, last)) = piece.span() {
            self.sampler.expect(piece.slots(), scale.nanos(first), scale.nanos(last));
        }
    }

    fn finish(mut self) -> Option<Thread> {
        let end = self.source.scale.nanos(self.history.until);
        self.sampler.sample(end, &self.thread, &self.rebuilder).continue_value()?;
        self.rebuilder.end_stretch(end);
        let calls = self.rebuilder.finish();
        (!calls.is_empty()).then_some(Thread { calls, ..self.thread })
    }
}
