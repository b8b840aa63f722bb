//! The folder that holds one table's rows for one day and host.
//!
//! Each file's footer lists the incidents that it has rows of. So a file and the record of its
//! export appear together, and an export that was killed is completed by the next.

use std::fmt::Write;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use funtrace_files::{Draft, remove_drafts};
use funtrace_record::incidents::Incident;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use rustc_hash::FxHashSet;

use super::SCHEMA_VERSION;
use super::columns::{Table, TableWriter};
use crate::Found;

const VERSION_KEY: &str = "funtrace.schema_version";
const IDS_KEY: &str = "funtrace.incident_ids";
/// A hang has a file of its own, which is removed when the end of its call is exported.
const HANG_PREFIX: &str = "running-";
const PART_PREFIX: &str = "part-";
/// A file's name has at most 255 bytes.
const MAX_ESCAPED_LENGTH: usize = 200;

/// `date=2026-01-31/host=db7`.
pub fn name_for(incident: &Incident) -> PathBuf {
    let host = if incident.host.is_empty() { "unknown" } else { &incident.host };
    format!("date={}/host={}", incident.time.strftime("%Y-%m-%d"), escaped(host)).into()
}

/// Any text as a part of a file's name, with the escapes that Hive, Spark and DuckDB undo.
fn escaped(text: &str) -> String {
    let mut name = String::new();
    for character in text.chars() {
        if name.len() > MAX_ESCAPED_LENGTH {
            return format!("{name}-{:08x}", crc32fast::hash(text.as_bytes()));
        } else if character.is_ascii_alphanumeric() || "-_.".contains(character) {
            name.push(character);
        } else {
            for byte in character.encode_utf8(&mut [0; 4]).bytes() {
                let _ = write!(name, "%{byte:02X}");
            }
        }
    }
    name
}

pub struct Partition<'a> {
    table: &'a Table,
    path: PathBuf,
    /// The folder, which is locked so that two exports cannot both add an incident.
    folder: File,
}

impl<'a> Partition<'a> {
    /// Creates the partition if need be, and waits for any other export to leave it.
    pub fn lock(root: &Path, table: &'a Table, name: &Path) -> anyhow::Result<Partition<'a>> {
        let path = root.join(table.name).join(name);
        let open = || -> io::Result<File> {
            fs::create_dir_all(&path)?;
            let folder = File::open(&path)?;
            folder.lock()?;
            remove_drafts(&path)?;
            Ok(folder)
        };
        let folder = open().with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Partition { table, path, folder })
    }

    /// Calls `write` for each of the incidents that is new here. It returns false for one whose rows
    /// cannot be had. Those that are running must come last.
    pub fn add(
        &self,
        found: &[&Found],
        mut write: impl FnMut(&mut TableWriter, &Found) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let mut new_ids = self.new_ids(found)?;
        let new = found.iter().copied().filter(|found| new_ids.remove(found.incident.id.as_str()));
        let (hangs, ended): (Vec<_>, Vec<_>) = new.partition(|found| found.incident.running);
        // An engine cannot open a table that has no file.
        if !ended.is_empty() || (found.is_empty() && self.path.read_dir()?.next().is_none()) {
            self.write_file(&ended, None, &mut write)?;
        }
        for hang in hangs {
            let path = self.path_of_hang(&hang.incident.id);
            if !path.exists() {
                self.write_file(&[hang], Some(path), &mut write)?;
            }
        }
        Ok(())
    }

    /// The ids of which no file has the finished call.
    fn new_ids<'b>(&self, found: &[&'b Found]) -> anyhow::Result<FxHashSet<&'b str>> {
        let mut new: FxHashSet<&str> = found.iter().map(|found| &*found.incident.id).collect();
        for entry in self.path.read_dir()? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(PART_PREFIX) && name.ends_with(".parquet") {
                let ids = ids_in(&path).with_context(|| {
                    format!("cannot read {}; if you delete it, it is written anew", path.display())
                })?;
                for id in ids.split(' ') {
                    new.remove(id);
                }
            }
        }
        Ok(new)
    }

    fn path_of_hang(&self, id: &str) -> PathBuf {
        self.path.join(format!("{HANG_PREFIX}{}.parquet", escaped(id)))
    }

    /// Only a hang has a `path`. Any other file is named for its first incident.
    fn write_file(
        &self,
        found: &[&Found],
        path: Option<PathBuf>,
        write: &mut impl FnMut(&mut TableWriter, &Found) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        let first_id = found.first().map_or("empty", |found| &found.incident.id);
        let is_hang = path.is_some();
        let path = path.unwrap_or_else(|| self.unused_path(first_id));
        let mut write_all = || {
            let draft = Draft::create(&path)?;
            let mut writer = TableWriter::new(self.table, draft.file().try_clone()?)?;
            let mut ids = Vec::new();
            for found in found {
                if write(&mut writer, found)? {
                    ids.push(found.incident.id.as_str());
                }
            }
            writer.finish([
                KeyValue::new(VERSION_KEY.to_owned(), SCHEMA_VERSION.to_string()),
                KeyValue::new(IDS_KEY.to_owned(), ids.join(" ")),
            ])?;
            draft.file().sync_all()?;
            let hangs = ids.iter().filter(|_| !is_hang).map(|id| self.path_of_hang(id));
            hangs.filter(|hang| hang.exists()).try_for_each(fs::remove_file)?;
            draft.publish()?;
            anyhow::Ok(self.folder.sync_all()?)
        };
        write_all().with_context(|| format!("cannot write {}", path.display()))
    }

    /// An incident whose file vanished while it was exported has given its name to a file already.
    fn unused_path(&self, id: &str) -> PathBuf {
        let path =
            |number| self.path.join(format!("{PART_PREFIX}{}-{number}.parquet", escaped(id)));
        (0u64..).map(path).find(|path| !path.exists()).expect("the numbers do not run out")
    }
}

/// The ids in a file's footer, separated by spaces.
fn ids_in(path: &Path) -> anyhow::Result<String> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&File::open(path)?)?;
    let mut pairs = footer.file_metadata().key_value_metadata().into_iter().flatten();
    Ok(pairs
        .find(|pair| pair.key == IDS_KEY)
        .and_then(|pair| pair.value.clone())
        .unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn name_of(host: &str) -> PathBuf {
        name_for(&Incident { host: host.to_owned(), ..Incident::default() })
    }

    #[test]
    fn a_host_is_escaped_as_the_engines_expect() {
        assert_eq!(name_of("db-7.east"), Path::new("date=1970-01-01/host=db-7.east"));
        assert_eq!(name_of("../a=b%é"), Path::new("date=1970-01-01/host=..%2Fa%3Db%25%C3%A9"));
        assert_eq!(name_of(""), Path::new("date=1970-01-01/host=unknown"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_host_has_one_folder_of_its_own(host in "(?s)([./]|.){1,300}") {
            let name = name_of(&host);
            let is_plain = |part| matches!(part, Component::Normal(part) if part.len() < 256);
            prop_assert_eq!(name.components().map(is_plain).collect::<Vec<_>>(), [true; 2]);
            prop_assert_ne!(name, name_of(&(host + "x")));
        }
    }
}
