//! How much memory the runtime may keep for purposes that it could do without.

use funtrace_arch::PAGE_SIZE;
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, getrlimit};

use super::memory::Region;

const MAX_BYTES: u64 = 256 << 20;
/// The allowance is at most this fraction of any limit on the program's memory.
const LIMIT_FRACTION: u64 = 32;

/// The bytes for one purpose. This makes several system calls, since the limits can change.
pub fn memory_allowance() -> usize {
    let share = |resource| getrlimit(resource).current.unwrap_or(u64::MAX) / LIMIT_FRACTION;
    let allowance = MAX_BYTES.min(share(Resource::As)).min(share(Resource::Data));
    let if_locked = share(Resource::Memlock);
    (if if_locked < allowance && is_new_memory_locked() { if_locked } else { allowance }) as usize
}

/// Whether the program has called `mlockall` for the memory that it has yet to map.
fn is_new_memory_locked() -> bool {
    // SAFETY: the page is ours and holds nothing. The kernel refuses to discard a locked one.
    let discard =
        |page: Region| unsafe { madvise(page.start().cast(), PAGE_SIZE, Advice::LinuxDontNeed) };
    matches!(Region::private(PAGE_SIZE).and_then(discard), Err(Errno::INVAL | Errno::AGAIN))
}
