//! Every module that a process has unloaded. Its registry keeps only the latest.

use funtrace_format::buffer::OutOfMemory;
use funtrace_format::clock::Ticks;
use funtrace_format::modules::{self, segments};

#[derive(Default)]
pub struct Unloads {
    table: Vec<u8>,
    /// When each segment of `table` went, the earliest first.
    times: Vec<Ticks>,
}

impl Unloads {
    /// Notes the unloads in a module table, and returns it without those that were noted before.
    pub fn take_in(&mut self, table: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
        let latest = self.times.last().copied().unwrap_or_default();
        let news = modules::select(table, |segment| segment.gone > latest)?;
        let known = self.times.len();
        for segment in segments(&news).filter(|segment| !segment.is_loaded()) {
            segment.write(&mut self.table)?;
            self.times.push(segment.gone);
        }
        self.times[known..].sort_unstable();
        Ok(news)
    }

    pub fn count_before(&self, time: Ticks) -> usize {
        self.times.partition_point(|&gone| gone < time)
    }

    /// The module table with all the unloads that there have been.
    pub fn complete(mut self, table: &[u8]) -> Result<Vec<u8>, OutOfMemory> {
        let news = self.take_in(table)?;
        Ok([modules::select(&news, |segment| segment.is_loaded())?, self.table].concat())
    }
}
