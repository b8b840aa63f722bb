//! Feeds each thread's events to the call reconstructor.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::ControlFlow;
use std::{iter, mem, vec};

use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent};

use super::address_space::{AddressSpace, Resolver};
use super::join::{Addition, History, histories};
use super::older_calls;
use super::parse::Snapshot;
use super::timeline::{TimeScale, group_by};
use super::watch::{Sample, Sampler, SamplerContext};
use crate::rebuild::{CallList, CallSink, Callee, CulledFunctions, Fibers, Rebuilder, Step};
use crate::sums::{CallSums, SummingSink};
use crate::trace::{Nanos, ProgramNote, Thread};

/// The threads of one process, in groups that can be rebuilt apart. Those that switch fibers stay
/// together, because one may resume what another has suspended.
pub fn thread_groups<'a>(snapshots: &[&'a Snapshot<'a>]) -> Vec<Vec<History<'a>>> {
    let switches = |history: &History| {
        history.additions.iter().any(|addition| addition.copy.switches_fibers())
    };
    let numbered = histories(snapshots).enumerate();
    let groups = group_by(
        numbered,
        |(number, history)| if switches(history) { None } else { Some(*number) },
    );
    groups
        .into_iter()
        .map(|group| group.into_iter().map(|(_, history)| history).collect())
        .collect()
}

/// What the threads of one process share.
pub struct ProcessContext<'a> {
    pub space: AddressSpace<'a>,
    pub culled: CulledFunctions,
    pub scale: TimeScale,
    pub unknown: Callee,
}

/// Threads, each with something more. `Break` if the watcher asked to stop.
pub type Rebuilt<T> = ControlFlow<(), Vec<(Thread, T)>>;

/// The threads that have calls, with their calls listed.
pub fn list_calls(
    process: &ProcessContext,
    group: &[History],
    sampling: &SamplerContext,
) -> Rebuilt<()> {
    let lists = group.iter().map(|history| {
        let most_events = history.additions.iter().map(|addition| addition.copy.len()).max();
        // A call is two events. The margin is for the calls that lack one of them.
        CallList::with_capacity(most_events.unwrap_or(0) / 2 * 101 / 100 + 16)
    });
    let fed = feed(process, group, lists, sampling)?.into_iter();
    let threads = fed.map(|(thread, list)| (Thread { calls: list.finish(), ..thread }, ()));
    ControlFlow::Continue(threads.filter(|(thread, ())| !thread.calls.is_empty()).collect())
}

/// The threads that have calls, with their calls added up.
pub fn sum_calls(
    process: &ProcessContext,
    group: &[History],
    sampling: &SamplerContext,
) -> Rebuilt<CallSums> {
    let mut fed = feed(process, group, iter::repeat_with(SummingSink::default), sampling)?;
    if fed.iter().any(|(_, sink)| sink.needs_second_pass()) {
        // The watcher has had these events, but may still want to stop.
        let watcher = &|sample: &Sample| {
            (sampling.watcher)(&Sample { weight: Nanos(0), events: 0, ..*sample })
        };
        let sinks = fed.into_iter().map(|(_, sink)| sink.for_second_pass());
        fed = feed(process, group, sinks, &SamplerContext { watcher, ..*sampling })?;
    }
    let threads = fed.into_iter().map(|(thread, sink)| (thread, sink.finish()));
    ControlFlow::Continue(threads.filter(|(_, sums)| !sums.paths.is_empty()).collect())
}

/// Feeds each thread's calls to a sink of its own.
fn feed<Sink: CallSink + Default>(
    process: &ProcessContext,
    group: &[History],
    sinks: impl Iterator<Item = Sink>,
    sampling: &SamplerContext,
) -> Rebuilt<Sink> {
    let new_job = |(history, sink)| ThreadJob::new(process, history, sink, sampling);
    let mut jobs: Vec<_> = group.iter().zip(sinks).map(new_job).collect();
    match &mut jobs[..] {
        [job] => job.feed_all()?,
        jobs => feed_interleaved(jobs)?,
    }
    ControlFlow::Continue(jobs.into_iter().map(ThreadJob::finish).collect())
}

/// Feeds several threads, so that their switches of fibers come in the order of time.
fn feed_interleaved<Sink: CallSink + Default>(jobs: &mut [ThreadJob<Sink>]) -> ControlFlow<()> {
    let mut pending: Vec<_> = jobs.iter().map(|job| inputs(job.history).peekable()).collect();
    let mut queue: BinaryHeap<_> = (0..jobs.len()).map(|job| Reverse((Ticks(0), job))).collect();
    let mut fibers = Fibers::default();
    while let Some(Reverse((now, number))) = queue.pop() {
        let job = &mut jobs[number];
        let inputs = &mut pending[number];
        *job.rebuilder.suspended() = fibers;
        while let Some(input) = inputs.next_if(|input| input.wait_until() <= now) {
            job.feed(input)?;
        }
        fibers = mem::take(job.rebuilder.suspended());
        queue.extend(inputs.peek().map(|input| Reverse((input.wait_until(), number))));
    }
    ControlFlow::Continue(())
}

