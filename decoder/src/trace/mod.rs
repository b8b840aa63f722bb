//! The `Trace` model: calls in time. Every timeline output and analysis starts from it.

mod origin;
mod program_notes;

use std::ops::{Add, Index, Sub};

pub use funtrace_format::chunk::Trigger;

use crate::probe::Probes;
use crate::thread_states::Schedule;
pub use origin::Origin;
pub use program_notes::{NoteValue, NotesByCall, ProgramNote, with_distinct_keys};

/// A time or a duration on a trace's timeline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Nanos(pub u64);

impl Add for Nanos {
    type Output = Nanos;

    fn add(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_add(other.0))
    }
}

impl Sub for Nanos {
    type Output = Nanos;

    fn sub(self, other: Nanos) -> Nanos {
        Nanos(self.0.saturating_sub(other.0))
    }
}

/// A position in [`Trace::functions`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionId(pub u32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Function {
    /// Demangled, without a location. `module+0xoffset` or `0xaddress` where there is no symbol.
    pub name: String,
    pub source: Option<SourceLine>,
    /// The path of the executable or library, if known.
    pub module: Option<String>,
    /// The address as the module's symbol table has it.
    pub address: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceLine {
    pub file: String,
    pub line: u32,
}

bitflags::bitflags! {
    /// How a call differs from one that was seen from its entry to its return.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub struct Notes: u16 {
        /// The entry is not in the trace: the call began at or before its start.
        const ENTRY_LOST = 1;
        /// The call had not returned when the snapshot was taken.
        const RUNNING = 1 << 1;
        /// An exception, `pthread_exit` or a cancellation ended the call.
        const UNWOUND = 1 << 2;
        /// A `longjmp` ended the call.
        const JUMPED_OVER = 1 << 3;
        /// The return is not in the trace: the end is inferred from the events around it.
        const END_GUESSED = 1 << 4;
        /// The thread switched to another stack, which cut the call into pieces.
        const SUSPENDED = 1 << 5;
        /// A later piece of a suspended call. It is not a call of its own.
        const RESUMED = 1 << 6;
        /// Its stack pointer does not fit the call around it, which may not be its caller. It may be
        /// a signal handler on another stack, or a fiber whose switch was not logged.
        const CALLER_GUESSED = 1 << 7;
        /// Its entry was overwritten. It is known from the stack, or because it was being followed.
        const OLDER_THAN_RING = 1 << 8;
    }
}

impl Notes {
    /// The words that every output uses for these notes.
    pub fn words(self) -> impl Iterator<Item = &'static str> {
        [
            (Notes::ENTRY_LOST, "entry lost"),
            (Notes::OLDER_THAN_RING, "older than the ring"),
            (Notes::CALLER_GUESSED, "caller guessed"),
            (Notes::RESUMED, "resumed"),
            (Notes::RUNNING, "still running"),
            (Notes::UNWOUND, "unwound"),
            (Notes::JUMPED_OVER, "jumped over"),
            (Notes::END_GUESSED, "end guessed"),
            (Notes::SUSPENDED, "suspended"),
        ]
        .into_iter()
        .filter_map(move |(note, words)| self.contains(note).then_some(words))
    }
}

/// One call. Traces hold tens of millions, so the depth and the notes share a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    pub start: Nanos,
    pub end: Nanos,
    pub function: FunctionId,
    depth_and_notes: u32,
}

impl Call {
    const NOTE_BITS: u32 = Notes::all().bits().ilog2() + 1;
    pub const MAX_DEPTH: u32 = u32::MAX >> Call::NOTE_BITS;

    /// A call at depth 0 with no notes.
    pub fn new(function: FunctionId, start: Nanos, end: Nanos) -> Call {
        Call { start, end, function, depth_and_notes: 0 }
    }

    pub fn duration(&self) -> Nanos {
        self.end - self.start
    }

    /// The number of calls around this one.
    pub fn depth(&self) -> u32 {
        self.depth_and_notes >> Call::NOTE_BITS
    }

    pub fn set_depth(&mut self, depth: u32) {
        let notes = u32::from(self.notes().bits());
        self.depth_and_notes = depth.min(Call::MAX_DEPTH) << Call::NOTE_BITS | notes;
    }

