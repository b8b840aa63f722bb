//! A thread's open frames.

use funtrace_format::event::EventKind;

use super::fibers::OTHER_STACK_DISTANCE;
use super::{CallSink, Callee, SAME_PLACE, STATIC_CHAIN, Step};
use crate::trace::{Call, FunctionId, Nanos, Notes};

/// Stack pointers further apart than this are taken to be on different stacks.
pub const MAX_STACK_SPAN: u64 = 1 << 20;

/// How many frames are searched for one that a return matches, so that no input takes quadratic time.
const SEARCH_DEPTH: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Frame<Handle> {
    pub callee: Callee,
    pub stack: u64,
    /// Its hooks run inside the frame, so it may be inlined, and its stack pointer may move.
    pub is_in_frame: bool,
    /// The unwinder is running its clean-ups, so a return is not a normal one.
    is_unwinding: bool,
    /// A logged jump ended it, so only a jump or its own return can show that it is alive.
    pub is_jumped_over: bool,
    /// What the sink knows its call by.
    pub call: Handle,
    /// When its call began or was last resumed.
    start: Nanos,
    /// The depth of the outermost frame of its run of frames on one stack.
    run_start: usize,
}

impl<Handle> Frame<Handle> {
    /// Whether `step` is this frame's return.
    #[inline(always)]
    pub fn is_left_by(&self, step: &Step) -> bool {
        if step.kind == EventKind::ReturnInFrame {
            return self.is_in_frame && self.callee.id == step.callee.id;
        }
        let pushed = step.stack.wrapping_sub(self.stack);
        !self.is_in_frame
            && (pushed == 0 || pushed == STATIC_CHAIN)
            && self.callee.may_be(step.callee)
    }

    /// Whether a jump or the unwinder lands in this frame at `step`.
    pub fn is_landed_in_by(&self, step: &Step) -> bool {
        self.callee.id == step.callee.id && self.stack >= step.stack
    }

    /// Whether `step` is where a callee of this frame would be, unless the frame is very large.
    #[inline(always)]
    pub fn is_just_above(&self, step: &Step) -> bool {
        !self.is_overtaken_by(step) && self.stack - step.stack < OTHER_STACK_DISTANCE
    }

    /// Whether `step` could not happen inside this frame.
    #[inline(always)]
    pub fn is_overtaken_by(&self, step: &Step) -> bool {
        let may_be_inlined =
            matches!(step.kind, EventKind::EnterInFrame | EventKind::ReturnInFrame);
        step.stack > self.stack
            || (step.stack == self.stack && !self.is_in_frame && !may_be_inlined)
    }
}

/// Frames, the outermost first.
pub type Frames<Sink> = Vec<Frame<<Sink as CallSink>::Handle>>;

pub struct CallStack<Sink: CallSink> {
    frames: Frames<Sink>,
    pub sink: Sink,
    /// The earliest time that the next start or end may have. No two are the same, so that every
    /// call has a length and its nesting can be read from its times.
    next_free: Nanos,
    /// Since when the thread has been on this stack without a gap in its events.
    since: Option<Nanos>,
    /// The last time that a call ended at each stack pointer, the highest first.
    heights: Vec<(u64, Nanos)>,
}

impl<Sink: CallSink> CallStack<Sink> {
    pub fn new(sink: Sink) -> Self {
        CallStack {
            frames: Vec::new(),
            sink,
            next_free: Nanos(0),
            since: None,
            heights: Vec::new(),
        }
    }

    pub fn frames(&self) -> &[Frame<Sink::Handle>] {
        &self.frames
    }

