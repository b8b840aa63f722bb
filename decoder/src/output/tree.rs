//! Indented text, a line for each call.

use std::io::{self, Write};
use std::ops::Range;

use super::blocks::{self, Block};
use super::labels::{micros, push_micros, when_and_where, words};
use super::{Naming, printable};
use crate::trace::{Call, Nanos, ProgramNote, Thread, Trace};

/// Deeper calls give their depth as a number, so that runaway recursion stays linear in size.
const MAX_INDENT: u32 = 512;
const INDENT_WIDTH: usize = 2;
/// More than this many go after the calls, which they would push off the screen.
const MAX_LEADING_CULLINGS: usize = 5;

pub fn write(trace: &Trace, naming: Naming, out: &mut dyn Write) -> io::Result<()> {
    let labels: Vec<String> =
        trace.functions.iter().map(|function| printable(&naming.label(function)).into()).collect();
    write_preamble(trace, &labels, out)?;

    let missing = if trace.keeps_only_slowest() { "calls not kept" } else { "events lost" };
    let notes: Vec<_> = trace.threads.iter().map(|thread| thread.notes_by_call(u32::MAX)).collect();
    let mut blocks = Vec::new();
    for (index, thread) in trace.threads.iter().enumerate() {
        let Thread { pid, tid, .. } = thread;
        let name = printable(&thread.name);
        blocks.push(Block::Text(format!("\nthread {tid} of process {pid}: {name}\n")));
        for note in notes[index].outside_calls() {
            let line = format!("  ... note at {} us: {note}", micros(note.time));
            blocks.push(Block::Text(format!("{}\n", printable(&line))));
        }
        let mut next = 0;
        for &(from, to) in &thread.gaps {
            let before = next + thread.calls[next..].partition_point(|call| call.start <= from);
            blocks.extend(Block::split(index, next..before));
            let from = micros(from);
            let to = micros(to);
            blocks.push(Block::Text(format!("  ... {missing} from {from} us to {to} us\n")));
            next = before;
        }
        blocks.extend(Block::split(index, next..thread.calls.len()));
    }
    let push_calls = |thread: usize, calls: Range<usize>, text: &mut Vec<u8>| {
        for (call, index) in trace.threads[thread].calls[calls.clone()].iter().zip(calls) {
            push_call(call, &labels[call.function.0 as usize], notes[thread].of(index), text);
        }
    };
    blocks::write(&blocks, push_calls, out)?;
    if trace.culled.len() > MAX_LEADING_CULLINGS {
        writeln!(out)?;
        write_cullings(trace, &labels, out)?;
    }
    Ok(())
}

fn write_preamble(trace: &Trace, labels: &[String], out: &mut dyn Write) -> io::Result<()> {
    for process in &trace.processes {
        writeln!(out, "process {}: {}", process.pid, printable(&process.name))?;
        if let Some(origin) = when_and_where(trace, process.pid, Nanos(0)) {
            writeln!(out, "time 0 is {}", printable(&origin))?;
        }
    }
    for warning in &trace.warnings {
        writeln!(out, "warning: {}", printable(warning))?;
    }
    match trace.culled.len() {
        ..=MAX_LEADING_CULLINGS => write_cullings(trace, labels, out)?,
        count => writeln!(out, "{count} cullings of functions are listed at the end")?,
    }
    for (function, count) in &trace.counts {
        writeln!(out, "counted {count}: {}", labels[function.0 as usize])?;
    }
    Ok(())
}

fn write_cullings(trace: &Trace, labels: &[String], out: &mut dyn Write) -> io::Result<()> {
    for culling in &trace.culled {
        let label = &labels[culling.function.0 as usize];
        let from = micros(culling.from);
        let until = culling.until.map(|end| format!(" to {} us", micros(end))).unwrap_or_default();
        writeln!(out, "culled in process {} from {from} us{until}: {label}", culling.pid)?;
    }
    Ok(())
}

fn push_call(call: &Call, label: &str, notes: &[&ProgramNote], text: &mut Vec<u8>) {
    text.resize(text.len() + INDENT_WIDTH * (1 + call.depth().min(MAX_INDENT) as usize), b' ');
    if call.depth() > MAX_INDENT {
        text.extend_from_slice(format!("[depth {}] ", call.depth()).as_bytes());
    }
    text.extend_from_slice(label.as_bytes());
    text.extend_from_slice(b"  ");
    push_micros(text, call.duration());
    text.extend_from_slice(b" us at ");
    push_micros(text, call.start);
    if !call.notes().is_empty() {
        text.extend_from_slice(format!("  [{}]", words(call.notes())).as_bytes());
    }
    for note in notes {
        text.extend_from_slice(format!("  {}", printable(&note.to_string())).as_bytes());
    }
    text.push(b'\n');
}
