//! Writing a FUNTRACE file again, with the names that it needs.

use std::io::{self, Write};

use funtrace_format::chunk::{self, ChunkHeader, Counter, Culling, RingInfo, Tag, records};
use funtrace_format::clock::Ticks;
use funtrace_format::event::{StoredEvent, StoredMark};
use funtrace_format::record;
use rayon::prelude::*;
use zerocopy::IntoBytes;

use super::address_space::AddressSpace;
use super::ftrace_text;
use super::functions::Functions;
use super::older_calls;
use super::parse::{Contents, Snapshot};
use super::ring_copy::RingCopy;
use super::timeline::processes;
use crate::symbols::Search;

fn write_chunk(out: &mut impl Write, tag: Tag, payload: &[u8]) -> io::Result<()> {
    out.write_all(ChunkHeader { tag, length: payload.len() as u64 }.as_bytes())?;
    out.write_all(payload)
}

pub fn write_snapshots(contents: &Contents, out: &mut impl Write) -> io::Result<()> {
    for snapshot in &contents.snapshots {
        write_chunk(out, chunk::PROCMAPS, snapshot.maps)?;
        write_chunk(out, chunk::FUNTRACE, snapshot.ticks_per_second.as_bytes())?;
        let is_schedule = |tag| [chunk::FTRACETX, chunk::SCHEDWIN].contains(&tag);
        for &(tag, payload) in snapshot.chunks.iter().filter(|(tag, _)| !is_schedule(*tag)) {
            write_chunk(out, tag, payload)?;
        }
        let mut chunks = Vec::new();
        ftrace_text::read_excerpt(snapshot, &contents.chosen)
            .write(&mut chunks)
            .map_err(io::Error::other)?;
        out.write_all(&chunks)?;
        for copy in &snapshot.copies {
            write_ring_copy(out, copy, snapshot.cutoff)?;
        }
        write_chunk(out, chunk::ENDTRACE, &[])?;
    }
    // The copy lacks whatever the original does.
    for warning in &contents.warnings {
        write_chunk(out, chunk::WARNINGS, warning.as_bytes())?;
    }
    Ok(())
}

fn write_ring_copy(out: &mut impl Write, copy: &RingCopy, cutoff: Ticks) -> io::Result<()> {
    let old_events =
        records::<StoredEvent>(&copy.stored).take_while(|event| event.time < cutoff).count();
    if let Some(id) = copy.id
        && old_events < copy.len()
    {
        write_chunk(out, chunk::THREADID, id.as_bytes())?;
        write_chunk(out, chunk::TRACEBUF, &copy.stored[old_events * size_of::<StoredEvent>()..])?;
    }
    let Some(info) = copy.info else { return Ok(()) };
    let mut marks: Vec<StoredMark> = records(copy.marks).collect();
    let old_marks = marks
        .iter()
        .take_while(|mark| mark.before < old_events as u64 || mark.unpack().time < cutoff)
        .count();
    marks.drain(..old_marks);
    for mark in &mut marks {
        mark.before = mark.before.saturating_sub(old_events as u64);
    }
    let first_index = info.first_index.saturating_add((old_events + old_marks) as u64);
    write_chunk(out, chunk::RINGINFO, RingInfo { first_index, ..info }.as_bytes())?;
    write_chunk(
        out,
        chunk::STACKPTR,
        copy.stacks.get(old_events * size_of::<u64>()..).unwrap_or_default(),
    )?;
    write_chunk(out, chunk::RINGMARK, marks.as_bytes())?;
    if !copy.stack_words.is_empty() {
        write_chunk(out, chunk::STACKWRD, copy.stack_words)?;
    }
    let mut kept = Vec::new();
    for (record, data) in record::stored(copy.records).filter(|(it, _)| it.index >= first_index) {
        kept.extend_from_slice(record.as_bytes());
        kept.extend_from_slice(data);
    }
    if kept.is_empty() { Ok(()) } else { write_chunk(out, chunk::RINGDATA, &kept) }
}

/// Writes a `FUNCNAME` for each module that the snapshots need. Returns the warnings.
pub fn write_names(
    contents: &Contents,
    search: &Search,
    out: &mut impl Write,
) -> io::Result<Vec<String>> {
    let functions = Functions::new(contents, search);
    for snapshots in processes(contents) {
        let space = AddressSpace::new(&functions, &snapshots);
        snapshots.par_iter().for_each_init(
            || space.resolver(),
            |resolver, snapshot| {
                // Resolving an address adds its function to `functions`.
                for (address, time) in addresses(snapshot) {
                    resolver.resolve(address, time);
                }
                for copy in &snapshot.copies {
                    older_calls::find(copy, &space);
                }
            },
        );
    }
    // These warnings are for whoever reads the file, who needs the names in them.
    functions.patching_warnings();
    for module in functions.to_embed() {
        write_chunk(out, chunk::FUNCNAME, &serde_json::to_vec(&module)?)?;
    }
    Ok([&contents.warnings[..], &functions.warnings()].concat())
}

/// Every address that the snapshot has, with its time.
fn addresses(snapshot: &Snapshot) -> impl Iterator<Item = (u64, Ticks)> {
    let events =
        snapshot.copies.iter().flat_map(RingCopy::events).map(|event| (event.address, event.time));
    let culled = records::<Culling>(snapshot.chunk(chunk::CULLINGS))
        .map(|culling| (culling.address, culling.from));
    let counted = records::<Counter>(snapshot.chunk(chunk::COUNTERS))
        .map(|counter| (counter.address, counter.when));
    let followed = snapshot.focus().map(|focus| (focus.address, focus.start));
    events.chain(culled).chain(counted).chain(followed)
}
