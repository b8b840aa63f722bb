//! The layout of perf.data: its header, its events and its records, as a file or as a pipe.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::compressed::decompress;
use crate::load::{MAX_EVENTS, Problem};

pub const MAGIC: &[u8] = b"PERFILE2";
pub const BIG_ENDIAN_MAGIC: &[u8] = b"2ELIFREP";
const PIPE_HEADER_SIZE: u64 = 16;
pub const RECORD_HEADER_SIZE: usize = 8;

/// The kinds of record.
pub mod kind {
    pub const MMAP: u32 = 1;
    pub const LOST: u32 = 2;
    pub const COMM: u32 = 3;
    pub const FORK: u32 = 7;
    pub const SAMPLE: u32 = 9;
    pub const MMAP2: u32 = 10;
    pub const ATTR: u32 = 64;
    pub const TRACING_DATA: u32 = 66;
    pub const BUILD_ID: u32 = 67;
    pub const AUXTRACE: u32 = 71;
    pub const FEATURE: u32 = 80;
    pub const COMPRESSED: u32 = 81;
    pub const COMPRESSED2: u32 = 83;

    /// The samples, and the records that they depend on.
    pub const REPLAYED: [u32; 6] = [SAMPLE, MMAP, MMAP2, COMM, FORK, LOST];
}

/// The bits that say which fields a sample has.
pub mod field {
    pub const IP: u64 = 1;
    pub const TID: u64 = 1 << 1;
    pub const TIME: u64 = 1 << 2;
    pub const ADDR: u64 = 1 << 3;
    pub const READ: u64 = 1 << 4;
    pub const CALLCHAIN: u64 = 1 << 5;
    pub const ID: u64 = 1 << 6;
    pub const CPU: u64 = 1 << 7;
    pub const PERIOD: u64 = 1 << 8;
    pub const STREAM_ID: u64 = 1 << 9;
    pub const STACK_USER: u64 = 1 << 13;
    pub const IDENTIFIER: u64 = 1 << 16;
}

/// The bits that say what comes with the counter values in a sample.
pub mod read_format {
    pub const TIME_ENABLED: u64 = 1;
    pub const TIME_RUNNING: u64 = 1 << 1;
    pub const ID: u64 = 1 << 2;
    pub const GROUP: u64 = 1 << 3;
    pub const LOST: u64 = 1 << 4;
}

const FEATURE_BUILD_IDS: u64 = 2;
const FEATURE_OS_RELEASE: u64 = 4;
const FEATURE_EVENT_NAMES: u64 = 12;
const FEATURE_FOLDER: u64 = 24;

/// Little-endian fields, read in turn. `None` means that the bytes ran out.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, length: u64) -> Option<&'a [u8]> {
        self.0.split_off(..usize::try_from(length).ok()?)
    }

    pub fn u16(&mut self) -> Option<u16> {
        Some(u16::from_le_bytes(self.bytes(2)?.try_into().ok()?))
    }

    pub fn u32(&mut self) -> Option<u32> {
        Some(u32::from_le_bytes(self.bytes(4)?.try_into().ok()?))
    }

    pub fn u64(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.bytes(8)?.try_into().ok()?))
    }

    /// The text before the first NUL.
    pub fn text(self) -> String {
        String::from_utf8_lossy(self.0.split(|&byte| byte == 0).next().unwrap_or_default())
            .into_owned()
    }

    fn length_prefixed_text(&mut self) -> Option<String> {
        let length = self.u32()?;
        Some(Fields(self.bytes(length.into())?).text())
    }

    /// The bytes of `file` that an offset and a size point to.
    fn section(&mut self, file: &'a [u8]) -> Option<Fields<'a>> {
        let (offset, size) = (self.u64()?, self.u64()?);
        let mut file = Fields(file);
        file.bytes(offset)?;
        file.bytes(size).map(Fields)
    }
}

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: u32,
    pub misc: u16,
    pub body: Fields<'a>,
}

impl<'a> Record<'a> {
    pub fn read(fields: &mut Fields<'a>) -> Option<Record<'a>> {
        let (kind, misc, size) = (fields.u32()?, fields.u16()?, fields.u16()?);
        let body = Fields(fields.bytes(u64::from(size).checked_sub(RECORD_HEADER_SIZE as u64)?)?);
        Some(Record { kind, misc, body })
    }
}

/// What perf was asked to record for one event.
pub struct Attribute {
    pub name: String,
    pub period: u64,
    pub sample_fields: u64,
    pub read_format: u64,
    /// Whether the records that are not samples end with a time too.
    pub has_sample_id_all: bool,
    /// Whether the event has no samples, and only carries mappings and thread names.
    pub is_dummy: bool,
}

impl Attribute {
    fn read(mut fields: Fields) -> Option<Attribute> {
        const HARDWARE: [&str; 6] = [
            "cycles",
            "instructions",
            "cache-references",
            "cache-misses",
            "branches",
            "branch-misses",
        ];
        const SOFTWARE: [&str; 4] = ["cpu-clock", "task-clock", "page-faults", "context-switches"];
        const SAMPLE_ID_ALL: u64 = 1 << 18;
        /// The kind and the config of the software event `dummy`.
        const DUMMY: (u32, u64) = (1, 9);
        let (kind, _size, config) = (fields.u32()?, fields.u32()?, fields.u64()?);
        let known = [&HARDWARE[..], &SOFTWARE]
            .get(kind as usize)
            .and_then(|names| names.get(config as usize).copied());
        Some(Attribute {
            name: known.map_or_else(|| format!("event-{kind}-{config:#x}"), str::to_owned),
            period: fields.u64()?,
            sample_fields: fields.u64()?,
            read_format: fields.u64()?,
            has_sample_id_all: fields.u64()? & SAMPLE_ID_ALL != 0,
            is_dummy: (kind, config) == DUMMY,
        })
    }

