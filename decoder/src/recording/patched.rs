//! Which modules of a file were patched, and which of their functions were left out.

use std::collections::BTreeSet;

use funtrace_format::chunk;
use funtrace_format::modules::Segment;
use funtrace_format::patched::listing_of;

use super::parse::Snapshot;

const MAX_NAMES_SHOWN: usize = 5;

/// What a patched module lacks.
#[derive(Default)]
pub struct LeftOut {
    /// The offsets in the module's file of the functions' entries.
    pub offsets: BTreeSet<u64>,
}

impl LeftOut {
    /// `None` if the snapshot does not list the module that has this segment as patched.
    pub fn of(snapshot: &Snapshot, segment: &Segment) -> Option<LeftOut> {
        let listing = listing_of(snapshot.chunk(chunk::PATCHING), segment)?;
        let inside = listing.left_out().filter(|at| (segment.start..segment.end).contains(at));
        let offsets = inside.map(|at| (at - segment.start).wrapping_add(segment.file_offset));
        Some(LeftOut { offsets: offsets.collect() })
    }

    /// The functions that the warning names.
    pub fn shown(&self) -> impl Iterator<Item = u64> {
        self.offsets.iter().copied().take(MAX_NAMES_SHOWN)
    }

    pub fn warning(&self, module: &str, names: &[String]) -> Option<String> {
        let names = names.join(", ");
        let what = match self.offsets.len() {
            0 => return None,
            1 => format!("{names} in {module} could not be patched safely, so its"),
            count => {
                let more = if count > MAX_NAMES_SHOWN { ", ..." } else { "" };
                format!(
                    "{count} functions of {module} ({names}{more}) could not be patched safely, so \
                     their"
                )
            }
        };
        Some(format!("{what} calls are missing"))
    }
}
