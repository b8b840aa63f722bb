//! The followed function: from its name to its addresses in each process.

use std::ffi::OsStr;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use funtrace_decoder::names::FunctionName;
use funtrace_format::clock::Ticks;
use funtrace_format::event::RingEvent;
use funtrace_format::follow::CodeRange;
use funtrace_format::patched::listings;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ReadCache};

use super::suggestions::similar_names;
use crate::Failure;
use crate::code::{
    CodeTables, Function, Hooks, Library, Loaded, Module, Modules, libraries, loaded_since,
};

/// A program that imports a function whose name starts like this can run code from other files.
const LOADING_FUNCTIONS: [&str; 7] =
    ["dlopen", "dlmopen", "exec", "fexecve", "posix_spawn", "system", "popen"];

/// Libraries that have no traced functions, and load no code unless the program asks them to.
const SYSTEM_LIBRARIES: [&str; 2] = ["libc.so.6", "libfuntrace.so"];

/// Where and when a process had a part of the function's code.
pub struct LoadedRange {
    pub range: CodeRange,
    times: Range<Ticks>,
}

impl LoadedRange {
    pub fn contains(&self, event: &RingEvent) -> bool {
        (self.range.start..self.range.end).contains(&event.address)
            && self.times.contains(&event.time)
    }

    pub fn is_loaded(&self) -> bool {
        self.times.end == Ticks::NEVER
    }
}

/// A part of the function's code, as its module's file has it.
struct FileRange {
    addresses: Range<u64>,
    is_tail_call: bool,
}

struct SearchedModule {
    /// It is weak so that a plugin which has gone can be forgotten.
    module: Weak<Module>,
    /// A tail call comes before the range that contains it, so that it is found first.
    ranges: Vec<FileRange>,
}

/// All the functions that a name matches, which are followed as one.
pub struct FollowedFunction {
    name: FunctionName,
    modules: Arc<Modules>,
    searched: Vec<SearchedModule>,
    /// Some process has it without hooks, because it could not be patched.
    is_left_out: bool,
}

impl FollowedFunction {
    pub fn new(name: FunctionName, modules: Arc<Modules>) -> FollowedFunction {
        FollowedFunction { name, modules, searched: Vec::new(), is_left_out: false }
    }

    /// As the user gave it.
    pub fn name(&self) -> &str {
        self.name.text()
    }

    /// Searches `program` and its libraries before it starts, and fails if it cannot have the
    /// function. Reading them later would also take long enough to miss the first calls.
    pub fn search_program(&mut self, program: &OsStr, hooks: Hooks) -> Result<(), Failure> {
        // Starting the program will give the better error.
        let Ok(executable) = which::which(program) else { return Ok(()) };
        let mut may_load_code = self.search_file(&executable, hooks).unwrap_or(true);
        if self.is_found() {
            return Ok(());
        }
        for library in libraries(&executable).unwrap_or_default() {
            if let Library::Found(path) = library
                && !SYSTEM_LIBRARIES.iter().any(|name| path.ends_with(name))
            {
                may_load_code |= self.search_file(&path, hooks).unwrap_or(true);
            }
        }
        if self.is_found() || may_load_code || self.searched.is_empty() {
            Ok(())
        } else {
            Err(self.unknown_function())
        }
    }

    /// Why no call was seen. `None` if no traced code ran at all, which is not this function's fault.
    pub fn explain_no_calls(&self) -> Option<Failure> {
        if self.searched.is_empty() {
            None
        } else if self.is_left_out {
            Some(Failure::NotPatched { name: self.name().to_owned() })
        } else if self.is_found() {
            Some(Failure::NeverCalled { name: self.name().to_owned() })
        } else {
            Some(self.unknown_function())
        }
    }

