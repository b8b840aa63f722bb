//! What the folder holds, and the order in which our files are deleted.

use std::cmp::Reverse;
use std::path::Path;
use std::{fs, io};

use rustc_hash::FxHashMap;

use super::name::IncidentFile;
use super::{LOG_NAME, space_for};

/// For each of the newest files that are kept, this many causes can keep one.
const CAUSES_PER_NEWEST: usize = 4;
/// Likewise for each of the slowest. So twice as many of the newest are kept as of the slowest.
const CAUSES_PER_SLOWEST: usize = 8;

#[derive(Default)]
pub struct Listing {
    /// The file to delete first is last.
    pub ours: Vec<IncidentFile>,
    /// The space that others' files take. Folders within are not searched.
    pub others_space: u64,
    /// The number of names in the folder.
    pub entries: usize,
}

impl Listing {
    pub fn read(folder: &Path) -> io::Result<Listing> {
        let mut listing = Listing::default();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            // It may have been deleted just now.
            let Ok(metadata) = entry.metadata() else { continue };
            let name = entry.file_name();
            listing.entries += 1;
            match IncidentFile::recognize(&name.to_string_lossy(), metadata.len()) {
                Some(file) if metadata.is_file() => listing.ours.push(file),
                _ if name == LOG_NAME => {}
                _ => listing.others_space += space_for(metadata.len()),
            }
        }
        listing.ours = most_valuable_first(listing.ours);
        Ok(listing)
    }
}

/// Each file has a rank by age and one by duration, and the slowest of each cause has a third, by
/// how lately that cause was seen. The best of its ranks is the one that counts.
fn most_valuable_first(mut files: Vec<IncidentFile>) -> Vec<IncidentFile> {
    files.sort_unstable_by_key(|file| Reverse(file.serial));
    let mut cause_ranks = FxHashMap::default();
    for file in &files {
        let next_rank = cause_ranks.len();
        cause_ranks.entry(file.cause).or_insert(next_rank);
    }
    // The newest of all is the one that room is being made for.
    let age_ranks = (1..).map(|rank| rank * CAUSES_PER_NEWEST);
    let mut ranked: Vec<(usize, IncidentFile)> = age_ranks.zip(files).collect();

    ranked.sort_by_key(|(_, file)| Reverse(file.micros));
    for (duration_rank, (best, file)) in ranked.iter_mut().enumerate() {
        let cause_rank = cause_ranks.remove(&file.cause).unwrap_or(usize::MAX);
        *best = (*best).min(duration_rank * CAUSES_PER_SLOWEST).min(cause_rank);
    }
    ranked.sort_by_key(|&(best, _)| best);
    ranked.into_iter().map(|(_, file)| file).collect()
}
