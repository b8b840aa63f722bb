//! The key that incidents with one cause share, such as `serve: waiting in save → write_all`.
//!
//! It names what was slow, whether the thread ran or waited, and where. It must be the same for any
//! host, build or moment, so it has no ids, addresses, paths or lines. Only some incidents of a cause
//! are probed, so it takes from probing only what the traced calls cannot tell.

use funtrace_decoder::names::bare_name;
use funtrace_decoder::trace::{Call, FunctionId, Nanos};

use super::compare::Change;
use super::explain::{Cause, Finding};
use super::probed::Doing;
use crate::digest::frames::{Frame, FrameKind};
use crate::digest::incident::is_within;
use crate::digest::threads::Activity;
use crate::digest::{FramedTrace, track};

/// The innermost function is often a wrapper that many causes go through, so its caller is named too.
const FUNCTIONS_IN_A_KEY: usize = 2;
/// A call is long if it holds this share of the frame's excess.
const LONG_SHARE: f64 = 2.0 / 3.0;
/// A call is brief if a long one is this many times as long.
const BRIEF_DIVISOR: u64 = 8;

/// The differences that thread states and probing can both see.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    Waiting,
    WaitingForCpu,
    Stopped,
    Unknown,
}

impl From<Activity> for State {
    fn from(activity: Activity) -> State {
        match activity {
            Activity::Running => State::Running,
            Activity::Asleep | Activity::Uninterruptible | Activity::Waiting => State::Waiting,
            Activity::WaitingForCpu => State::WaitingForCpu,
            Activity::Stopped => State::Stopped,
            Activity::Unknown => State::Unknown,
        }
    }
}

impl From<&Doing> for State {
    fn from(doing: &Doing) -> State {
        match doing {
            Doing::Stopped => State::Stopped,
            Doing::Unseen => State::Unknown,
            Doing::Spinning { .. } => State::Running,
            doing if doing.is_computing() => State::Running,
            doing if doing.is_cpu_wait() => State::WaitingForCpu,
            _ => State::Waiting,
        }
    }
}

/// `cause` is that of `frame`, if it has one.
pub fn cause_key(framed: &FramedTrace, frame: &Frame, cause: Option<&Cause>) -> String {
    let subject = match (framed.frames.kind, &framed.frames.function) {
        (FrameKind::Calls, Some(function)) => stable_name(function),
        // Which call of a stall is the longest can change while its cause does not.
        (FrameKind::Rounds, _) => "stall".to_owned(),
        _ => "frame".to_owned(),
    };
    let what = cause.map_or("unexplained".to_owned(), |cause| describe(framed, frame, cause));
    format!("{subject}: {what}")
}

/// A name without what changes from one build or instance of a template to the next.
pub fn stable_name(name: &str) -> String {
    let name = track::without_location(name);
    // Rust puts a method's type in angle brackets, which are no template arguments.
    if name.starts_with('<') { name.to_owned() } else { bare_name(name) }
}

fn describe(framed: &FramedTrace, frame: &Frame, cause: &Cause) -> String {
    let state = state_of(cause);
    let verb = match state {
        // These would have held up any function.
        State::WaitingForCpu => return "waiting for a CPU".to_owned(),
        State::Stopped => return "stopped".to_owned(),
        State::Running => "running",
        State::Waiting => "waiting",
        State::Unknown => "slow",
    };
    let place = place(framed, frame, cause, state);
    let innermost = innermost_functions(&place).join(" → ");
    match probed_wait(cause).filter(|_| state == State::Waiting) {
        Some(wait) if place.is_empty() => format!("waiting {wait}"),
        None if place.is_empty() => format!("{verb} in its own code"),
        // All of a server's waits may be inlined into one handler.
        Some(wait) if is_in_handler_itself(framed, frame, &place) => {
            format!("in {innermost}, waiting {wait}")
        }
        _ => format!("{verb} in {innermost}"),
    }
}

/// Every wait may go through several functions that are named for waiting, of which one is enough.
fn innermost_functions(place: &[String]) -> &[String] {
    let wrappers = place.iter().rev().take_while(|name| name.to_lowercase().contains("wait"));
    let place = &place[..place.len() - wrappers.count().saturating_sub(1)];
    &place[place.len().saturating_sub(FUNCTIONS_IN_A_KEY)..]
}

/// Such as "for a mutex".
fn probed_wait(cause: &Cause) -> Option<String> {
    match &cause.probed.as_ref()?.main().doing {
        Doing::Lock { variable: Some(variable), .. } => {
            Some(format!("for {}", stable_name(variable)))
        }
        Doing::Lock { lock, .. } => Some(format!("for a {}", lock.noun())),
        Doing::SystemCall { call, .. } => Some(format!("in {call}")),
        _ => None,
    }
}

/// Whether a stall's `place` is only the function that its loop calls in typical rounds too.
fn is_in_handler_itself(framed: &FramedTrace, frame: &Frame, place: &[String]) -> bool {
    let is_usual = |call: &&Call| is_often_brief(framed, call);
    framed.frames.kind == FrameKind::Rounds
        && place.len() == 1
        && long_calls(framed, frame).first().is_some_and(is_usual)
}

