//! Where the reconstructor puts the calls that it finds.

use std::cmp::Reverse;

use crate::trace::{Call, FunctionId, Nanos, Notes, nest};

/// Is told of each call as it begins and ends.
///
/// The reconstructor keeps only the unfinished calls. So with a sink that passes finished calls on,
/// it can follow a thread for any length of time in bounded memory.
pub trait CallSink {
    /// What the sink needs to remember of an unfinished call. It is stored in the call's frame.
    type Handle: Copy;

    /// How many of a suspended fiber's frames are kept, counted from the innermost.
    const MAX_SUSPENDED_FRAMES: usize = usize::MAX;

    /// `depth` is the number of open calls around this one.
    fn begin(&mut self, function: FunctionId, start: Nanos, depth: usize) -> Self::Handle;

    /// The call stops running. It may yet be resumed, if `notes` say that it was suspended, or if
    /// what seemed to end it was really a switch of fibers.
    fn end(&mut self, call: &mut Self::Handle, end: Nanos, notes: Notes);

    /// A call that stopped on this thread or on another runs again.
    fn resume(&mut self, call: Self::Handle, function: FunctionId, start: Nanos) -> Self::Handle;

    /// A whole call, of which only the return was seen.
    fn add_unentered(&mut self, call: Call);

    /// Something was learnt about a call after it began or ended.
    fn add_notes(&mut self, _call: Self::Handle, _notes: Notes) {}

    /// An open call will never end, because its function was culled.
    fn forget(&mut self, _call: Self::Handle) {}
}

/// Keeps every call, for a timeline. A call that was suspended is listed in pieces.
#[derive(Default)]
pub struct CallList {
    /// By start. An open call has no end yet.
    calls: Vec<Call>,
    /// Calls that were learnt of only from their returns.
    unentered: Vec<Call>,
    /// The positions of calls that are to be left out.
    forgotten: Vec<usize>,
}

impl CallSink for CallList {
    /// The position of the call's latest piece.
    type Handle = usize;

    /// Each switch adds a piece to the list for every frame.
    const MAX_SUSPENDED_FRAMES: usize = 512;

    #[inline]
    fn begin(&mut self, function: FunctionId, start: Nanos, _depth: usize) -> usize {
        self.calls.push(Call::new(function, start, start));
        self.calls.len() - 1
    }

    #[inline]
    fn end(&mut self, position: &mut usize, end: Nanos, notes: Notes) {
        let call = &mut self.calls[*position];
        call.end = end;
        call.add_notes(notes);
    }

    fn resume(&mut self, _earlier_piece: usize, function: FunctionId, start: Nanos) -> usize {
        let mut piece = Call::new(function, start, start);
        piece.add_notes(Notes::RESUMED);
        self.calls.push(piece);
        self.calls.len() - 1
    }

    fn add_unentered(&mut self, call: Call) {
        self.unentered.push(call);
    }

    fn add_notes(&mut self, position: usize, notes: Notes) {
        self.calls[position].add_notes(notes);
    }

    fn forget(&mut self, position: usize) {
        self.forgotten.push(position);
    }
}

impl CallList {
    pub fn with_capacity(calls: usize) -> CallList {
        CallList { calls: Vec::with_capacity(calls), ..CallList::default() }
    }

    /// The calls by start, parents first, with their depths set.
    pub fn finish(mut self) -> Vec<Call> {
        self.remove_forgotten();
        self.merge_unentered();
        nest(&mut self.calls);
        self.calls
    }

    fn remove_forgotten(&mut self) {
        if self.forgotten.is_empty() {
            return;
        }
        self.forgotten.sort_unstable();
        let mut position = 0;
        self.calls.retain(|_| {
            let is_forgotten = self.forgotten.binary_search(&position).is_ok();
            position += 1;
            !is_forgotten
        });
    }

    /// Merges from the back and in place, since there can be millions of calls and these are few.
    fn merge_unentered(&mut self) {
        self.unentered.sort_unstable_by_key(|call| (call.start, Reverse(call.end)));
        let mut unmoved = self.calls.len();
        self.calls.extend_from_slice(&self.unentered);
        for (earlier, &call) in self.unentered.iter().enumerate().rev() {
            let position = self.calls[..unmoved].partition_point(|other| other.start < call.start);
            self.calls.copy_within(position..unmoved, position + earlier + 1);
            self.calls[position + earlier] = call;
            unmoved = position;
        }
    }
}