    pub fn has(&self, fields: u64) -> bool {
        self.sample_fields & fields != 0
    }

    /// The number of bytes that `fields` take in a sample. Fields that were not recorded take none.
    pub fn size_of(&self, fields: u64) -> u64 {
        u64::from((self.sample_fields & fields).count_ones()) * 8
    }
}

#[derive(Default)]
pub struct PerfFile<'a> {
    bytes: &'a [u8],
    /// The zstd stream that `perf record -z` spreads over many records.
    compressed: Vec<u8>,
    /// The records from that stream. Their offsets go on from the end of `bytes`.
    decompressed: Vec<u8>,
    /// Whether the samples are in other files beside this one.
    is_in_folder: bool,
    pub attributes: Vec<Attribute>,
    /// The position in `attributes` for each event id that appears in records.
    pub ids: FxHashMap<u64, usize>,
    pub build_ids: FxHashMap<String, &'a [u8]>,
    pub os_release: Option<String>,
    /// The times and offsets of the records to replay, oldest first.
    pub records: Vec<(u64, usize)>,
    pub warnings: Vec<String>,
}

fn damaged(offset: usize, what: &str) -> Problem {
    Problem::at(
        format_args!("byte {offset}"),
        format!("the perf.data {what} is damaged or cut short"),
    )
}

