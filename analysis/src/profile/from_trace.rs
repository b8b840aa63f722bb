//! From calls in time to a weighted call tree.

use funtrace_decoder::trace::{self, Call, Function, Nanos, Notes, Trace};
use rustc_hash::FxHashMap;

use super::{EventId, Frame, FrameId, IndexMap, Latencies, NodeId, Profile, Thread, ThreadId};
use crate::text::units::counted;
use crate::{Cost, Event};

/// A call with any of these has a duration that is not its latency.
const UNTIMED: Notes = Notes::ENTRY_LOST
    .union(Notes::RUNNING)
    .union(Notes::END_GUESSED)
    .union(Notes::SUSPENDED)
    .union(Notes::RESUMED);

/// Thread ids from here up stand for ids that were not numbers.
pub(crate) const FIRST_MADE_UP_ID: u64 = 1 << 62;

impl Profile {
    /// Whether a call was seen from start to end, so that its duration is its latency.
    pub fn is_timed(call: &Call) -> bool {
        !call.notes().intersects(UNTIMED)
    }

    pub fn from_trace(trace: &Trace) -> Profile {
        let mut profile = Profile { warnings: trace.warnings.clone(), ..Profile::default() };
        let frames: Vec<FrameId> =
            trace.functions.iter().map(|function| profile.add_function(function)).collect();
        if trace.counts.is_empty() {
            profile.add_event(Event::TIME);
            for thread in &trace.threads {
                profile.add_timeline(thread, &frames);
            }
        } else {
            let event = profile.add_event(Event::CALLS);
            let thread = profile.add_thread(Thread::default());
            for &(function, count) in &trace.counts {
                let node = profile.add_node(thread, None, frames[function.0 as usize]);
                profile.add_cost(node, event, count.into());
                profile.add_calls(node, count);
            }
        }
        for culling in &trace.culled {
            profile.add_culled(frames[culling.function.0 as usize]);
        }
        if !profile.culled.is_empty() {
            let culled = counted(profile.culled.len() as u64, "culled function");
            profile.warnings.push(format!("{culled}: calls made while culled are not counted, and their time is in the callers"));
        }
        let gaps: usize = trace.threads.iter().map(|thread| trace.losses(thread).len()).sum();
        if gaps > 0 {
            let gaps = counted(gaps as u64, "gap");
            profile.warnings.push(format!("the calls in {gaps} between snapshots are missing"));
        }
        profile
    }

    pub(crate) fn add_function(&mut self, function: &Function) -> FrameId {
        let (file, line) =
            function.source.as_ref().map_or(("", 0), |source| (&source.file, source.line));
        let name = self.names.intern(&function.name);
        let file = self.names.intern(file);
        let module = self.names.intern(function.module.as_deref().unwrap_or_default());
        self.add_frame(Frame { function: name, module, function_file: file, file, line })
    }

    /// Marks a function as culled. If it has no calls, it gets an empty node so that reports list it.
    fn add_culled(&mut self, frame: FrameId) {
        let is_new = self.culled.insert(self[frame].function);
        if is_new && !self.latencies.keys().any(|&(_, called)| called == frame) {
            let thread =
                self.threads().next().unwrap_or_else(|| self.add_thread(Thread::default()));
            self.add_node(thread, None, frame);
        }
    }

    fn add_timeline(&mut self, timeline: &trace::Thread, frames: &[FrameId]) {
        if timeline.calls.is_empty() {
            return;
        }
        let tid = (timeline.tid < FIRST_MADE_UP_ID).then_some(timeline.tid);
        let thread: ThreadId = self.add_thread(Thread { name: timeline.name.clone(), tid });
        // This loop runs for every call, so it makes one lookup and leaves the rest until after.
        let mut tallies: Vec<Tally> = Vec::new();
        let mut tally_at: FxHashMap<u64, usize> = FxHashMap::default();
        let mut latencies: IndexMap<FrameId, Latencies> = IndexMap::default();
        let mut stack: Vec<usize> = Vec::new();
        for call in &timeline.calls {
            stack.truncate(call.depth() as usize);
            let caller = stack.last().copied();
            let key = caller.map_or(0, |caller| caller as u64 + 1) << u32::BITS
                | u64::from(call.function.0);
            let index = *tally_at.entry(key).or_insert_with(|| {
                let frame = frames[call.function.0 as usize];
                let node = self.add_node(thread, caller.map(|caller| tallies[caller].node), frame);
                let entry = latencies.entry(frame);
                tallies.push(Tally {
                    node,
                    latencies: entry.index() as u32,
                    time: Nanos(0),
                    calls: 0,
                });
                entry.or_default();
                tallies.len() - 1
            });
            stack.push(index);
            let tally = &mut tallies[index];
            tally.time = tally.time + call.duration();
            if !call.notes().contains(Notes::RESUMED) {
                tally.calls += 1;
                let latencies = &mut latencies[tally.latencies as usize];
                if Profile::is_timed(call) {
                    latencies.durations.push(call.duration());
                } else {
                    latencies.untimed += 1;
                }
            }
        }
        drop(tally_at);
        for Tally { node, time, calls, .. } in tallies {
            self.add_calls(node, calls);
            self.add_cost(node, EventId::default(), time.into());
            if let Some(parent) = self[node].parent {
                self.add_cost(parent, EventId::default(), Cost::ZERO - time.into());
            }
        }
        for (frame, more) in latencies {
            self.latencies.entry((thread, frame)).or_default().merge(more);
        }
    }
}

/// The calls of one node on one timeline.
struct Tally {
    node: NodeId,
    /// The index of the node's function among the timeline's latencies.
    latencies: u32,
    time: Nanos,
    calls: u64,
}
