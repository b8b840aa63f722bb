//! What can be told about a program before it starts: whether it has hooks, and whether it can be
//! given any.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use funtrace_decoder::symbols::ElfFile;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object};

use crate::code::{Library, calls_hooks, libraries};

/// Why a program cannot be patched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("it is linked statically, so nothing can be loaded into it")]
    Static,
    #[error("it is written in Go, whose small, moving stacks have no room for hooks")]
    Go,
    #[error("it is setuid or setgid, or has file capabilities, so nothing can be loaded into it")]
    Privileged,
    #[error("it is not an {} program that uses glibc", funtrace_arch::NAME)]
    Foreign,
}

/// `None` also for a script, and for a file that cannot be read.
pub fn refusal(program: &Path) -> Option<Refusal> {
    let mode = program.metadata().ok()?.mode();
    let has_capabilities = rustix::fs::getxattr(program, "security.capability", &mut [0u8; 0][..]);
    if mode & (libc::S_ISUID | libc::S_ISGID) != 0 || has_capabilities.is_ok() {
        return Some(Refusal::Privileged);
    }
    let Ok(file) = ElfFile::open(program) else {
        let is_elf = first_bytes(program) == Some(object::elf::ELFMAG);
        return is_elf.then_some(Refusal::Foreign);
    };
    let elf = file.parse()?;
    let mut headers = elf.elf_program_headers().iter();
    let linker = headers.find_map(|header| header.interpreter(LE, file.data()).ok()?);
    let glibc_linker = Path::new(funtrace_arch::LOADER).file_name()?.as_encoded_bytes();
    if elf.elf_header().e_machine(LE).0 != funtrace_arch::ELF_MACHINE {
        Some(Refusal::Foreign)
    } else if [".gopclntab", ".go.buildinfo"].iter().any(|it| elf.section_by_name(it).is_some()) {
        Some(Refusal::Go)
    } else if let Some(linker) = linker {
        (!linker.ends_with(glibc_linker)).then_some(Refusal::Foreign)
    } else {
        // The dynamic linker has none itself, and can be asked to run a program.
        (program.file_name()?.as_encoded_bytes() != glibc_linker).then_some(Refusal::Static)
    }
}

fn first_bytes(path: &Path) -> Option<[u8; 4]> {
    let mut bytes = [0; 4];
    std::io::Read::read_exact(&mut std::fs::File::open(path).ok()?, &mut bytes).ok()?;
    Some(bytes)
}

/// Whether the program, or a library that it starts with, was built with hooks.
pub fn has_hooks(program: &Path) -> bool {
    let is_hooked = |path: &Path| {
        !path.ends_with("libfuntrace.so")
            && ElfFile::open(path).is_ok_and(|file| calls_hooks(file.data()))
    };
    let in_library = |library: &Library| matches!(library, Library::Found(path) if is_hooked(path));
    is_hooked(program) || libraries(program).unwrap_or_default().iter().any(in_library)
}
