//! The shared libraries that a program is started with.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use funtrace_arch::LOADER;
use object::read::elf::{Dyn, ElfFile64, ProgramHeader};
use object::{Endianness, ReadCache, elf};

#[derive(Debug, PartialEq, Eq)]
pub enum Library {
    Found(PathBuf),
    /// The name of a library that is not on the library path.
    Missing(String),
}

/// The libraries that would be loaded with `program`, in the order in which symbols are looked up.
/// A static program or a script has none.
///
/// The system's dynamic linker lists them, because the one that a program names could be any code.
pub fn libraries(program: &Path) -> anyhow::Result<Vec<Library>> {
    let file = File::open(program).with_context(|| format!("cannot read {}", program.display()))?;
    if !needs_libraries(file) {
        return Ok(Vec::new());
    }
    let listing = Command::new(LOADER)
        .env("LD_TRACE_LOADED_OBJECTS", "1")
        .arg(path::absolute(program)?)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {LOADER}"))?;
    Ok(listing.stdout.split(|&byte| byte == b'\n').filter_map(parse_line).collect())
}

fn needs_libraries(file: File) -> bool {
    let data = ReadCache::new(file);
    let Ok(file) = ElfFile64::<Endianness, _>::parse(&data) else { return false };
    let endian = file.endian();
    file.elf_program_headers()
        .iter()
        .filter_map(|header| header.dynamic(endian, &data).ok().flatten())
        .flatten()
        .any(|entry| entry.d_tag(endian) == elf::DT_NEEDED)
}

/// A line is `NAME => PATH (0xADDRESS)`, `PATH (0xADDRESS)` or `NAME => not found`.
fn parse_line(line: &[u8]) -> Option<Library> {
    let line = line.trim_ascii();
    if let Some(name) = line.strip_suffix(b" => not found") {
        return Some(Library::Missing(String::from_utf8_lossy(name).into_owned()));
    }
    let entry = &line[..memchr::memmem::rfind(line, b" (0x")?];
    let arrow = b" => ";
    let path = memchr::memmem::find(entry, arrow).map_or(entry, |at| &entry[at + arrow.len()..]);
    // The vDSO has a name but no file.
    let is_library = path.contains(&b'/') && path != LOADER.as_bytes();
    is_library.then(|| Library::Found(OsStr::from_bytes(path).into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_line_is_understood() {
        let found = |path: &[u8]| Some(Library::Found(OsStr::from_bytes(path).into()));
        assert_eq!(
            parse_line(b"\tliba.so => /x y/\xff/liba.so (0x7f00)"),
            found(b"/x y/\xff/liba.so")
        );
        assert_eq!(parse_line(b"\t./libb.so (0x7f00)"), found(b"./libb.so"));
        assert_eq!(parse_line(b"\tlibc.so => not found"), Some(Library::Missing("libc.so".into())));
        assert_eq!(parse_line(b"\tlinux-vdso.so.1 (0x7f00)"), None);
        assert_eq!(parse_line(format!("\t{LOADER} (0x7f00)").as_bytes()), None);
    }
}
