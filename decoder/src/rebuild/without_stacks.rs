//! Files that yosefk/funtrace wrote, which have only the functions to go on.

use funtrace_format::event::EventKind;

use super::{CallSink, Callee, Naming, Rebuilder, Step};
use crate::trace::Notes;

impl<Sink: CallSink> Rebuilder<'_, Sink> {
    pub(super) fn step_without_stack(&mut self, step: &Step) {
        match step.kind {
            EventKind::Return | EventKind::ReturnInFrame => self.return_from(step),
            EventKind::ReturnToCaller => self.return_to(step),
            EventKind::Catch => self.catch_in(step),
            _ => {}
        }
    }

    fn depth_of(&self, callee: Callee) -> Option<usize> {
        self.stack.find(|frame| frame.callee.id == callee.id)
    }

    fn return_from(&mut self, step: &Step) {
        let is_top = self.stack.top().is_some_and(|top| top.callee.may_be(step.callee));
        if step.callee.naming == Naming::Thunk && self.depth_of(step.callee).is_none() {
            return;
        }
        if !is_top {
            let depth = self.depth_of(step.callee);
            self.stack.close_from(
                depth.map_or(0, |depth| depth + 1),
                step.time,
                Notes::END_GUESSED,
            );
            if depth.is_none() {
                return self.stack.add_unentered(step.callee.id, step);
            }
        }
        self.stack.close_top(step);
    }

    fn return_to(&mut self, step: &Step) {
        let returning = std::mem::replace(&mut self.returned_to, step.callee);
        let Some(top) = self.stack.frames().len().checked_sub(1) else {
            return self.stack.add_unentered(returning.id, step);
        };
        // The caller may be untraced, so only an open one says anything.
        if let Some(caller) = self.depth_of(step.callee).filter(|&caller| caller + 2 <= top) {
            self.stack.close_from(caller + 2, step.time, Notes::END_GUESSED);
        }
        self.stack.close_top(step);
    }

    fn catch_in(&mut self, step: &Step) {
        // A call that logs its return when it is unwound has not been, if it is still open.
        let survivor =
            self.stack.find(|frame| frame.is_in_frame || frame.callee.id == step.callee.id);
        match survivor {
            Some(depth) => self.stack.close_from(depth + 1, step.time, Notes::UNWOUND),
            None => self.stack.close_from(0, step.time, Notes::UNWOUND | Notes::END_GUESSED),
        };
        self.returned_to = step.callee;
    }
}
