//! Why the slow frames were slow.
//!
//! `breakdown` turns a frame into a tree of call paths, and `compare` finds where a slow frame's
//! tree differs from the typical one. `explain` adds the thread's state to each difference and
//! drops what noise would explain. `probed` finds the cause in what was seen from outside, `headline`
//! decides which of the two comes first, and `sentences` writes the result.

mod breakdown;
mod compare;
mod explain;
mod headline;
mod key;
mod pauses;
mod probed;
mod sentences;
mod waker;

use std::mem::discriminant;

use serde::Serialize;

use super::FramedTrace;
use super::context::FrameNotes;
use super::frames::FrameKind;
use super::incident::{crash_notes, crash_paragraph};
use compare::Change;
use explain::{Cause, Explainer};
pub(super) use key::{cause_key, stable_name};
pub(super) use sentences::path as call_path;

/// At most this many of the slow frames are examined, unless more are to be listed.
const MAX_EXAMINED: usize = 200;

/// The causes of the slow frames.
#[derive(Debug, Serialize)]
pub struct Verdict {
    /// Paragraphs of Markdown.
    pub text: Vec<String>,
    /// Those of the frame that the first paragraph is about.
    pub notes: FrameNotes,
    pub slow_frames: usize,
    /// Whether the trace has typical frames. If not, findings say where the time went.
    pub compared: bool,
    /// For each different cause, the slowest frame that has it.
    pub causes: Vec<Cause>,
    /// A slow call that was still running at a clean exit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cut_by_exit: Option<Cause>,
}

/// The numbers of slow frames that no cause in the verdict accounts for.
#[derive(Default)]
struct OmittedFrames {
    /// Noise would explain their delay.
    noisy: usize,
    /// Those of the noisy frames that ran before their hooks were culled.
    before_culling: usize,
    /// The machine paused them, at scattered places.
    paused: usize,
    /// They are tiny beside the slowest.
    minor: usize,
    /// Their causes did not fit in the list.
    other_causes: usize,
    unexamined: usize,
}

impl Verdict {
    pub(super) fn new(framed: &FramedTrace, max_causes: usize) -> Verdict {
        let frames = &framed.frames;
        let explainer = Explainer::new(framed);
        let slow_frames = frames.all.iter().filter(|frame| frame.length() >= frames.slow).count();
        let compared = explainer.has_typical_frame();
        let examined = match slow_frames {
            // With nothing to compare it with, the slowest frame is described even if it is not slow.
            0 if !compared && frames.focus.is_none() => 1,
            _ => slow_frames.min(MAX_EXAMINED.max(max_causes)),
        };
        let mut explained: Vec<Cause> =
            frames.slowest(examined).into_iter().map(|frame| explainer.explain(frame)).collect();

        let mut omitted = OmittedFrames {
            unexamined: slow_frames.saturating_sub(examined),
            ..OmittedFrames::default()
        };
        if compared && frames.kind == FrameKind::Calls && !frames.is_incident {
            omitted.paused = pauses::remove_scattered(&mut explained);
        }
        let mut causes: Vec<Cause> = Vec::new();
        for cause in explained {
            if compared && cause.findings.is_empty() {
                omitted.noisy += 1;
                omitted.before_culling += usize::from(cause.calls_since_culled > 0);
            } else if let Some(known) = causes.iter_mut().find(|known| is_similar(known, &cause)) {
                known.similar_frames.push(cause.frame);
            } else if causes.first().is_some_and(|first| is_minor(&cause, first)) {
                omitted.minor += 1;
            } else if causes.len() < max_causes.max(1) {
                causes.push(cause);
            } else {
                omitted.other_causes += 1;
            }
        }
        let first = match causes.first() {
            Some(cause) => Some(cause.notes.clone()),
            None => frames.slowest(1).first().map(|frame| FrameNotes::of(framed.trace, frame)),
        };
        let notes = crash_notes(framed.trace).or(first).unwrap_or_default();
        let cut_by_exit = frames.cut_by_exit.map(|frame| explainer.explain(&frame));
        let cut_by_exit =
            cut_by_exit.filter(|cause| causes.first().is_none_or(|first| !is_minor(cause, first)));
        let mut verdict =
            Verdict { text: Vec::new(), notes, slow_frames, compared, causes, cut_by_exit };
        verdict.text = sentences::paragraphs(framed, &verdict, &omitted, explainer.noise());
        verdict.text.splice(..0, crash_paragraph(framed.trace));
        verdict
    }
}

/// Whether a frame is too short to deserve a paragraph under that of the slowest.
fn is_minor(cause: &Cause, slowest: &Cause) -> bool {
    const ALWAYS_NOTABLE_NS: u64 = 1_000_000;
    cause.time_ns < ALWAYS_NOTABLE_NS.min(slowest.time_ns / 100)
}

/// Whether the main findings of two frames are of the same kind, and in the same function.
fn is_similar(a: &Cause, b: &Cause) -> bool {
    if a.leading_probe().is_some() || b.leading_probe().is_some() {
        return a.key == b.key;
    }
    let main_finding = |cause: &Cause| {
        // A presenting thread may wait in the same place for different reasons, so a finding on
        // another thread says more.
        let on_other_thread = cause.findings.iter().find(|finding| finding.thread.is_some());
        let finding = on_other_thread.or(cause.findings.first())?;
        let function = match finding.change {
            Change::WaitingForCpu => None,
            _ => finding.path.last().cloned(),
        };
        let callee = match &finding.change {
            Change::MoreCalls { callee, .. } => callee.clone(),
            _ => None,
        };
        Some((discriminant(&finding.change), finding.state, function, callee))
    };
    main_finding(a) == main_finding(b)
}
