//! The line table of one compilation unit.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::dwarf::Unit;
use crate::trace::SourceLine;

struct Row {
    address: u64,
    file: u32,
    /// 0 for code that belongs to no line.
    line: u32,
    ends_sequence: bool,
}

#[derive(Default)]
pub struct LineTable {
    files: Vec<Option<String>>,
    /// By address. Rows at one address keep their order, which is the outermost function first.
    rows: Vec<Row>,
}

impl LineTable {
    pub fn read(unit: Unit<'_>) -> LineTable {
        let Some(program) = unit.line_program.clone() else { return LineTable::default() };
        let file_count = program.header().file_names().len() as u64;
        let files = (0..=file_count).map(|index| file_path(unit, index)).collect();
        let mut rows = Vec::new();
        let mut sequence: Vec<Row> = Vec::new();
        let mut machine = program.rows();
        while let Ok(Some((_, row))) = machine.next_row() {
            let address = row.address();
            let ends_sequence = row.end_sequence();
            let line = row.line().filter(|_| !ends_sequence).map_or(0, |line| line.get() as u32);
            while ends_sequence && sequence.pop_if(|last| last.address == address).is_some() {}
            sequence.push(Row { address, file: row.file_index() as u32, line, ends_sequence });
            if ends_sequence {
                // Linkers move the code that they discard to address 0.
                if sequence[0].address != 0 {
                    rows.append(&mut sequence);
                }
                sequence.clear();
            }
        }
        rows.sort_by_key(|row| (row.address, !row.ends_sequence));
        LineTable { files, rows }
    }

    pub fn line_at(&self, address: u64) -> Option<SourceLine> {
        self.source(self.rows[..self.rows.partition_point(|row| row.address <= address)].last()?)
    }

    /// The line that opens the function at `start`.
    pub fn first_line_at(&self, start: u64) -> Option<SourceLine> {
        let rows = &self.rows[self.rows.partition_point(|row| row.address < start)..];
        rows.iter().take_while(|row| row.address == start).find_map(|row| self.source(row))
    }

    fn source(&self, row: &Row) -> Option<SourceLine> {
        if row.line == 0 {
            return None;
        }
        let file = self.files.get(row.file as usize)?.clone()?;
        Some(SourceLine { file, line: row.line })
    }
}

/// The whole path of the file with this number in the unit's line table.
pub fn file_path(unit: Unit<'_>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 repeats the unit's own, which a unit that `dwz` has made may lack.
    let is_repeated = file.directory_index() == 0 && unit.comp_dir.is_some();
    let directory = file.directory(header).filter(|_| !is_repeated);
    let directory = directory.and_then(|directory| unit.attr_string(directory).ok());
    let parts = [unit.comp_dir, directory, Some(unit.attr_string(file.path_name()).ok()?)];
    let path: PathBuf =
        parts.iter().flatten().map(|part| OsStr::from_bytes(part.slice())).collect();
    Some(tidy(&path).to_string_lossy().into_owned())
}

/// Drops `.` and `dir/..`, unless a symbolic link makes that another file.
pub fn tidy(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for part in path.components().filter(|&part| part != Component::CurDir) {
        if part == Component::ParentDir && tidy.is_symlink() {
            tidy = tidy.canonicalize().unwrap_or(tidy);
        }
        if part == Component::ParentDir && tidy.file_name().is_some() {
            tidy.pop();
        } else {
            tidy.push(part);
        }
    }
    tidy
}
