//! From calls in time to a weighted call tree.

use funtrace_decoder::probe::is_sampled;
use funtrace_decoder::sums::{CallSums, FunctionCalls, UNTIMED};
use funtrace_decoder::trace::{self, Call, Function, Trace};

use super::{EventId, Frame, FrameId, Latencies, NodeId, Profile, Thread, ThreadId};
use crate::text::units::counted;
use crate::{Cost, Event};

/// Thread ids from here up stand for ids that were not numbers.
pub(crate) const FIRST_MADE_UP_ID: u64 = 1 << 62;

impl Profile {
    /// Whether a call was seen from start to end, so that its duration is its latency.
    pub fn is_timed(call: &Call) -> bool {
        !call.notes().intersects(UNTIMED)
    }

    pub fn from_trace(trace: &Trace) -> Profile {
        let sums = trace.threads.iter().map(|thread| CallSums::of(&thread.calls));
        Profile::from_sums(trace, sums, &trace.parked_threads())
    }

    /// `sums` and `parked` have an item for each of the trace's threads. Sums stand for its calls.
    pub fn from_sums(
        trace: &Trace,
        sums: impl IntoIterator<Item = CallSums>,
        parked: &[bool],
    ) -> Profile {
        let mut profile = Profile { warnings: trace.warnings.clone(), ..Profile::default() };
        let frames: Vec<FrameId> =
            trace.functions.iter().map(|function| profile.add_function(function)).collect();
        if trace.counts.is_empty() {
            profile.add_event(Event::TIME);
            for ((thread, sums), &is_parked) in trace.threads.iter().zip(sums).zip(parked) {
                let thread = profile.add_timeline(thread, sums, &frames);
                profile.parked.extend(thread.filter(|_| is_parked));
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
            let thread = self.threads().find(|thread| !self.parked.contains(thread));
            let thread = thread.unwrap_or_else(|| self.add_thread(Thread::default()));
            self.add_node(thread, None, frame);
        }
    }

    fn add_timeline(
        &mut self,
        timeline: &trace::Thread,
        sums: CallSums,
        frames: &[FrameId],
    ) -> Option<ThreadId> {
        if sums.paths.is_empty() {
            return None;
        }
        let tid = (timeline.tid < FIRST_MADE_UP_ID).then_some(timeline.tid);
        let thread = self.add_thread(Thread { name: timeline.name.clone(), tid });
        let frame_of = |id: trace::FunctionId| frames[id.0 as usize];
        let mut nodes: Vec<NodeId> = Vec::with_capacity(sums.paths.len());
        for path in &sums.paths {
            let parent = path.caller.map(|caller| nodes[caller as usize]);
            let frame = frame_of(sums.functions[path.function as usize].id);
            let node = self.add_node(thread, parent, frame);
            if !self.is_sampled(node) {
                self.add_calls(node, path.calls);
            }
            self.add_cost(node, EventId::default(), path.time.into());
            if let Some(parent) = parent {
                self.add_cost(parent, EventId::default(), Cost::ZERO - path.time.into());
            }
            nodes.push(node);
        }
        for FunctionCalls { id, durations, untimed } in sums.functions {
            if is_sampled(&self[self[frame_of(id)].function]) {
                continue;
            }
            let more = Latencies { durations, untimed, summaries: Vec::new() };
            self.latencies.entry((thread, frame_of(id))).or_default().merge(more);
        }
        Some(thread)
    }
}
