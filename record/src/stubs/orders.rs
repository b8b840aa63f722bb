//! From a process's request to the orders for its modules.

use std::ffi::{CString, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, ensure};
use funtrace_decoder::symbols::{ElfFile, Search};
use funtrace_format::modules::{Segment, mappings, segments};
use funtrace_format::patch_orders::{
    COVERS_CALLER, COVERS_EVERYTHING, COVERS_LOADED, Change, Order, Request,
};
use funtrace_format::patched::PatchedModule;
use funtrace_planner::{Linked, Options, Placement, Plan};
use object::{Object, ObjectSymbol, RelocationTarget};
use rayon::prelude::*;
use zerocopy::IntoBytes;

use super::folder::{is_stub_object, name_ending};
use super::plans::{hash, identity, missing_functions};
use super::room::Room;
use super::{Inner, PatchNotice, Reply, refusal};
use crate::code::calls_hooks;
use crate::process::Live;

/// Objects are never unloaded. So a process that loads ever new plugins gets no more than this many.
const MAX_OBJECTS: usize = 2048;

/// A module that is to be patched.
struct Candidate {
    path: PathBuf,
    file: ElfFile,
    bias: u64,
    code: Range<u64>,
}

/// The process that is waiting for its orders.
struct Asker<'a> {
    pid: u32,
    request: &'a Request,
    maps: Vec<u8>,
    room: Mutex<Room>,
}

/// An order, with how many functions it patches and leaves out.
struct Prepared {
    order: Vec<u8>,
    functions: usize,
    left_out: usize,
}

impl Inner {
    pub(super) fn write_orders(&self, pid: u32, request: &Request) -> anyhow::Result<Reply> {
        let nothing = Reply { covers: COVERS_EVERYTHING, orders: Vec::new() };
        let folder = PathBuf::from(format!("/proc/{pid}"));
        let program = folder.join("exe").read_link().context("cannot find its file")?;
        let is_first = request.is_first != 0;
        if is_first && !self.choice.wants_program(&program) {
            return Ok(nothing);
        }
        if is_first && let Some(refusal @ super::Refusal::Go) = refusal(&folder.join("exe")) {
            return Err(refusal.into());
        }
        let live = Live::open(pid)?;
        let table = live.scan_modules(&[]).context("cannot read its mappings")?;
        // Another thread could be in the middle of the instructions that a jump replaces.
        let is_alone = is_first && folder.join("task").read_dir()?.count() == 1;
        let is_new = |module: &Candidate| is_alone || module.code.contains(&request.caller);
        let modules = self.find_modules(&table, &program, &folder, request);
        let (hooked, mut modules): (Vec<_>, Vec<_>) =
            modules.into_iter().partition(|module| calls_hooks(module.file.data()));
        if is_first && self.choice.only_without_hooks && !hooked.is_empty() {
            return Ok(nothing);
        }
        modules.retain(is_new);
        // The program comes first, since the trace names some of what the first module lacks.
        modules.sort_by_key(|module| module.path != program);

        let maps = live.maps()?;
        let asker = Asker { pid, request, room: Mutex::new(Room::of(&maps)), maps };
        funtrace_decoder::parallel::prepare();
        let prepare = |module: &Candidate| {
            let prepared = self.prepare_module(&asker, module);
            prepared.map_err(|error| self.report_unpatched(&module.path, error)).ok()
        };
        let prepared: Vec<Prepared> =
            modules.par_iter().with_max_len(1).filter_map(prepare).collect();
        if modules.first().is_some_and(|module| module.path == program) && !prepared.is_empty() {
            let notice = PatchNotice::Patched {
                program: program.clone(),
                libraries: prepared.len() - 1,
                functions: prepared.iter().map(|module| module.functions).sum(),
                left_out: prepared.iter().map(|module| module.left_out).sum(),
            };
            self.report(&program, notice);
        }
        let orders: Vec<&[u8]> = prepared.iter().map(|module| &module.order[..]).collect();
        let covers = if is_alone { COVERS_LOADED } else { COVERS_CALLER };
        Ok(Reply { covers, orders: orders.concat() })
    }

    fn report_unpatched(&self, module: &Path, error: anyhow::Error) {
        self.report(module, PatchNotice::NotPatched { module: module.to_owned(), error });
    }

