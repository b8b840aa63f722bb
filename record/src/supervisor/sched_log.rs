//! Writing to one process's scheduler log from outside.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use funtrace_format::registry::{Place, RegistryHeader};
use funtrace_format::schedule::{SchedEvent, SchedKind, SchedLog, Task, TimeWindow};

use crate::process::{HeaderPage, Live};

pub struct LogWriter {
    pub header: RegistryHeader,
    pub memory: LogMemory,
    pub unwritten: Vec<SchedEvent>,
}

pub enum LogMemory {
    /// Every drain writes to the header, so mapping that spares a system call for each idle process.
    Memfd {
        file: Arc<File>,
        header_page: HeaderPage,
    },
    Live(Live),
}

impl LogWriter {
    /// In a log, the threads of all other processes have the pid 0.
    pub fn add_if_relevant(&mut self, event: &SchedEvent) {
        let is_ours = |task: &Task| u64::from(task.pid) == self.header.pid;
        let is_relevant = event.kind == SchedKind::LOSS || event.subjects().any(is_ours);
        if is_relevant && event.time >= self.header.started {
            let as_logged =
                |task: Task| if is_ours(&task) { task } else { Task { pid: 0, ..task } };
            let (task, other) = (as_logged(event.task), as_logged(event.other));
            self.unwritten.push(SchedEvent { task, other, ..*event });
        }
    }

    pub fn flush(&mut self, window: TimeWindow) {
        let window = TimeWindow { from: window.from.max(self.header.started), ..window };
        SchedLog::append(&self.header, &self.unwritten, window, |place, bytes| {
            let _ = self.store(place, bytes);
        });
        self.unwritten.clear();
    }

    fn store(&self, place: Place, bytes: &[u8]) -> io::Result<()> {
        match &self.memory {
            LogMemory::Memfd { file, header_page } => {
                let offset = place.offset.wrapping_sub(self.header.place.offset) as usize;
                match header_page.store_words(offset, bytes) {
                    Some(()) => Ok(()),
                    None => file.write_all_at(bytes, place.offset),
                }
            }
            LogMemory::Live(live) => live.write(place.address, bytes),
        }
    }
}
