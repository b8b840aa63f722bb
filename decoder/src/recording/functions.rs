//! The functions of a file's modules, from their binaries or from the names that the file carries.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use funtrace_format::modules::Segment;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::embedded::{EmbeddedFunction, EmbeddedModule};
use super::parse::Contents;
use super::patched::LeftOut;
use crate::rebuild::{Callee, Naming};
use crate::symbols::{self, Binary, CallSite, FileAddress, HookPlace, Search, hex};
use crate::trace::{Function, FunctionId, SourceLine};

struct Module {
    /// As it is shown. `file` has its exact bytes.
    path: String,
    file: PathBuf,
    build_id: Vec<u8>,
    /// By file offset.
    embedded: FxHashMap<u64, EmbeddedFunction>,
    /// By file offset: those that were embedded, and those that have been asked for.
    call_sites: Mutex<BTreeMap<u64, CallSite>>,
    /// `None` unless it was patched.
    left_out: Option<LeftOut>,
    binary: OnceLock<Result<Arc<Binary>, symbols::Error>>,
}

impl Module {
    fn call_sites(&self) -> MutexGuard<'_, BTreeMap<u64, CallSite>> {
        self.call_sites.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Without its functions.
    fn to_embed(&self) -> EmbeddedModule {
        EmbeddedModule {
            path: self.path.clone(),
            build_id: hex(&self.build_id),
            functions: Vec::new(),
            call_sites: self.call_sites().clone().into_iter().collect(),
        }
    }
}

/// Where a function was found, and its address there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    Symbol {
        module: usize,
        start: u64,
    },
    /// In a module that cannot be read.
    Offset {
        module: usize,
        offset: u64,
    },
    Address(u64),
}

struct Found {
    key: Key,
    callee: Callee,
    offsets: BTreeSet<u64>,
}

#[derive(Default)]
struct Interned {
    ids: FxHashMap<Key, FunctionId>,
    found: Vec<Found>,
}

/// The functions that a file's events have led to so far. Names and lines are read last, together.
pub struct Functions<'a> {
    search: &'a Search,
    modules: Vec<Module>,
    positions: FxHashMap<(&'a [u8], &'a [u8]), usize>,
    interned: Mutex<Interned>,
}

