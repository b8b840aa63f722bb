//! The cause of one slow frame.

use std::cell::OnceCell;
use std::cmp::Reverse;

use funtrace_decoder::trace::Nanos;
use serde::Serialize;

use super::breakdown::{Breakdown, ROOT};
use super::compare::{Change, Difference, differences, hot_spot, largest_parts};
use super::probed::Probed;
use super::waker::{Wakeup, wakeup};
use crate::digest::FramedTrace;
use crate::digest::context::FrameNotes;
use crate::digest::frames::{Frame, FrameKind};
use crate::digest::threads::Activity;
use crate::digest::time_range::TimeRange;
use crate::digest::track::{ThreadName, WaitKind};
use crate::profile::IndexMap;

/// The typical frame is the mean of up to this many frames.
const MAX_TYPICAL_FRAMES: usize = 64;
const MAX_FINDINGS: usize = 3;
/// The hooks of one call cost less than this.
const HOOK_NANOS: f64 = 100.0;

/// Why one frame was slow.
#[derive(Debug, Serialize)]
pub struct Cause {
    pub frame: i64,
    pub thread: ThreadName,
    pub time_ns: u64,
    /// The trace holds only a part of the frame.
    pub cut: bool,
    pub notes: FrameNotes,
    /// Of the main finding, whether in the traced calls or in what was probed.
    pub kind: String,
    /// It is equal for frames that have the same cause.
    pub key: String,
    pub findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probed: Option<Probed>,
    pub unexplained_ns: u64,
    /// The part of the frame for which its thread's calls were overwritten.
    pub lost_ns: u64,
    /// How long the thread is known to have slept in that part.
    #[serde(skip)]
    pub asleep_while_lost_ns: u64,
    /// Calls whose hooks were on in this frame, and culled in the typical one.
    pub calls_since_culled: u64,
    /// The other slow frames whose first finding is the same.
    pub similar_frames: Vec<i64>,
}

/// One place where a frame spent its excess, and what the thread was doing there.
#[derive(Debug, Serialize)]
pub struct Finding {
    #[serde(flatten)]
    pub change: Change,
    /// The excess over the typical frame, if there is one.
    pub time_ns: u64,
    /// The calls from below the frame down to the place.
    pub path: Vec<String>,
    /// Set if the finding is on another thread than the frame's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<ThreadName>,
    /// The thread's state for the larger part of the time.
    pub state: Activity,
    /// The part of the time spent asleep or in named waits.
    pub blocked_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hot_spot: Option<HotSpot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub woken_by: Option<Wakeup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preempted_by: Option<ThreadName>,
    /// The fraction of the typical frame that is spent in this place.
    #[serde(skip)]
    pub typical_share: f64,
}

/// The callee that holds much of a finding's time.
#[derive(Debug, Serialize)]
pub struct HotSpot {
    pub name: String,
    pub calls: u64,
    pub time_ns: u64,
}

impl Finding {
    fn new(change: Change, time: f64, path: Vec<String>, state: Activity) -> Finding {
        Finding {
            change,
            time_ns: time.round() as u64,
            path,
            thread: None,
            state,
            blocked_ns: 0,
            hot_spot: None,
            woken_by: None,
            preempted_by: None,
            typical_share: 0.0,
        }
    }

    /// As in the JSON.
    pub fn kind(&self) -> String {
        let fields = serde_json::to_value(&self.change).unwrap_or_default();
        fields["kind"].as_str().unwrap_or_default().to_owned()
    }

    /// It is equal for findings that are of one kind, in one function.
    pub fn cause_key(&self) -> String {
        let function = match self.change {
            Change::WaitingForCpu => None,
            _ => self.path.last(),
        };
        format!("{} {:?} {}", self.kind(), self.state, function.map_or("", String::as_str))
    }

    pub fn is_blocked(&self) -> bool {
        self.blocked_ns > self.time_ns / 2
    }