    #[inline]
    pub fn top(&self) -> Option<&Frame<Sink::Handle>> {
        self.frames.last()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// The depth of the innermost frame that `matches`.
    pub fn find(&self, matches: impl Fn(&Frame<Sink::Handle>) -> bool) -> Option<usize> {
        let skipped = self.frames.len().saturating_sub(SEARCH_DEPTH);
        self.frames[skipped..].iter().rposition(matches).map(|depth| skipped + depth)
    }

    #[inline(always)]
    fn take_time(&mut self, time: Nanos) -> Nanos {
        let taken = time.max(self.next_free);
        self.next_free = taken + Nanos(1);
        taken
    }

    pub fn take_time_in_stretch(&mut self, time: Nanos) -> Nanos {
        self.begin_stretch(time);
        self.take_time(time.max(self.since.unwrap_or_default()))
    }

    #[inline(always)]
    fn note_height(&mut self, stack: u64, time: Nanos) {
        while let [.., (height, last_time)] = &mut self.heights[..]
            && *height <= stack
        {
            if *height == stack {
                *last_time = time;
                return;
            }
            self.heights.pop();
        }
        self.heights.push((stack, time));
    }

    /// Does nothing inside a stretch.
    #[inline]
    pub fn begin_stretch(&mut self, time: Nanos) {
        self.since.get_or_insert(time.max(self.next_free));
    }

    pub fn end_stretch(&mut self, until: Nanos) {
        self.close_from(0, until, Notes::RUNNING);
        self.since = None;
    }

    /// The thread has moved to another stack, and no frame is open.
    pub fn change_stack(&mut self, time: Nanos) {
        self.since = Some(time.max(self.next_free));
        self.heights.clear();
    }

    /// Begins the call that `step` enters.
    #[inline(always)]
    pub fn open(&mut self, step: &Step) {
        let start = self.take_time(step.time);
        let call = self.sink.begin(step.callee.id, start, self.frames.len());
        self.push(Frame {
            callee: step.callee,
            stack: step.stack,
            is_in_frame: step.kind == EventKind::EnterInFrame,
            is_unwinding: false,
            is_jumped_over: false,
            call,
            start,
            run_start: 0,
        });
    }

    /// Begins a call for a frame that was entered before the events that are shown.
    pub fn inherit(&mut self, frame: Frame<Sink::Handle>, time: Nanos) {
        let start = self.take_time(time);
        let call = self.sink.begin(frame.callee.id, start, self.frames.len());
        self.sink.add_notes(call, Notes::ENTRY_LOST);
        self.push(Frame { call, start, ..frame });
    }

    /// Resumes the calls of these frames, which this thread or another has closed.
    pub fn reopen(&mut self, frames: Frames<Sink>, time: Nanos) {
        for frame in frames {
            let start = self.take_time(time);
            let call = self.sink.resume(frame.call, frame.callee.id, start);
            self.push(Frame { call, start, ..frame });
        }
    }

    #[inline(always)]
    fn push(&mut self, mut frame: Frame<Sink::Handle>) {
        frame.run_start = match self.top() {
            Some(top) if top.stack.wrapping_sub(frame.stack) < MAX_STACK_SPAN => top.run_start,
            _ => self.frames.len(),
        };
        self.frames.push(frame);
    }

    /// Ends the top frame with its own return.
    #[inline(always)]
    pub fn close_top(&mut self, step: &Step) {
        let Some(mut frame) = self.frames.pop() else { return };
        let end = self.take_time(step.time);
        self.sink.end(&mut frame.call, end, Notes::empty());
        self.note_height(frame.stack, end);
        if frame.is_unwinding {
            self.sink.add_notes(frame.call, Notes::UNWOUND);
            // A function shares its landing pad with those inlined into it.
            if self.top().is_some_and(|parent| parent.stack == frame.stack) {
                self.set_unwinding(true);
            }
        }
    }

    /// Ends the frames at `depth` and beyond, none of which returned, and hands them over.
    pub fn close_from(&mut self, depth: usize, time: Nanos, notes: Notes) -> Frames<Sink> {
        let mut closed = self.frames.split_off(depth);
        if let Some(outermost) = closed.first() {
            let end = self.take_time(time);
            self.note_height(outermost.stack, end);
            for frame in &mut closed {
                frame.is_jumped_over = notes.contains(Notes::JUMPED_OVER);
                self.sink.end(&mut frame.call, end, notes);
            }
        }
        closed
    }

    /// These frames, which this thread closed, have turned out to be alive.
    pub fn mark_suspended(&mut self, frames: &[Frame<Sink::Handle>]) {
        for frame in frames {
            self.sink.add_notes(frame.call, Notes::SUSPENDED);
        }
    }

    /// Only hooks inside a frame can run while it is unwound.
    pub fn set_unwinding(&mut self, is_unwinding: bool) {
        if let Some(top) = self.frames.last_mut() {
            top.is_unwinding = is_unwinding && top.is_in_frame;
        }
    }

    /// Adds a call whose entry is missing. It began at the oldest event, unless something shows that
    /// it was not yet running then: an open caller, or another call in the very same place.
    pub fn add_unentered(&mut self, function: FunctionId, step: &Step) {
        let above = self.heights.partition_point(|&(height, _)| height >= step.stack);
        let last_above = self.heights[..above].last().filter(|&&(height, _)| {
            !self.is_empty()
                || (height == step.stack && step.stack != 0 && step.kind == EventKind::Return)
        });
        let bounds = [
            self.since,
            last_above.map(|&(_, time)| time + Nanos(1)),
            self.top().map(|top| top.start + Nanos(1)),
        ];
        let start = bounds.into_iter().flatten().max().unwrap_or(step.time);
        let end = self.take_time(step.time.max(start + Nanos(1)));
        let mut call = Call::new(function, start, end);
        call.add_notes(Notes::ENTRY_LOST);
        self.sink.add_unentered(call);
        self.note_height(step.stack, end);
    }

    /// Leaves out the open calls of a function, as if it had never been traced.
    pub fn forget(&mut self, function: FunctionId) {
        let Some(depth) = self.frames.iter().position(|frame| frame.callee.id == function) else {
            return;
        };
        for frame in self.frames.split_off(depth) {
            if frame.callee.id == function {
                self.sink.forget(frame.call);
            } else {
                self.frames.push(Frame { run_start: frame.run_start.min(depth), ..frame });
            }
        }
    }

    /// Whether `step` cannot be on the stack of the top frame. Fibers' stacks are often neighbours,
    /// so a shorter distance is enough once the thread has left its first stack.
    pub fn is_on_another_stack(&self, step: &Step) -> bool {
        self.top().is_some_and(|top| {
            let reach = if top.run_start == 0 { MAX_STACK_SPAN } else { OTHER_STACK_DISTANCE };
            top.stack.wrapping_sub(step.stack) >= reach
        })
    }

    /// How many frames are left if `step` is back on a stack that the thread left earlier.
    pub fn depth_on_earlier_stack(&self, step: &Step) -> Option<usize> {
        let mut depth = self.top()?.run_start;
        for _ in 0..SEARCH_DEPTH {
            let last_there = self.frames[..depth].last()?;
            // A stack that is a local array lies within the span of the frames around it.
            let is_far = last_there.stack.abs_diff(self.frames[depth].stack) >= MAX_STACK_SPAN;
            if is_far && last_there.is_just_above(step) {
                return Some(depth);
            }
            depth = last_there.run_start;
        }
        None
    }

    /// The depth of the outermost frame on the top stack that `step` overtakes.
    pub fn outermost_overtaken(&self, step: &Step) -> Option<usize> {
        let run_start = self.top().filter(|top| top.is_overtaken_by(step))?.run_start;
        let alive = self.frames[run_start..].partition_point(|frame| !frame.is_overtaken_by(step));
        let depth = run_start + alive;
        self.frames.get(depth)?.is_overtaken_by(step).then_some(depth)
    }

    /// Whether `to` lies between `from` and the outermost frame of the top stack, or just above.
    pub fn spans(&self, from: u64, to: u64) -> bool {
        let outermost = self.top().map_or(from, |top| self.frames[top.run_start].stack);
        (from..=outermost.saturating_add(SAME_PLACE)).contains(&to)
    }

    /// How many frames are left when control passes from the stack pointer `from` to a landing.
    pub fn depth_after_landing(&self, from: u64, landing: &Step) -> usize {
        let to = landing.stack;
        let mut depth = self.frames.len();
        // Going down means leaving a stack, such as a signal handler's.
        if let Some(top) = self.top()
            && to < from
            && top.stack.wrapping_sub(from) < MAX_STACK_SPAN
        {
            depth = top.run_start;
        }
        let above = self.frames[..depth].iter().rposition(|frame| frame.stack >= to);
        let alive = above.map_or(0, |last| last + 1);
        let is_target = |frame: Frame<_>| frame.stack == to || frame.is_landed_in_by(landing);
        // The way to a `pthread_cleanup_push` handler is logged only on arrival.
        let is_from_anywhere = to == from && landing.kind == EventKind::Unwind;
        if to < from || is_from_anywhere || above.is_some_and(|last| is_target(self.frames[last])) {
            return alive;
        }
        // Untraced code on a signal stack that lies higher up leaves the interrupted frames alone.
        let interrupted =
            self.frames[alive..].iter().take_while(|frame| frame.stack < from).count();
        if interrupted < SEARCH_DEPTH { alive + interrupted } else { alive }
    }
}