enum Input<'a> {
    /// The start of an addition, which comes before its events.
    Addition(&'a Addition<'a>),
    Event(RingEvent),
}

impl Input<'_> {
    /// The time that the other threads must have reached first.
    fn wait_until(&self) -> Ticks {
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
struct ThreadJob<'a, Sink: CallSink> {
    process: &'a ProcessContext<'a>,
    history: &'a History<'a>,
    thread: Thread,
    rebuilder: Rebuilder<'a, Sink>,
    resolver: Resolver<'a>,
    sampler: Sampler<'a>,
    /// For each filler that is left in the addition, the note that begins there.
    notes: vec::IntoIter<Option<ProgramNote>>,
}

impl<'a, Sink: CallSink + Default> ThreadJob<'a, Sink> {
    fn new(
        process: &'a ProcessContext,
        history: &'a History,
        sink: Sink,
        sampling: &'a SamplerContext,
    ) -> Self {
        let id = history.named.id.unwrap_or_default();
        let name = history.named.name();
        let first_copy = history.additions.first().and_then(|addition| addition.copy.info);
        let has_earlier_events = first_copy.is_some_and(|info| info.first_index > 0);
        ThreadJob {
            process,
            history,
            thread: Thread {
                pid: id.pid,
                tid: id.tid,
                name,
                has_earlier_events,
                ..Thread::default()
            },
            rebuilder: Rebuilder::with_sink(&process.culled, process.unknown, sink),
            resolver: process.space.resolver(),
            sampler: Sampler::new(sampling),
            notes: vec::IntoIter::default(),
        }
    }

    fn feed_all(&mut self) -> ControlFlow<()> {
        for addition in &self.history.additions {
            self.begin(addition);
            for event in addition.events() {
                self.feed(Input::Event(event))?;
            }
        }
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn feed(&mut self, input: Input<'a>) -> ControlFlow<()> {
        match input {
            Input::Addition(addition) => self.begin(addition),
            Input::Event(event) => {
                let step = self.step_for(event);
                self.sampler.event(step.time, &self.thread, &self.rebuilder)?;
                self.rebuilder.step(&step);
                if step.kind == EventKind::Filler {
                    self.add_note(step.time);
                }
            }
        }
        ControlFlow::Continue(())
    }

    #[cold]
    fn add_note(&mut self, after: Nanos) {
        if let Some(note) = self.notes.next().flatten() {
            let time = self.rebuilder.time_in_running_call(after);
            self.thread.notes.push(ProgramNote { time, ..note });
        }
    }

    #[inline(always)]
    fn step_for(&mut self, RingEvent { kind, address, stack, time }: RingEvent) -> Step {
        let callee = match address {
            0 => self.process.unknown,
            _ => self.resolver.resolve(address, time),
        };
        Step { kind, callee, stack, time: self.process.scale.nanos(time) }
    }

    fn begin(&mut self, addition: &Addition<'a>) {
        let Addition { copy, fresh_start, known_until, .. } = *addition;
        let scale = self.process.scale;
        self.notes = copy.notes_of_fillers(addition.left_out()).into_iter();
        if let Some(start) = fresh_start {
            self.sampler.skip_to(scale.nanos(start));
            if let Some(until) = known_until {
                // A hook may read the clock just before a snapshot and log just after it.
                let from = scale.nanos(until.min(start));
                self.rebuilder.end_stretch(from);
                self.thread.gaps.push((from, scale.nanos(start)));
            }
            for frame in older_calls::find(copy, &self.process.space) {
                self.rebuilder.open_older(frame, scale.nanos(start));
            }
            let mut earlier =
                Rebuilder::with_sink(&self.process.culled, self.process.unknown, Sink::default());
            for event in addition.unshown_events() {
                earlier.step(&self.step_for(event));
            }
            self.rebuilder.inherit(&earlier, scale.nanos(start));
        }
        if let Some((first, last)) = copy.span() {
            self.sampler.expect(copy.slots(), scale.nanos(first), scale.nanos(last));
        }
    }

    fn finish(mut self) -> (Thread, Sink) {
        let end = self.process.scale.nanos(self.history.until);
        // There is no work left to stop.
        let _ = self.sampler.sample(end, &self.thread, &self.rebuilder);
        self.rebuilder.end_stretch(end);
        (self.thread, mem::take(self.rebuilder.sink()))
    }
}
