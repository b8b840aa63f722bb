//! The name of an incident's file: `TIME-FUNCTION-DURATIONus-SERIAL-CAUSE-CHECKSUM.raw`.
//!
//! It holds all that is needed to choose what to delete, so the folder needs no index that a kill
//! could leave out of date. The checksum covers the rest of the name and the file's size, which
//! tells our files from any that someone has made, renamed or overwritten.

use crate::incidents::Incident;

const MAX_FUNCTION_LENGTH: usize = 40;

/// A file that we wrote.
#[derive(Debug, PartialEq)]
pub struct IncidentFile {
    pub name: String,
    pub size: u64,
    pub micros: u64,
    /// Counts the folder's incidents in the order that they were saved.
    pub serial: u64,
    /// A hash of the cause's key.
    pub cause: u32,
}

pub fn file_name(incident: &Incident, serial: u64, size: u64) -> String {
    let time = incident.time.strftime("%Y%m%dT%H%M%S.%6fZ");
    let function = plain_words(&incident.function);
    let micros = incident.duration_ns / 1000;
    let cause = crc32fast::hash(incident.cause_key.as_bytes());
    with_checksum(&format!("{time}-{function}-{micros}us-{serial}-{cause:08x}"), size)
}

fn with_checksum(stem: &str, size: u64) -> String {
    format!("{stem}-{:08x}.raw", crc32fast::hash(&[stem.as_bytes(), &size.to_le_bytes()].concat()))
}

/// The start of a function's name, in characters that no shell or file system treats specially.
fn plain_words(function: &str) -> String {
    let words = function.split(|character: char| !character.is_ascii_alphanumeric());
    let mut plain = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_");
    plain.truncate(MAX_FUNCTION_LENGTH);
    plain
}

impl IncidentFile {
    /// `None` unless we wrote a file of that name and size.
    pub fn recognize(name: &str, size: u64) -> Option<IncidentFile> {
        let (stem, _) = name.rsplit_once('-')?;
        if with_checksum(stem, size) != name {
            return None;
        }
        let mut fields = stem.rsplit('-');
        let cause = u32::from_str_radix(fields.next()?, 16).ok()?;
        let serial = fields.next()?.parse().ok()?;
        let micros = fields.next()?.strip_suffix("us")?.parse().ok()?;
        Some(IncidentFile { name: name.to_owned(), size, micros, serial, cause })
    }
}
