//! Collapsed stacks for flame graph tools: `main;parse;next 1234`, in nanoseconds of self time.
//!
//! Some of those tools accept nothing else, not even a comment.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::{Naming, printable};
use crate::trace::{Nanos, Trace};

/// A stack, shared by all the calls that have the same chain of names.
#[derive(Default)]
struct Stack {
    /// The last name, as a position among the sorted names.
    name: usize,
    total: Nanos,
    in_callees: Nanos,
    children: Vec<usize>,
}

const ROOT: usize = 0;

pub fn write(trace: &Trace, naming: Naming, out: &mut dyn Write) -> io::Result<()> {
    let frames =
        trace.functions.iter().map(|function| printable(&naming.name(function)).replace(';', ":"));
    let frames: Vec<String> = frames.collect();
    let mut names: Vec<&String> = frames.iter().collect();
    names.sort_unstable();
    names.dedup();
    let position = |frame| names.partition_point(|&name| name < frame);
    let stacks = fold(trace, &frames.iter().map(position).collect::<Vec<_>>());

    let mut line = String::new();
    let mut pending: Vec<(usize, usize)> = Vec::new();
    pending.extend(stacks[ROOT].children.iter().rev().map(|&child| (child, 0)));
    while let Some((stack, callers_len)) = pending.pop() {
        let Stack { name, total, in_callees, children } = &stacks[stack];
        line.truncate(callers_len);
        line.push_str(names[*name]);
        if total > in_callees || children.is_empty() {
            writeln!(out, "{line} {}", (*total - *in_callees).0)?;
        }
        line.push(';');
        pending.extend(children.iter().rev().map(|&child| (child, line.len())));
    }
    Ok(())
}

/// Merges the calls of all threads into a tree of stacks, with siblings sorted by name.
fn fold(trace: &Trace, name_of_function: &[usize]) -> Vec<Stack> {
    let mut stacks = vec![Stack::default()];
    let mut by_parent_and_name = FxHashMap::default();
    let mut open = Vec::new();
    for call in trace.threads.iter().flat_map(|thread| &thread.calls) {
        open.truncate(call.depth() as usize);
        let parent = open.last().copied().unwrap_or(ROOT);
        let name = name_of_function[call.function.0 as usize];
        let stack = *by_parent_and_name.entry((parent, name)).or_insert_with(|| {
            stacks.push(Stack { name, ..Stack::default() });
            stacks.len() - 1
        });
        stacks[stack].total = stacks[stack].total + call.duration();
        stacks[parent].in_callees = stacks[parent].in_callees + call.duration();
        open.push(stack);
    }
    let mut links: Vec<_> = by_parent_and_name.into_iter().collect();
    links.sort_unstable();
    for ((parent, _), child) in links {
        stacks[parent].children.push(child);
    }
    stacks
}
