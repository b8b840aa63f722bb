//! Functions whose hooks were switched off while the program ran.
//!
//! Patching takes time, and a call may be open across it. So from the moment that it begins, the
//! function's events are dropped and its open calls forgotten, which leaves their time to their callers.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{CallSink, Rebuilder, Step};
use crate::trace::{FunctionId, Nanos};

#[derive(Default)]
pub struct CulledFunctions {
    /// By time.
    starts: Vec<(Nanos, FunctionId)>,
    /// For each function, by start and disjoint.
    spans: FxHashMap<FunctionId, Vec<Range<Nanos>>>,
}

impl FromIterator<(FunctionId, Range<Nanos>)> for CulledFunctions {
    fn from_iter<I: IntoIterator<Item = (FunctionId, Range<Nanos>)>>(spans: I) -> Self {
        let mut spans: Vec<_> = spans.into_iter().collect();
        spans.sort_by_key(|(_, span)| span.start);
        let mut culled = CulledFunctions::default();
        for (function, span) in spans {
            culled.starts.push((span.start, function));
            let own = culled.spans.entry(function).or_default();
            match own.last_mut().filter(|last| last.end >= span.start) {
                Some(last) => last.end = last.end.max(span.end),
                None => own.push(span),
            }
        }
        culled
    }
}

pub struct Filter<'a> {
    culled: &'a CulledFunctions,
    /// The starts that the thread's time has not reached.
    pending: &'a [(Nanos, FunctionId)],
}

impl<'a> Filter<'a> {
    pub fn new(culled: &'a CulledFunctions) -> Self {
        Filter { culled, pending: &culled.starts }
    }

    /// Whether nothing has been culled at any time.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.culled.starts.is_empty()
    }

    /// The function's last span that began by the time of `step`.
    fn last_span(&self, step: &Step) -> Option<&Range<Nanos>> {
        let spans = self.culled.spans.get(&step.callee.id)?;
        spans[..spans.partition_point(|span| span.start <= step.time)].last()
    }

    /// Whether a return may belong to a call that began while its hooks were off.
    pub fn was_culled(&self, step: &Step) -> bool {
        self.last_span(step).is_some()
    }
}

impl<Sink: CallSink> Rebuilder<'_, Sink> {
    #[inline]
    pub(super) fn is_culled(&mut self, step: &Step) -> bool {
        if self.culled.is_idle() {
            return false;
        }
        self.forget_culled_until(step.time);
        (step.kind.is_entry() || step.kind.is_return())
            && self.culled.last_span(step).is_some_and(|span| step.time < span.end)
    }

    pub(super) fn forget_culled_until(&mut self, time: Nanos) {
        while let [(start, function), later @ ..] = self.culled.pending
            && *start <= time
        {
            self.stack.forget(*function);
            self.suspended.forget(*function);
            self.left_behind.forget(*function);
            self.culled.pending = later;
        }
    }
}
