//! Writes the verdict as sentences of Markdown.

use funtrace_decoder::names::short_name;
use funtrace_decoder::trace::Nanos;

use super::compare::Change;
use super::explain::{Cause, Finding};
use super::probed::{Detail, Probed};
use super::waker::Wakeup;
use super::{OmittedFrames, Verdict};
use crate::digest::FramedTrace;
use crate::digest::frames::{FrameKind, Frames, MIN_EXCESS};
use crate::digest::markdown::{self, activity, listed, thread, time};
use crate::digest::threads::Activity;
use crate::digest::track::Track;
use crate::text::units::{count, counted};

/// In characters.
const MAX_PARAGRAPH: usize = 700;

pub fn paragraphs(
    framed: &FramedTrace,
    verdict: &Verdict,
    omitted: &OmittedFrames,
    noise: Nanos,
) -> Vec<String> {
    let frames = &framed.frames;
    let writer = VerdictWriter {
        frames,
        compared: verdict.compared,
        noise,
        has_threads: framed.tracks.len() > 1,
        has_states: framed.tracks.iter().any(Track::has_states),
    };
    let causes = verdict.causes.iter().enumerate();
    let mut text: Vec<String> =
        causes.map(|(position, cause)| writer.cause(cause, position == 0)).collect();
    let mut closing = Vec::new();
    let noisy = (omitted.noisy + omitted.paused) as u64;
    if text.is_empty() {
        text.push(verdict.notes.added_to(writer.no_cause(omitted)));
    } else if noisy > 0 {
        let others = counted(noisy, "other slow frame");
        closing.push(format!(
            "The delay in {others} is too small or too scattered to tell from noise."
        ));
    }
    text.extend(verdict.cut_by_exit.as_ref().map(|cause| writer.cause(cause, false)));
    if omitted.minor > 0 {
        let others = counted(omitted.minor as u64, "other slow frame");
        closing.push(format!("Not explained: {others} with under 1% of the slowest one's time."));
    }
    if omitted.other_causes > 0 {
        let others = counted(omitted.other_causes as u64, "more slow frame");
        closing.push(format!("`--frames` shows the causes of {others}."));
    }
    if omitted.unexamined > 0 {
        let slow = verdict.slow_frames as u64;
        let examined = slow - omitted.unexamined as u64;
        closing.push(format!(
            "Of {} slow frames, the slowest {} were examined.",
            count(slow),
            count(examined)
        ));
    }
    if !writer.has_states && verdict.causes.iter().any(has_unknown_state) {
        let lack = "The trace lacks thread states, so it cannot tell running from sleeping or waiting for a CPU.";
        if text[0].chars().count() + lack.len() < MAX_PARAGRAPH {
            text[0] += &format!(" {lack}");
        } else {
            closing.push(lack.to_owned());
        }
    }
    closing.extend(other_functions(framed));
    closing.extend(tail_call_warning(framed));
    if !closing.is_empty() {
        text.push(closing.join(" "));
    }
    text
}

/// Tells of the followed functions that the frames are not about.
fn other_functions(framed: &FramedTrace) -> Option<String> {
    let own = framed.frames.focus?;
    let others = framed.trace.focus.iter().filter(|focus| focus.function != own.function);
    let names: Vec<String> = others.map(|focus| code(&framed.trace[focus.function].name)).collect();
    (!names.is_empty()).then(|| {
        format!("`--frame` explains the slowest calls to {} too.", listed(names.into_iter()))
    })
}

fn has_unknown_state(cause: &Cause) -> bool {
    cause.probed.is_none()
        && cause.findings.iter().any(|finding| finding.state == Activity::Unknown)
}

/// Warns of a call that begins just as a frame ends and is longer than any frame. It may be a tail
/// call, whose time belongs to the frame.
fn tail_call_warning(framed: &FramedTrace) -> Option<String> {
    const MAX_GAP: Nanos = Nanos(100);
    let frames = &framed.frames;
    let followers = frames.all.iter().filter_map(|frame| {
        let (before, after) = framed.trace.threads[frame.track].calls.split_at(frame.call? + 1);
        let next = after.iter().find(|call| call.start >= frame.range.end)?;
        (next.start - frame.range.end < MAX_GAP && next.depth() == before.last()?.depth())
            .then_some(next)
    });
    let longest = followers
        .max_by_key(|call| call.duration())
        .filter(|call| call.duration() > frames.percentiles.max)?;
    Some(format!(
        "{} began as one of these calls ended, and took {}. If that is a tail call, compile with \
         `-fno-optimize-sibling-calls` to count it in.",
        code(&framed.trace[longest.function].name),
        time(longest.duration().0)
    ))
}

