//! What the recorder has to tell its user. It prints nothing itself: it sends each [`Notice`] to
//! the caller, who chooses the words.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use funtrace_decoder::trace::Nanos;

use crate::cull::Obstacle;

use crate::incidents::Incident;
use crate::visit::VisitNotice;

use crate::stubs::PatchNotice;
use crate::supervisor::ProcessNotice;

/// Something that happened while recording. Names and paths are raw, so escape them for display.
pub enum Notice {
    /// Some or all of the trace is lost. The program runs on.
    Failure(Failure),
    /// A sentence about what the trace lacks, as its readers will show it too.
    TraceWarning(String),
    /// Another funtrace is writing `path`, so the trace goes to `substitute`.
    OutputInUse {
        path: PathBuf,
        substitute: PathBuf,
    },
    /// Something else, such as the program, has written `path`, so the trace goes to `substitute`.
    OutputChanged {
        path: PathBuf,
        substitute: PathBuf,
    },
    /// The command of `--on-incident` has failed `times` times since the last such notice.
    IncidentCommandFailed {
        times: u64,
        reason: String,
    },
    /// The source of scheduler events that the user chose cannot be opened.
    NoThreadStates {
        reason: String,
    },
    /// Events were overwritten in a mode that should keep them all.
    EventsLost {
        events: u64,
    },
    /// Each function's name and number of calls, the most called first.
    CallCounts(Vec<(String, u64)>),
    /// How long the calls that were kept took, the slowest first, out of `calls` in all.
    SlowestCalls {
        function: String,
        calls: u64,
        slowest: Vec<Nanos>,
        median: Nanos,
    },
    /// A process cannot be patched, so it is traced in full.
    CannotCull {
        pid: u32,
        error: anyhow::Error,
    },
    /// Something keeps its hooks, although it should have been culled.
    NotCulled(Obstacle),
    /// A culled function was the cause of a slow call, and is traced again.
    HooksRestored {
        function: String,
    },
    /// Culling is over. `overhead` is what the remaining hooks cost, as a fraction, if known.
    Culled {
        functions: usize,
        overhead: Option<f64>,
    },
    /// A loaded module's file is gone or was replaced, so its functions cannot be found.
    ModuleMissing {
        path: PathBuf,
    },
    /// A traced process is not recorded, or outlives the program.
    Process(ProcessNotice),
    /// A followed function has not been called in this time since tracing began.
    NoCallsYet {
        after: Duration,
        reason: Failure,
    },
    /// No thread has waited for events in this time, so no stall can be seen.
    NoEventLoopYet {
        after: Duration,
    },
    Watch(WatchNotice),
    Patch(PatchNotice),
    /// About the process with this pid.
    Visit(u32, VisitNotice),
    /// A pattern of functions to drop matched none.
    UnmatchedDrop {
        pattern: String,
    },
}

/// What `watch` has to tell.
pub enum WatchNotice {
    /// The first traced process is being followed.
    Watching {
        pid: u32,
        over: Vec<(String, Duration)>,
        stall: Option<Duration>,
    },
    /// No traced process has appeared.
    NothingToWatch,
    /// The process's runtime is too old to see its event loops.
    CannotSeeStalls {
        pid: u32,
    },
    Saved {
        incident: Box<Incident>,
        path: PathBuf,
    },
    /// This many slow calls have not been saved since the last such notice.
    Skipped {
        count: u64,
    },
}

/// Why something could not be recorded.
pub enum Failure {
    /// No traced function has the name that was to be followed.
    UnknownFunction {
        name: String,
        similar_names: Vec<String>,
    },
    /// The followed function exists, but could not be patched.
    NotPatched {
        name: String,
    },
    /// The followed function exists, but no call to it was seen.
    NeverCalled {
        name: String,
    },
    Other(anyhow::Error),
}

impl<Error: Into<anyhow::Error>> From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Other(error.into())
    }
}

/// Where notices go. Clones share one receiver, and any thread may send.
#[derive(Clone)]
pub struct Notices(Arc<dyn Fn(Notice) + Send + Sync>);

impl Notices {
    /// `receiver` is called at once, on the thread that sends.
    pub fn new(receiver: impl Fn(Notice) + Send + Sync + 'static) -> Notices {
        Notices(Arc::new(receiver))
    }

    pub fn send(&self, notice: Notice) {
        (self.0)(notice);
    }
}
