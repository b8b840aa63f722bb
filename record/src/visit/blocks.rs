//! What we map into a process: the runtime, and each module's stubs. A thread may be in them at any
//! later time, so they stay for good, and later visits use them again.
//!
//! After each comes a label, in a mapping of its own. It says what the block is, and lists the
//! changes that lead to it. So any later release can undo what a killed visit has left.

use anyhow::{Context, ensure};
use funtrace_arch::PAGE_SIZE;
use funtrace_format::modules::mappings;
use funtrace_format::patch_orders::Change;
use funtrace_format::registry::{Place, ProcessMemory};
use funtrace_planner::Segment;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::borrow::Borrowed;
use crate::process::Live;

const MAGIC: [u8; 16] = *b"funtrace visit 1";
const PAGE: u64 = PAGE_SIZE as u64;

/// The changes follow it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Label {
    magic: [u8; 16],
    own_address: u64,
    /// Equal for blocks with the same contents, but for their own addresses.
    pub key: u64,
    pub block_address: u64,
    change_count: u64,
}

impl Label {
    pub fn find_all(live: &Live, maps: &[u8]) -> Vec<Label> {
        let candidates =
            mappings(maps).filter(|it| it.path.is_empty() && it.permissions == b"r--p");
        let labels = candidates.filter_map(|mapping| {
            let label: Label = live.get(Place::at(mapping.start))?;
            let room = (mapping.end - mapping.start) / size_of::<Change>() as u64;
            let is_whole = label.own_address == mapping.start && label.change_count <= room;
            (label.magic == MAGIC && is_whole).then_some(label)
        });
        labels.collect()
    }

    pub fn changes(&self, live: &Live) -> Vec<Change> {
        let mut changes = vec![Change::new_zeroed(); self.change_count as usize];
        let place = Place::at(self.own_address).plus(size_of::<Label>());
        live.read(place, changes.as_mut_bytes()).map_or(Vec::new(), |()| changes)
    }
}

pub struct Block {
    pub key: u64,
    /// From the start of the first segment.
    pub image: Vec<u8>,
    /// In order, and not empty.
    pub segments: Vec<Segment>,
    pub changes: Vec<Change>,
    /// An earlier visit has mapped it.
    pub exists: bool,
}

fn label_size(changes: usize) -> u64 {
    ((size_of::<Label>() + changes * size_of::<Change>()) as u64).next_multiple_of(PAGE)
}

impl Block {
    /// The addresses that it takes. A free page on each side keeps the label's mapping apart.
    pub fn size_with_label(image_size: u64, changes: usize) -> u64 {
        image_size + PAGE + label_size(changes) + PAGE
    }

    pub fn addresses(&self) -> std::ops::Range<u64> {
        let start = self.segments[0].addresses.start;
        start..start + self.image.len() as u64
    }

    fn label_address(&self) -> u64 {
        self.addresses().end + PAGE
    }

    pub fn map(&self, thread: &mut Borrowed) -> anyhow::Result<()> {
        let start = self.label_address();
        let addresses = start..start + label_size(self.changes.len());
        let label = Segment { addresses, writable: false, executable: false };
        for Segment { addresses, writable, executable } in self.segments.iter().chain([&label]) {
            let access = libc::PROT_READ
                | if *writable { libc::PROT_WRITE } else { 0 }
                | if *executable { libc::PROT_EXEC } else { 0 };
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
            let size = addresses.end - addresses.start;
            let arguments = [addresses.start, size, access as u64, flags as u64, u64::MAX, 0];
            let mapped = thread.system_call(libc::SYS_mmap, arguments);
            let mapped = mapped.context("cannot map memory in it")?;
            ensure!(mapped == addresses.start, "its kernel is older than Linux 4.17");
        }
        Ok(())
    }

    /// Writes a block that has just been mapped. Its label comes last, and shows that it is whole.
    pub fn fill(&self, live: &Live) -> std::io::Result<()> {
        self.write_segments(live, |_| true)?;
        let own_address = self.label_address();
        live.write(own_address + size_of::<Label>() as u64, self.changes.as_bytes())?;
        let label = Label {
            magic: MAGIC,
            own_address,
            key: self.key,
            block_address: self.addresses().start,
            change_count: self.changes.len() as u64,
        };
        live.write(own_address, label.as_bytes())
    }

    pub fn write_segments(
        &self,
        live: &Live,
        is_wanted: impl Fn(&Segment) -> bool,
    ) -> std::io::Result<()> {
        let start = self.addresses().start;
        for Segment { addresses, .. } in self.segments.iter().filter(|it| is_wanted(it)) {
            let offsets = (addresses.start - start) as usize..(addresses.end - start) as usize;
            live.write(addresses.start, &self.image[offsets])?;
        }
        Ok(())
    }
}
