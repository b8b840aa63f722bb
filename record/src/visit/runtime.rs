//! Laying out `libfuntrace.so` for a process, as the dynamic linker would. The linker itself cannot
//! be asked, since any thread may hold its lock or `malloc`'s.

use anyhow::Context;
use funtrace_arch::PAGE_SIZE;
use funtrace_format::patch::VisitorEntries;
use funtrace_planner::Segment;
use object::read::elf::{ElfFile64, ProgramHeader};
use object::{
    LittleEndian as Le, Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget,
    elf,
};
use zerocopy::FromBytes;

use super::cpu::ADDRESS_RELOCATIONS;

const PAGE: u64 = PAGE_SIZE as u64;

pub struct RuntimeFile<'a>(ElfFile64<'a, Le>);

pub struct RuntimeImage {
    pub image: Vec<u8>,
    pub segments: Vec<Segment>,
    pub entries: VisitorEntries,
}

impl<'a> RuntimeFile<'a> {
    pub fn parse(bytes: &'a [u8]) -> anyhow::Result<RuntimeFile<'a>> {
        Ok(RuntimeFile(ElfFile64::parse(bytes)?))
    }

    fn loaded(&self) -> impl Iterator<Item = &elf::ProgramHeader64<Le>> {
        self.0.elf_program_headers().iter().filter(|header| header.p_type(Le) == elf::PT_LOAD)
    }

    pub fn size(&self) -> u64 {
        let ends = self.loaded().map(|header| header.p_vaddr(Le) + header.p_memsz(Le));
        ends.max().unwrap_or_default().next_multiple_of(PAGE)
    }

    /// `setjmp` is the address of the process's `_setjmp`. Every other import does nothing.
    pub fn place(&self, address: u64, setjmp: Option<u64>) -> anyhow::Result<RuntimeImage> {
        let mut image = vec![0; self.size() as usize];
        let mut segments = Vec::new();
        for header in self.loaded() {
            let start = header.p_vaddr(Le);
            let bytes = header.data(Le, self.0.data()).ok().context("the runtime is damaged")?;
            image[start as usize..][..bytes.len()].copy_from_slice(bytes);
            let end = (start + header.p_memsz(Le)).next_multiple_of(PAGE);
            segments.push(Segment {
                addresses: address + start / PAGE * PAGE..address + end,
                writable: header.p_flags(Le).contains(elf::PF_W),
                executable: header.p_flags(Le).contains(elf::PF_X),
            });
        }
        let table = self.0.dynamic_symbols().find(|it| it.name() == Ok("funtrace_visitor"));
        let table = table.context("the runtime has no entries for a visit")?.address() as usize;
        let entries =
            |image: &[u8]| VisitorEntries::read_from_prefix(&image[table..]).map(|it| it.0).ok();
        // The stand-in for the imports is known only once the table has been relocated.
        self.relocate(&mut image, address, |_| 0);
        let entries = entries(&image).context("the runtime is damaged")?;
        let import =
            |name: &str| setjmp.filter(|_| name == "_setjmp").unwrap_or(entries.return_zero);
        self.relocate(&mut image, address, import);
        Ok(RuntimeImage { image, segments, entries })
    }

    fn relocate(&self, image: &mut [u8], address: u64, import: impl Fn(&str) -> u64) {
        for (offset, relocation) in self.0.dynamic_relocations().into_iter().flatten() {
            let RelocationFlags::Elf { r_type } = relocation.flags() else { continue };
            if !ADDRESS_RELOCATIONS.contains(&r_type) {
                continue;
            }
            let symbol = match relocation.target() {
                RelocationTarget::Symbol(index) => {
                    self.0.dynamic_symbol_table().and_then(|it| it.symbol_by_index(index).ok())
                }
                _ => None,
            };
            let base = match symbol {
                Some(symbol) if symbol.is_undefined() => import(symbol.name().unwrap_or_default()),
                Some(symbol) => address + symbol.address(),
                None => address,
            };
            let value = base.wrapping_add_signed(relocation.addend()).to_ne_bytes();
            image[offset as usize..][..value.len()].copy_from_slice(&value);
        }
    }
}
