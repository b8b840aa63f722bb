//! The words for what the recorder has to tell its user.

mod patching;
mod processes;
mod visits;

use std::sync::Once;
use std::time::Duration;

use funtrace_analysis::text::{escape, units};
use funtrace_decoder::trace::Nanos;
use funtrace_record::cull::Obstacle;
use funtrace_record::{Failure, Notice, Notices, WatchNotice};

use crate::cull_options::overhead_remark;
use crate::say;

const MAX_COUNTS_SHOWN: usize = 20;
const MAX_DURATIONS_SHOWN: usize = 10;

/// Prints each notice on stderr as it comes.
pub fn printer() -> Notices {
    Notices::new(print)
}

pub fn print(notice: Notice) {
    static ADDRESSES_EXPLAINED: Once = Once::new();
    let with_addresses = match &notice {
        Notice::Watch(WatchNotice::Saved { incident, .. }) if incident.cause.contains("+0x") => {
            Some(incident.pid)
        }
        _ => None,
    };
    say(describe(notice));
    if let Some(pid) = with_addresses {
        ADDRESSES_EXPLAINED.call_once(|| {
            say(format!(
                "a stripped file's functions are shown as addresses; `funtrace doctor {pid}` says \
                 what would bring their names"
            ));
        });
    }
}

fn describe(notice: Notice) -> String {
    match notice {
        Notice::Failure(failure) => describe_failure(failure),
        Notice::TraceWarning(warning) => escape::terminal(&warning).into_owned(),
        Notice::OutputInUse { path, substitute } => format!(
            "another funtrace is writing {}, so this one writes {}",
            path.display(),
            substitute.display()
        ),
        Notice::OutputChanged { path, substitute } => format!(
            "something else has written {} meanwhile, so the trace goes to {}",
            path.display(),
            substitute.display()
        ),
        Notice::IncidentCommandFailed { times: 1, reason } => {
            format!("the --on-incident command failed: {reason}")
        }
        Notice::IncidentCommandFailed { times, reason } => {
            format!("the --on-incident command failed {times} times; the last time: {reason}")
        }
        Notice::NoThreadStates { reason } => format!("no thread states: {reason}"),
        Notice::EventsLost { events } => {
            format!("{} were overwritten before they were read", units::counted(events, "event"))
        }
        Notice::CallCounts(counts) => describe_counts(&counts),
        Notice::SlowestCalls { function, calls, slowest, median } => format!(
            "the slowest of {} to {} took {}; the median took {}",
            units::counted(calls, "call"),
            escape::terminal(&function),
            list_durations(&slowest),
            units::time(median)
        ),
        Notice::CannotCull { pid, error } => {
            format!("cannot cull process {pid}, which is traced in full: {error:#}")
        }
        Notice::NotCulled(Obstacle::MayBeUnloaded { module }) => format!(
            "{} is not culled, because it could be unloaded while we write to it. Link it and the \
             program with this release's `funtrace cc`, or use a copy from `funtrace cull FILE`",
            escape::terminal(&module.to_string_lossy())
        ),
        Notice::NotCulled(Obstacle::UnknownHooks { function }) => format!(
            "{} is not culled, because its hooks may be in code that cannot be disassembled",
            escape::terminal(&function)
        ),
        Notice::HooksRestored { function } => {
            format!("{} was culled, and is traced again as a cause", escape::terminal(&function))
        }
        Notice::Culled { functions, overhead } => format!(
            "culled {}{}",
            units::counted(functions as u64, "function"),
            overhead_remark(overhead)
        ),
        Notice::ModuleMissing { path } => {
            format!("{} is gone or was replaced, so its functions cannot be found", path.display())
        }
        Notice::Process(notice) => processes::describe(notice),
        Notice::NoCallsYet { after, reason } => {
            format!("after {}, {}", humantime::format_duration(after), describe_failure(reason))
        }
        Notice::NoEventLoopYet { after } => format!(
            "after {}, no thread has been seen to call epoll_wait, poll or select, so there may be no \
             event loop to stall; name a function with --over FUNCTION=DURATION",
            humantime::format_duration(after)
        ),
        Notice::Patch(notice) => patching::describe(notice),
        Notice::Visit(pid, notice) => visits::describe(pid, notice),
        Notice::Watch(notice) => describe_watch(notice),
        Notice::UnmatchedDrop { pattern } => {
            format!("no function to drop matches {}", escape::terminal(&pattern))
        }
    }
}

fn describe_watch(notice: WatchNotice) -> String {
    let time = |duration: Duration| units::time(Nanos(duration.as_nanos() as u64));
    match notice {
        WatchNotice::Watching { pid, over, stall } => {
            let calls = over.iter().map(|(function, threshold)| {
                format!("calls to {} over {}", escape::terminal(function), time(*threshold))
            });
            let stalls = stall.map(|threshold| format!("stalls over {}", time(threshold)));
            let triggers: Vec<_> = calls.chain(stalls).collect();
            format!("watching process {pid} for {} and crashes", triggers.join(", "))
        }
        WatchNotice::NothingToWatch => {
            "no traced process has started; `funtrace doctor PROGRAM` says why".to_owned()
        }
        WatchNotice::CannotSeeStalls { pid } => format!(
            "process {pid} has an older runtime, which cannot see stalls; link it again with this \
             funtrace, or name a function with --over FUNCTION=DURATION"
        ),
        WatchNotice::Saved { incident, path } => format!(
            "{:.3} {}: {} [{}]",
            incident.time,
            units::time(Nanos(incident.duration_ns)),
            escape::terminal(&incident.cause),
            escape::terminal(&path.to_string_lossy())
        ),
        WatchNotice::Skipped { count } => {
            format!(
                "skipped {}, which came too fast or could not be written",
                units::counted(count, "incident")
            )
        }
    }
}

pub fn describe_failure(failure: Failure) -> String {
    match failure {
        Failure::UnknownFunction { name, similar_names } => {
            let mut text = format!("no traced function is named {}; ", escape::terminal(&name));
            text += if similar_names.is_empty() {
                "the program may be stripped"
            } else {
                "it may have been inlined. The nearest names are:"
            };
            for similar in &similar_names {
                text += &format!("\n  {}", escape::terminal(similar));
            }
            text
        }
        Failure::NotPatched { name } => format!(
            "{} could not be patched safely, so its calls are not seen; name its caller instead",
            escape::terminal(&name)
        ),
        Failure::NeverCalled { name } => format!(
            "no call to {} was seen; if it was called, it may be inlined or untraced there",
            escape::terminal(&name)
        ),
        Failure::Other(error) => format!("{error:#}"),
    }
}

fn describe_counts(counts: &[(String, u64)]) -> String {
    let total: u64 = counts.iter().map(|(_, calls)| calls).sum();
    let functions = units::counted(counts.len() as u64, "function");
    let mut text = format!("{total} calls to {functions}; the most called:");
    let width = total.to_string().len();
    for (name, calls) in counts.iter().take(MAX_COUNTS_SHOWN) {
        text += &format!("\n  {calls:width$}  {}", escape::terminal(name));
    }
    text
}

fn list_durations(durations: &[Nanos]) -> String {
    let mut shown: Vec<_> =
        durations.iter().take(MAX_DURATIONS_SHOWN).map(|&nanos| units::time(nanos)).collect();
    if durations.len() > MAX_DURATIONS_SHOWN {
        shown.push("...".to_owned());
    }
    shown.join(", ")
}
