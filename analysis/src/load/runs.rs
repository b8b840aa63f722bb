//! The file that `funtrace sample` adds to: a line of JSON for each run, with its names in it.

use funtrace_decoder::trace::Nanos;
use serde_json::{Value, from_value, json};

use super::stream::MAX_ITEM;
use super::{MAX_EVENTS, Problem, Stream};
use crate::Profile;
use crate::profile::{Frame, Name, NodeId, Thread};

/// Every line starts with this. The number is the format's version.
pub const RUN_START: &str = r#"{"funtrace_run":1,"#;

pub(super) fn recognises(head: &[u8]) -> bool {
    head.starts_with(br#"{"funtrace_run""#)
}

/// The line for a run whose costs are whole numbers. `None` if it would be too long to read back.
pub fn run_line(run: &Profile) -> Option<String> {
    let frames = run
        .frames()
        .map(|id| run[id])
        .map(|it| [it.function.0, it.module.0, it.function_file.0, it.file.0, it.line]);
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
    Some(format!("{RUN_START}{}\n", &members.to_string()[1..])).filter(|line| line.len() < MAX_ITEM)
}

pub(super) fn read(mut stream: Stream) -> Result<Vec<Profile>, Problem> {
    let (mut runs, mut cuts, monitor) = (Vec::new(), Vec::new(), stream.monitor());
    monitor.count("run");
    while let Some(line) = stream.next_line()? {
        let is_cut = |error: &serde_json::Error| error.is_eof() && line.starts_with(b"{");
        match serde_json::from_slice(line) {
            _ if line.is_empty() => {}
            Ok(members) => runs.push(parse(members).ok_or_else(|| {
                stream.malformed_line(
                    "this is not a run that this version of `funtrace sample` writes",
                )
            })?),
            Err(error) if is_cut(&error) => {
                cuts.push(stream.malformed_line("a run was cut short, and is left out"))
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
        Some(first) => first.warnings.extend(cuts.iter().map(Problem::to_string)),
        None => return Err(cuts.pop().unwrap_or(Problem::Unusable("it holds no runs".to_owned()))),
    }
    Ok(runs)
}

fn parse(mut members: Value) -> Option<Profile> {
    let mut member = |name: &str| members.get_mut(name).map(Value::take);
    member("funtrace_run").filter(|version| version == 1)?;
    let mut run = Profile::default();
    run.warnings = from_value(member("warnings")?).ok()?;
    let events: Vec<String> = from_value(member("events")?)
        .ok()
        .filter(|events: &Vec<_>| (1..=MAX_EVENTS).contains(&events.len()))?;
    let events: Vec<_> = events.iter().map(|name| run.add_event(name)).collect();
    let names: Vec<Name> = from_value::<Vec<String>>(member("names")?)
        .ok()?
        .iter()
        .map(|text| run.names.intern(text))
        .collect();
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
        let parent = parent.map_or(Some(None), |parent| nodes.get(parent).copied().map(Some))?;
        let thread =
            parent.map_or(threads.get(thread).copied(), |parent| Some(run[parent].thread))?;
        let node = run.add_node(thread, parent, *frames.get(frame)?);
        events.iter().zip(costs).for_each(|(&event, cost)| run.add_cost(node, event, cost.into()));
        nodes.push(node);
    }
    Some(run)
}
