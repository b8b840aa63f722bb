//! The binaries that only a traced process can lead to, as when it is in a container. They are
//! opened while it lives, since its names are often wanted after it has ended.

use std::sync::{LazyLock, Mutex, PoisonError};

use funtrace_decoder::symbols::Search;

/// One for all processes, so that a server's workers share their binaries.
static SEARCH: LazyLock<Mutex<Search>> = LazyLock::new(Mutex::default);

pub(super) fn keep(pid: u32, module_table: &[u8]) {
    SEARCH.lock().unwrap_or_else(PoisonError::into_inner).open_modules_of(pid, module_table);
}

/// Finds the binaries of the processes that we have recorded.
pub fn search() -> Search {
    SEARCH.lock().unwrap_or_else(PoisonError::into_inner).clone()
}
