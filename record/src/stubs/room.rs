//! Finding free addresses for a module's stubs.

use std::ops::{Range, RangeInclusive};

use funtrace_arch::PAGE_SIZE;
use funtrace_format::modules::mappings;

/// Below this, an access through a null pointer must go on faulting.
const LOWEST_ADDRESS: u64 = 1 << 20;
/// This much is left free beside each mapping, so that an overrun faults as it did.
const MARGIN: u64 = 16 * PAGE_SIZE as u64;

/// The free ranges of a process's addresses, in order.
pub struct Room(Vec<Range<u64>>);

impl Room {
    pub fn of(maps: &[u8]) -> Room {
        let mut free = Vec::new();
        let mut start = LOWEST_ADDRESS;
        for mapping in mappings(maps) {
            // The main stack grows into the gap below it, and only the kernel's pages lie above.
            if mapping.path == b"[stack]" {
                break;
            }
            free.push(start..mapping.start.saturating_sub(MARGIN));
            start = start.max(mapping.end.saturating_add(MARGIN));
        }
        Room(free)
    }

    /// Takes `size` bytes that begin within `reach`, for the module at `module`.
    ///
    /// New mappings go just below the existing ones, and the heap grows just above the program. So
    /// the furthest place is the least likely to be wanted, and below is better than above.
    pub fn take(&mut self, size: u64, reach: &RangeInclusive<u64>, module: u64) -> Option<u64> {
        let starts_in = |free: &Range<u64>| {
            let starts =
                free.start.max(*reach.start())..=free.end.checked_sub(size)?.min(*reach.end());
            (!starts.is_empty()).then_some(starts)
        };
        let mut candidates =
            self.0.iter().enumerate().filter_map(|(index, free)| Some((index, starts_in(free)?)));
        let lowest = candidates.clone().next().map(|(index, starts)| (index, *starts.start()));
        let (index, address) = lowest
            .filter(|&(_, address)| address < module)
            .or_else(|| candidates.next_back().map(|(index, starts)| (index, *starts.end())))?;
        let free = self.0[index].clone();
        self.0.splice(index..=index, [free.start..address, address + size..free.end]);
        Some(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MB: u64 = 1 << 20;

    #[test]
    fn stubs_go_far_below_their_module_or_else_far_above_and_never_under_the_stack() {
        let mut room = Room::of(
            b"400000-500000 r-xp 0 0:0 0 /program\n\
              7f0000000000-7f0000100000 r-xp 0 0:0 0 /library\n\
              7f0010000000-7f0010100000 rw-p 0 0:0 0 [stack]\n",
        );
        let near_program = 0..=2000 * MB;
        assert_eq!(room.take(2 * MB, &near_program, 4 * MB), Some(MB));
        assert_eq!(room.take(2 * MB, &near_program, 4 * MB), Some(2000 * MB));
        assert_eq!(room.take(2 * MB, &near_program, 4 * MB), Some(1998 * MB));

        let library = 0x7f00_0000_0000;
        assert_eq!(room.take(MB, &(library..=library + 2000 * MB), library), None);
        assert_eq!(room.take(MB, &(library - 9 * MB..=library), library), Some(library - 9 * MB));
    }
}