impl<'a> Functions<'a> {
    pub fn new(contents: &Contents<'a>, search: &'a Search) -> Functions<'a> {
        let mut embedded: FxHashMap<_, (FxHashMap<_, _>, BTreeMap<_, _>)> = FxHashMap::default();
        // Embedded names that cannot be parsed are ignored, and the binaries are tried instead.
        for module in contents.embedded.iter().flat_map(|json| serde_json::from_slice(json)) {
            let EmbeddedModule { path, build_id, functions, call_sites } = module;
            let (by_offset, sites) = embedded.entry((path, build_id)).or_default();
            sites.extend(call_sites);
            for mut function in functions {
                let offsets = std::mem::take(&mut function.offsets);
                by_offset.extend(offsets.into_iter().map(|offset| (offset, function.clone())));
            }
        }
        let mut modules = Vec::new();
        let mut positions = FxHashMap::default();
        let segments = contents.snapshots.iter().flat_map(|snapshot| {
            snapshot.segments().into_iter().map(move |segment| (snapshot, segment))
        });
        for (snapshot, segment) in segments {
            let position =
                *positions.entry((segment.path, segment.build_id)).or_insert_with(|| {
                    let path = String::from_utf8_lossy(segment.path).into_owned();
                    let (embedded, call_sites) =
                        embedded.remove(&(path.clone(), hex(segment.build_id))).unwrap_or_default();
                    let build_id = segment.build_id.to_vec();
                    let file = OsStr::from_bytes(segment.path).into();
                    modules.push(Module {
                        path,
                        file,
                        build_id,
                        embedded,
                        call_sites: call_sites.into(),
                        left_out: None,
                        binary: OnceLock::new(),
                    });
                    modules.len() - 1
                });
            if let Some(LeftOut { offsets }) = LeftOut::of(snapshot, &segment) {
                modules[position].left_out.get_or_insert_default().offsets.extend(offsets);
            }
        }
        Functions { search, modules, positions, interned: Mutex::default() }
    }

    /// A function that is in no module. Address 0 stands for any function that an event does not name.
    pub fn at_bare_address(&self, address: u64) -> Callee {
        self.intern(Key::Address(address), Naming::None, None)
    }

    /// The number that [`Functions::in_module`] takes.
    pub fn module_of(&self, segment: &Segment) -> usize {
        self.positions[&(segment.path, segment.build_id)]
    }

    fn binary(&self, module: usize) -> Option<&Binary> {
        let Module { file, build_id, binary, .. } = &self.modules[module];
        binary.get_or_init(|| self.search.open_shared(file, build_id)).as_deref().ok()
    }

    pub fn in_module(&self, module: usize, offset: u64) -> Callee {
        if let Some(function) = self.modules[module].embedded.get(&offset) {
            let naming = match function {
                EmbeddedFunction { thunk: true, .. } => Naming::Thunk,
                EmbeddedFunction { unnamed: true, .. } => Naming::None,
                _ => Naming::Symbol,
            };
            return self.intern(
                Key::Symbol { module, start: function.address },
                naming,
                Some(offset),
            );
        }
        let found = self
            .binary(module)
            .and_then(|binary| Some((binary, binary.address_at_offset(offset)?)));
        let Some((binary, address)) = found else {
            return self.intern(Key::Offset { module, offset }, Naming::None, None);
        };
        let (start, name) =
            binary.function_at(address).map_or((address, ""), |symbol| (symbol.start, symbol.name));
        let naming = match name {
            "" => Naming::None,
            name if symbols::is_thunk(name) => Naming::Thunk,
            _ => Naming::Symbol,
        };
        self.intern(Key::Symbol { module, start: start.0 }, naming, Some(offset))
    }

    /// What the return address at `offset` tells of its frame.
    pub fn call_site(&self, module: usize, offset: u64) -> Option<CallSite> {
        if let Some(&known) = self.modules[module].call_sites().get(&offset) {
            return Some(known);
        }
        let binary = self.binary(module)?;
        let last_byte = binary.address_at_offset(offset.checked_sub(1)?)?;
        let mut site = binary.call_site(FileAddress(last_byte.0.checked_add(1)?))?;
        if let Some(left_out) = &self.modules[module].left_out
            && !left_out.offsets.contains(&offset.wrapping_add_signed(site.start))
        {
            site.hooks = Some(HookPlace::OutsideFrame);
        }
        self.modules[module].call_sites().insert(offset, site);
        Some(site)
    }

    fn interned(&self) -> MutexGuard<'_, Interned> {
        self.interned.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn intern(&self, key: Key, naming: Naming, offset: Option<u64>) -> Callee {
        let Interned { ids, found } = &mut *self.interned();
        let id = *ids.entry(key).or_insert_with(|| {
            let id = FunctionId(found.len() as u32);
            let callee = Callee { id, naming };
            found.push(Found { key, callee, offsets: BTreeSet::new() });
            id
        });
        let found = &mut found[id.0 as usize];
        found.offsets.extend(offset);
        found.callee
    }

    fn describe(&self, found: &Found) -> Function {
        let (module, address) = match found.key {
            Key::Address(0) => return Function { name: "??".to_owned(), ..Function::default() },
            Key::Address(address) => {
                return Function { name: format!("{address:#x}"), address, ..Function::default() };
            }
            Key::Symbol { module, start: address } | Key::Offset { module, offset: address } => {
                (module, address)
            }
        };
        let Module { path, embedded, .. } = &self.modules[module];
        let relocate = |path: &str| self.search.substitutions.apply(path);
        let bare = Function { module: Some(relocate(path)), address, ..Function::default() };
        let embedded = found.offsets.iter().find_map(|offset| embedded.get(offset));
        let embedded = embedded.map(|EmbeddedFunction { name, source, .. }| Function {
            name: name.clone(),
            source: source
                .as_ref()
                .map(|(file, line)| SourceLine { file: relocate(file), line: *line }),
            ..bare.clone()
        });
        if let Some(function) = embedded.as_ref().filter(|function| function.source.is_some()) {
            return function.clone();
        }
        // Debug information may have turned up since the names were embedded.
        let knows_more =
            |binary: &Binary| binary.has_lines() || found.callee.naming == Naming::None;
        let binary = self.binary(module).filter(|binary| {
            matches!(found.key, Key::Symbol { .. })
                && (embedded.is_none() || (binary.build_id().is_some() && knows_more(binary)))
        });
        binary.map(|binary| binary.describe(FileAddress(address))).or(embedded).unwrap_or_else(
            || {
                let name = format!("{}+{address:#x}", path.rsplit('/').next().unwrap_or_default());
                Function { name, ..bare }
            },
        )
    }

    pub fn describe_one(&self, id: FunctionId) -> Function {
        self.describe(&self.interned().found[id.0 as usize])
    }

    /// Every function found, by id.
    pub fn describe_all(&self) -> Vec<Function> {
        self.interned().found.par_iter().map(|found| self.describe(found)).collect()
    }

    /// What a file must carry to name every function found. Those that have no name are needed only
    /// in a patched module, where each has a known start.
    pub fn to_embed(&self) -> Vec<EmbeddedModule> {
        let descriptions = self.describe_all();
        let mut modules: Vec<_> = self.modules.iter().map(Module::to_embed).collect();
        for (found, function) in self.interned().found.iter().zip(descriptions) {
            let Key::Symbol { module, start } = found.key else { continue };
            let unnamed = found.callee.naming == Naming::None && function.name.contains("+0x");
            if found.callee.naming == Naming::None && self.modules[module].left_out.is_none() {
                continue;
            }
            modules[module].functions.push(EmbeddedFunction {
                name: function.name,
                address: start,
                source: function.source.map(|source| (source.file, source.line)),
                thunk: found.callee.naming == Naming::Thunk,
                unnamed,
                offsets: found.offsets.iter().copied().collect(),
            });
        }
        // Threads find functions in any order, and the file must not depend on it.
        for module in &mut modules {
            module.functions.sort_by_key(|function| function.address);
        }
        modules.retain(|module| !module.functions.is_empty() || !module.call_sites.is_empty());
        modules
    }

    /// What the patched modules that have been used so far lack. This finds a few more functions.
    pub fn patching_warnings(&self) -> Vec<String> {
        let mut has_unnamed = BTreeMap::new();
        for found in &self.interned().found {
            if let Key::Symbol { module, .. } = found.key {
                *has_unnamed.entry(module).or_default() |= found.callee.naming == Naming::None;
            }
        }
        let mut warnings = Vec::new();
        for (module, has_unnamed) in has_unnamed {
            let Module { path, left_out: Some(left_out), .. } = &self.modules[module] else {
                continue;
            };
            let name = |offset| self.describe_one(self.in_module(module, offset).id).name;
            let names: Vec<_> = left_out.shown().map(name).collect();
            warnings.extend(left_out.warning(path, &names));
            if has_unnamed && !self.binary(module).is_some_and(Binary::has_lines) {
                warnings.push(format!(
                    "{path} is stripped, so some of its functions are shown as addresses; \
                     `funtrace doctor` on it says what would bring their names"
                ));
            }
        }
        warnings
    }

    /// Why some functions are shown as addresses.
    pub fn warnings(&self) -> Vec<String> {
        let unnamed = |found: &Found| match found.key {
            Key::Offset { module, .. } => Some(module),
            _ => None,
        };
        let needed: FxHashSet<usize> = self.interned().found.iter().filter_map(unnamed).collect();
        let modules = self.modules.iter().enumerate().filter(|(index, _)| needed.contains(index));
        modules
            .filter_map(|(_, module)| Some(module.binary.get()?.as_ref().err()?.to_string()))
            .collect()
    }
}
