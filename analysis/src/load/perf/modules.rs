//! Names for the code that perf sampled: binaries, their PLTs, the kernel and JIT compilers'
//! output.

use std::path::Path;
use std::sync::LazyLock;
use std::time::SystemTime;
use std::{env, fs};

use funtrace_decoder::symbols::{Binary, FileAddress, Search, demangle};
use funtrace_decoder::trace::{Function, SourceLine};
use object::{Object, ObjectSection, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use rustc_hash::FxHashMap;

use crate::Profile;
use crate::profile::{Frame, FrameId, Name};

pub const KERNEL: &str = "[kernel.kallsyms]";

/// The start, size and name of some functions, sorted by their start.
#[derive(Default)]
struct SymbolList(Vec<(u64, u64, String)>);

impl SymbolList {
    fn new(functions: impl Iterator<Item = (u64, u64, String)>) -> SymbolList {
        let mut functions: Vec<_> = functions.collect();
        functions.sort_by_key(|&(start, ..)| start);
        SymbolList(functions)
    }

    fn name_at(&self, address: u64) -> Option<&str> {
        let (start, size, name) =
            self.0[..self.0.partition_point(|&(start, ..)| start <= address)].last()?;
        (address - start < *size).then_some(name)
    }

    fn start_of(&self, wanted: &str) -> Option<u64> {
        self.0.iter().find(|(.., name)| name == wanted).map(|&(start, ..)| start)
    }

    /// The running kernel's functions, which are read once for all inputs. The list is empty if
    /// the kernel hides their addresses.
    fn kernel() -> &'static SymbolList {
        static KERNEL: LazyLock<SymbolList> = LazyLock::new(|| {
            let text = funtrace_files::text::read("/proc/kallsyms").unwrap_or_default();
            SymbolList::new(text.lines().filter_map(|line| {
                let (address, rest) = line.split_once(' ')?;
                let name =
                    rest.strip_prefix(['t', 'T', 'w', 'W'])?.split_ascii_whitespace().next()?;
                let address =
                    u64::from_str_radix(address, 16).ok().filter(|&address| address != 0)?;
                Some((address, u64::MAX, name.to_owned()))
            }))
        });
        &KERNEL
    }

    /// The map that a JIT compiler leaves for perf: a start, a size and a name on each line.
    fn jit(path: &str) -> SymbolList {
        // Anyone can leave a FIFO in /tmp, and opening one would block.
        if !Path::new(path).is_file() {
            return SymbolList::default();
        }
        let text = funtrace_files::text::read(path).unwrap_or_default();
        let hex = |word: &str| u64::from_str_radix(word.trim_start_matches("0x"), 16).ok();
        SymbolList::new(text.lines().filter_map(|line| {
            let mut words = line.splitn(3, ' ');
            Some((hex(words.next()?)?, hex(words.next()?)?, words.next()?.to_owned()))
        }))
    }

    /// The PLT has an entry for each jump slot, in the order of the slots.
    fn plt(binary: &Binary) -> Option<SymbolList> {
        const ENTRY_SIZE: u64 = 16;
        let elf =
            object::read::elf::ElfFile64::<object::LittleEndian>::parse(binary.data()).ok()?;
        let start_of = |name| elf.section_by_name(name).map(|section| section.address());
        let first = start_of(".plt.sec")
            .or(start_of(".plt").map(|header| header.wrapping_add(ENTRY_SIZE)))?;
        let relocations = elf.section_by_name(".rela.plt")?.data().ok()?.as_chunks::<24>().0;
        let mut slots: Vec<u64> = relocations
            .iter()
            .filter_map(|entry| Some(u64::from_le_bytes(*entry.first_chunk()?)))
            .collect();
        slots.sort_unstable();
        let symbols = elf.dynamic_symbol_table()?;
        Some(SymbolList::new(elf.dynamic_relocations()?.filter_map(|(slot, relocation)| {
            let start = first.wrapping_add(slots.binary_search(&slot).ok()? as u64 * ENTRY_SIZE);
            let name = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    symbols.symbol_by_index(index).ok()?.name().ok()?
                }
                _ => binary
                    .function_at(FileAddress(relocation.addend() as u64))
                    .map_or("", |resolver| resolver.name),
            };
            Some((start, ENTRY_SIZE, format!("{}@plt", demangle(name))))
        })))
    }
}

enum Symbols {
    /// An ELF file and its PLT stubs.
    Binary(Box<Binary>, SymbolList),
    List(SymbolList),
    /// `shift` is how far the kernel has moved since the recording.
    Kernel {
        shift: u64,
    },
}

pub struct Module {
    pub path: String,
    pub build_id: Option<Vec<u8>>,
    /// These are loaded at the first sample in the module.
    symbols: Option<Symbols>,
    /// The frame for each offset in the module, or for each address if it has no file.
    frames: FxHashMap<u64, FrameId>,
    /// Each function's name and file, by its start.
    functions: FxHashMap<FileAddress, (Name, Option<SourceLine>)>,
}

/// What all modules need to know in order to name their functions.
pub struct Symbolizer<'a> {
    pub search: &'a Search,
    pub wants_lines: bool,
    pub is_this_kernel: bool,
    /// A kernel symbol, and its address during the recording.
    pub kernel_anchor: Option<(String, u64)>,
    /// When the perf.data was last written.
    pub recorded: Option<SystemTime>,
}