    /// The chosen modules in a module table. After start-up, only the caller's is of interest.
    fn find_modules(
        &self,
        table: &[u8],
        program: &Path,
        process: &Path,
        request: &Request,
    ) -> Vec<Candidate> {
        let search = Search { process: Some(process.to_owned()), ..Search::default() };
        let all: Vec<Segment> = segments(table).collect();
        let modules = all.chunk_by(|a, b| (a.path, a.build_id) == (b.path, b.build_id));
        let open = |segments: &[Segment]| {
            let (first, last) = (segments.first()?, segments.last()?);
            let path = Path::new(OsStr::from_bytes(first.path));
            let code = first.start..last.end;
            let is_wanted = (request.is_first != 0 || code.contains(&request.caller))
                && !is_ours_or_the_linker(path)
                && (path == program || self.choice.wants_library(path));
            if !is_wanted {
                return None;
            }
            let build_id = Some(first.build_id).filter(|id| !id.is_empty());
            let Ok(file) = search.binary(path, build_id) else {
                self.report_unpatched(path, anyhow::anyhow!("its file cannot be read"));
                return None;
            };
            let bias = first.start.wrapping_sub(file.address_at_offset(first.file_offset)?.0);
            Some(Candidate { path: path.to_owned(), file, bias, code })
        };
        modules.filter_map(open).collect()
    }

    fn prepare_module(&self, asker: &Asker, module: &Candidate) -> anyhow::Result<Prepared> {
        let plan = self.plans.get(&module.file, Options { stubs_have_unwind_info: true })?;
        let (object, object_start, linked) = self.place(asker, module, &plan)?;
        let functions = plan.functions().len();
        let mut changes = Vec::new();
        for edit in (0..functions).flat_map(|function| linked.edits(function)) {
            changes.extend(Change::split(edit.address, edit.original(), edit.patched()));
        }
        let left_out = missing_functions(&plan, &module.file);
        let left_out: Vec<u64> =
            left_out.map(|function| function.address.wrapping_add(module.bias)).collect();
        let build_id = module.file.build_id().unwrap_or_default();
        let mut listing = Vec::new();
        PatchedModule::new(module.code.clone(), build_id, linked.descriptor(0), functions)
            .write(&left_out, &mut listing)?;
        let mut order = Vec::new();
        Order {
            object: &CString::new(object.as_os_str().as_bytes())?,
            object_start,
            object_size: plan.object_size(),
            set_ip_pointer: set_ip_pointer(&module.file).map(|at| at.wrapping_add(module.bias)),
            listing: &listing,
            changes: changes.as_bytes(),
        }
        .write(&mut order)?;
        Ok(Prepared { order, functions, left_out: left_out.len() })
    }

    /// The path and the address of the module's stubs. A module that comes back to its old
    /// addresses gets its old stubs.
    fn place<'p>(
        &self,
        asker: &Asker,
        module: &Candidate,
        plan: &'p Plan,
    ) -> anyhow::Result<(PathBuf, u64, Linked<'p>)> {
        let Request { enter_hook, return_hook, .. } = *asker.request;
        let link = |object_address| {
            plan.link(Placement {
                module_bias: module.bias,
                object_address,
                enter_hook,
                return_hook,
            })
        };
        let purpose = hash((identity(&module.file), module.bias));
        let mut objects = mappings(&asker.maps)
            .filter(|mapping| mapping.file_offset == 0 && is_stub_object(mapping.path));
        let count = objects.clone().count();
        if let Some(old) =
            objects.find(|old| old.path.ends_with(name_ending(purpose, old.start).as_bytes()))
        {
            return Ok((OsStr::from_bytes(old.path).into(), old.start, link(old.start)?));
        }
        ensure!(count < MAX_OBJECTS, "its process has patched {MAX_OBJECTS} modules already");
        let reach = plan.object_addresses(module.bias);
        let mut room = asker.room.lock().unwrap_or_else(PoisonError::into_inner);
        let address = room.take(plan.object_size(), &reach, module.code.start);
        drop(room);
        let address = address.context("there are no free addresses within 2 GB of it")?;
        let linked = link(address)?;
        let path = self.folder.write(asker.pid, &name_ending(purpose, address), &linked.image)?;
        Ok((path, address, linked))
    }
}

/// Where a module keeps the address of `_Unwind_SetIP`, if it has a personality routine of its own.
fn set_ip_pointer(file: &ElfFile) -> Option<u64> {
    let elf = file.parse()?;
    let mut imports = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined());
    let import = imports.find(|symbol| symbol.name() == Ok("_Unwind_SetIP"))?;
    let target = RelocationTarget::Symbol(import.index());
    let pointer = elf.dynamic_relocations()?.find(|(_, relocation)| relocation.target() == target);
    pointer.map(|(address, _)| address)
}

/// The hooks must work while the linker is setting up a thread's storage.
fn is_ours_or_the_linker(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    name == b"libfuntrace.so" || name.starts_with(b"ld-") || is_stub_object(name)
}
