//! The calls that a thread was in throughout its ring, found by unwinding its stack.
//!
//! A stack is full of stale return addresses, so unwinding must start from one that is known to be
//! good. An event's stack pointer gives one. Whatever has been written there since is either data
//! or the return address of a later call, so every frame that is reached was alive at some time
//! since that event. If such a frame is traced and lies above all the events, it has logged neither
//! its entry nor its return, and so it is older than the ring.

use funtrace_format::chunk::records;
use funtrace_format::clock::Ticks;
use funtrace_format::event::{EventKind, RingEvent};
use funtrace_format::snapshot::StackWord;
use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::ring_copy::RingCopy;
use crate::rebuild::OlderFrame;
use crate::symbols::{CallSite, FrameEnd, HookPlace};

const WORD: u64 = size_of::<u64>() as u64;

/// The frames, the outermost first.
pub fn find(copy: &RingCopy, space: &AddressSpace) -> Vec<OlderFrame> {
    // A thread that switches fibers is not in the same frames throughout.
    let Some((_, time)) =
        copy.span().filter(|_| !copy.stack_words.is_empty() && !copy.switches_fibers())
    else {
        return Vec::new();
    };
    let words = records(copy.stack_words).map(|word: StackWord| (word.address, word)).collect();
    let stack = Stack { words, space, time };
    let events = || copy.events().filter(|event| event.stack != 0);
    let Some(highest) = events().max_by_key(|event| event.stack) else { return Vec::new() };
    // The word of the highest event is the least likely to have changed, but may have.
    let starts = [highest].into_iter().chain(events().last());
    let unwound = starts.map(|event| stack.unwind(return_slot(&event)));
    let frames = unwound.max_by_key(|frames| frames.last().map(|frame| frame.end));
    let mut resolver = space.resolver();
    let mut older = Vec::new();
    for frame in frames.unwrap_or_default().iter().rev() {
        let callee = resolver.resolve(frame.word.value.wrapping_sub(1), time);
        let mut is_own = |address| resolver.resolve(address, time).id == callee.id;
        let mut is_own_event = |event: RingEvent| {
            matches!(event.kind, EventKind::EnterInFrame | EventKind::ReturnInFrame)
                && (frame.word.address..frame.end).contains(&event.stack)
                && is_own(event.address)
        };
        let has_events = frame.end - WORD <= highest.stack
            || (frame.word.address <= highest.stack && events().any(&mut is_own_event));
        let mut readings =
            records(copy.stack_words).filter(|word: &StackWord| word.address == frame.word.address);
        if has_events || !readings.all(|word| word.other_value != 0 && is_own(word.other_value - 1))
        {
            break;
        }
        older.extend(frame.site.hooks.map(|hooks| {
            let is_in_frame = hooks == HookPlace::InFrame;
            let stack = if is_in_frame { frame.word.address + WORD } else { frame.end - WORD };
            OlderFrame { callee, stack, is_in_frame }
        }));
    }
    older
}

/// Where a return address was at the time of `event`: its function's, or else its hook's.
fn return_slot(event: &RingEvent) -> u64 {
    match event.kind {
        EventKind::Enter | EventKind::Return => event.stack,
        _ => event.stack.wrapping_sub(WORD),
    }
}

struct Stack<'a> {
    words: FxHashMap<u64, StackWord>,
    space: &'a AddressSpace<'a>,
    time: Ticks,
}

struct Frame {
    /// The return address of the call that it is making.
    word: StackWord,
    site: CallSite,
    /// The address above its own return address.
    end: u64,
}

impl Stack<'_> {
    /// The frames from the return address at `slot` outwards.
    fn unwind(&self, mut slot: u64) -> Vec<Frame> {
        let mut frames = Vec::new();
        let mut frame_pointer = None;
        while let Some((word, site)) = self.return_address(slot) {
            let end = match site.frame_end {
                FrameEnd::AboveStackPointer(offset) => {
                    slot.checked_add(WORD).and_then(|at| at.checked_add_signed(offset))
                }
                FrameEnd::AboveFramePointer(offset) => frame_pointer
                    .or_else(|| self.find_frame_pointer(word, &site))
                    .and_then(|at| at.checked_add_signed(offset)),
            };
            let Some(end) = end.filter(|&end| end.saturating_sub(WORD) > slot) else { break };
            frames.push(Frame { word, site, end });
            if let Some(offset) = site.saved_frame_pointer {
                frame_pointer = self.value(end.wrapping_add_signed(offset));
            }
            slot = end - WORD;
        }
        frames
    }

    fn value(&self, address: u64) -> Option<u64> {
        self.words.get(&address).map(|word| word.value)
    }

    fn return_address(&self, slot: u64) -> Option<(StackWord, CallSite)> {
        let word = *self.words.get(&slot)?;
        Some((word, self.space.call_site(word.value, self.time)?))
    }

    /// No registers were saved, so the first frame that needs its frame pointer has to look for it.
    /// A candidate must lie just under a return address.
    fn find_frame_pointer(&self, word: StackWord, site: &CallSite) -> Option<u64> {
        let caller = |pointer: u64| self.return_address(pointer.checked_add(WORD)?);
        let calls_this_function = |&pointer: &u64| {
            caller(pointer).is_some_and(|(caller, caller_site)| {
                let target = caller_site.target.map(|to| caller.value.wrapping_add_signed(to));
                target == Some(word.value.wrapping_add_signed(site.start))
            })
        };
        let by_size =
            site.frame_size.and_then(|size| word.address.checked_add(WORD.checked_add(size)?));
        // A callee that has a frame pointer too pushes this one first, but hooks write there too.
        let pushed = self.value(word.address.wrapping_sub(WORD));
        let pushed = pushed.filter(|&pointer| pointer > word.address).filter(calls_this_function);
        by_size.filter(|&pointer| caller(pointer).is_some()).or(pushed)
    }
}
