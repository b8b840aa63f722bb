//! From bytes to snapshots, which borrow those bytes.

mod pieces;

use std::ops::Range;

use funtrace_format::chunk::{self, ChunkHeader, SnapshotInfo, Tag, ThreadId};
use funtrace_format::clock::Ticks;
use funtrace_format::modules::{self, Segment};
use zerocopy::FromBytes;

use super::ring_copy::RingCopy;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the file is empty")]
    Empty,
    #[error("not a FUNTRACE file")]
    Foreign,
    #[error("the file ends before its first snapshot does")]
    NoWholeSnapshot,
    #[error("the {} chunk at byte {at} claims {length} bytes, more than the file has", tag.escape_ascii())]
    TooLong { tag: Tag, at: usize, length: u64 },
    #[error("the {} chunk at byte {at} {flaw}", tag.escape_ascii())]
    Malformed { tag: Tag, at: usize, flaw: &'static str },
    #[error(
        "{problem}; the first {whole} bytes hold whole snapshots, which `head -c {whole}` can save"
    )]
    DamagedAfter { whole: usize, problem: Box<Problem> },
    #[error("there is no snapshot {wanted}: the file has {available}, counted from 0")]
    NoSuchSample { wanted: usize, available: usize },
    #[error("there is no thread {0} in the snapshots; --dry lists the threads")]
    NoSuchThread(u64),
}

/// No writer makes a longer chunk, so such a length is damage and not the sign of a cut.
const MAX_CHUNK: u64 = 1 << 41;

/// A parsed file.
#[derive(Default)]
pub struct Contents<'a> {
    pub snapshots: Vec<Snapshot<'a>>,
    /// The payloads of `FUNCNAME`.
    pub embedded: Vec<&'a [u8]>,
    pub warnings: Vec<String>,
    /// The file ends in the middle of something.
    pub is_truncated: bool,
    /// The selected tids. Empty if all are.
    pub chosen: Vec<u64>,
}

impl Contents<'_> {
    pub fn captures(&self) -> usize {
        self.snapshots.last().map_or(0, |snapshot| snapshot.capture + 1)
    }
}

/// What was copied from one process at one time.
#[derive(Default)]
pub struct Snapshot<'a> {
    /// The number of the capture that it belongs to, which is what `--samples` takes.
    pub capture: usize,
    pub ticks_per_second: u64,
    /// `None` if yosefk/funtrace wrote it.
    pub info: Option<SnapshotInfo>,
    pub maps: &'a [u8],
    pub copies: Vec<RingCopy<'a>>,
    /// Events before this are to be left out.
    pub cutoff: Ticks,
    /// The chunks that are about the whole snapshot, known or not.
    pub chunks: Vec<(Tag, &'a [u8])>,
}

impl<'a> Snapshot<'a> {
    /// The payload of the first chunk with this tag, or nothing.
    pub fn chunk(&self, wanted: Tag) -> &'a [u8] {
        self.chunks.iter().find(|(tag, _)| *tag == wanted).map_or(&[], |(_, payload)| payload)
    }

    pub fn pid(&self) -> u64 {
        let of_thread = || self.copies.iter().find_map(|copy| copy.id).map(|id| id.pid);
        self.info.map(|info| info.pid).or_else(of_thread).unwrap_or(0)
    }

    /// The pid and the start time, which tell apart even processes that had the same pid.
    pub fn process(&self) -> (u64, Ticks) {
        (self.pid(), self.info.map(|info| info.started).unwrap_or_default())
    }

    pub fn command_line(&self) -> String {
        let text = String::from_utf8_lossy(self.chunk(chunk::CMD_LINE));
        text.replace('\0', " ").trim_end().to_owned()
    }

    pub fn newest_event(&self) -> Ticks {
        self.copies
            .iter()
            .filter_map(RingCopy::span)
            .map(|(_, last)| last)
            .max()
            .unwrap_or_default()
    }

    pub fn taken(&self) -> Ticks {
        self.info.map_or_else(|| self.newest_event(), |info| info.taken)
    }

    pub fn focus(&self) -> Option<chunk::Focus> {
        record(self.chunk(chunk::FOCUSING)).ok()
    }

    pub fn incident(&self) -> Option<chunk::IncidentInfo> {
        record(self.chunk(chunk::INCIDENT)).ok()
    }

    /// No call is shown from before this time.
    pub fn start(&self) -> Ticks {
        let of_incident = self.incident().map(|incident| incident.shown_from);
        of_incident.or(self.focus().map(|focus| focus.start)).unwrap_or_default()
    }

    pub fn segments(&self) -> Vec<Segment<'a>> {
        match self.chunk(chunk::SEGMENTS) {
            [] => {
                let code = modules::mappings(self.maps).filter(|map| map.is_code_from_a_file());
                code.map(|mapping| mapping.segment()).collect()
            }
            table => modules::segments(table).collect(),
        }
    }
}

