//! Chrome's trace event JSON, as Perfetto and vizviewer read it.

use std::io::{self, Write};
use std::ops::Range;

use super::blocks::{self, Block};
use super::kernel_events::KernelEvents;
use super::labels::{
    NOTE_ARGUMENT, json_string as quote, micros, note_arguments, push_decimals, push_micros,
    timeline_note,
};
use super::marks::{CATEGORY, Mark, marks};
use super::sources::Sources;
use super::{Naming, TIMELINE_LEVELS};
use crate::trace::{NoteValue, NotesByCall, ProgramNote, Thread, Trace};

/// The release of viztracer whose `file_info` we write.
const VIZTRACER_VERSION: &str = "1.1.1";

pub fn write(trace: &Trace, naming: Naming, out: &mut dyn Write) -> io::Result<()> {
    let labels: Vec<String> =
        trace.functions.iter().map(|function| quote(&naming.label(function))).collect();

    // Every thread has a name event, so each call can begin with a comma.
    let marks = marks(trace, naming);
    let others = name_events(trace).chain(marks.iter().enumerate().map(mark_events));
    write!(out, "{{\"traceEvents\":[\n{}", others.collect::<Vec<_>>().join(",\n"))?;

    let threads = trace.threads.iter().enumerate();
    let blocks: Vec<Block> =
        threads.flat_map(|(index, thread)| Block::split(index, 0..thread.calls.len())).collect();
    let notes: Vec<_> =
        trace.threads.iter().map(|thread| thread.notes_by_call(TIMELINE_LEVELS)).collect();
    blocks::write(
        &blocks,
        |thread, calls, text| {
            push_calls(&trace.threads[thread], calls, &labels, &notes[thread], text)
        },
        out,
    )?;

    write!(out, "\n],\n\"viztracer_metadata\":{{\"version\":\"{VIZTRACER_VERSION}\"}},\n")?;
    if !trace.schedule.events.is_empty() {
        writeln!(out, "\"systemTraceEvents\":{},", quote(&KernelEvents::new(trace).text()))?;
    }
    if !naming.as_written {
        // Our own reader then knows that the names end with locations that it may take off.
        writeln!(out, r#""otherData":{{"writer":"funtrace"}},"#)?;
    }
    writeln!(out, "\"file_info\":{}}}", file_info(trace, naming))
}

/// The sources of the called functions, as vizviewer's source panel takes them.
pub fn file_info(trace: &Trace, naming: Naming) -> String {
    let sources = Sources::read(trace);
    let files = sources.files.iter().map(|(path, text)| {
        format!("\n{}:[{},{}]", quote(path), quote(text), text.lines().count())
    });
    let mut functions: Vec<String> = sources
        .functions
        .iter()
        .map(|(function, source)| {
            format!(
                "\n{}:[{},{}]",
                quote(&naming.label(function)),
                quote(&source.file),
                source.line
            )
        })
        .collect();
    functions.sort_unstable();
    functions.dedup();
    let files = files.collect::<Vec<_>>().join(",");
    let functions = functions.join(",");
    format!("{{\"files\":{{{files}}},\n\"functions\":{{{functions}}}}}")
}

fn name_events(trace: &Trace) -> impl Iterator<Item = String> {
    let event = |kind: &str, pid: u64, tid: u64, name: &str| {
        let name = quote(name);
        format!(r#"{{"ph":"M","pid":{pid},"tid":{tid},"name":"{kind}","args":{{"name":{name}}}}}"#)
    };
    let processes = trace
        .processes
        .iter()
        .map(move |process| event("process_name", process.pid, process.pid, &process.name));
    processes.chain(
        trace
            .threads
            .iter()
            .map(move |thread| event("thread_name", thread.pid, thread.tid, &thread.name)),
    )
}

/// A mark with a duration goes on a track of its own, where it cannot upset the nesting of calls.
fn mark_events((id, mark): (usize, &Mark)) -> String {
    let pid = mark.pid.unwrap_or(0);
    let name = quote(&mark.name);
    let event = |phase: &str, time, rest: &str| {
        let common = format!(r#""cat":"{CATEGORY}","pid":{pid},"tid":{pid},"name":{name}"#);
        format!(r#"{{"ph":"{phase}",{common},"ts":{},{rest}}}"#, micros(time))
    };
    match (mark.end, mark.pid) {
        (None, None) => event("i", mark.start, r#""s":"g""#),
        (None, Some(_)) => event("i", mark.start, r#""s":"p""#),
        (Some(end), _) => {
            let id = format!(r#""id2":{{"local":"{id:#x}"}}"#);
            [event("b", mark.start, &id), event("e", end, &id)].join(",\n")
        }
    }
}

fn push_calls(
    thread: &Thread,
    calls: Range<usize>,
    labels: &[String],
    notes: &NotesByCall,
    text: &mut Vec<u8>,
) {
    let mut opening =
        format!(",\n{{\"ph\":\"X\",\"pid\":{},\"tid\":{},\"ts\":", thread.pid, thread.tid);
    let fixed_length = opening.len();
    // Many calls begin in one microsecond, so its digits are kept as a part of the opening.
    let mut microsecond = None;
    for (call, index) in thread.calls[calls.clone()].iter().zip(calls) {
        if call.depth() >= TIMELINE_LEVELS {
            continue;
        }
        let whole_micros = call.start.0 / 1000;
        if microsecond.replace(whole_micros) != Some(whole_micros) {
            opening.truncate(fixed_length);
            opening.push_str(itoa::Buffer::new().format(whole_micros));
        }
        text.extend_from_slice(opening.as_bytes());
        push_decimals(text, call.start);
        text.extend_from_slice(b",\"dur\":");
        push_micros(text, call.duration());
        text.extend_from_slice(b",\"name\":");
        text.extend_from_slice(labels[call.function.0 as usize].as_bytes());
        let remark = timeline_note(&thread.calls, index);
        if remark.is_some() || !notes.of(index).is_empty() {
            push_arguments(remark, notes.of(index), text);
        }
        text.push(b'}');
    }
}

/// Our own reader expects the remark first.
#[cold]
fn push_arguments(remark: Option<String>, notes: &[&ProgramNote], text: &mut Vec<u8>) {
    let first = remark.map(|remark| format!("{}:{}", quote(NOTE_ARGUMENT), quote(&remark)));
    let others = note_arguments(notes).into_iter().map(|(name, value)| match value {
        NoteValue::Number(number) => format!("{}:{number}", quote(&name)),
        NoteValue::Text(text) => format!("{}:{}", quote(&name), quote(text)),
    });
    let members: Vec<String> = first.into_iter().chain(others).collect();
    text.extend_from_slice(format!(r#","args":{{{}}}"#, members.join(",")).as_bytes());
}