struct VerdictWriter<'a> {
    frames: &'a Frames,
    compared: bool,
    noise: Nanos,
    has_threads: bool,
    has_states: bool,
}

impl VerdictWriter<'_> {
    fn noun(&self) -> &'static str {
        match self.frames.kind {
            FrameKind::Calls => "call",
            FrameKind::Presents => "frame",
            FrameKind::Rounds => "round",
        }
    }

    fn no_cause(&self, omitted: &OmittedFrames) -> String {
        let frames = self.frames;
        let all =
            counted(frames.focus.map_or(frames.all.len() as u64, |all| all.calls), self.noun());
        let of = frames
            .function
            .as_ref()
            .map_or(String::new(), |function| format!(" of {}", code(function)));
        let max = time(frames.percentiles.max.0);
        let typical = time(frames.typical.0);
        let excess = frames.percentiles.max - frames.typical;
        let reason = match omitted {
            OmittedFrames { paused: 1.., .. } => {
                "but the delays fall in scattered places, as when a thread is interrupted or loses its CPU"
            }
            OmittedFrames { noisy: 0, .. } if (frames.typical..MIN_EXCESS).contains(&excess) => {
                "a difference too small to explain"
            }
            OmittedFrames { noisy: 0, .. } => "which is within their usual spread",
            OmittedFrames { before_culling: 1.., .. } => {
                "a delay small enough to be noise, or the cost of hooks that were culled later"
            }
            _ => {
                "doing the same work; interrupts, the scheduler and cold caches cause delays of that size"
            }
        };
        format!(
            "No cause stands out. The slowest of {all}{of} took {max} against a typical {typical}, {reason}."
        )
    }

    fn is_cut_by_exit(&self, cause: &Cause) -> bool {
        self.frames.cut_by_exit.is_some_and(|frame| frame.number == cause.frame)
    }

    /// What was slow, and how slow.
    fn opening(&self, cause: &Cause, is_first: bool) -> String {
        let frames = self.frames;
        let subject = match &frames.function {
            _ if frames.kind == FrameKind::Rounds => "A round of the event loop".to_owned(),
            Some(function) if is_first => code(function),
            _ => format!("Frame {}", cause.frame),
        };
        let verb = match cause.cut {
            true if frames.is_incident => "is not over after",
            true if self.is_cut_by_exit(cause) => {
                "was still running when the program exited, after"
            }
            true => "took at least",
            false => "took",
        };
        format!("{subject} {verb} {}", time(cause.time_ns))
    }

    /// The cause comes first. If the paragraph is too long, its last sentences go, and then detail.
    fn cause(&self, cause: &Cause, is_first: bool) -> String {
        let frames = self.frames;
        let mut opening = self.opening(cause, is_first);
        if is_first && (self.compared || frames.focus.is_some()) {
            opening += &format!(" against a typical {}", time(frames.typical.0));
        }
        let paragraph = |sentences: &[String]| cause.notes.added_to(sentences.join(" "));
        let fits = |sentences: &[String]| paragraph(sentences).chars().count() <= MAX_PARAGRAPH;
        let mut sentences = Vec::new();
        for detail in Detail::LEVELS {
            sentences = self.explanation(cause, detail);
            match sentences.first_mut() {
                Some(first) => *first = format!("{opening}; {first}"),
                None => sentences.push(format!("{opening}.")),
            }
            if fits(&sentences[..sentences.len().min(2)]) {
                break;
            }
        }
        sentences.extend(self.remarks(cause, is_first));
        while sentences.len() > 1 && !fits(&sentences) {
            sentences.pop();
        }
        paragraph(&sentences)
    }

    /// The first sentence lacks its beginning.
    fn explanation(&self, cause: &Cause, detail: Detail) -> Vec<String> {
        let function = self.frames.function.as_deref();
        let probed = cause.probed.as_ref();
        let mut sentences = Vec::new();
        if let Some(probed) = cause.leading_probe() {
            sentences.push(format!("{}.", probed.main_text(function, detail)));
            if cause.has_finding_behind_cpu_wait() {
                sentences.push(self.finding_sentence(cause, 0));
            }
        } else {
            for (position, finding) in cause.findings.iter().enumerate() {
                let is_cpu_wait = finding.change == Change::WaitingForCpu;
                if position > 0 && is_cpu_wait && probed.is_some_and(Probed::has_cpu_wait) {
                    continue;
                }
                sentences.push(self.finding_sentence(cause, position));
            }
            if let Some(probed) = probed.filter(|_| cause.probe_adds_detail()) {
                let text = format!("Samples show that, {}.", probed.main_text(function, detail));
                sentences.insert(sentences.len().min(1), text);
            }
        }
        if let Some(probed) = probed {
            sentences.extend(probed.lesser_texts(function, detail));
            sentences.extend(probed.missing_texts());
        }
        sentences
    }

    fn finding_sentence(&self, cause: &Cause, position: usize) -> String {
        let finding = &cause.findings[position];
        let opening = if position == 0 { "on" } else { "Meanwhile on" };
        let on =
            finding.thread.as_ref().map(|other| format!("{opening} thread {}, ", thread(other)));
        let is_same_place =
            |first: &Finding| !first.path.is_empty() && finding.path.starts_with(&first.path);
        let is_same_place = cause.findings[..position].last().is_some_and(is_same_place);
        format!("{}{}.", on.unwrap_or_default(), self.finding(finding, is_same_place))
    }

    fn remarks(&self, cause: &Cause, is_first: bool) -> Vec<String> {
        let frames = self.frames;
        let mut remarks = Vec::new();
        let excess = Nanos(cause.time_ns) - frames.typical;
        let unexplained = if cause.leading_probe().is_some() { 0 } else { cause.unexplained_ns };
        if self.compared && unexplained > excess.0 / 10 {
            remarks.push(format!(
                "The other {} of the excess is unexplained.",
                time(cause.unexplained_ns)
            ));
        } else if !self.compared && unexplained > cause.time_ns / 10 {
            remarks.push(format!("The other {} is in smaller parts.", time(cause.unexplained_ns)));
        }
        if cause.cut && !frames.is_incident && !self.is_cut_by_exit(cause) {
            remarks.push("The trace holds only a part of this call.".to_owned());
        }
        if self.has_states && has_unknown_state(cause) {
            remarks.push(format!("Thread states do not cover all of this {}.", self.noun()));
        }
        if cause.lost_ns > 0 {
            let sleep = match cause.asleep_while_lost_ns {
                asleep if asleep > cause.lost_ns / 10 => {
                    format!(", and the thread slept for {} of that", time(asleep))
                }
                _ => String::new(),
            };
            remarks.push(format!(
                "The calls in {} of it were overwritten{sleep}.",
                time(cause.lost_ns)
            ));
        }
        if cause.calls_since_culled > 0 {
            let calls = counted(cause.calls_since_culled, "call");
            remarks.push(format!(
                "It paid for tracing {calls} of functions that a typical {} has culled.",
                self.noun()
            ));
        }
        match frames.focus {
            _ if self.compared => {}
            Some(_) if excess < self.noise && !frames.is_incident => remarks.push(
                "That is where the time went, not why: an interrupt or a cold cache can cause a delay of this size."
                    .to_owned(),
            ),
            Some(_) => {}
            None => remarks.push(format!("There is no typical {} to compare it with.", self.noun())),
        }
        if frames.is_incident {
            remarks.extend(
                self.has_threads.then(|| {
                    format!("The {} ran on thread {}.", self.noun(), thread(&cause.thread))
                }),
            );
        } else if is_first && frames.function.is_some() && frames.all.len() > 1 {
            let on = if self.has_threads {
                format!(", on thread {}", thread(&cause.thread))
            } else {
                String::new()
            };
            remarks.push(format!("This is frame {}{on}.", cause.frame));
        }
        match &cause.similar_frames[..] {
            [] => {}
            [one] => remarks.push(format!("Frame {one} is slow in the same way.")),
            many => remarks.push(format!(
                "Frames {} are slow in the same way.",
                listed(many.iter().map(i64::to_string))
            )),
        }
        remarks
    }

    fn finding(&self, finding: &Finding, is_same_place: bool) -> String {
        let amount = time(finding.time_ns);
        let noun = self.noun();
        let state = state_phrase(finding);
        let place = match (&finding.path[..], &self.frames.function) {
            ([], Some(function)) => code(function),
            ([], None) => format!("the {noun}"),
            (calls, _) => path(calls),
        };
        let own_place = if finding.path.is_empty() && self.frames.function.is_none() {
            let is_round = self.frames.kind == FrameKind::Rounds;
            if is_round { "between the traced calls" } else { "outside any recorded slice" }
                .to_owned()
        } else {
            format!("in {place} itself")
        };
        let mut text = match &finding.change {
            Change::RareCall { calls, typical_calls, typical_calls_by_any_path: by_any_path } => {
                let how_often = match (*typical_calls > 0.0, *by_any_path >= 0.5) {
                    (_, false) if *by_any_path == 0.0 => "never enters",
                    (_, false) => "seldom enters",
                    (false, true) => "never reaches by this path",
                    (true, true) => "seldom reaches by this path",
                };
                format!(
                    "{amount} was in {place}{}{state}, which a typical {noun} {how_often}",
                    call_count_phrase(*calls)
                )
            }
            Change::MoreCalls { callee, calls, typical_calls } => {
                let of =
                    callee.as_ref().map_or(String::new(), |callee| format!(" of {}", code(callee)));
                let calls = count(*calls);
                let typical = mean_count(*typical_calls);
                format!(
                    "{amount} more was in {place}{state}, which made more calls{of}: {calls} against a typical {typical}"
                )
            }
            Change::SlowerCalls { .. } if finding.path.is_empty() => {
                format!("{amount} more was {own_place}{state}")
            }
            &Change::SlowerCalls { calls, typical_calls, mean_ns, typical_mean_ns, longest_ns } => {
                let usual = time(typical_mean_ns);
                let mean = time(mean_ns);
                let how = match calls {
                    1 => format!("one slower call, where a typical one takes {usual}"),
                    _ if longest_ns > finding.time_ns / 4 * 3 && calls > 2 => {
                        format!(
                            "one slower call among {}, where a typical one takes {usual}",
                            count(calls)
                        )
                    }
                    _ => format!(
                        "slower calls, {} averaging {mean} against a typical {} averaging {usual}",
                        count(calls),
                        mean_count(typical_calls)
                    ),
                };
                format!("{amount} more was {own_place}{state}: {how}")
            }
            Change::SlowerThroughout { calls, typical_calls } => format!(
                "{amount} more was spread over {place}{state}: {} against a typical {}, and none stands out",
                counted(*calls, "call"),
                mean_count(*typical_calls)
            ),
            Change::WaitingForCpu => {
                let during = if finding.path.is_empty() {
                    String::new()
                } else if is_same_place {
                    " there".to_owned()
                } else {
                    format!(" during {place}")
                };
                let preemptor = finding
                    .preempted_by
                    .as_ref()
                    .map(|preemptor| format!(", preempted by {}", thread(preemptor)));
                format!(
                    "{amount} was spent waiting for a CPU{during}{}",
                    preemptor.unwrap_or_default()
                )
            }
            Change::Time { calls } => {
                format!("{amount} was in {place}{}{state}", call_count_phrase(*calls))
            }
            Change::OwnTime => format!("{amount} was {own_place}{state}"),
        };
        if let Some(spot) = &finding.hot_spot {
            text += &format!(
                ". Of that, {} was in {}{}",
                time(spot.time_ns),
                code(&spot.name),
                call_count_phrase(spot.calls)
            );
        }
        text + &finding.woken_by.as_ref().map(wakeup_sentence).unwrap_or_default()
    }
}

