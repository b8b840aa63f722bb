//! Collapsed stacks: `main;parse;read 42`.

use funtrace_decoder::trace::Nanos;

use super::monitor::REPORT_EVERY;
use super::{KNOWN_FORMATS, Problem, Stream, quoted};
use crate::profile::{Frame, FrameId, NodeId, Thread, slot, split_location};
use crate::{Cost, CostEvent, Profile};

pub fn read(mut stream: Stream) -> Result<Profile, Problem> {
    let mut stacks = Stacks::default();
    let event = stacks.profile.add_event(CostEvent::SAMPLES);
    let monitor = stream.monitor();
    let mut stack_count = 0;
    let mut samples = Cost::ZERO;
    while let Some(line) = stream.next_line()? {
        if line.is_empty() || is_comment(line) {
            continue;
        }
        let Some((stack, cost)) = split_count(line) else {
            let line = quoted(line);
            return Err(stream.malformed_line(match stack_count {
                0 => format!("{line} is not the start of {KNOWN_FORMATS}"),
                _ => format!("expected a stack and a count that is not negative, found {line}"),
            }));
        };
        let node = stacks.add(stack);
        stacks.profile.add_cost(node, event, cost);
        stack_count += 1;
        samples += cost;
        if stack_count % REPORT_EVERY == 0 {
            monitor.report(samples.to_u64(), Nanos(0), || stacks.profile.clone())?;
        }
    }
    monitor.set_samples(samples.to_u64(), Nanos(0));
    Ok(stacks.profile)
}

/// Whether the first line that is not a comment is a stack and its count.
pub fn starts_with_stack(head: &[u8]) -> bool {
    let mut lines = head.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
    lines.find(|line| !line.is_empty() && !is_comment(line)).and_then(split_count).is_some()
}

/// A stack may start with `#` too, as a JavaScript private method does.
fn is_comment(line: &[u8]) -> bool {
    let is_stack =
        || line[1..].first().is_some_and(u8::is_ascii_alphabetic) && line.contains(&b';');
    line.starts_with(b"#") && !(is_stack() && split_count(line).is_some())
}

/// Splits a line into its stack and the count after its last space or tab.
pub fn split_count(line: &[u8]) -> Option<(&[u8], Cost)> {
    let count_start = line.iter().rposition(u8::is_ascii_whitespace).map_or(0, |space| space + 1);
    let (stack, count) = line.split_at(count_start);
    Some((stack.trim_ascii_end(), Cost::parse(count).filter(|&cost| cost >= Cost::ZERO)?))
}

#[derive(Default)]
struct Stacks {
    profile: Profile,
    /// The frame of each function, indexed by the number of its name.
    frames: Vec<Option<FrameId>>,
    /// Stacks are usually sorted, so each shares most of its frames with the one before.
    previous: Vec<u8>,
    /// The previous stack's nodes, with where each one's name ends.
    path: Vec<(usize, NodeId)>,
}

impl Stacks {
    /// Adds the nodes of a stack, and returns the innermost one.
    fn add(&mut self, stack: &[u8]) -> NodeId {
        let thread = self
            .profile
            .threads()
            .next()
            .unwrap_or_else(|| self.profile.add_thread(Thread::default()));
        let shared = stack.iter().zip(&self.previous).take_while(|(new, old)| new == old).count();
        self.path.truncate(self.path.partition_point(|&(end, _)| end < shared));
        let from = self.path.last().map_or(0, |&(end, _)| end + 1);
        let mut start = from;
        let separators = memchr::memchr_iter(b';', &stack[from..]).map(|offset| from + offset);
        for end in separators.chain([stack.len()]) {
            // Empty names are skipped, but an empty stack still needs a node for its count.
            if end > start || (end == stack.len() && self.path.is_empty()) {
                let frame = self.frame(&stack[start..end]);
                let parent = self.path.last().map(|&(_, node)| node);
                self.path.push((end, self.profile.add_node(thread, parent, frame)));
            }
            start = end + 1;
        }
        stack.clone_into(&mut self.previous);
        self.path[self.path.len() - 1].1
    }

    fn frame(&mut self, name: &[u8]) -> FrameId {
        let profile = &mut self.profile;
        let function = profile.names.intern_bytes(name);
        *slot(&mut self.frames, function.0 as usize).get_or_insert_with(|| {
            let name = profile[function].to_owned();
            let (file, line) =
                split_location(&name).map_or(("", 0), |(_, file, line)| (file, line));
            let file = profile.names.intern(file);
            profile.add_frame(Frame {
                function,
                function_file: file,
                file,
                line,
                ..Frame::default()
            })
        })
    }
}