    /// Whether the program did different work, and not just its usual work more slowly.
    pub fn is_different_work(&self) -> bool {
        self.is_blocked()
            || matches!(self.change, Change::RareCall { .. } | Change::MoreCalls { .. })
    }

    /// Whether the time is outside every slice. In a frame between presents, it then has no name.
    fn is_untraced(&self) -> bool {
        self.path.is_empty() && matches!(self.change, Change::SlowerCalls { .. } | Change::OwnTime)
    }
}

pub struct Explainer<'a> {
    framed: &'a FramedTrace<'a>,
    /// The frames whose mean is the typical frame.
    typical_frames: Vec<&'a Frame>,
    /// For frames between presents, one for each track. Frames that are calls are alike on any
    /// thread, so they all use the first.
    typical: Vec<OnceCell<Breakdown<'a>>>,
}

impl<'a> Explainer<'a> {
    pub fn new(framed: &'a FramedTrace<'a>) -> Explainer<'a> {
        let is_only_frame = framed.frames.all.len() == 1;
        let typical_frames = if is_only_frame {
            Vec::new()
        } else {
            framed.frames.typical_frames(MAX_TYPICAL_FRAMES)
        };
        Explainer {
            framed,
            typical_frames,
            typical: framed.tracks.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn has_typical_frame(&self) -> bool {
        !self.typical_frames.is_empty()
    }

    /// Interrupts, cold caches and a shared core delay the same calls by up to this much.
    pub fn noise(&self) -> Nanos {
        Nanos(self.framed.frames.typical.0.saturating_mul(5).clamp(250_000, 2_000_000))
    }

    /// The typical frame, as seen on the track with this index.
    fn typical(&self, track: usize) -> Option<&Breakdown<'a>> {
        if !self.has_typical_frame() {
            return None;
        }
        let is_call = self.framed.frames.kind != FrameKind::Presents;
        let cached = &self.typical[if is_call { 0 } else { track }];
        Some(cached.get_or_init(|| {
            let with_track =
                |&frame: &&'a Frame| (frame, if is_call { frame.track } else { track });
            Breakdown::new(
                self.framed,
                &self.typical_frames.iter().map(with_track).collect::<Vec<_>>(),
            )
        }))
    }

    /// There are no findings if noise would explain the frame.
    pub fn explain(&self, frame: &Frame) -> Cause {
        let track = &self.framed.tracks[frame.track];
        let to_explain = if self.has_typical_frame() {
            frame.length() - self.framed.frames.typical
        } else {
            frame.length()
        };
        let (mut findings, calls_since_culled) = self.findings_on(frame, frame.track, to_explain);
        let mut explained = total(&findings);
        if self.framed.frames.kind == FrameKind::Presents
            && findings.first().is_none_or(|first| first.is_blocked() || first.is_untraced())
        {
            let elsewhere = self.work_elsewhere(frame, to_explain);
            if let Some(first) = elsewhere.first() {
                findings.retain(|finding| !finding.is_untraced());
                explained = total(&findings).max(first.time_ns);
            }
            findings.extend(elsewhere);
        }
        let gaps = track
            .thread
            .gaps
            .iter()
            .map(|&(from, to)| to.min(frame.range.end) - from.max(frame.range.start));
        let mut cause = Cause {
            frame: frame.number,
            thread: track.name(),
            time_ns: (frame.length() + frame.unseen).0,
            cut: frame.is_cut,
            notes: FrameNotes::of(self.framed.trace, frame),
            kind: String::new(),
            key: String::new(),
            findings,
            probed: Probed::of(self.framed, frame),
            unexplained_ns: to_explain.0.saturating_sub(explained),
            lost_ns: gaps.fold(frame.unseen, |lost, gap| lost + gap).0,
            asleep_while_lost_ns: self.asleep_before(frame).0,
            calls_since_culled,
            similar_frames: Vec::new(),
        };
        cause.classify();
        cause
    }

