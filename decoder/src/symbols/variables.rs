//! The names of global variables.

use object::{Object, ObjectSymbol, SymbolKind};

use super::elf::ElfFile;
use super::{Binary, FileAddress, demangle};

impl Binary {
    /// The global variable that `address` is in. This searches the whole symbol table.
    pub fn variable_at(&self, address: FileAddress) -> Option<String> {
        self.debug_file.iter().chain([&self.file]).filter_map(ElfFile::parse).find_map(|elf| {
            let symbol = elf.symbols().chain(elf.dynamic_symbols()).find(|symbol| {
                let offset = address.0.checked_sub(symbol.address());
                symbol.kind() == SymbolKind::Data && offset.is_some_and(|it| it < symbol.size())
            })?;
            // Compilers add a suffix to a static variable, as in `lock.0`.
            Some(demangle(symbol.name().ok()?.split(['.', '@']).next()?))
        })
    }
}
