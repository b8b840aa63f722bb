//! The call reconstructor: from one thread's events to its calls.
//!
//! Returns match their entries by function or by stack pointer, and landings end the frames below
//! the stack pointer that they land on. What is left after that is guessed, and marked so.
//! The calls go to a [`CallSink`]: the decoder lists them all, and the recorder takes each as it ends.

mod culled;
mod fibers;
mod sink;
mod stack;
#[cfg(test)]
mod tests;
mod without_stacks;

use funtrace_format::event::EventKind;

use crate::trace::{Call, FunctionId, Nanos, Notes};
pub use culled::CulledFunctions;
pub use fibers::Fibers;
pub use sink::{CallList, CallSink};
use stack::{CallStack, Frames, MAX_STACK_SPAN};

/// The function around an event's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Callee {
    pub id: FunctionId,
    pub naming: Naming,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// Without a symbol, two parts of one function can have different ids.
    None,
    Symbol,
    Thunk,
}

impl Callee {
    fn may_be(self, other: Callee) -> bool {
        self.id == other.id || self.naming == Naming::None || other.naming == Naming::None
    }
}

/// An event with its function looked up and its time converted.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub kind: EventKind,
    pub callee: Callee,
    /// 0 in files without stack pointers.
    pub stack: u64,
    pub time: Nanos,
}

/// A frame that was found on the stack, and whose entry was overwritten.
#[derive(Clone, Copy, Debug)]
pub struct OlderFrame {
    pub callee: Callee,
    /// The stack pointer that its entry had.
    pub stack: u64,
    pub is_in_frame: bool,
}

/// An entry this close above an open frame has taken its place. A signal handler on an alternate
/// stack, which interrupts frames without ending them, is always further away.
const SAME_PLACE: u64 = 1024;

/// gcc pushes a pointer before it calls the entry hook of a nested function.
const STATIC_CHAIN: u64 = size_of::<u64>() as u64;

pub struct Rebuilder<'a, Sink: CallSink = CallList> {
    stack: CallStack<Sink>,
    suspended: Fibers<Sink>,
    /// Frames that were ended as dead, but may be those of a fiber whose switch was not logged.
    left_behind: Fibers<Sink>,
    culled: culled::Filter<'a>,
    /// The stack pointer of the last event.
    position: u64,
    /// The stack pointer that the unwinder last landed on.
    last_landing: u64,
    /// The function that the last `ReturnToCaller` went back to, or the one for "unknown".
    returned_to: Callee,
    unknown: Callee,
}

impl<'a> Rebuilder<'a> {
    /// Lists every call. `unknown` stands for a function that the events do not name.
    pub fn new(culled: &'a CulledFunctions, unknown: Callee, expected_calls: usize) -> Self {
        Rebuilder::with_sink(culled, unknown, CallList::with_capacity(expected_calls))
    }

    /// The calls by start, parents first. Every stretch must have been ended.
    pub fn finish(self) -> Vec<Call> {
        self.stack.sink.finish()
    }
}

impl<'a, Sink: CallSink> Rebuilder<'a, Sink> {
    /// Tells `sink` of each call as it begins and ends.
    pub fn with_sink(culled: &'a CulledFunctions, unknown: Callee, sink: Sink) -> Self {
        Rebuilder {
            stack: CallStack::new(sink),
            suspended: Fibers::default(),
            left_behind: Fibers::default(),
            culled: culled::Filter::new(culled),
            position: 0,
            last_landing: 0,
            returned_to: unknown,
            unknown,
        }
    }

    #[inline]
    pub fn sink(&mut self) -> &mut Sink {
        &mut self.stack.sink
    }

    #[inline(always)]
    pub fn step(&mut self, step: &Step) {
        if self.culled.is_idle() && self.step_plainly(step) {
            self.position = step.stack;
        } else {
            // Copying it here lets the plain case keep the step in registers.
            self.step_in_any_way(&{ *step });
        }
    }

    /// Takes a call made by the top frame, or that frame's return, which nearly all events are.
    /// Returns false for any other.
    #[inline(always)]
    fn step_plainly(&mut self, step: &Step) -> bool {
        let Some(top) = self.stack.top().filter(|_| step.stack != 0) else { return false };
        if step.kind.is_entry() && top.is_just_above(step) {
            self.stack.open(step);
        } else if step.kind.is_return() && top.is_left_by(step) {
            self.stack.close_top(step);
        } else {
            return false;
        }
        true
    }

    #[inline(never)]
    fn step_in_any_way(&mut self, step: &Step) {
        if matches!(step.kind, EventKind::Unwritten | EventKind::Filler) || self.is_culled(step) {
            return;
        }
        self.stack.begin_stretch(step.time);
        match step.kind {
            EventKind::Enter | EventKind::EnterInFrame => self.enter(step),
            _ if step.stack == 0 => self.step_without_stack(step),
            EventKind::Return | EventKind::ReturnInFrame | EventKind::ReturnToCaller => {
                self.leave(step)
            }
            EventKind::Catch => self.catch(step),
            EventKind::Unwind => self.unwind(step),
            EventKind::Jump => self.jump(step),
            EventKind::Switch => self.switch(step),
            EventKind::ThreadExit => {
                self.stack.close_from(0, step.time, Notes::UNWOUND);
            }
            EventKind::Departure | EventKind::Unwritten | EventKind::Filler => {}
        }
        self.position = step.stack;
    }

    /// Takes over the calls that are open in `earlier`, which had the events that are not shown.
    pub fn inherit(&mut self, earlier: &Rebuilder<Sink>, time: Nanos) {
        self.stack.begin_stretch(time);
        for &frame in earlier.stack.frames() {
            self.stack.inherit(frame, time);
        }
        self.position = earlier.position;
    }

