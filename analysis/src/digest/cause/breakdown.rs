//! Where one thread's time went during a frame, or the mean of several, as a tree of call paths.

use std::ops::{AddAssign, Index, Sub};

use funtrace_decoder::trace::{Call, FunctionId, Nanos};
use rustc_hash::FxHashMap;

use crate::digest::FramedTrace;
use crate::digest::frames::{Frame, FrameKind};
use crate::digest::incident::is_within;
use crate::digest::time_range::TimeRange;
use crate::digest::track::{Wait, WaitKind};

pub const ROOT: usize = 0;

/// Nanoseconds and calls per frame, or the difference between two such amounts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Amount {
    /// It leaves out waits for a CPU, since the code that was running does not cause them.
    pub time: f64,
    /// The part of `time` spent asleep, or in a slice named as a wait.
    pub blocked: f64,
    pub calls: f64,
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Amount) {
        self.time += other.time;
        self.blocked += other.blocked;
        self.calls += other.calls;
    }
}

impl Sub for Amount {
    type Output = Amount;

    fn sub(self, other: Amount) -> Amount {
        Amount {
            time: self.time - other.time,
            blocked: self.blocked - other.blocked,
            calls: self.calls - other.calls,
        }
    }
}

/// The calls of one function that were reached by one path. Direct recursion stays in one node.
#[derive(Default)]
pub struct Node<'a> {
    /// `None` for the root, which is the frame.
    pub function: Option<FunctionId>,
    pub parent: usize,
    pub children: Vec<usize>,
    /// In the function itself.
    pub own: Amount,
    /// In the function and its callees.
    pub total: Amount,
    pub longest_call: Nanos,
    /// The longest sleep in the function itself, clipped to the frame.
    pub longest_sleep: Option<(TimeRange, &'a WaitKind)>,
    /// The nanoseconds that the function itself waited for a CPU.
    pub cpu_wait: f64,
    /// Whether its name, or that of a caller, says that it waits.
    is_named_wait: bool,
}

pub struct Breakdown<'a> {
    /// A parent comes before its children.
    nodes: Vec<Node<'a>>,
    /// The child of each node for each function.
    paths: FxHashMap<(usize, FunctionId), usize>,
    /// Calls of the functions whose hooks were off in some frames. They count as their callers' time.
    pub culled_calls: f64,
}

impl<'a> Index<usize> for Breakdown<'a> {
    type Output = Node<'a>;

    fn index(&self, node: usize) -> &Node<'a> {
        &self.nodes[node]
    }
}