impl<'a> PerfFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<PerfFile<'a>, Problem> {
        let mut file = PerfFile { bytes, ..PerfFile::default() };
        let data = file.read_header().ok_or_else(|| damaged(0, "header"))?;
        if file.is_in_folder {
            let cause =
                "the folders of `perf record --threads` are not supported; record without it";
            return Err(Problem::Unusable(cause.to_owned()));
        }
        let mut rest = Fields(&bytes[data.clone()]);
        while !rest.0.is_empty() {
            let offset = data.end - rest.0.len();
            let Some(record) = Record::read(&mut rest) else {
                if data.end < bytes.len() {
                    return Err(damaged(offset, "record"));
                }
                file.warnings
                    .push(format!("{}; the samples before it are used", damaged(offset, "record")));
                break;
            };
            file.add_record(record, offset, &mut rest).ok_or_else(|| damaged(offset, "record"))?;
        }
        if file.attributes.iter().all(|attribute| attribute.is_dummy) {
            return Err(Problem::Unusable("the perf.data has no events".to_owned()));
        }
        file.add_compressed_records()?;
        file.records.sort();
        Ok(file)
    }

    pub fn record_at(&self, offset: usize) -> Option<Record<'_>> {
        Record::read(&mut Fields(match offset.checked_sub(self.bytes.len()) {
            None => &self.bytes[offset..],
            Some(offset) => &self.decompressed[offset..],
        }))
    }

    pub fn damaged_record(&self, offset: usize) -> Problem {
        match offset < self.bytes.len() {
            true => damaged(offset, "record"),
            false => Problem::Unusable("a compressed perf.data record is damaged".to_owned()),
        }
    }

    fn add_compressed_records(&mut self) -> Result<(), Problem> {
        self.decompressed = decompress(&std::mem::take(&mut self.compressed), &mut self.warnings)?;
        let mut offset = self.bytes.len();
        while let Some(record) = self.record_at(offset) {
            let size = RECORD_HEADER_SIZE + record.body.0.len();
            let time = self.time_of(record).ok_or_else(|| self.damaged_record(offset))?;
            self.records.push((time, offset));
            offset += size;
        }
        Ok(())
    }

    /// Returns where the records are.
    fn read_header(&mut self) -> Option<Range<usize>> {
        let bytes = self.bytes;
        let mut header = Fields(bytes.strip_prefix(MAGIC)?);
        if header.u64()? == PIPE_HEADER_SIZE {
            return Some(PIPE_HEADER_SIZE as usize..bytes.len());
        }
        let (entry_size, mut entries) = (header.u64()?, header.section(bytes)?);
        while !entries.0.is_empty() {
            let attribute = Fields(entries.bytes(entry_size.checked_sub(16)?)?);
            self.add_attribute(attribute, entries.section(bytes)?)?;
        }
        let (start, size) = (header.u64()? as usize, header.u64()? as usize);
        let Some(mut sections) =
            bytes.get(start.checked_add(size)?..).filter(|_| size > 0).map(Fields)
        else {
            self.warnings.push("perf did not finish the file, or it is cut short".to_owned());
            return (start < bytes.len()).then_some(start..bytes.len());
        };
        let (_event_types, features) = (header.bytes(16)?, header.u64()?);
        self.is_in_folder = features & 1 << FEATURE_FOLDER != 0;
        for feature in (0..=FEATURE_EVENT_NAMES).filter(|feature| features & 1 << feature != 0) {
            let added =
                sections.section(bytes).and_then(|section| self.add_feature(feature, section));
            if added.is_none() {
                self.warnings.push(
                    "the build-ids or event names at the end of the file are damaged".to_owned(),
                );
                break;
            }
        }
        Some(start..start + size)
    }

    fn add_attribute(&mut self, attribute: Fields, mut ids: Fields) -> Option<()> {
        while let Some(id) = ids.u64() {
            self.ids.insert(id, self.attributes.len());
        }
        self.attributes.push(Attribute::read(attribute)?);
        (self.attributes.len() <= MAX_EVENTS).then_some(())
    }

    fn add_feature(&mut self, feature: u64, mut section: Fields<'a>) -> Option<()> {
        match feature {
            FEATURE_BUILD_IDS => {
                while !section.0.is_empty() {
                    self.add_build_id(Record::read(&mut section)?)?;
                }
            }
            FEATURE_OS_RELEASE => self.os_release = Some(section.length_prefixed_text()?),
            FEATURE_EVENT_NAMES => {
                let (count, attribute_size) = (section.u32()?, section.u32()?);
                for attribute in self.attributes.iter_mut().take(count as usize) {
                    let (_, ids) = (section.bytes(attribute_size.into())?, section.u32()?);
                    attribute.name =
                        section.length_prefixed_text().filter(|name| !name.is_empty())?;
                    section.bytes(u64::from(ids) * 8)?;
                }
            }
            _ => {}
        }
        Some(())
    }

    fn add_build_id(&mut self, Record { misc, mut body, .. }: Record<'a>) -> Option<()> {
        const HAS_LENGTH: u16 = 1 << 15;
        let (_pid, id) = (body.u32()?, body.bytes(24)?);
        let length = if misc & HAS_LENGTH != 0 { id[20].into() } else { 20 };
        self.build_ids.insert(body.text(), id.get(..length)?);
        Some(())
    }

    fn add_record(&mut self, record: Record<'a>, offset: usize, rest: &mut Fields) -> Option<()> {
        let mut body = record.body;
        match record.kind {
            kind if kind::REPLAYED.contains(&kind) => {
                self.records.push((self.time_of(record)?, offset));
            }
            kind::COMPRESSED => self.compressed.extend_from_slice(body.0),
            kind::COMPRESSED2 => {
                let size_without_padding = body.u64()?;
                self.compressed.extend_from_slice(body.bytes(size_without_padding)?);
            }
            kind::ATTR => {
                let size = Fields(body.0.get(4..)?).u32()?;
                self.add_attribute(Fields(body.bytes(size.into())?), body)?;
            }
            kind::FEATURE => self.add_feature(body.u64()?, body)?,
            kind::BUILD_ID => self.add_build_id(record)?,
            // These two are followed by data that their size leaves out.
            kind::TRACING_DATA => {
                rest.bytes(body.u32()?.into())?;
            }
            kind::AUXTRACE => {
                rest.bytes(body.u64()?)?;
            }
            _ => {}
        }
        Some(())
    }

    /// The position in `attributes` of the event that wrote a record.
    pub fn event_of(&self, record: Record) -> Option<usize> {
        use field::*;
        let first = self.attributes.first()?;
        if self.attributes.len() == 1 || !first.has(ID | IDENTIFIER) {
            return Some(0);
        }
        let length = record.body.0.len() as u64;
        let at = match (record.kind == kind::SAMPLE, first.has(IDENTIFIER)) {
            (true, true) => 0,
            (true, false) => first.size_of(IP | TID | TIME | ADDR),
            (false, true) => length.checked_sub(8)?,
            (false, false) => length.checked_sub(first.size_of(ID | STREAM_ID | CPU))?,
        };
        let event = self.ids.get(&Fields(record.body.0.get(at as usize..)?).u64()?).copied();
        // The records that perf synthesizes for processes that were already running have no id.
        event.or((record.kind != kind::SAMPLE).then_some(0))
    }

    /// The time of a record, or 0 if times were not recorded.
    fn time_of(&self, record: Record) -> Option<u64> {
        use field::*;
        let attribute = &self.attributes[self.event_of(record)?];
        let at = match record.kind {
            _ if !attribute.has(TIME) || !attribute.has_sample_id_all => return Some(0),
            kind::SAMPLE => attribute.size_of(IDENTIFIER | IP | TID),
            _ => (record.body.0.len() as u64)
                .checked_sub(attribute.size_of(TIME | ID | STREAM_ID | CPU | IDENTIFIER))?,
        };
        Fields(record.body.0.get(at as usize..)?).u64()
    }
}