    /// Begins a stretch inside this frame. The outermost comes first.
    pub fn open_older(
        &mut self,
        OlderFrame { callee, stack, is_in_frame }: OlderFrame,
        time: Nanos,
    ) {
        let kind = if is_in_frame { EventKind::EnterInFrame } else { EventKind::Enter };
        let step = Step { kind, callee, stack, time };
        // A function that was ever culled may have begun later, while its hooks were off.
        if !self.culled.was_culled(&Step { time: Nanos(u64::MAX), ..step }) {
            self.stack.begin_stretch(time);
            self.stack.open(&step);
            let call = self.stack.frames()[self.stack.frames().len() - 1].call;
            self.stack.sink.add_notes(call, Notes::ENTRY_LOST | Notes::OLDER_THAN_RING);
            self.position = stack;
        }
    }

    /// A time within the running call and outside its callees, for something that it did since
    /// the event at `after`.
    pub fn time_in_running_call(&mut self, after: Nanos) -> Nanos {
        self.stack.take_time_in_stretch(after)
    }

    /// Ends a stretch of consecutive events. Whether its open calls outlived a gap is not known, so
    /// they end here.
    pub fn end_stretch(&mut self, until: Nanos) {
        self.forget_culled_until(until);
        self.stack.end_stretch(until);
        self.suspended = Fibers::default();
        self.left_behind = Fibers::default();
        self.returned_to = self.unknown;
    }

    /// The functions that are running, the outermost first.
    pub fn open_functions(&self) -> impl Iterator<Item = FunctionId> {
        self.stack.frames().iter().map(|frame| frame.callee.id)
    }

    /// The calls that are running, and those on other fibers that may still be resumed.
    pub fn unfinished_calls(&self) -> impl Iterator<Item = Sink::Handle> {
        let waiting = self.suspended.frames().chain(self.left_behind.frames());
        self.stack.frames().iter().chain(waiting).map(|frame| frame.call)
    }

    #[inline]
    fn enter(&mut self, step: &Step) {
        if step.stack != 0 && self.stack.top().is_some_and(|top| !top.is_just_above(step)) {
            self.end_overtaken(step, SAME_PLACE);
            return self.enter_on_any_stack(step);
        }
        self.stack.open(step);
    }

    /// Ends the frames that `step` shows to be dead, though neither a return nor a landing did.
    fn end_overtaken(&mut self, step: &Step, reach: u64) {
        if let Some(depth) = self.stack.outermost_overtaken(step)
            && step.stack - self.stack.frames()[depth].stack < reach
        {
            self.stack.close_from(depth, step.time, Notes::END_GUESSED);
        }
    }

    #[inline(always)]
    fn leave(&mut self, step: &Step) {
        if !self.stack.top().is_some_and(|top| top.is_left_by(step)) && !self.find_frame_of(step) {
            return self.leave_unentered(step);
        }
        self.stack.close_top(step);
    }

    /// Brings the frame that `step` leaves to the top, if it is open or suspended.
    #[cold]
    fn find_frame_of(&mut self, step: &Step) -> bool {
        let Some(depth) = self.stack.find(|frame| frame.is_left_by(step)) else {
            return self.resume_for_return(step);
        };
        self.leave_behind(depth + 1, step);
        true
    }

    #[cold]
    fn leave_unentered(&mut self, step: &Step) {
        // A thunk logs a return and no entry. Without a symbol, it shows by lying inside a frame.
        let is_inside = self.stack.top().is_some_and(|top| top.stack > step.stack);
        let may_be_thunk =
            step.callee.naming == Naming::None && step.kind == EventKind::Return && is_inside;
        if step.callee.naming == Naming::Thunk || may_be_thunk || self.culled.was_culled(step) {
            return;
        }
        self.end_overtaken(step, MAX_STACK_SPAN);
        self.stack.add_unentered(step.callee.id, step);
    }

    fn catch(&mut self, step: &Step) {
        // As a rule the landing has done this, but a personality routine may go unobserved.
        if self.last_landing != step.stack {
            self.end_overtaken(&Step { kind: EventKind::EnterInFrame, ..*step }, MAX_STACK_SPAN);
        }
        self.stack.set_unwinding(false);
    }

    fn unwind(&mut self, step: &Step) {
        self.land(step, Notes::UNWOUND);
        self.last_landing = step.stack;
        self.stack.set_unwinding(true);
    }

    fn jump(&mut self, step: &Step) {
        if !self.switch_by_jump(step) {
            self.jump_on_this_stack(step);
        }
    }

    fn jump_on_this_stack(&mut self, step: &Step) {
        let left = self.land(step, Notes::JUMPED_OVER);
        if left
            .first()
            .is_some_and(|outer| outer.stack.abs_diff(step.stack) > fibers::OTHER_STACK_DISTANCE)
        {
            self.left_behind.keep(self.position, left);
        }
    }

    /// Ends the frames that a landing leaves, and hands them over.
    fn land(&mut self, step: &Step, notes: Notes) -> Frames<Sink> {
        let frames = self.stack.frames();
        let mut depth = self.stack.depth_after_landing(self.position, step);
        // Functions inlined into the one that called `setjmp` share its stack pointer.
        while let Some(top) = frames[..depth].last()
            && top.is_in_frame
            && top.stack == step.stack
            && !top.callee.may_be(step.callee)
        {
            depth -= 1;
        }
        self.stack.close_from(depth, step.time, notes)
    }
}
