//! What the files of a program and its libraries say about them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use funtrace_arch::xray;
use funtrace_decoder::symbols::{Binary, Search};
use funtrace_format::buffer::until_nul;
use funtrace_format::link::{NOTE_NAME, NOTE_RUNTIME, NOTE_STUB, notes, stub_loads_runtime};
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    Architecture, LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol, elf,
};

use funtrace_record::code::{Census, Module};

const SYSTEM_LIBRARIES: [&str; 5] =
    ["/usr/local/lib", "/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/lib"];

const DT_NEEDED: u64 = 1;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;
const DT_FLAGS_1: u64 = 0x6fff_fffb;
const DF_1_PIE: u64 = 1 << 27;

/// The part of funtrace that is linked into a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ours {
    Runtime,
    Stub,
    /// A stub that loads `libfuntrace.so` if it must.
    Loader,
}

pub struct Facts {
    pub path: PathBuf,
    pub binary: Binary,
    pub ours: Option<Ours>,
    pub census: Census,
}

impl Facts {
    pub fn read(path: &Path, search: &Search) -> anyhow::Result<Facts> {
        let name = path.display();
        let is_file = fs::metadata(path).with_context(|| format!("cannot read {name}"))?.is_file();
        ensure!(is_file, "{name} is not a file");
        fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
        let unfit = || {
            format!(
                "{name} is not an x86-64 executable or library; for a script, name what it runs"
            )
        };
        let binary =
            Binary::open(&path.to_string_lossy(), None, search).ok().with_context(unfit)?;
        let file = ElfFile64::<LE>::parse(binary.data()).with_context(unfit)?;
        let is_linked = matches!(file.kind(), ObjectKind::Executable | ObjectKind::Dynamic);
        ensure!(is_linked && file.architecture() == Architecture::X86_64, unfit());
        let ours = find_ours(&file);
        let module = Module::open(path, None)?;
        let census = module.map(|module| module.code.census(module.binary.data()));
        Ok(Facts { path: path.to_owned(), binary, ours, census: census.unwrap_or_default() })
    }

    fn elf(&self) -> ElfFile64<'_, LE> {
        ElfFile64::parse(self.binary.data()).expect("it was parsed before")
    }

    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn is_glibc(&self) -> bool {
        self.exports("gnu_get_libc_version")
    }

    pub fn is_library(&self) -> bool {
        let is_pie = self.dynamic_values(DT_FLAGS_1).any(|flags| flags & DF_1_PIE != 0);
        self.elf().kind() == ObjectKind::Dynamic && !is_pie
    }

    pub fn is_static(&self) -> bool {
        !self.is_library() && self.dynamic_values(DT_NEEDED).next().is_none()
    }

    fn dynamic_values(&self, tag: u64) -> impl Iterator<Item = u64> {
        let words = self.section(".dynamic").as_chunks().0.as_chunks().0.iter();
        let entries = words.map(|entry: &[[u8; 8]; 2]| entry.map(u64::from_le_bytes));
        entries.filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    fn dynamic_strings(&self, tag: u64) -> impl Iterator<Item = &str> {
        let strings = self.section(".dynstr");
        self.dynamic_values(tag)
            .filter_map(|at| str::from_utf8(until_nul(strings.get(at as usize..)?)).ok())
    }

    pub fn imports(&self, name: &str) -> bool {
        self.elf()
            .dynamic_symbols()
            .any(|symbol| symbol.is_undefined() && symbol.name() == Ok(name))
    }

    pub fn exports(&self, name: &str) -> bool {
        self.elf().dynamic_symbols().any(|one| !one.is_undefined() && one.name() == Ok(name))
    }

    pub fn defines(&self, name: &str) -> bool {
        self.elf().symbols().any(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
    }

    pub fn has_sleds(&self) -> bool {
        !self.section(xray::MAP_SECTION).is_empty()
    }

    pub fn is_stripped(&self) -> bool {
        self.elf().symbol_table().is_none() && !self.binary.has_lines()
    }

    /// A guess at the command that built it.
    pub fn compiler(&self) -> &'static str {
        let is_clang = String::from_utf8_lossy(self.section(".comment")).contains("clang");
        match (is_clang, self.dynamic_strings(DT_NEEDED).any(|name| name.contains("c++"))) {
            (false, false) => "gcc",
            (false, true) => "g++",
            (true, false) => "clang",
            (true, true) => "clang++",
        }
    }

    fn section(&self, name: &str) -> &[u8] {
        self.elf().section_by_name(name).and_then(|section| section.data().ok()).unwrap_or_default()
    }

    /// Where this module's `dlopen` would find `libfuntrace.so`.
    pub fn runtime_library(&self) -> Option<PathBuf> {
        let origin = self.path.parent().unwrap_or(&self.path).to_string_lossy();
        let variable = env::var("LD_LIBRARY_PATH").unwrap_or_default();
        let lists = self.dynamic_strings(DT_RPATH).chain([&*variable]);
        let lists = lists.chain(self.dynamic_strings(DT_RUNPATH));
        let folders = lists.flat_map(|list| list.split(':')).filter(|folder| !folder.is_empty());
        folders
            .chain(SYSTEM_LIBRARIES)
            .map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin))
            .map(|folder| Path::new(&folder).join("libfuntrace.so"))
            .find(|library| library.is_file())
    }
}

fn find_ours(file: &ElfFile64<LE>) -> Option<Ours> {
    let headers = file.elf_program_headers().iter().filter(|one| one.p_type(LE) == elf::PT_NOTE);
    let all = headers.flat_map(|header| notes(header.data(LE, file.data()).unwrap_or_default()));
    all.filter(|note| note.name == NOTE_NAME).find_map(|note| match note.kind {
        NOTE_RUNTIME => Some(Ours::Runtime),
        NOTE_STUB if stub_loads_runtime(note.data) => Some(Ours::Loader),
        NOTE_STUB => Some(Ours::Stub),
        _ => None,
    })
}
