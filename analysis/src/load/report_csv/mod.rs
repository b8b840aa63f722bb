//! The CSV that `report` writes, also as spreadsheets save it again.

mod number;
mod row;

use std::io::Read;

use funtrace_decoder::trace::Nanos;

use super::collapsed::split_count;
use super::stream::MAX_ITEM;
use super::{Problem, Stream};
use crate::Profile;
use crate::text::escape::unescape_field;
use row::{Header, KEYS};

/// This blank row is appended to the file. The csv crate accepts a quote that is never closed, so
/// we detect one by this row not arriving as a row of its own.
const LAST_ROW: &[u8] = b"\n ";

/// Titles, notes and Excel's `sep=` line may come first, up to this many.
const LINES_ABOVE_HEADER: usize = 10;

/// The delimiter, if one of the first lines is a report's header.
pub fn delimiter(head: &[u8]) -> Option<u8> {
    let lines = head.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
    let lines = lines.filter(|line| !line.iter().all(|byte| b",;\t ".contains(byte)));
    // A stack's frames may be named like columns.
    let is_stack = |line: &[u8]| line.starts_with(b"# ") || split_count(line).is_some();
    lines.take(LINES_ABOVE_HEADER + 1).filter(|line| !is_stack(line)).find_map(|line| {
        let line = String::from_utf8_lossy(line);
        b",;\t".iter().copied().find(|&delimiter| are_headings(line.split(char::from(delimiter))))
    })
}

fn are_headings<'a>(fields: impl Iterator<Item = &'a str>) -> bool {
    let names: Vec<String> =
        fields.map(|field| field.trim().trim_matches('"').to_lowercase()).collect();
    names.iter().any(|name| name == "self" || name.starts_with("self:"))
        && names.iter().any(|name| KEYS.contains(&name.as_str()))
}

pub fn read(stream: Stream, delimiter: u8) -> Result<Profile, Problem> {
    let monitor = stream.monitor();
    monitor.set_sample_noun("line");
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(stream.into_reader().chain(LAST_ROW).take(MAX_ITEM as u64));
    let mut profile = Profile::default();
    let mut header = None;
    let mut record = csv::ByteRecord::new();
    // The line of the latest row, or `None` if that row was blank.
    let mut nonblank_line = None;
    while reader
        .read_byte_record(&mut record)
        .map_err(|error| Problem::Unusable(error.to_string()))?
    {
        let line = record.position().map_or(0, csv::Position::line);
        let malformed = |cause| Problem::at(format_args!("line {line}"), cause);
        if reader.get_ref().limit() == 0 {
            let limit = MAX_ITEM >> 20;
            return Err(malformed(format!("a row is longer than the limit of {limit} MiB")));
        }
        reader.get_mut().set_limit(MAX_ITEM as u64);
        monitor.report(line, Nanos(0), || profile.clone())?;

        let fields: Vec<String> =
            record.iter().map(|field| unescape_field(&String::from_utf8_lossy(field))).collect();
        nonblank_line = fields.iter().any(|field| !field.trim().is_empty()).then_some(line);
        match &mut header {
            _ if nonblank_line.is_none() => {}
            None if !are_headings(fields.iter().map(String::as_str)) => {}
            None => header = Some(Header::new(fields, delimiter == b';').map_err(malformed)?),
            Some(header) => header.add_row(&fields, &mut profile).map_err(malformed)?,
        }
    }
    if let Some(line) = nonblank_line {
        return Err(Problem::at(format_args!("line {line}"), "a quote is never closed"));
    }
    header.ok_or(Problem::Unusable("it has no headings".to_owned()))?.finish(&mut profile);
    Ok(profile)
}
