//! The function symbols of a binary, sorted for lookup by address.

use object::read::elf::Sym;
use object::{LittleEndian, elf};
use rustc_hash::FxHashMap;

use super::elf::ElfFile;
use super::{FileAddress, Symbol};

/// The size of the smallest kind of PLT entry.
const PLT_ENTRY_SIZE: u64 = 8;

struct Entry {
    start: u64,
    size: u64,
    name: Box<str>,
    scope: Scope,
    /// For a cold part, the start of the function that it was cut from.
    owner: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Global,
    /// Static in the source file with this number.
    File(usize),
    /// A PLT entry that serves as the address of another module's function.
    Imported,
}

impl Entry {
    fn symbol(&self) -> Symbol<'_> {
        Symbol { start: FileAddress(self.start), size: self.size, name: &self.name }
    }

    /// Orders aliases so that the name a programmer would write comes first.
    fn alias_rank(&self) -> impl Ord {
        let name = &*self.name;
        let is_local = self.scope != Scope::Global;
        (self.size == 0, name.contains('.'), self.underscores(), is_local, name.len(), name)
    }

    /// How many underscores start the name. The one that marks a mangled name does not count.
    fn underscores(&self) -> usize {
        let name = self.name.strip_prefix("_Z").unwrap_or(&self.name);
        name.len() - name.trim_start_matches('_').len()
    }
}

pub struct SymbolTable {
    entries: Vec<Entry>,
}

impl SymbolTable {
    pub fn read(file: &ElfFile, debug_file: Option<&ElfFile>) -> SymbolTable {
        let mut entries = Vec::new();
        for elf in debug_file.into_iter().chain([file]).filter_map(ElfFile::parse) {
            if entries.is_empty() {
                entries.extend(functions(elf.elf_symbol_table()));
            }
        }
        if entries.is_empty()
            && let Some(packed) = file.packed_symbols()
            && let Some(elf) = packed.parse()
        {
            entries.extend(functions(elf.elf_symbol_table()));
        }
        find_owners(&mut entries);
        if let Some(elf) = file.parse() {
            entries.extend(functions(elf.elf_dynamic_symbol_table()));
        }
        entries.sort_unstable_by(|a, b| {
            a.start.cmp(&b.start).then_with(|| a.alias_rank().cmp(&b.alias_rank()))
        });
        entries.dedup_by(|a, b| a.start == b.start && a.name == b.name);
        SymbolTable { entries }
    }

    pub fn defined(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.entries.iter().filter(|entry| entry.scope != Scope::Imported).map(Entry::symbol)
    }

    pub fn function_at(&self, address: FileAddress) -> Option<Symbol<'_>> {
        let entry = self.entry_at(address.0)?;
        Some(entry.owner.and_then(|owner| self.entry_at(owner)).unwrap_or(entry).symbol())
    }

    /// The symbols of the functions that start at `start`, the best first. An internal alias, such
    /// as `__libc_malloc` for `malloc`, is left out.
    pub fn names_at(&self, start: FileAddress) -> impl Iterator<Item = &str> {
        let first = self.entries.partition_point(|entry| entry.start < start.0);
        let same_start = self.entries[first..].iter().take_while(move |it| it.start == start.0);
        let is_function = move |entry: &&Entry| {
            let best = &self.entries[first];
            entry.size == best.size && entry.underscores() == best.underscores()
        };
        same_start.filter(is_function).map(|entry| &*entry.name)
    }

    fn entry_at(&self, address: u64) -> Option<&Entry> {
        let before = &self.entries[..self.entries.partition_point(|entry| entry.start <= address)];
        let start = before.last()?.start;
        let best_alias = &before[before.partition_point(|entry| entry.start < start)];
        (address - start < best_alias.size.max(1)).then_some(best_alias)
    }
}

type ElfSymbols<'a> = object::read::elf::SymbolTable<'a, elf::FileHeader64<LittleEndian>>;

fn functions(table: &ElfSymbols<'_>) -> impl Iterator<Item = Entry> {
    let mut file_scope = Scope::File(0);
    table.iter().enumerate().filter_map(move |(index, symbol)| {
        let kind = symbol.st_type();
        let start = symbol.st_value(LittleEndian);
        let name = || table.symbol_name(LittleEndian, symbol).unwrap_or_default();
        if kind == elf::STT_FILE {
            // Hidden globals, which the linker made local, follow a file with no name.
            file_scope = if name().is_empty() { Scope::Global } else { Scope::File(index) };
        }
        if ![elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&kind) || start == 0 {
            return None;
        }
        let size = symbol.st_size(LittleEndian);
        let (scope, size) = if symbol.is_undefined(LittleEndian) {
            (Scope::Imported, PLT_ENTRY_SIZE)
        } else if symbol.is_local() && symbol.st_visibility() == elf::STV_DEFAULT {
            (file_scope, size)
        } else {
            (Scope::Global, size)
        };
        let name = String::from_utf8_lossy(name());
        let unversioned = name.split('@').next().unwrap_or_default();
        Some(Entry { start, size, name: unversioned.into(), scope, owner: None })
    })
}

/// `foo` for `foo.cold` and `foo.cold.1`, and for the pieces that clang and BOLT cut off it.
fn hot_name(name: &str) -> Option<&str> {
    let unnumbered = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let unnumbered = unnumbered.strip_suffix('.').unwrap_or(unnumbered);
    [".cold", ".warm", ".eh", ".__part"].iter().find_map(|suffix| unnumbered.strip_suffix(suffix))
}

/// Links cold parts to their functions. `entries` are in the symbol table's order, in which a
/// source file's static functions are neighbours.
fn find_owners(entries: &mut [Entry]) {
    let hot_names = entries.iter().filter_map(|entry| hot_name(&entry.name));
    let mut entries_by_name: FxHashMap<&str, Vec<usize>> =
        hot_names.map(|name| (name, vec![])).collect();
    for (index, entry) in entries.iter().enumerate() {
        if let Some(indices) = entries_by_name.get_mut(&*entry.name) {
            indices.push(index);
        }
    }
    let owner = |(index, part): (usize, &Entry)| {
        let nearest = entries_by_name[hot_name(&part.name)?].iter().min_by_key(|&&candidate| {
            let scope = entries[candidate].scope;
            (scope != part.scope, scope != Scope::Global, candidate.abs_diff(index))
        })?;
        Some(entries[*nearest].start)
    };
    let owners: Vec<Option<u64>> = entries.iter().enumerate().map(owner).collect();
    for (entry, owner) in entries.iter_mut().zip(owners) {
        entry.owner = owner;
    }
}