impl Module {
    pub fn new(path: String, build_id: Option<Vec<u8>>) -> Module {
        Module {
            path,
            build_id,
            symbols: None,
            frames: FxHashMap::default(),
            functions: FxHashMap::default(),
        }
    }

    pub fn frame(
        &mut self,
        offset: u64,
        symbolizer: &Symbolizer,
        profile: &mut Profile,
    ) -> FrameId {
        if let Some(&frame) = self.frames.get(&offset) {
            return frame;
        }
        let symbols =
            self.symbols.take().unwrap_or_else(|| self.open(symbolizer, &mut profile.warnings));
        let mut frame = Frame { module: profile.names.intern(&self.path), ..Frame::default() };
        let listed_name = match &symbols {
            Symbols::List(list) => list.name_at(offset),
            Symbols::Kernel { shift } => SymbolList::kernel().name_at(offset.wrapping_add(*shift)),
            Symbols::Binary(binary, plt) => binary.address_at_offset(offset).and_then(|address| {
                let stub = plt.name_at(address.0);
                if stub.is_none() {
                    self.describe(binary, address, symbolizer.wants_lines, &mut frame, profile);
                }
                stub
            }),
        };
        if frame.function == Name::UNKNOWN {
            let name = self.path.rsplit('/').next().unwrap_or_default().trim_matches(['[', ']']);
            frame.function = profile.names.intern(listed_name.unwrap_or(&format!("[{name}]")));
        }
        self.symbols = Some(symbols);
        *self.frames.entry(offset).or_insert(profile.add_frame(frame))
    }

    fn describe(
        &mut self,
        binary: &Binary,
        address: FileAddress,
        wants_lines: bool,
        frame: &mut Frame,
        profile: &mut Profile,
    ) {
        let Some(symbol) = binary.function_at(address) else { return };
        let (function, source) = self.functions.entry(symbol.start).or_insert_with(|| {
            let described = if wants_lines || symbol.name.is_empty() {
                binary.describe(address)
            } else {
                Function::default()
            };
            let name = match symbol.name {
                "" => described.name,
                mangled if mangled.starts_with("_Z") || mangled.starts_with("_R") => {
                    demangle(mangled)
                }
                // As in `perf report`, a C function's specialised copies keep their suffixes.
                plain => plain.to_owned(),
            };
            (profile.names.intern(&name), described.source)
        });
        frame.function = *function;
        frame.function_file =
            profile.names.intern(source.as_ref().map_or("", |source| &source.file));
        if wants_lines && let Some(line) = binary.line_at(address) {
            frame.file = profile.names.intern(&line.file);
            frame.line = line.line;
        }
    }

    fn open(&self, symbolizer: &Symbolizer, warnings: &mut Vec<String>) -> Symbols {
        if self.path == KERNEL && symbolizer.is_this_kernel {
            let shift = symbolizer.kernel_anchor.as_ref().and_then(|(anchor, recorded_address)| {
                Some(SymbolList::kernel().start_of(anchor)?.wrapping_sub(*recorded_address))
            });
            return Symbols::Kernel { shift: shift.unwrap_or(0) };
        }
        if self.path.starts_with("/tmp/perf-") && self.path.ends_with(".map") {
            return Symbols::List(SymbolList::jit(&self.path));
        }
        let open = |path: &str| Binary::open(path, self.build_id.as_deref(), symbolizer.search);
        match open(&self.path)
            .or_else(|error| self.cached_copy().and_then(|copy| open(&copy).ok()).ok_or(error))
        {
            Ok(binary) => {
                warnings.extend(self.rebuild_warning(symbolizer));
                let plt = SymbolList::plt(&binary).unwrap_or_default();
                Symbols::Binary(binary.into(), plt)
            }
            Err(error) => {
                let error = error.to_string().replace("are shown as addresses", "share one row");
                // Names such as `[vdso]` are not files, so it is no surprise that they are missing.
                if self.path.starts_with('/') {
                    warnings.push(error);
                }
                Symbols::List(SymbolList::default())
            }
        }
    }

    /// With no build-id to check, as from `-z` or a pipe, only a binary's age can show a rebuild.
    fn rebuild_warning(&self, symbolizer: &Symbolizer) -> Option<String> {
        let path = symbolizer.search.substitutions.apply(&self.path);
        let built = fs::metadata(&path).ok()?.modified().ok()?;
        (self.build_id.is_none() && built > symbolizer.recorded?).then(|| {
            format!(
                "{path} is newer than the recording, which has no build-id for it, so its \
                 functions' names may be wrong"
            )
        })
    }

    /// `perf record` keeps a copy of each binary that it sampled, which outlives a rebuild.
    fn cached_copy(&self) -> Option<String> {
        let hex: String =
            self.build_id.as_ref()?.iter().map(|byte| format!("{byte:02x}")).collect();
        let (folder, rest) = hex.split_at_checked(2)?;
        let name = if self.path == "[vdso]" { "vdso" } else { "elf" };
        Some(format!("{}/.debug/.build-id/{folder}/{rest}/{name}", env::var("HOME").ok()?))
    }
}