fn state_of(cause: &Cause) -> State {
    let traced = cause.findings.first().map_or(State::Unknown, |finding| finding.state.into());
    match &cause.probed {
        Some(probed) if traced == State::Unknown || cause.is_mostly_lost() => {
            State::from(&probed.main().doing)
        }
        _ => traced,
    }
}

/// The functions from below the frame down to the one that is to blame.
fn place(framed: &FramedTrace, frame: &Frame, cause: &Cause, state: State) -> Vec<String> {
    let long_calls = long_calls(framed, frame);
    let name_of = |call: &&Call| stable_name(&framed.trace[call.function].name);
    let long_names: Vec<String> = long_calls.iter().map(name_of).collect();
    let agrees = |path: &Vec<String>| long_names.last().is_none_or(|last| path.contains(last));
    let sampled = sampled_path(framed, cause, state);
    let traced = cause.findings.first().map(|finding| traced_path(framed, finding));
    let mut path = (sampled.filter(|path| cause.is_mostly_lost() || agrees(path)))
        .or(traced.filter(agrees))
        .unwrap_or_else(|| long_names.clone());

    let innermost_long = path.iter().rposition(|name| long_names.contains(name));
    let mut deeper = path.split_off(innermost_long.map_or(0, |position| position + 1));
    // An incident that was not probed would lack the inlined callers.
    let hooked = hooked_names(framed);
    path.retain(|name| hooked.contains(name));
    let long_call = long_calls.iter().rfind(|call| path.last() == Some(&name_of(call)));
    // A function that is always slow is the cause. One that is often brief may only lead to it.
    if long_call.is_none_or(|call| is_often_brief(framed, call)) {
        if state == State::Running {
            // How deep the samples agree differs from one incident to the next.
            deeper.truncate(1);
        }
        path.extend(deeper);
    }
    path.dedup();
    path
}

/// The calls of the user's functions that alone hold most of the frame's excess, the outermost first.
fn long_calls<'a>(framed: &FramedTrace<'a>, frame: &Frame) -> Vec<&'a Call> {
    let is_compared = frame.length() > framed.frames.typical && frame.unseen == Nanos(0);
    let excess = if is_compared { frame.length() - framed.frames.typical } else { frame.length() };
    let least = (excess.0 as f64 * LONG_SHARE).max(frame.length().0 as f64 / 2.0);
    let calls = &framed.tracks[frame.track].thread.calls;
    let later = &calls[frame.call.map_or(0, |own| own + 1)..];
    let is_long = |call: &&Call| {
        call.duration().0 as f64 > least
            && is_within(call, frame.range, frame.is_cut)
            && call.start < frame.range.end
            && framed.is_own(call.function, None)
    };
    later.iter().filter(is_long).collect()
}

/// The functions below the frame in which probing saw the thread in this state.
fn sampled_path(framed: &FramedTrace, cause: &Cause, state: State) -> Option<Vec<String>> {
    let parts = &cause.probed.as_ref()?.chain[0].parts;
    let part = parts.iter().find(|part| State::from(&part.doing) == state)?;
    let mut path: Vec<String> = part.place.path.iter().map(|name| stable_name(name)).collect();
    let frame_function = framed.frames.function.as_deref().map(stable_name);
    if let Some(own) = path.iter().position(|name| Some(name) == frame_function.as_ref()) {
        path.drain(..=own);
    }
    (!path.is_empty()).then_some(path)
}

fn traced_path(framed: &FramedTrace, finding: &Finding) -> Vec<String> {
    let callee = match &finding.change {
        Change::MoreCalls { callee, .. } => callee.as_ref(),
        _ => finding.hot_spot.as_ref().map(|spot| &spot.name),
    };
    let is_own_name = |name: &&String| {
        let position = framed.trace.functions.iter().position(|function| function.name == **name);
        position.is_some_and(|position| framed.is_own(FunctionId(position as u32), None))
    };
    finding.path.iter().chain(callee).filter(is_own_name).map(|name| stable_name(name)).collect()
}

/// The functions that have hooks, be they on or culled.
fn hooked_names(framed: &FramedTrace) -> Vec<String> {
    let functions = framed.trace.functions.iter().zip(&framed.is_hooked);
    let hooked = functions.filter(|&(_, &is_hooked)| is_hooked);
    hooked.map(|(function, _)| stable_name(&function.name)).collect()
}

fn is_often_brief(framed: &FramedTrace, long: &Call) -> bool {
    let is_brief = |call: &Call| {
        call.function == long.function
            && call.notes().is_empty()
            && call.duration().0 < long.duration().0 / BRIEF_DIVISOR
    };
    framed.trace.culled.iter().any(|culling| culling.function == long.function)
        || framed.trace.threads.iter().any(|thread| thread.calls.iter().any(is_brief))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reaches_past_the_wrappers_of_a_wait() {
        let innermost = |path: &str| {
            let place: Vec<String> = path.split(' ').map(str::to_owned).collect();
            innermost_functions(&place).join(" ")
        };
        assert_eq!(innermost("query lock_row WaitLatch WaitEvents"), "lock_row WaitLatch");
        assert_eq!(innermost("await_job save write_all"), "save write_all");
        assert_eq!(innermost("wait_a wait_b"), "wait_a");
    }
}
