//! Records a program and its traced descendants: one that we start ([`run`]), whose rings we hold so
//! that they survive however it ends, or one that is already running ([`attach`]).
//!
//! What is kept, and when, is decided by one of the [`modes`].

mod attached;
mod backoff;
mod child;
mod daemons;
mod descendants;
mod descriptors;
mod ending;
mod follow;
mod inherited;
mod launch;
mod launched;
mod living;
mod lossless;
mod missed;
mod mode;
pub mod modes;
mod orphans;
mod recorder;
mod sched_events;
mod sched_log;
mod signals;
mod socket;
mod terminal;
mod witness;

pub use attached::{Attachment, attach};
pub use child::{Child, exit_code};
pub use ending::{Backtrace, BacktraceFrame};
pub use follow::{FollowedFunction, Show, Shows, ensure_not_followed};
pub use launch::Launch;
pub use launched::{Outcome, run};
pub use missed::{MissCause, ProcessName, ProcessNotice};
pub use mode::Mode;