fn state_phrase(finding: &Finding) -> String {
    let blocked = finding.blocked_ns;
    let rest = finding.time_ns - blocked;
    match finding.state {
        Activity::Unknown => String::new(),
        state if blocked.min(rest) < finding.time_ns / 5 => format!(", {}", activity(state)),
        Activity::Running => {
            format!(", running for {} and asleep for {}", time(rest), time(blocked))
        }
        state => format!(", {} for {} of it", activity(state), time(blocked)),
    }
}

fn wakeup_sentence(wakeup: &Wakeup) -> String {
    let innermost = |calls: &[String]| path(&calls[calls.len().saturating_sub(3)..]);
    match wakeup {
        Wakeup::Interrupt => ". A timer or a device woke it".to_owned(),
        Wakeup::Thread { thread: waker, path } if path.is_empty() => {
            format!(". Thread {} woke it", thread(waker))
        }
        Wakeup::Thread { thread: waker, path } => {
            format!(". Thread {} woke it, and had been in {}", thread(waker), innermost(path))
        }
        Wakeup::Coincidence { thread: other, path, before_ns } => format!(
            ". The trace has no waker, but the sleep ended {} after thread {} left {}",
            time(*before_ns),
            thread(other),
            innermost(path)
        ),
    }
}

/// A C++ or Rust function is named without its parameters, template arguments and outer scopes.
fn code(name: &str) -> String {
    // The brackets of a slice named `<module>` or `Draw (shadows)` say what it is.
    let needs_brackets = (name.starts_with('<') || name.contains(" (")) && !name.contains("::");
    if needs_brackets { markdown::code(name) } else { markdown::code(&short_name(name)) }
}

pub fn path(calls: &[String]) -> String {
    let steps: Vec<String> = match calls {
        [first, _, _, .., caller, last] => {
            vec![code(first), "…".to_owned(), code(caller), code(last)]
        }
        _ => calls.iter().map(|call| code(call)).collect(),
    };
    steps.join(" → ")
}

fn call_count_phrase(calls: u64) -> String {
    if calls > 1 { format!(" ({})", counted(calls, "call")) } else { String::new() }
}

fn mean_count(mean: f64) -> String {
    if mean >= 10.0 {
        count(mean.round() as u64)
    } else {
        ((mean * 10.0).round() / 10.0).to_string()
    }
}
