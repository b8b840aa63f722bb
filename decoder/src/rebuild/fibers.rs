//! Threads that switch stacks. A call that spans a switch is shown in pieces.

use std::collections::BTreeMap;

use super::stack::{Frame, Frames};
use super::{CallList, CallSink, Rebuilder, SAME_PLACE, Step};
use crate::trace::{FunctionId, Nanos, Notes};

/// Frames that a jump leaves this far from where it lands may be on another stack, and alive.
pub const OTHER_STACK_DISTANCE: u64 = 64 << 10;

/// The frames of fibers that are not running, by their stack pointers.
pub struct Fibers<Sink: CallSink = CallList>(BTreeMap<u64, Frames<Sink>>);

impl<Sink: CallSink> Default for Fibers<Sink> {
    fn default() -> Self {
        Fibers(BTreeMap::new())
    }
}

impl<Sink: CallSink> Fibers<Sink> {
    pub(super) fn frames(&self) -> impl Iterator<Item = &Frame<Sink::Handle>> {
        self.0.values().flatten()
    }

    pub(super) fn keep(&mut self, stack: u64, mut frames: Frames<Sink>) {
        frames.drain(..frames.len().saturating_sub(Sink::MAX_SUSPENDED_FRAMES));
        self.0.insert(stack, frames);
    }

    /// Takes the frames of a fiber, up to the last one that is alive.
    fn take(
        &mut self,
        key: Option<u64>,
        is_alive: impl Fn(&Frame<Sink::Handle>) -> bool,
    ) -> Frames<Sink> {
        let mut frames = key.and_then(|key| self.0.remove(&key)).unwrap_or_default();
        frames.truncate(frames.iter().rposition(is_alive).map_or(0, |last| last + 1));
        frames
    }

    /// The key of the fiber that has the frame on which `step` lands.
    fn landed_in(&self, step: &Step) -> Option<u64> {
        let (&key, frames) = self.0.range(..=step.stack).next_back()?;
        frames.iter().any(|frame| frame.is_landed_in_by(step)).then_some(key)
    }

    /// The key of the fiber whose frames lie around `stack`.
    fn around(&self, stack: u64) -> Option<u64> {
        let (&key, frames) = self.0.range(..=stack).next_back()?;
        (key == stack || frames.first().is_some_and(|outer| stack <= outer.stack)).then_some(key)
    }

    /// The key of the fiber whose innermost frame may be the caller of `step`.
    fn calling(&self, step: &Step) -> Option<u64> {
        let (&key, frames) = self.0.range(step.stack..).next()?;
        let top = frames.last()?;
        (top.is_just_above(step) && !top.is_jumped_over).then_some(key)
    }

    /// The key of the nearest fiber on either side of `stack` that has a frame which `matches`.
    fn nearest(&self, stack: u64, matches: impl Fn(&Frame<Sink::Handle>) -> bool) -> Option<u64> {
        let below = self.0.range(..=stack).next_back();
        let above = self.0.range(stack..).next();
        below
            .into_iter()
            .chain(above)
            .filter(|(_, frames)| frames.iter().any(&matches))
            .map(|(&key, _)| key)
            .min_by_key(|key| key.abs_diff(stack))
    }

    pub(super) fn forget(&mut self, function: FunctionId) {
        for frames in self.0.values_mut() {
            frames.retain(|frame| frame.callee.id != function);
        }
    }
}

impl<Sink: CallSink> Rebuilder<'_, Sink> {
    /// The fibers that wait to be resumed, for lending to another thread that may resume them.
    pub fn suspended(&mut self) -> &mut Fibers<Sink> {
        &mut self.suspended
    }

    pub(super) fn switch(&mut self, step: &Step) {
        if funtrace_arch::is_entry_stack(step.stack) {
            // A new fiber starts at the entry of its function.
            self.change_fiber(Vec::new(), step);
        } else if !self.suspended.0.contains_key(&step.stack)
            && self.stack.spans(self.position, step.stack)
        {
            // A context from `getcontext`, further up this same stack, makes it a jump.
            self.jump_on_this_stack(step);
        } else {
            self.resume(self.suspended.around(step.stack), step);
        }
    }

    /// Some fiber libraries switch with `longjmp`. Returns whether this jump does.
    pub(super) fn switch_by_jump(&mut self, step: &Step) -> bool {
        if self.stack.spans(self.position, step.stack) {
            return false;
        }
        if let Some(key) = self.suspended.around(step.stack) {
            self.resume(Some(key), step);
            return true;
        }
        let key = self.left_behind.landed_in(step);
        if key.is_some() {
            let frames = self.left_behind.take(key, |frame| frame.stack >= step.stack);
            self.stack.mark_suspended(&frames);
            self.change_fiber(frames, step);
        }
        key.is_some()
    }

    fn resume(&mut self, key: Option<u64>, step: &Step) {
        let frames = self.suspended.take(key, |frame| frame.stack >= step.stack);
        self.change_fiber(frames, step);
    }

    fn change_fiber(&mut self, frames: Frames<Sink>, step: &Step) {
        let left = self.stack.close_from(0, step.time, Notes::SUSPENDED);
        self.suspended.keep(self.position, left);
        self.stack.change_stack(step.time);
        self.stack.reopen(frames, step.time);
    }

    /// Begins a call that is not just under the top frame. A switch may not have been logged, as
    /// when a library makes it in assembly.
    #[cold]
    pub(super) fn enter_on_any_stack(&mut self, step: &Step) {
        if !self.stack.is_on_another_stack(step) {
            return self.stack.open(step);
        }
        if let Some(depth) = self.stack.depth_on_earlier_stack(step) {
            self.leave_behind(depth, step);
            return self.stack.open(step);
        }
        let frames = self.left_behind.take(self.left_behind.calling(step), |_| true);
        let depth = self.stack.frames().len();
        self.stack.mark_suspended(&frames);
        self.stack.reopen(frames, step.time);
        self.stack.open(step);
        let outermost = self.stack.frames()[depth].call;
        self.stack.sink.add_notes(outermost, Notes::CALLER_GUESSED);
    }

    /// Ends the frames at `depth` and beyond. Either a jump ended them or a switch of fibers suspended
    /// them. Neither was logged, so they are kept in case one of them runs again.
    pub(super) fn leave_behind(&mut self, depth: usize, step: &Step) {
        let left = self.stack.close_from(depth, step.time, Notes::END_GUESSED);
        if let Some(top) = left.last() {
            self.left_behind.keep(top.stack, left);
        }
    }

    /// Resumes the fiber that a return shows to be running, after a switch that was not logged.
    pub(super) fn resume_for_return(&mut self, step: &Step) -> bool {
        // A hook inside the frame may run a little above or below where the entry's did.
        let is_left = |frame: &Frame<_>| {
            frame.is_left_by(step) && frame.stack.abs_diff(step.stack) < SAME_PLACE
        };
        let mut frames =
            self.left_behind.take(self.left_behind.nearest(step.stack, is_left), is_left);
        self.stack.mark_suspended(&frames);
        if frames.is_empty() {
            frames = self.suspended.take(self.suspended.nearest(step.stack, is_left), is_left);
        }
        let is_resumed = !frames.is_empty();
        self.stack.reopen(frames, Nanos(0));
        is_resumed
    }
}
