//! Following and stopping the rebuilding of a large file. A call is final only once its thread has
//! been rebuilt, so a watcher gets samples of the open calls instead.

use std::ops::ControlFlow;

use crate::rebuild::{CallSink, Rebuilder};
use crate::trace::{Function, FunctionId, Nanos, Thread};

/// This is an average. Samples are evenly spaced in time, so that their weights are unbiased.
const EVENTS_PER_SAMPLE: u64 = 2048;
/// A sample holds only this many of the outermost calls, so that deep recursion stays cheap.
const MAX_DEPTH: usize = 256;

/// Gets samples from several threads at once. `Break` cuts the trace short.
pub type Watcher<'a> = &'a (dyn Fn(&Sample) -> ControlFlow<()> + Sync);

pub struct Sample<'a> {
    /// It has no calls yet.
    pub thread: &'a Thread,
    /// The open calls, the outermost first.
    pub stack: &'a [FunctionId],
    /// The time that the sample stands for, which may be none.
    pub weight: Nanos,
    pub time: Nanos,
    /// The thread's events since its last sample.
    pub events: u64,
    /// The events in the whole file.
    pub all_events: u64,
    /// Names the functions of this sample and of the earlier ones.
    pub describe: &'a dyn Fn(FunctionId) -> Function,
}

/// What the samplers of all threads share.
pub struct SamplerContext<'a> {
    pub watcher: Watcher<'a>,
    pub all_events: u64,
    pub describe: &'a (dyn Fn(FunctionId) -> Function + Sync),
}

/// Samples one thread.
pub struct Sampler<'a> {
    sampling: &'a SamplerContext<'a>,
    period: u64,
    due: Nanos,
    events: u64,
    stack: Vec<FunctionId>,
}

impl<'a> Sampler<'a> {
    pub fn new(sampling: &'a SamplerContext<'a>) -> Sampler<'a> {
        Sampler { sampling, period: 1, due: Nanos(0), events: 0, stack: Vec::new() }
    }

    /// Sets the sampling period for this many events between these times.
    pub fn expect(&mut self, events: u64, from: Nanos, to: Nanos) {
        self.period = ((to - from).0 / events.div_ceil(EVENTS_PER_SAMPLE).max(1)).max(1);
    }

    /// Gives no weight to the time before `time`, for which there are no events.
    pub fn skip_to(&mut self, time: Nanos) {
        self.due = self.due.max(time);
    }

    /// Call this before the rebuilder takes the event at `time`.
    #[inline]
    pub fn event(
        &mut self,
        time: Nanos,
        thread: &Thread,
        calls: &Rebuilder<impl CallSink>,
    ) -> ControlFlow<()> {
        self.events += 1;
        if time <= self.due && self.events < 2 * EVENTS_PER_SAMPLE {
            return ControlFlow::Continue(());
        }
        self.sample(time, thread, calls)
    }

    #[cold]
    pub fn sample(
        &mut self,
        time: Nanos,
        thread: &Thread,
        calls: &Rebuilder<impl CallSink>,
    ) -> ControlFlow<()> {
        let weight = Nanos((time - self.due).0.div_ceil(self.period).saturating_mul(self.period));
        self.due = self.due + weight;
        self.stack.clear();
        self.stack.extend(calls.open_functions().take(MAX_DEPTH));
        let SamplerContext { watcher, all_events, describe } = *self.sampling;
        let events = std::mem::take(&mut self.events);
        watcher(&Sample { thread, stack: &self.stack, weight, time, events, all_events, describe })
    }
}