    pub fn notes(&self) -> Notes {
        Notes::from_bits_truncate(self.depth_and_notes as u16)
    }

    pub fn add_notes(&mut self, notes: Notes) {
        self.depth_and_notes |= u32::from(notes.bits());
    }
}

/// Sets the depths of calls that are ordered by start, parents first, and cuts short any call that
/// outlasts its parent.
pub fn nest(calls: &mut [Call]) {
    let mut open_ends: Vec<Nanos> = Vec::new();
    for call in calls {
        while open_ends.pop_if(|end| *end <= call.start).is_some() {}
        call.end = open_ends.last().map_or(call.end, |&end| end.min(call.end));
        call.set_depth(open_ends.len() as u32);
        open_ends.push(call.end);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u64,
    /// The command line.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Thread {
    pub pid: u64,
    pub tid: u64,
    pub name: String,
    /// Properly nested and ordered by start, a parent before its children.
    pub calls: Vec<Call>,
    /// Ranges of time between two snapshots whose events are in neither, as (from, to).
    pub gaps: Vec<(Nanos, Nanos)>,
    /// The thread logged events before the first in the trace, so its outermost calls here may have
    /// had callers.
    pub has_earlier_events: bool,
    /// Ordered by time.
    pub notes: Vec<ProgramNote>,
}

impl Thread {
    /// The time of its latest entry or return.
    pub fn last_activity(&self) -> Option<Nanos> {
        let is_running = |call: &Call| call.notes().contains(Notes::RUNNING);
        self.calls.iter().map(|call| if is_running(call) { call.start } else { call.end }).max()
    }
}

/// A range of time in which a function's hooks were switched off. Its time is in its callers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Culling {
    pub pid: u64,
    pub function: FunctionId,
    pub from: Nanos,
    /// `None` if the hooks stayed off.
    pub until: Option<Nanos>,
}

/// The function whose slowest calls a trace holds, with the number and the median of all its calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Focus {
    pub function: FunctionId,
    pub calls: u64,
    pub median: Nanos,
}

/// The followed call that a snapshot was taken for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeptCall {
    /// The number that `decode --samples` takes.
    pub snapshot: usize,
    pub function: FunctionId,
    pub start: Nanos,
    pub end: Nanos,
}

/// The one call, stall or crash for which a trace was saved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    pub trigger: Trigger,
    /// The slow thread, or 0 for a crash.
    pub tid: u64,
    pub duration: Nanos,
    /// Where the thread's calls begin. It is later than the start if some were overwritten.
    pub seen_from: Nanos,
    pub end: Nanos,
    /// It was not over when the trace was saved.
    pub is_running: bool,
    /// The name of the signal that killed the process.
    pub signal: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    pub functions: Vec<Function>,
    pub processes: Vec<Process>,
    /// One for each snapshot that says when and where it was taken.
    pub origins: Vec<Origin>,
    pub threads: Vec<Thread>,
    pub culled: Vec<Culling>,
    /// When the threads ran and why they did not. Empty if that was not recorded.
    pub schedule: Schedule,
    /// What was seen of threads from outside while a call was overdue.
    pub probes: Probes,
    /// The followed functions of `funtrace run --slowest` or `funtrace watch`.
    pub focus: Vec<Focus>,
    pub kept_calls: Vec<KeptCall>,
    /// From `funtrace watch`.
    pub incident: Option<Incident>,
    /// Exact call counts, from `funtrace run --count`, which keeps no calls.
    pub counts: Vec<(FunctionId, u64)>,
    /// What is missing or doubtful in the trace as a whole, a sentence each.
    pub warnings: Vec<String>,
}

impl Trace {
    /// Whether it holds only the slowest calls. The gaps between them are then intended.
    pub fn keeps_only_slowest(&self) -> bool {
        !self.focus.is_empty()
    }

    /// The gaps of a thread in which events were lost.
    pub fn losses<'a>(&self, thread: &'a Thread) -> &'a [(Nanos, Nanos)] {
        if self.keeps_only_slowest() { &[] } else { &thread.gaps }
    }
}

impl Index<FunctionId> for Trace {
    type Output = Function;

    fn index(&self, id: FunctionId) -> &Function {
        &self.functions[id.0 as usize]
    }
}