    /// How long the thread slept in the part of the frame whose calls were overwritten.
    fn asleep_before(&self, frame: &Frame) -> Nanos {
        let unseen = TimeRange { start: frame.range.start - frame.unseen, end: frame.range.start };
        let waits = self.framed.tracks[frame.track].waits_during(unseen);
        let sleeps = waits.filter(|wait| matches!(wait.kind, WaitKind::Asleep { .. }));
        sleeps.fold(Nanos(0), |sum, sleep| sum + sleep.range.clip(unseen).length())
    }

    /// What the other threads did more of while the presenting thread waited.
    fn work_elsewhere(&self, frame: &Frame, to_explain: Nanos) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, track) in
            self.framed.tracks.iter().enumerate().filter(|&(index, _)| index != frame.track)
        {
            let (found, _) = self.findings_on(frame, index, to_explain);
            let work =
                found.into_iter().filter(|finding| !finding.is_blocked() && !finding.is_untraced());
            findings.extend(work.map(|finding| Finding { thread: Some(track.name()), ..finding }));
        }
        // A thread that is always busy makes more calls in any longer frame, so that counts half.
        findings.sort_by_key(|finding| match finding.change {
            Change::MoreCalls { .. } => Reverse(finding.time_ns / 2),
            _ => Reverse(finding.time_ns),
        });
        findings.truncate(MAX_FINDINGS);
        findings
    }

    /// The findings on one track, and the number of its calls that are culled in the typical frame.
    fn findings_on(&self, frame: &Frame, track: usize, to_explain: Nanos) -> (Vec<Finding>, u64) {
        let slow = Breakdown::new(self.framed, &[(frame, track)]);
        let typical = self.typical(track);
        // If a round's start is overwritten, the calls that it ran in look like calls that it made.
        let has_true_paths =
            self.framed.frames.kind != FrameKind::Rounds || frame.unseen == Nanos(0);
        let found = match typical.filter(|_| has_true_paths) {
            Some(typical) => differences(self.framed, &slow, typical),
            None => largest_parts(&slow),
        };
        let mut findings: Vec<Finding> = found
            .into_iter()
            .map(|difference| self.describe(frame, track, &slow, difference))
            .collect();
        let mut cpu_wait = self.cpu_wait(frame, track, &slow, typical);
        let is_large = |finding: &Finding| finding.time_ns >= to_explain.0 / 10;

        let mut since_culled = 0.0;
        if let Some(typical) = typical {
            if typical.culled_calls < slow.culled_calls / 100.0 {
                since_culled = slow.culled_calls;
            }
            self.drop_noise(&mut findings, since_culled);
            cpu_wait =
                cpu_wait.filter(|wait| wait.time_ns >= self.noise().0 || !findings.is_empty());
        }
        // The longer a call runs the more it is preempted, which must not hide the call.
        let is_slow_anyway = total(&findings) >= self.noise().max(self.framed.frames.slow).0;
        let cpu_wait = cpu_wait.filter(is_large);
        findings.retain(|finding| cpu_wait.is_none() || is_slow_anyway || is_large(finding));
        findings.sort_by_key(|finding| Reverse(finding.time_ns));
        findings.truncate(MAX_FINDINGS);
        if let Some(wait) = cpu_wait {
            let comes_first = !is_slow_anyway && wait.time_ns > total(&findings);
            findings.insert(if comes_first { 0 } else { findings.len() }, wait);
        }
        (findings, since_culled as u64)
    }

    /// Drops the findings of slower work if noise would explain them.
    fn drop_noise(&self, findings: &mut Vec<Finding>, calls_since_culled: f64) {
        let frames = &self.framed.frames;
        let different_work = total(findings.iter().filter(|finding| finding.is_different_work()));
        let noise = self.noise().0 + (calls_since_culled * HOOK_NANOS) as u64;
        if total(findings.iter().filter(|finding| !finding.is_different_work())) < noise {
            // A request that is a little larger than usual and then meets an interrupt is noise too.
            let explains_the_delay = different_work >= (frames.slow - frames.typical).0 / 3 * 2;
            findings.retain(|finding| finding.is_different_work() && explains_the_delay);
        }
    }

    fn describe(
        &self,
        frame: &Frame,
        index: usize,
        slow: &Breakdown,
        difference: Difference,
    ) -> Finding {
        let framed = self.framed;
        let track = &framed.tracks[index];
        let is_watched =
            track.watched.overlap(frame.range).0 as f64 >= 0.9 * frame.length().0 as f64;
        let state = if is_watched { Activity::Running } else { Activity::Unknown };
        let is_own = matches!(difference.change, Change::SlowerCalls { .. } | Change::OwnTime);
        let is_whole_call =
            matches!(difference.change, Change::RareCall { .. } | Change::Time { .. });
        let mut finding = Finding::new(
            difference.change,
            difference.excess.time,
            self.path(slow, difference.node),
            state,
        );
        finding.typical_share = difference.typical_time / framed.frames.typical.0.max(1) as f64;
        finding.blocked_ns = (difference.excess.blocked.round() as u64).min(finding.time_ns);
        if is_whole_call
            && let Some(node) = hot_spot(slow, difference.node)
            && let Some(function) = slow[node].function
        {
            finding.hot_spot = Some(HotSpot {
                name: framed.name(function),
                calls: slow[node].own.calls as u64,
                time_ns: slow[node].total.time as u64,
            });
        }
        if finding.is_blocked() {
            let sleep = if is_own {
                slow[difference.node].longest_sleep
            } else {
                slow.longest_sleep(difference.node)
            };
            finding.state = sleep.map_or(Activity::Waiting, |(_, kind)| kind.into());
            // The waker of one sleep among many says nothing of the rest.
            let main_sleep = sleep.filter(|(range, _)| range.length().0 >= finding.blocked_ns / 4);
            finding.woken_by =
                main_sleep.and_then(|(range, kind)| wakeup(framed, index, range, kind));
        }
        finding
    }

    /// The finding that the thread waited for a CPU for longer than is typical, if it did.
    fn cpu_wait(
        &self,
        frame: &Frame,
        track: usize,
        slow: &Breakdown,
        typical: Option<&Breakdown>,
    ) -> Option<Finding> {
        let total_wait = slow.cpu_wait();
        let excess = total_wait - typical.map_or(0.0, Breakdown::cpu_wait);
        if excess <= 0.0 {
            return None;
        }
        let place = slow
            .nodes()
            .find(|(_, node)| node.cpu_wait > total_wait / 2.0)
            .map_or(ROOT, |(index, _)| index);
        let mut preemptors: IndexMap<ThreadName, u64> = IndexMap::default();
        for wait in self.framed.tracks[track].waits_during(frame.range) {
            // A helper of ours that takes the CPU for a moment is not what keeps it.
            if let WaitKind::Cpu { preempted_by: Some(task) } = &wait.kind
                && task.name.split('-').next() != Some("funtrace")
            {
                *preemptors.entry(task.into()).or_default() +=
                    wait.range.clip(frame.range).length().0;
            }
        }
        let preemptor = preemptors
            .into_iter()
            .max_by_key(|&(_, time)| time)
            .filter(|&(_, time)| time as f64 >= total_wait / 3.0);
        let finding = Finding::new(
            Change::WaitingForCpu,
            excess,
            self.path(slow, place),
            Activity::WaitingForCpu,
        );
        Some(Finding { preempted_by: preemptor.map(|(thread, _)| thread), ..finding })
    }

    fn path(&self, tree: &Breakdown, node: usize) -> Vec<String> {
        tree.path(node).into_iter().map(|function| self.framed.name(function)).collect()
    }
}

fn total<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> u64 {
    findings.into_iter().fold(0, |sum, finding| sum.saturating_add(finding.time_ns))
}