/// Whether a file that starts with these bytes is a FUNTRACE file.
pub fn is_recording(mut start: &[u8]) -> bool {
    // Unknown chunks may come first.
    while let Ok((ChunkHeader { tag, length }, rest)) = ChunkHeader::read_from_prefix(start) {
        if tag == chunk::PROCMAPS || tag == chunk::FUNTRACE {
            return length < MAX_CHUNK || !start[..size_of::<ChunkHeader>()].is_ascii();
        }
        match rest.get(length as usize..) {
            Some(next) if tag != Tag::default() => start = next,
            _ => return false,
        }
    }
    start.starts_with(&chunk::PROCMAPS) || start.starts_with(&chunk::FUNTRACE)
}

pub fn parse(bytes: &[u8]) -> Result<Contents<'_>, Problem> {
    if !is_recording(bytes) {
        return Err(if bytes.is_empty() { Problem::Empty } else { Problem::Foreign });
    }
    let mut parser = Parser::default();
    let mut cuts = Vec::new();
    for piece in pieces::split(bytes) {
        cuts.extend(parser.add_piece(&bytes[..piece.end], piece.start)?);
    }
    let mut contents = parser.contents;
    if contents.snapshots.is_empty() {
        let problem = cuts.into_iter().next().and_then(|cut| cut.problem);
        return Err(problem.unwrap_or(Problem::NoWholeSnapshot));
    }
    let at_end = cuts.pop_if(|cut| cut.left_out.end == bytes.len());
    if let Some(first) = cuts.first() {
        contents.warnings.push(format!(
            "{} snapshot(s) were not written to their end and are left out, the first at byte {}",
            cuts.len(),
            first.left_out.start
        ));
    }
    if let Some(cut) = at_end {
        contents.is_truncated = true;
        contents.warnings.push(format!(
            "the file is truncated after byte {}; the {} whole snapshot(s) before the cut are kept",
            cut.left_out.start,
            contents.captures()
        ));
    }
    Ok(contents)
}

/// The end of a piece of the file, where its writer was interrupted.
struct Cut {
    left_out: Range<usize>,
    /// What to report if the file has nothing else.
    problem: Option<Problem>,
}

#[derive(Default)]
struct Parser<'a> {
    contents: Contents<'a>,
    /// The last `PROCMAPS`, which holds until there is another.
    maps: &'a [u8],
    open: Option<Snapshot<'a>>,
    thread: Option<ThreadId>,
}

fn record<T: FromBytes>(payload: &[u8]) -> Result<T, &'static str> {
    T::read_from_prefix(payload).map(|(record, _)| record).map_err(|_| "is too short")
}

impl<'a> Parser<'a> {
    /// Adds the chunks from `at` to the end of `bytes`.
    fn add_piece(&mut self, bytes: &'a [u8], mut at: usize) -> Result<Option<Cut>, Problem> {
        let mut whole_until = at;
        let mut problem = None;
        while let Ok((ChunkHeader { tag, length }, rest)) =
            ChunkHeader::read_from_prefix(&bytes[at..])
        {
            let Some(payload) = rest.get(..length as usize) else {
                let too_long = Problem::TooLong { tag, at, length };
                if length > MAX_CHUNK {
                    return Err(self.damage(too_long, whole_until));
                }
                problem = Some(too_long);
                break;
            };
            self.add_chunk(tag, payload)
                .map_err(|flaw| self.damage(Problem::Malformed { tag, at, flaw }, whole_until))?;
            at += size_of::<ChunkHeader>() + payload.len();
            if self.open.is_none() && tag != chunk::PROCMAPS {
                whole_until = at;
            }
        }
        self.open = None;
        self.thread = None;
        let left_out = whole_until..bytes.len();
        Ok((!left_out.is_empty()).then_some(Cut { left_out, problem }))
    }

