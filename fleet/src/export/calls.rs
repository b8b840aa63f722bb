//! The table `calls`.

use funtrace_decoder::trace::{Call, Nanos, Notes, Trace};
use funtrace_record::incidents::Incident;
use parquet::data_type::ByteArray;
use rustc_hash::FxHashMap;

use super::columns::{Cell, Table, TableWriter, Type};

/// Users' queries depend on these, and `docs/fleet.md` describes them.
pub const TABLE: Table = Table {
    name: "calls",
    columns: &[
        ("incident_id", Type::Text),
        ("pid", Type::Integer),
        ("tid", Type::Integer),
        ("call_id", Type::Integer),
        ("parent_id", Type::OptionalInteger),
        ("depth", Type::Integer),
        ("function", Type::Text),
        ("start_ns", Type::Integer),
        ("duration_ns", Type::Integer),
        ("self_ns", Type::Integer),
        ("in_incident", Type::Boolean),
        ("flags", Type::Text),
    ],
};

/// Returns the number of calls. `end` is the incident's, which only `watch` stores in a trace.
pub fn write(
    writer: &mut TableWriter,
    incident: &Incident,
    end: Option<Nanos>,
    trace: &Trace,
) -> anyhow::Result<u64> {
    let end = end.or(trace.incident.as_ref().map(|incident| incident.end)).unwrap_or_default();
    let start = end - Nanos(incident.duration_ns);
    let id = ByteArray::from(incident.id.as_str());
    let names: Vec<ByteArray> =
        trace.functions.iter().map(|function| function.name.as_str().into()).collect();
    let mut flags: FxHashMap<Notes, ByteArray> = FxHashMap::default();
    let words = |notes: &Notes| notes.words().collect::<Vec<_>>().join(", ").as_str().into();

    let mut first_id = 0;
    for thread in &trace.threads {
        let is_slow_thread = thread.tid == incident.tid && thread.pid == u64::from(incident.pid);
        // The ids of the calls that the current one is in.
        let mut callers: Vec<u64> = Vec::new();
        for ((call, self_time), call_id) in
            thread.calls.iter().zip(self_times(&thread.calls)).zip(first_id..)
        {
            callers.truncate(call.depth() as usize);
            let overlap = call.end.min(end) - call.start.max(start);
            writer.add_row([
                Cell::Text(id.clone()),
                thread.pid.into(),
                thread.tid.into(),
                call_id.into(),
                callers.last().map_or(Cell::Null, |&caller| caller.into()),
                u64::from(call.depth()).into(),
                Cell::Text(names[call.function.0 as usize].clone()),
                Cell::Integer(call.start.0.wrapping_sub(start.0).cast_signed()),
                call.duration().0.into(),
                self_time.0.into(),
                Cell::Boolean(is_slow_thread && overlap.0 > call.duration().0 / 2),
                Cell::Text(flags.entry(call.notes()).or_insert_with_key(words).clone()),
            ])?;
            callers.push(call_id);
        }
        first_id += thread.calls.len() as u64;
    }
    Ok(first_id)
}

/// For each call, its duration less those of its direct callees.
fn self_times(calls: &[Call]) -> Vec<Nanos> {
    let mut times: Vec<Nanos> = calls.iter().map(Call::duration).collect();
    let mut callers: Vec<usize> = Vec::new();
    for (position, call) in calls.iter().enumerate() {
        callers.truncate(call.depth() as usize);
        if let Some(&caller) = callers.last() {
            times[caller] = times[caller] - call.duration();
        }
        callers.push(position);
    }
    times
}