impl<'a> Breakdown<'a> {
    /// The mean of these frames. Each comes with the index of the track whose calls are added up.
    pub fn new(framed: &'a FramedTrace, frames: &[(&Frame, usize)]) -> Breakdown<'a> {
        let mut tree = Breakdown {
            nodes: vec![Node::default()],
            paths: FxHashMap::default(),
            culled_calls: 0.0,
        };
        for &(frame, index) in frames {
            let track = &framed.tracks[index];
            match frame.call {
                Some(call) => tree.add_frame(framed, frame, index, track.calls_under(call)),
                None if framed.frames.kind == FrameKind::Presents => {
                    tree.add_frame(framed, frame, index, track.calls_during(frame.range));
                }
                None => {
                    let is_within = |call: &&Call| is_within(call, frame.range, frame.is_cut);
                    tree.add_frame(
                        framed,
                        frame,
                        index,
                        track.calls_during(frame.range).filter(is_within),
                    );
                }
            }
        }
        let count = frames.len().max(1) as f64;
        tree.culled_calls /= count;
        for index in (0..tree.nodes.len()).rev() {
            let node = &mut tree.nodes[index];
            let Amount { time, blocked, calls } = node.own;
            let blocked = if node.is_named_wait { time } else { blocked };
            node.own =
                Amount { time: time / count, blocked: blocked / count, calls: calls / count };
            node.cpu_wait /= count;
            node.total += node.own;
            let parent = node.parent;
            let total = node.total;
            if index != ROOT {
                tree.nodes[parent].total += total;
            }
        }
        tree
    }

    fn add_frame(
        &mut self,
        framed: &'a FramedTrace,
        frame: &Frame,
        track: usize,
        calls: impl Iterator<Item = &'a Call>,
    ) {
        let track = &framed.tracks[track];
        let bounds = frame.range;
        let uses_named_waits = !track.has_states();
        let mut waits = track.waits_during(bounds).filter(|_| !uses_named_waits).peekable();
        let mut open: Vec<(usize, &Call)> = Vec::new();
        self.nodes[ROOT].own.time += bounds.length().0 as f64;
        for call in calls {
            // A thread logs nothing while it is off its CPU, so one call holds all of a wait.
            while let Some(wait) =
                waits.next_if(|wait| wait.range.clip(bounds).middle() < call.start)
            {
                self.add_wait(wait, bounds, &open);
            }
            while open.pop_if(|(_, open)| open.depth() >= call.depth()).is_some() {}
            if framed.is_culled[call.function.0 as usize] {
                self.culled_calls += 1.0;
                continue;
            }
            let parent = open.last().map_or(ROOT, |&(node, _)| node);
            let is_wait = uses_named_waits && framed.is_wait[call.function.0 as usize];
            let index = self.enter(parent, call.function, is_wait);
            let length = TimeRange::of(call).clip(bounds).length();
            self.nodes[parent].own.time -= length.0 as f64;
            let node = &mut self.nodes[index];
            node.own += Amount { time: length.0 as f64, blocked: 0.0, calls: 1.0 };
            node.longest_call = node.longest_call.max(length);
            open.push((index, call));
        }
        for wait in waits {
            self.add_wait(wait, bounds, &open);
        }
    }

    /// Finds or makes the node for `function` called from `parent`.
    fn enter(&mut self, parent: usize, function: FunctionId, is_wait: bool) -> usize {
        if self.nodes[parent].function == Some(function) {
            return parent;
        }
        *self.paths.entry((parent, function)).or_insert_with(|| {
            let index = self.nodes.len();
            let is_named_wait = is_wait || self.nodes[parent].is_named_wait;
            self.nodes[parent].children.push(index);
            self.nodes.push(Node {
                function: Some(function),
                parent,
                is_named_wait,
                ..Node::default()
            });
            index
        })
    }

    /// Charges a wait to the innermost of the `open` calls that was in progress at its middle.
    fn add_wait(&mut self, wait: &'a Wait, bounds: TimeRange, open: &[(usize, &Call)]) {
        let range = wait.range.clip(bounds);
        let waiter = open.iter().rfind(|(_, call)| call.end > range.middle());
        let range = waiter.map_or(range, |(_, call)| range.clip(TimeRange::of(call)));
        let node = &mut self.nodes[waiter.map_or(ROOT, |&(node, _)| node)];
        let length = range.length().0 as f64;
        if let WaitKind::Cpu { .. } = wait.kind {
            node.cpu_wait += length;
            node.own.time -= length;
        } else {
            node.own.blocked += length;
            if node.longest_sleep.is_none_or(|(longest, _)| longest.length() < range.length()) {
                node.longest_sleep = Some((range, &wait.kind));
            }
        }
    }

    pub fn nodes(&self) -> impl Iterator<Item = (usize, &Node<'a>)> {
        self.nodes.iter().enumerate()
    }

    pub fn child(&self, parent: usize, function: FunctionId) -> Option<usize> {
        self.paths.get(&(parent, function)).copied()
    }

    pub fn largest_child(&self, parent: usize) -> Option<usize> {
        let children = self[parent].children.iter().copied();
        children.max_by(|&a, &b| self[a].total.time.total_cmp(&self[b].total.time))
    }

    /// The functions from below the frame down to this node.
    pub fn path(&self, node: usize) -> Vec<FunctionId> {
        let outwards = std::iter::successors(Some(node), |&node| Some(self[node].parent));
        let mut path: Vec<FunctionId> = outwards.map_while(|node| self[node].function).collect();
        path.reverse();
        path
    }

    /// The longest sleep in or under a node.
    pub fn longest_sleep(&self, top: usize) -> Option<(TimeRange, &'a WaitKind)> {
        let mut pending = vec![top];
        let mut sleeps = Vec::new();
        while let Some(node) = pending.pop() {
            sleeps.extend(self[node].longest_sleep);
            pending.extend(&self[node].children);
        }
        sleeps.into_iter().max_by_key(|(range, _)| range.length())
    }

    /// The calls of a function, summed over all the paths that reach it.
    pub fn calls_of(&self, function: Option<FunctionId>) -> f64 {
        self.nodes.iter().filter(|node| node.function == function).map(|node| node.own.calls).sum()
    }

    pub fn cpu_wait(&self) -> f64 {
        self.nodes.iter().map(|node| node.cpu_wait).sum()
    }
}
