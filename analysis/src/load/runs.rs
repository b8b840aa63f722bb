//! The file that `funtrace sample` appends to. Each run is one line of JSON, which holds its own
//! function names and so needs no binaries.

use funtrace_decoder::trace::Nanos;
use serde_json::{Value, from_value, json};

use super::stream::MAX_ITEM;
use super::{MAX_EVENTS, Problem, Stream};
use crate::Profile;
use crate::profile::{Frame, Name, NodeId, Thread};
use crate::text::escape::printable_json;

/// Every line starts with this. The number is the format's version.
pub const RUN_START: &str = r#"{"funtrace_run":1,"#;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(br#"{"funtrace_run""#)
}

/// The line for a run whose costs are whole numbers. `None` if it would be too long to read back.
pub fn run_line(run: &Profile) -> Option<String> {
    let frames = run.frames().map(|id| run[id]).map(|frame| {
        [frame.function.0, frame.module.0, frame.function_file.0, frame.file.0, frame.line]
    });
    let nodes = run.nodes().map(|id| {
        let costs: Vec<u64> = run.events().map(|event| run.self_cost(id, event).to_u64()).collect();
        (run[id].thread.0, run[id].parent.map(|parent| parent.0), run[id].frame.0, costs)
    });
    let members = json!({
        "events": run.events().map(|event| &run[event].name).collect::<Vec<_>>(),
        "names": run.names.iter().collect::<Vec<_>>(),
        "threads": run.threads().map(|id| (&run[id].name, run[id].tid)).collect::<Vec<_>>(),
        "frames": frames.collect::<Vec<_>>(),
        "nodes": nodes.collect::<Vec<_>>(),
        "warnings": run.warnings,
    });
    // `RUN_START` replaces the opening brace, so that the version is the first member.
    let line = format!("{RUN_START}{}\n", &printable_json(members.to_string())[1..]);
    (line.len() < MAX_ITEM).then_some(line)
}

pub(super) fn read(mut stream: Stream) -> Result<Vec<Profile>, Problem> {
    let mut runs = Vec::new();
    let mut cut_runs = Vec::new();
    let monitor = stream.monitor();
    monitor.set_sample_noun("run");
    while let Some(line) = stream.next_line()? {
        let is_cut = |error: &serde_json::Error| error.is_eof() && line.starts_with(b"{");
        match serde_json::from_str(&String::from_utf8_lossy(line)) {
            _ if line.is_empty() => {}
            Ok(members) => runs.push(parse(members).ok_or_else(|| {
                stream.malformed_line(
                    "this is not a run that this version of `funtrace sample` writes",
                )
            })?),
            Err(error) if is_cut(&error) => {
                cut_runs.push(stream.malformed_line("a run was cut short, and is left out"))
            }
            Err(error) => {
                return Err(stream
                    .malformed_line(format!("the run is damaged at column {}", error.column())));
            }
        }
        monitor.report(runs.len() as u64, Nanos(0), || {
            super::Input::Profiles(runs.clone()).into_profile()
        })?;
    }
    match runs.first_mut() {
        Some(first) => first.warnings.extend(cut_runs.iter().map(Problem::to_string)),
        None => {
            return Err(cut_runs.pop().unwrap_or(Problem::Unusable("it holds no runs".to_owned())));
        }
    }
    Ok(runs)
}

fn parse(mut members: Value) -> Option<Profile> {
    let mut member = |name: &str| members.get_mut(name).map(Value::take);
    if member("funtrace_run")? != 1 {
        return None;
    }
    let mut run = Profile::default();
    run.warnings = from_value(member("warnings")?).ok()?;
    let events: Vec<String> = from_value(member("events")?).ok()?;
    if !(1..=MAX_EVENTS).contains(&events.len()) {
        return None;
    }
    let events: Vec<_> = events.iter().map(|name| run.add_event(name)).collect();
    let names: Vec<String> = from_value(member("names")?).ok()?;
    let names: Vec<Name> = names.iter().map(|text| run.names.intern(text)).collect();
    let threads: Vec<(String, Option<u64>)> = from_value(member("threads")?).ok()?;
    let threads: Vec<_> =
        threads.into_iter().map(|(name, tid)| run.add_thread(Thread { name, tid })).collect();
    let mut frames = Vec::new();
    for [texts @ .., line] in from_value::<Vec<[u32; 5]>>(member("frames")?).ok()? {
        let [function, module, function_file, file] =
            texts.map(|text| names.get(text as usize).copied());
        frames.push(run.add_frame(Frame {
            function: function?,
            module: module?,
            function_file: function_file?,
            file: file?,
            line,
        }));
    }
    let mut nodes: Vec<NodeId> = Vec::new();
    for (thread, parent, frame, costs) in
        from_value::<Vec<(usize, Option<usize>, usize, Vec<u64>)>>(member("nodes")?).ok()?
    {
        let parent = match parent {
            Some(index) => Some(*nodes.get(index)?),
            None => None,
        };
        let thread = match parent {
            Some(parent) => run[parent].thread,
            None => *threads.get(thread)?,
        };
        let node = run.add_node(thread, parent, *frames.get(frame)?);
        for (&event, cost) in events.iter().zip(costs) {
            run.add_cost(node, event, cost.into());
        }
        nodes.push(node);
    }
    Some(run)
}
