//! Writing incidents and their calls as Parquet, in `DIR/TABLE/date=DATE/host=HOST/`.
//!
//! Incidents are taken in batches, which bounds the memory. Each batch adds a file to each
//! partition for which it has something new.

mod calls;
mod columns;
mod incidents;
mod partition;

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use funtrace_decoder::symbols::Search;

use crate::{Found, Inputs};

use partition::Partition;

/// Columns may be added under one version. Any other change needs a new one, in another folder.
pub const SCHEMA_VERSION: u32 = 1;
const INCIDENTS_IN_A_BATCH: usize = 1000;

#[derive(Default)]
pub struct Exported {
    /// The rows that were added.
    pub incidents: u64,
    pub calls: u64,
    /// The incidents that the folder had already, or that the inputs had twice.
    pub skipped: u64,
    pub warnings: Vec<String>,
}

/// `on_progress` is called once for each incident.
pub fn export(inputs: &Inputs, folder: &Path, on_progress: &dyn Fn()) -> anyhow::Result<Exported> {
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    let mut exporter =
        Exporter { folder, search: inputs.search, on_progress, exported: Exported::default() };
    let mut batch = Vec::new();
    let warnings = inputs.for_each(&mut |found| {
        batch.push((partition::name_for(&found.incident), found));
        if batch.len() == INCIDENTS_IN_A_BATCH {
            exporter.write_batch(std::mem::take(&mut batch))?;
        }
        Ok(())
    })?;
    exporter.write_batch(batch)?;
    exporter.exported.warnings.extend(warnings);
    Ok(exporter.exported)
}

struct Exporter<'a> {
    folder: &'a Path,
    search: &'a Search,
    on_progress: &'a dyn Fn(),
    exported: Exported,
}

impl Exporter<'_> {
    fn write_batch(&mut self, mut batch: Vec<(PathBuf, Found)>) -> anyhow::Result<()> {
        // Of the incidents that share an id, the first is written.
        batch.sort_by_cached_key(|(name, Found { incident, .. })| {
            (
                name.clone(),
                incident.running,
                Reverse(incident.running.then_some(incident.duration_ns)),
            )
        });
        for same in batch.chunk_by(|a, b| a.0 == b.0) {
            let found: Vec<&Found> = same.iter().map(|(_, found)| found).collect();
            // With this order, an incident's calls are there as soon as it is.
            let with_file = found.iter().copied().filter(|found| found.source.is_some());
            let decoded = self.add_calls(&same[0].0, &with_file.collect::<Vec<_>>())?;
            self.add_incidents(&same[0].0, &found)?;
            (decoded..found.len()).for_each(|_| (self.on_progress)());
        }
        Ok(())
    }

    /// Returns the number of incidents that were decoded.
    fn add_calls(&mut self, partition: &Path, found: &[&Found]) -> anyhow::Result<usize> {
        let mut decoded = 0;
        let partition = Partition::lock(self.folder, &calls::TABLE, partition)?;
        partition.add(found, |writer, Found { incident, source }| {
            decoded += 1;
            (self.on_progress)();
            let Some(source) = source else { return Ok(false) };
            match source.trace(self.search) {
                Ok(trace) => {
                    self.exported.calls += calls::write(writer, incident, source.end, &trace)?;
                    Ok(true)
                }
                Err(error) => {
                    self.exported.warnings.push(format!("{error}; its calls are left out"));
                    Ok(false)
                }
            }
        })?;
        Ok(decoded)
    }

    fn add_incidents(&mut self, partition: &Path, found: &[&Found]) -> anyhow::Result<()> {
        let mut added = 0;
        Partition::lock(self.folder, &incidents::TABLE, partition)?.add(
            found,
            |writer, found| {
                added += 1;
                incidents::write(writer, found).map(|()| true)
            },
        )?;
        self.exported.incidents += added;
        self.exported.skipped += found.len() as u64 - added;
        Ok(())
    }
}
