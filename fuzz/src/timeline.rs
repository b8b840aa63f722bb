//! Checks that calls nest, and that writing them in another format loses none.

use std::io;

use funtrace_analysis::Input;
use funtrace_decoder::output::{Format, Naming};
use funtrace_decoder::symbols::Search;
use funtrace_decoder::trace::{Call, Nanos, Notes};
use funtrace_decoder::{Recording, Selection, Trace};

use crate::output::{check_json, check_terminal};

pub fn check_nesting(trace: &Trace) {
    for thread in &trace.threads {
        let mut stack: Vec<&Call> = Vec::new();
        for call in &thread.calls {
            let depth = call.depth() as usize;
            assert!(call.start <= call.end && depth <= stack.len(), "{call:?}");
            let sibling = stack.drain(depth..).next();
            assert!(
                sibling.is_none_or(|sibling| sibling.end <= call.start),
                "{call:?} after {sibling:?}"
            );
            let parent = stack.last();
            let is_inside =
                parent.is_none_or(|parent| parent.start <= call.start && call.end <= parent.end);
            assert!(is_inside, "{call:?} in {parent:?}");
            stack.push(call);
        }
    }
}

/// `trace` is that of the FUNTRACE file in `bytes`.
pub fn check_decoding(bytes: &[u8], trace: &Trace) {
    let text = |format: Format| {
        let mut text = Vec::new();
        format.write(trace, Naming::default(), &mut text).unwrap();
        String::from_utf8(text).unwrap()
    };
    check_json(&text(Format::Json));
    check_terminal(&text(Format::Tree));
    let stacks = text(Format::Folded);
    assert!(stacks.is_empty() || crate::load(stacks.as_bytes()).is_some(), "{stacks:?}");
    Format::Perfetto.write(trace, Naming::default(), &mut io::sink()).unwrap();

    let recording = Recording::from_bytes("", bytes.into()).unwrap();
    let search = Search::default();
    let recent = Selection { max_event_age: Some(1000), ..Selection::default() };
    recording.summary(&recent).unwrap();
    check_nesting(&recording.trace(&recent, &search).unwrap());

    let mut copy = Vec::new();
    recording.write_with_symbols(&Selection::default(), &search, &mut copy).unwrap();
    let Some(Input::Trace(copy, _)) = crate::load(&copy) else { panic!("the copy is refused") };
    assert_eq!(calls(&copy), calls(trace));
}

fn calls(trace: &Trace) -> Vec<(&str, Nanos, u32, Notes)> {
    let calls = trace.threads.iter().flat_map(|thread| &thread.calls);
    calls
        .map(|call| (&*trace[call.function].name, call.duration(), call.depth(), call.notes()))
        .collect()
}