    fn damage(&self, problem: Problem, whole: usize) -> Problem {
        if self.contents.snapshots.is_empty() {
            problem
        } else {
            Problem::DamagedAfter { whole, problem: Box::new(problem) }
        }
    }

    fn add_chunk(&mut self, tag: Tag, payload: &'a [u8]) -> Result<(), &'static str> {
        match (tag, &mut self.open) {
            (chunk::PROCMAPS, _) => self.maps = payload,
            (chunk::FUNCNAME, _) => self.contents.embedded.push(payload),
            (chunk::FUNTRACE, _) => self.begin(record(payload)?)?,
            (chunk::ENDTRACE, _) => self.end(),
            (chunk::TRACEBUF, None) => return Err("is outside any snapshot"),
            (chunk::WARNINGS, None) => {
                let text = String::from_utf8_lossy(payload);
                text.lines().for_each(|sentence| self.warn(sentence.to_owned()));
            }
            (_, None) => {}
            (chunk::THREADID, _) => self.thread = Some(record(payload)?),
            (chunk::TRACEBUF, Some(snapshot)) => {
                let unnamed =
                    ThreadId { tid: snapshot.copies.len() as u64 + 1, ..Default::default() };
                snapshot
                    .copies
                    .push(RingCopy::new(self.thread.take().unwrap_or(unnamed), payload)?);
            }
            (chunk::RINGINFO, Some(snapshot)) => {
                let info = Some(record(payload)?);
                match snapshot.copies.last_mut().filter(|copy| copy.info.is_none()) {
                    Some(copy) => copy.info = info,
                    None => snapshot.copies.push(RingCopy { info, ..RingCopy::default() }),
                }
            }
            (
                chunk::STACKPTR | chunk::RINGMARK | chunk::RINGDATA | chunk::STACKWRD,
                Some(snapshot),
            ) => {
                let copy = snapshot.copies.last_mut().ok_or("comes before any thread")?;
                match tag {
                    chunk::STACKPTR => copy.stacks = payload,
                    chunk::RINGMARK => copy.marks = payload,
                    chunk::RINGDATA => copy.records = payload,
                    _ => copy.stack_words = payload,
                }
            }
            (_, Some(snapshot)) => {
                if tag == chunk::SNAPINFO {
                    snapshot.info = Some(record(payload)?);
                }
                snapshot.chunks.push((tag, payload));
            }
        }
        Ok(())
    }

    fn begin(&mut self, ticks_per_second: u64) -> Result<(), &'static str> {
        if ticks_per_second == 0 {
            return Err("says that the clock does not tick");
        }
        if self.open.replace(Snapshot { ticks_per_second, ..Snapshot::default() }).is_some() {
            self.warn("a snapshot that has no end is left out".to_owned());
        }
        Ok(())
    }

    fn end(&mut self) {
        let Some(mut snapshot) = self.open.take() else { return };
        snapshot.maps = self.maps;
        let number = |snapshot: &Snapshot| snapshot.info.map(|info| info.capture);
        let last = self.contents.snapshots.last();
        let is_same =
            last.is_some_and(|last| number(last).is_some() && number(last) == number(&snapshot));
        snapshot.capture = self.contents.captures() - usize::from(is_same);
        if let Some(info) = snapshot.info.filter(|info| info.version > chunk::FORMAT_VERSION) {
            let version = info.version;
            self.warn(format!(
                "format version {version} is newer than this funtrace, which skips its additions"
            ));
        }
        self.contents.snapshots.push(snapshot);
    }

    fn warn(&mut self, warning: String) {
        if self.contents.warnings.last() != Some(&warning) {
            self.contents.warnings.push(warning);
        }
    }
}
