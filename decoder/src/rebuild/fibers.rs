//! Threads that switch stacks. A call that spans a switch is shown in pieces.

use std::collections::BTreeMap;

use funtrace_format::event::EventKind;

use super::stack::Frame;
use super::{Rebuilder, SAME_PLACE, Step};
use crate::trace::{FunctionId, Nanos, Notes};

/// Frames that a jump leaves this far from where it lands may be on another stack, and alive.
pub const APART: u64 = 64 << 10;

/// The innermost frames kept of a fiber. Each switch makes a piece for every one.
const MAX_FRAMES: usize = 512;

/// The frames of fibers that are not running, by their stack pointers.
#[derive(Default)]
pub struct Fibers(BTreeMap<u64, Vec<Frame>>);

impl Fibers {
    pub fn keep(&mut self, stack: u64, mut frames: Vec<Frame>) {
        frames.drain(..frames.len().saturating_sub(MAX_FRAMES));
        self.0.insert(stack, frames);
    }

    /// Takes the frames of a fiber, up to the last one that is alive.
    fn take(&mut self, key: Option<u64>, is_alive: impl Fn(&Frame) -> bool) -> Vec<Frame> {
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

    pub fn forget(&mut self, function: FunctionId) {
        for frames in self.0.values_mut() {
            frames.retain(|frame| frame.callee.id != function);
        }
    }
}

impl Rebuilder<'_> {
    /// The fibers that wait to be resumed, for lending to another thread that may resume them.
    pub fn suspended(&mut self) -> &mut Fibers {
        &mut self.suspended
    }

    pub(super) fn switch(&mut self, step: &Step) {
        if EventKind::starts_fiber(step.stack) {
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

    fn change_fiber(&mut self, frames: Vec<Frame>, step: &Step) {
        let left = self.stack.close_from(0, step.time, Notes::SUSPENDED);
        self.suspended.keep(self.position, left);
        self.stack.change_stack(step.time);
        self.stack.reopen(frames, step.time);
    }

    /// Resumes the fiber that a return shows to be running, after a switch that was not logged.
    pub(super) fn resume_for_return(&mut self, step: &Step) -> bool {
        // A hook inside the frame may run a little above or below where the entry's did.
        let is_left =
            |frame: &Frame| frame.is_left_by(step) && frame.stack.abs_diff(step.stack) < SAME_PLACE;
        let find = |Fibers(fibers): &Fibers| {
            let nearest =
                [fibers.range(..=step.stack).next_back(), fibers.range(step.stack..).next()];
            let fits =
                nearest.into_iter().flatten().filter(|(_, frames)| frames.iter().any(is_left));
            fits.map(|(&key, _)| key).min_by_key(|key| key.abs_diff(step.stack))
        };
        let mut frames = self.left_behind.take(find(&self.left_behind), is_left);
        self.stack.mark_suspended(&frames);
        if frames.is_empty() {
            frames = self.suspended.take(find(&self.suspended), is_left);
        }
        let is_resumed = !frames.is_empty();
        self.stack.reopen(frames, Nanos(0));
        is_resumed
    }
}
