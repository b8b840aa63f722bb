//! The frame that a digest's first paragraph is about, which stands for its trace among many.

use funtrace_decoder::trace::Nanos;

use super::FramedTrace;
use super::cause::{Verdict, cause_key};

#[derive(Debug, Default)]
pub struct MainFrame {
    pub track: usize,
    pub end: Nanos,
    pub duration: Nanos,
    pub cause_key: String,
}

impl MainFrame {
    pub fn of(framed: &FramedTrace, verdict: &Verdict) -> MainFrame {
        let frames = &framed.frames;
        let cause = verdict.causes.first();
        let explained =
            cause.and_then(|cause| frames.all.iter().find(|frame| frame.number == cause.frame));
        let frame = explained.or_else(|| frames.slowest(1).pop());
        frame.map_or_else(MainFrame::default, |frame| MainFrame {
            track: frame.track,
            end: frame.range.end,
            duration: frame.length() + frame.unseen,
            cause_key: cause_key(framed, frame, cause),
        })
    }
}
