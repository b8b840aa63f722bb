//! How large perf's buffers may be.
//!
//! The kernel adds them to the user's locked memory, and io_uring fails once that sum has reached
//! `RLIMIT_MEMLOCK`. So they take only a small share of the limit.

use funtrace_arch::PAGE_SIZE;
use funtrace_format::settings::Sched;
use rustix::process::{Resource, getrlimit};

/// The buffers of all CPUs together aim for this size.
const TOTAL_BYTES: usize = 512 << 10;
const MIN_BYTES_PER_CPU: usize = 32 << 10;

// The limit is divided by these.
const USUAL_SHARE: usize = 16;
/// A server may fork many children.
const FORKED_SHARE: usize = 64;
/// Even the smallest buffers may take no more, unless the user has asked for perf.
const LARGEST_SHARE: usize = 4;

/// Bytes for the buffers of all CPUs, with their header pages.
#[derive(Clone, Copy)]
pub struct Budget {
    usual: usize,
    largest: usize,
}

impl Budget {
    pub fn new(choice: Sched) -> Budget {
        Budget::within(getrlimit(Resource::Memlock).current, choice)
    }

    fn within(limit: Option<u64>, choice: Sched) -> Budget {
        // With a limit of 0 the program can lock nothing, so there is nothing to leave for it.
        let limit = limit.filter(|&limit| limit != 0).map_or(usize::MAX, |limit| limit as usize);
        Budget {
            usual: limit / if choice == Sched::Quick { FORKED_SHARE } else { USUAL_SHARE },
            largest: if choice == Sched::Perf { usize::MAX } else { limit / LARGEST_SHARE },
        }
    }

    /// The size of each CPU's buffer, which is a power of two. `None` if a page is too much.
    pub fn buffer_size(self, cpus: usize) -> Option<usize> {
        let locked = |size: usize| (PAGE_SIZE + size) * cpus;
        let mut size = (TOTAL_BYTES / cpus.next_power_of_two()).max(MIN_BYTES_PER_CPU);
        while size > PAGE_SIZE && locked(size) > self.usual {
            size /= 2;
        }
        (locked(size) <= self.largest).then_some(size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffers_leave_most_of_the_limit_to_the_program() {
        let kib_per_cpu = |limit_kib: Option<u64>, cpus, choice| {
            let budget = Budget::within(limit_kib.map(|kib| kib << 10), choice);
            budget.buffer_size(cpus).map(|size| size >> 10)
        };
        assert_eq!(kib_per_cpu(None, 2, Sched::Auto), Some(256));
        assert_eq!(kib_per_cpu(None, 128, Sched::Auto), Some(32));
        assert_eq!(kib_per_cpu(Some(8192), 2, Sched::Auto), Some(128));
        assert_eq!(kib_per_cpu(Some(8192), 2, Sched::Quick), Some(32));
        assert_eq!(kib_per_cpu(Some(8192), 128, Sched::Auto), Some(4));
        assert_eq!(kib_per_cpu(Some(64), 2, Sched::Auto), Some(4));
        assert_eq!(kib_per_cpu(Some(64), 8, Sched::Auto), None);
        assert_eq!(kib_per_cpu(Some(64), 8, Sched::Perf), Some(4));
    }
}
