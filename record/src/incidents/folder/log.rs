//! `incidents.jsonl`, which holds only whole lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use funtrace_files::Draft;

use crate::incidents::Incident;

/// Of a trimmed log, at most this fraction is about files that have been deleted.
const DELETED_FRACTION: u64 = 4;

pub struct Log {
    path: PathBuf,
    file: File,
    length: u64,
}

impl Log {
    /// Creates the log if it is absent, and removes a last line that a kill has cut short.
    pub fn open(path: PathBuf) -> io::Result<Log> {
        let file = File::options().read(true).append(true).create(true).open(&path)?;
        let found_length = file.metadata()?.len();
        let length = end_of_whole_lines(&file, found_length)?;
        if length < found_length {
            file.set_len(length)?;
        }
        Ok(Log { path, file, length })
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Adds all of the line or none of it.
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        self.file.write_all(line.as_bytes()).inspect_err(|_| {
            let _ = self.file.set_len(self.length);
        })?;
        self.length += line.len() as u64;
        Ok(())
    }

    /// Replaces the log with one of at most `max_length` bytes. It keeps the newest lines, and
    /// prefers those whose file `exists`.
    pub fn trim(&mut self, max_length: u64, exists: impl Fn(&str) -> bool) -> io::Result<()> {
        let has_file = |line: &[u8]| Incident::file_in_line(line).is_some_and(&exists);
        let mut with_file = 0;
        self.for_each_line(|line| {
            with_file += if has_file(line) { line.len() as u64 } else { 0 };
            Ok(())
        })?;
        let room_for_others =
            max_length.saturating_sub(with_file).min(max_length / DELETED_FRACTION);
        let mut excess_with_file = with_file.saturating_sub(max_length);
        let mut excess_others = self.length.saturating_sub(with_file + room_for_others);

        let draft = Draft::create(&self.path)?;
        let mut trimmed = BufWriter::new(draft.file());
        self.for_each_line(|line| {
            let excess = if has_file(line) { &mut excess_with_file } else { &mut excess_others };
            if *excess == 0 {
                trimmed.write_all(line)?;
            }
            *excess = excess.saturating_sub(line.len() as u64);
            Ok(())
        })?;
        trimmed.into_inner()?;
        draft.publish()?;
        *self = Log::open(self.path.clone())?;
        Ok(())
    }

    fn for_each_line(&self, mut visit: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut reader = BufReader::new(&self.file);
        reader.rewind()?;
        let mut line = Vec::new();
        while reader.read_until(b'\n', &mut line)? > 0 {
            visit(&line)?;
            line.clear();
        }
        Ok(())
    }
}

fn end_of_whole_lines(file: &File, mut end: u64) -> io::Result<u64> {
    let mut buffer = [0; 256];
    while end > 0 {
        let start = end.saturating_sub(buffer.len() as u64);
        let block = &mut buffer[..(end - start) as usize];
        file.read_exact_at(block, start)?;
        if let Some(newline) = memchr::memrchr(b'\n', block) {
            return Ok(start + newline as u64 + 1);
        }
        end = start;
    }
    Ok(0)
}
