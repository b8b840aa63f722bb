//! The modules that the dynamic linker has loaded, and the copies of the runtime among them.
//!
//! A process has one active runtime, however many copies it loads: the first in the loader's list.
//! Copies are found by their ELF notes, which no version script or `RTLD_LOCAL` can hide.

use core::ffi::{c_int, c_void};
use core::ops::{ControlFlow, Range};
use core::slice;

use funtrace_arch::xray::{self, SledKind};
use funtrace_format::link::{NOTE_NAME, NOTE_RUNTIME, Note, find_entry_table, notes};
use rustix::io::Result;

use super::code;

/// A module that stays loaded while it is visited.
#[derive(Clone, Copy)]
struct Module<'a>(&'a libc::dl_phdr_info);

impl<'a> Module<'a> {
    fn headers(self, kind: u32) -> impl Iterator<Item = &'a libc::Elf64_Phdr> + Clone {
        // SAFETY: the loader has mapped the headers.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        headers.iter().filter(move |header| header.p_type == kind)
    }

    /// The addresses and the flags of its segments of one kind.
    fn segments(self, kind: u32) -> impl Iterator<Item = (Range<u64>, u32)> {
        self.headers(kind).map(move |header| {
            let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr);
            (start..start + header.p_memsz, header.p_flags)
        })
    }

    /// The addresses of its segments of ordinary code.
    fn code(self) -> impl Iterator<Item = Range<u64>> {
        let segments = self.segments(libc::PT_LOAD);
        segments.filter(|&(_, flags)| flags == libc::PF_R | libc::PF_X).map(|(range, _)| range)
    }

    /// The address of a segment, and the part of it that comes from the file.
    fn contents(self, header: &libc::Elf64_Phdr) -> (u64, &'a [u8]) {
        let start = self.0.dlpi_addr.wrapping_add(header.p_vaddr);
        // SAFETY: the loader has mapped the segment. We rely only on parts that never change.
        (start, unsafe { slice::from_raw_parts(start as *const u8, header.p_filesz as usize) })
    }

    /// Its note of ours of this kind.
    fn note(self, kind: u32) -> Option<Note<'a>> {
        let mut all = self.headers(libc::PT_NOTE).flat_map(|header| notes(self.contents(header).1));
        all.find(|note| note.name == NOTE_NAME && note.kind == kind)
    }

    fn contains(self, address: u64) -> bool {
        self.segments(libc::PT_LOAD).any(|(addresses, _)| addresses.contains(&address))
    }

    /// The table of the copy of the runtime that it holds.
    fn runtime_table(self) -> Option<EntryTable> {
        let own = EntryTable::own();
        if self.contains(own.entries as u64) {
            return Some(own);
        }
        let note = self.note(NOTE_RUNTIME)?;
        let writable =
            self.headers(libc::PT_LOAD).filter(|header| header.p_flags & libc::PF_W != 0);
        let segments = writable.map(move |header| self.contents(header));
        let table = find_entry_table(&note, note.data.as_ptr() as u64, segments)?;
        Some(EntryTable { entries: table.address as _, count: table.count as usize })
    }
}

/// The first result that `visit` gives, starting with the executable. This takes the loader's lock.
fn find_in_modules<T>(mut visit: impl FnMut(Module) -> Option<T>) -> Option<T> {
    type Visitor<'a> = &'a mut dyn FnMut(Module) -> ControlFlow<()>;
    unsafe extern "C" fn callback(
        info: *mut libc::dl_phdr_info,
        _: usize,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid module, and our pointer unchanged.
        unsafe { (*data.cast::<Visitor>())(Module(&*info)).is_break().into() }
    }
    let mut found = None;
    let mut visitor: Visitor = &mut |module| {
        found = visit(module);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    // SAFETY: `visitor` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(callback), (&raw mut visitor).cast()) };
    found
}

/// Reads the data of the first note of ours of this kind.
pub fn read_note<T>(kind: u32, mut read: impl FnMut(&[u8]) -> T) -> Option<T> {
    find_in_modules(|module| module.note(kind).map(|note| read(note.data)))
}

/// The segment of ordinary code that has this address.
pub fn code_around(address: u64) -> Option<Range<u64>> {
    find_in_modules(|module| module.code().find(|code| code.contains(&address)))
}

/// How many modules the loader has ever added.
pub fn modules_loaded() -> u64 {
    find_in_modules(|module| Some(module.0.dlpi_adds)).unwrap_or(0)
}

/// The function that this copy of the runtime puts in each module's `on_unload` entry.
pub fn unload_observer() -> u64 {
    unsafe extern "C" {
        fn funtrace_own_on_unload();
    }
    funtrace_own_on_unload as *const () as u64
}

/// The table of entry points (`entries.s`) of a runtime or of a stub.
#[derive(Clone, Copy, PartialEq)]
pub struct EntryTable {
    entries: *mut usize,
    count: usize,
}

impl EntryTable {
    /// # Safety
    /// `entries` must point to a table of `count` entries, in a module that stays loaded meanwhile.
    pub unsafe fn new(entries: *mut usize, count: usize) -> EntryTable {
        EntryTable { entries, count }
    }

    /// The table of this copy of the runtime.
    pub fn own() -> EntryTable {
        unsafe extern "C" {
            static mut funtrace_entries: usize;
            safe static funtrace_entry_count: usize;
        }
        EntryTable { entries: &raw mut funtrace_entries, count: funtrace_entry_count }
    }

    pub fn active() -> EntryTable {
        find_in_modules(|module| module.runtime_table()).unwrap_or_else(EntryTable::own)
    }

    pub fn is_in_executable(self) -> bool {
        find_in_modules(|executable| Some(executable.contains(self.entries as u64))) == Some(true)
    }

    /// Starts the runtime that owns this table, and makes `other` lead to it.
    pub fn serve(self, other: EntryTable, is_instrumented: bool) {
        // SAFETY: both are tables, and the first entry of a table is `start`.
        unsafe {
            let start: extern "C" fn(bool) = core::mem::transmute(self.entries.read());
            start(is_instrumented);
            other.entries.copy_from(self.entries, self.count.min(other.count));
        }
    }
}

/// Turns a module's XRay sleds into calls to these hooks.
///
/// # Safety
/// `map` must be the module's own list of sleds, and none of its code may have run yet.
pub unsafe fn patch_sleds(map: &[u8], entry_hook: u64, return_hook: u64) -> Result<()> {
    let map_address = map.as_ptr() as u64;
    let patch_segment = |code: Range<u64>| {
        let sleds = xray::sleds(map, map_address).filter(|sled| code.contains(&sled.address));
        let patches = sleds.filter_map(|sled| {
            let length = xray::CODE_BYTES.min((code.end - sled.address) as usize);
            // SAFETY: that much lies in the segment.
            let old = unsafe { slice::from_raw_parts(sled.address as *const u8, length) };
            let hook = if sled.kind == SledKind::Entry { entry_hook } else { return_hook };
            Some((sled.address, sled.patch(old, hook)?))
        });
        // SAFETY: each patch was made for its address.
        unsafe { code::write(&code, patches) }
    };
    let patched = find_in_modules(|module| {
        if !module.contains(map_address) {
            return None;
        }
        Some(module.code().try_for_each(patch_segment))
    });
    patched.unwrap_or(Ok(()))
}