    /// Where the function was, from `time` on, in a process with these tables.
    pub(super) fn locate(
        &mut self,
        number: usize,
        tables: &CodeTables,
        time: Ticks,
        pid: u32,
    ) -> Vec<LoadedRange> {
        let mut found: Vec<LoadedRange> = Vec::new();
        for loaded in self.loaded(tables, time, pid) {
            for FileRange { addresses, is_tail_call } in self.search_module(&loaded.module) {
                let range = CodeRange {
                    function: number as u64,
                    is_tail_call: (*is_tail_call).into(),
                    start: loaded.address(addresses.start),
                    end: loaded.address(addresses.end),
                };
                found.push(LoadedRange { range, times: loaded.since..loaded.gone });
            }
        }
        let mut left_out = listings(&tables.patched).flat_map(|listing| listing.left_out());
        self.is_left_out |= left_out.any(|start| found.iter().any(|it| it.range.start == start));
        found
    }

    /// The segments that it could be in, from `time` on.
    pub(super) fn loaded(&self, tables: &CodeTables, time: Ticks, pid: u32) -> Vec<Loaded> {
        loaded_since(tables, time, &self.modules, pid)
    }

    pub(super) fn searched_modules(&self) -> Vec<Arc<Module>> {
        self.searched.iter().filter_map(|searched| searched.module.upgrade()).collect()
    }

    /// The functions of a module that its name matches.
    pub(super) fn functions_in<'m>(&mut self, module: &'m Arc<Module>) -> Vec<&'m Function> {
        let bodies = self.search_module(module).iter().filter(|range| !range.is_tail_call);
        bodies.filter_map(|range| module.code.function(range.addresses.start)).collect()
    }

    fn is_found(&self) -> bool {
        self.searched.iter().any(|searched| !searched.ranges.is_empty())
    }

    fn unknown_function(&self) -> Failure {
        let modules = self.searched_modules();
        Failure::UnknownFunction {
            name: self.name().to_owned(),
            similar_names: similar_names(self.name(), modules.iter().map(Arc::as_ref)),
        }
    }

    /// Returns whether the file may load other code, or `None` if it cannot be read as ELF.
    fn search_file(&mut self, path: &Path, hooks: Hooks) -> Option<bool> {
        let path = path.canonicalize().ok()?;
        let data = ReadCache::new(File::open(&path).ok()?);
        let elf = ElfFile64::<Endianness, _>::parse(&data).ok()?;
        let build_id = elf.build_id().ok()?.unwrap_or_default();
        let path = path.as_os_str().as_bytes();
        if let Some(module) = self.modules.get(path, build_id, std::process::id(), hooks) {
            self.search_module(&module);
        }
        let mut imports = elf
            .dynamic_symbols()
            .filter(|symbol| symbol.is_undefined())
            .filter_map(|symbol| symbol.name().ok());
        Some(imports.any(|name| LOADING_FUNCTIONS.iter().any(|prefix| name.starts_with(prefix))))
    }

    /// Each module is searched only once.
    fn search_module(&mut self, module: &Arc<Module>) -> &[FileRange] {
        self.searched.retain(|searched| searched.module.strong_count() > 0);
        let module_pointer = Arc::downgrade(module);
        let known = self.searched.iter().position(|it| it.module.ptr_eq(&module_pointer));
        let position = known.unwrap_or_else(|| {
            let ranges = find_ranges(module, &self.name);
            self.searched.push(SearchedModule { module: module_pointer, ranges });
            self.searched.len() - 1
        });
        &self.searched[position].ranges
    }
}

fn find_ranges(module: &Module, name: &FunctionName) -> Vec<FileRange> {
    let mut ranges = Vec::new();
    for function in module.code.functions() {
        if !name.matches_with_symbols(&function.name(), &function.symbols) {
            continue;
        }
        for addresses in module.code.shape(module.binary.data(), function).tail_calls {
            ranges.push(FileRange { addresses, is_tail_call: true });
        }
        for addresses in &function.parts {
            ranges.push(FileRange { addresses: addresses.clone(), is_tail_call: false });
        }
    }
    ranges
}
