//! From a process's request to the orders for its modules.

use std::ffi::{CString, OsStr};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, anyhow, ensure};
use funtrace_decoder::symbols::ElfFile;
use funtrace_format::modules::mappings;
use funtrace_format::patch_orders::{
    COVERS_CALLER, COVERS_EVERYTHING, COVERS_LOADED, Order, Request,
};
use funtrace_planner::{Linked, Options, Placement, Plan};
use object::{Object, ObjectSymbol, RelocationTarget};
use rayon::prelude::*;
use zerocopy::IntoBytes;

use super::folder::{is_stub_object, name_ending};
use super::modules::{OpenModule, changes, is_ours_or_the_linker, open_modules};
use super::plans::{hash, identity};
use super::room::Room;
use super::{Inner, PatchNotice, Reply, refusal};
use crate::code::calls_hooks;
use crate::process::Live;

/// Objects are never unloaded. So a process that loads ever new plugins gets no more than this many.
const MAX_OBJECTS: usize = 2048;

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
        let is_new = |module: &OpenModule| is_alone || module.code.contains(&request.caller);
        let modules = self.find_modules(pid, &table, &program, request);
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
        let prepare = |module: &OpenModule| {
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
        pid: u32,
        table: &[u8],
        program: &Path,
        request: &Request,
    ) -> Vec<OpenModule> {
        let is_wanted = |path: &Path, code: &Range<u64>| {
            (request.is_first != 0 || code.contains(&request.caller))
                && !is_ours_or_the_linker(path)
                && (path == program || self.choice.wants_library(path))
        };
        let report =
            |path: PathBuf| self.report_unpatched(&path, anyhow!("its file cannot be read"));
        let opened = open_modules(pid, table, is_wanted).into_iter();
        opened.filter_map(|module| module.map_err(report).ok()).collect()
    }

    fn prepare_module(&self, asker: &Asker, module: &OpenModule) -> anyhow::Result<Prepared> {
        let plan = self.plans.get(&module.file, Options::AT_LOAD)?;
        let (object, object_start, linked) = self.place(asker, module, &plan)?;
        let functions = plan.functions().len();
        let mut order = Vec::new();
        Order {
            object: &CString::new(object.as_os_str().as_bytes())?,
            object_start,
            object_size: plan.object_size(),
            set_ip_pointer: set_ip_pointer(&module.file).map(|at| at.wrapping_add(module.bias)),
            listing: &module.listing(&plan, &linked)?,
            changes: changes(&linked, 0..functions).as_bytes(),
        }
        .write(&mut order)?;
        Ok(Prepared { order, functions, left_out: module.left_out(&plan).len() })
    }

    /// The path and the address of the module's stubs. A module that comes back to its old
    /// addresses gets its old stubs.
    fn place<'p>(
        &self,
        asker: &Asker,
        module: &OpenModule,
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
