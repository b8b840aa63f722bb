//! What the files of a program and its libraries say about them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};
use funtrace_arch::xray;
use funtrace_decoder::symbols::{Binary, Search};
use funtrace_format::buffer::until_nul;
use funtrace_format::link::{NOTE_NAME, NOTE_RUNTIME, NOTE_STUB, notes, stub_loads_runtime};
use funtrace_record::code::{Census, Module};
use object::read::elf::{Dyn, ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectKind, ObjectSection, ObjectSymbol, elf};

/// The part of funtrace that is linked into a module.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkedPart {
    Runtime,
    Stub,
    /// A stub that loads `libfuntrace.so` if it must.
    Loader,
}

pub struct ModuleFacts {
    pub path: PathBuf,
    pub binary: Binary,
    pub linked_part: Option<LinkedPart>,
    pub census: Census,
}

impl ModuleFacts {
    pub fn read(path: &Path, search: &Search) -> anyhow::Result<ModuleFacts> {
        let name = path.display();
        let is_file = fs::metadata(path).with_context(|| format!("cannot read {name}"))?.is_file();
        ensure!(is_file, "{name} is not a file");
        fs::File::open(path).with_context(|| format!("cannot read {name}"))?;
        let unsupported = || {
            format!(
                "{name} is not an {} executable or library; for a script, name what it runs",
                funtrace_arch::NAME
            )
        };
        let binary = Binary::open_path(path, None, search).ok().with_context(unsupported)?;
        let file = ElfFile64::<LE>::parse(binary.data()).with_context(unsupported)?;
        let is_linked = matches!(file.kind(), ObjectKind::Executable | ObjectKind::Dynamic);
        let is_native = file.elf_header().e_machine(LE).0 == funtrace_arch::ELF_MACHINE;
        ensure!(is_linked && is_native, unsupported());
        let linked_part = find_linked_part(&file);
        let module = Module::open(path, None)?;
        let census = module.map(|module| module.code.census(module.binary.data()));
        Ok(ModuleFacts {
            path: path.to_owned(),
            binary,
            linked_part,
            census: census.unwrap_or_default(),
        })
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
        let is_pie = self.dynamic_values(elf::DT_FLAGS_1).any(|flags| flags & elf::DF_1_PIE.0 != 0);
        self.elf().kind() == ObjectKind::Dynamic && !is_pie
    }

    pub fn is_static(&self) -> bool {
        !self.is_library() && self.dynamic_values(elf::DT_NEEDED).next().is_none()
    }

    fn dynamic_values(&self, tag: elf::DynamicTag) -> impl Iterator<Item = u64> {
        let entries: &[elf::Dyn64<LE>] =
            object::pod::slice_from_all_bytes(self.section(".dynamic")).unwrap_or_default();
        entries.iter().filter(move |entry| entry.d_tag(LE) == tag).map(|entry| entry.d_val(LE))
    }

    fn dynamic_strings(&self, tag: elf::DynamicTag) -> impl Iterator<Item = &str> {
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
        self.elf()
            .dynamic_symbols()
            .any(|symbol| !symbol.is_undefined() && symbol.name() == Ok(name))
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

    pub fn is_rust(&self) -> bool {
        String::from_utf8_lossy(self.section(".comment")).contains("rustc")
    }

    /// A guess at the compiler that built it.
    pub fn compiler(&self) -> &'static str {
        let is_clang = String::from_utf8_lossy(self.section(".comment")).contains("clang");
        match (is_clang, self.dynamic_strings(elf::DT_NEEDED).any(|name| name.contains("c++"))) {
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
        let system = format!(
            "/usr/local/lib:/usr/lib:/usr/lib64:/usr/lib/{}-linux-gnu:/lib",
            funtrace_arch::TARGET
        );
        self.dynamic_strings(elf::DT_RPATH)
            .chain([&*variable])
            .chain(self.dynamic_strings(elf::DT_RUNPATH))
            .chain([&*system])
            .flat_map(|list| list.split(':'))
            .filter(|folder| !folder.is_empty())
            .map(|folder| folder.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin))
            .map(|folder| Path::new(&folder).join("libfuntrace.so"))
            .find(|library| library.is_file())
    }
}

fn find_linked_part(file: &ElfFile64<LE>) -> Option<LinkedPart> {
    let headers =
        file.elf_program_headers().iter().filter(|header| header.p_type(LE) == elf::PT_NOTE);
    let all = headers.flat_map(|header| notes(header.data(LE, file.data()).unwrap_or_default()));
    all.filter(|note| note.name == NOTE_NAME).find_map(|note| match note.kind {
        NOTE_RUNTIME => Some(LinkedPart::Runtime),
        NOTE_STUB if stub_loads_runtime(note.data) => Some(LinkedPart::Loader),
        NOTE_STUB => Some(LinkedPart::Stub),
        _ => None,
    })
}
