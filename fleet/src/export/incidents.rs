//! The table `incidents`.

use super::columns::{Cell, Table, TableWriter, Type};
use crate::Found;

/// Users' queries depend on these, and `docs/fleet.md` describes them.
pub const TABLE: Table = Table {
    name: "incidents",
    columns: &[
        ("incident_id", Type::Text),
        ("time", Type::Timestamp),
        ("hostname", Type::Text),
        ("build_id", Type::Text),
        ("pid", Type::Integer),
        ("tid", Type::Integer),
        ("thread", Type::Text),
        ("function", Type::Text),
        ("duration_ns", Type::Integer),
        ("running", Type::Boolean),
        ("kind", Type::Text),
        ("cause", Type::Text),
        ("cause_key", Type::Text),
        ("labels", Type::Map),
        ("notes", Type::Map),
        ("file", Type::Text),
    ],
};

pub fn write(writer: &mut TableWriter, Found { incident, .. }: &Found) -> anyhow::Result<()> {
    Ok(writer.add_row([
        incident.id.as_str().into(),
        Cell::Integer(incident.time.as_microsecond()),
        incident.host.as_str().into(),
        incident.build_id.as_str().into(),
        u64::from(incident.pid).into(),
        incident.tid.into(),
        incident.thread.as_str().into(),
        incident.function.as_str().into(),
        incident.duration_ns.into(),
        Cell::Boolean(incident.running),
        incident.kind.as_str().into(),
        incident.cause.as_str().into(),
        incident.cause_key.as_str().into(),
        Cell::Map(&incident.labels),
        Cell::Map(&incident.notes),
        incident.file.as_str().into(),
    ])?)
}
