//! Working out all that a visit will put into a process, while that runs undisturbed.

use std::path::Path;

use anyhow::{Context, ensure};
use funtrace_arch::PAGE_SIZE;
use funtrace_format::patch::{STATE_OFFSET, VisitorEntries};
use funtrace_planner::{Linked, Options, Placement, Plan};
use object::read::elf::ProgramHeader;
use object::{LittleEndian as Le, elf};
use rayon::prelude::*;

use super::Visitor;
use super::blocks::{Block, Label};
use super::borrow::SpareCode;
use super::cpu::Trampoline;
use super::observed::{ObservedFunction, observables};
use super::rewrite::{Direction, Rewrite};
use super::runtime::RuntimeFile;
use crate::patch::PermanentModules;
use crate::process::Live;
use crate::stubs::{OpenModule, Room, changes, hash, is_ours_or_the_linker, open_modules};

/// The runtime needs to be near nothing, and programs seldom use the addresses from here up.
const RUNTIME_ADDRESSES: std::ops::RangeInclusive<u64> = 1 << 45..=u64::MAX;

/// The modules of a process, each with what is to be patched in it.
pub struct Modules {
    all: Vec<PlannedModule>,
    setjmp: Option<u64>,
    pub entry_point: u64,
}

struct PlannedModule {
    module: OpenModule,
    is_permanent: bool,
    traced: Option<Plan>,
    observed: Option<Plan>,
    observed_functions: Vec<ObservedFunction>,
}

/// The plans, with addresses.
pub struct Preparation<'m> {
    pub runtime: Block,
    pub entries: VisitorEntries,
    pub stubs: Vec<(Block, Linked<'m>)>,
    /// The registry's list of patched modules.
    pub listings: Vec<u8>,
    pub traced_modules: usize,
    pub functions: usize,
    pub left_out: usize,
}

impl Modules {
    pub fn plan(visitor: &Visitor, live: &Live, options: Options) -> anyhow::Result<Modules> {
        let table = live.scan_modules(&[]).context("cannot read its mappings")?;
        let permanent = PermanentModules::find(live, &live.auxiliary_vector()?);
        let is_traced = |path: &Path, is_program: bool| {
            is_program || (visitor.choice.wants_library(path) && !is_ours_or_the_linker(path))
        };
        let mut modules = Vec::new();
        for module in open_modules(live.pid(), &table, |_, _| true) {
            match module {
                Ok(module) => modules.push(module),
                Err(path) if is_traced(&path, false) => {
                    visitor.report_unpatched(&path, anyhow::anyhow!("its file cannot be read"));
                }
                Err(_) => {}
            }
        }
        // The program comes first, since the trace names some of what the first module lacks.
        modules.sort_by_key(|module| !module.code.contains(&permanent.entry_point));
        let plan = |module: OpenModule| {
            let is_program = module.code.contains(&permanent.entry_point);
            let traced = is_traced(&module.path, is_program).then(|| {
                let plan = visitor.plans.get(&module.file, options);
                plan.map_err(|error| visitor.report_unpatched(&module.path, error.into())).ok()
            });
            let found = observables(&module);
            let chosen: Vec<_> = found.functions.iter().map(ObservedFunction::chosen).collect();
            let observed = (!chosen.is_empty())
                .then(|| visitor.plans.get_chosen(&module.file, options, &chosen).ok());
            let planned = PlannedModule {
                is_permanent: is_program || is_in(&permanent, &module),
                module,
                traced: traced.flatten(),
                observed: observed.flatten(),
                observed_functions: found.functions,
            };
            (planned, found.setjmp)
        };
        funtrace_decoder::parallel::prepare();
        let (all, setjmps): (Vec<_>, Vec<_>) =
            modules.into_par_iter().with_max_len(1).map(plan).unzip();
        let setjmp = setjmps.into_iter().flatten().next();
        Ok(Modules { all, setjmp, entry_point: permanent.entry_point })
    }

    /// Whether the module with this code cannot be unloaded.
    pub fn is_permanent(&self, address: u64) -> bool {
        self.all.iter().any(|it| it.is_permanent && it.module.code.contains(&address))
    }

    /// A segment of code seldom fills its last page.
    pub fn spare_code(&self) -> Option<SpareCode> {
        let length = Trampoline::code().len() as u64;
        self.all.iter().filter(|it| it.is_permanent).find_map(|PlannedModule { module, .. }| {
            let elf = module.file.parse()?;
            let mut code = elf.elf_program_headers().iter().filter(|header| {
                header.p_type(Le) == elf::PT_LOAD && header.p_flags(Le).contains(elf::PF_X)
            });
            code.find_map(|header| {
                let end = header.p_vaddr(Le) + header.p_memsz(Le);
                let start = end.next_multiple_of(PAGE_SIZE as u64) - length;
                let offset = start.checked_sub(end)? + header.p_offset(Le) + header.p_memsz(Le);
                let mut original = module.file.data().get(offset as usize..).unwrap_or_default();
                original = &original[..original.len().min(length as usize)];
                let mut original = original.to_vec();
                original.resize(length as usize, 0);
                Some(SpareCode { address: module.bias.wrapping_add(start), original })
            })
        })
    }

    pub fn prepare(&self, visitor: &Visitor, live: &Live) -> anyhow::Result<Preparation<'_>> {
        let maps = live.maps()?;
        let mut space = Space { labels: Label::find_all(live, &maps), room: Room::of(&maps) };
        let file = RuntimeFile::parse(visitor.runtime)?;
        let key = hash(visitor.runtime);
        let size = Block::size_with_label(file.size(), 0);
        let (address, exists) = space.find(key, size, &RUNTIME_ADDRESSES, u64::MAX)?;
        let runtime = file.place(address, self.setjmp)?;
        let mut preparation = Preparation {
            entries: runtime.entries,
            runtime: Block {
                key,
                image: runtime.image,
                segments: runtime.segments,
                changes: Vec::new(),
                exists,
            },
            stubs: Vec::new(),
            listings: Vec::new(),
            traced_modules: 0,
            functions: 0,
            left_out: 0,
        };
        for planned in &self.all {
            if let Err(error) = preparation.add(planned, live, &mut space) {
                visitor.report_unpatched(&planned.module.path, error);
            }
        }
        ensure!(preparation.functions > 0, "none of its functions can be patched");
        Ok(preparation)
    }
}

fn is_in(permanent: &PermanentModules, module: &OpenModule) -> bool {
    let dynamic_section = module.file.parse().and_then(|elf| {
        let dynamic =
            elf.elf_program_headers().iter().find(|it| it.p_type(Le) == elf::PT_DYNAMIC)?;
        Some(module.bias.wrapping_add(dynamic.p_vaddr(Le)))
    });
    dynamic_section.is_some_and(|address| permanent.has_dynamic_section(address))
}

struct Space {
    labels: Vec<Label>,
    room: Room,
}

impl Space {
    /// The address for a block, and whether an earlier visit has put it there.
    fn find(
        &mut self,
        key: u64,
        size: u64,
        reach: &std::ops::RangeInclusive<u64>,
        module: u64,
    ) -> anyhow::Result<(u64, bool)> {
        if let Some(label) = self.labels.iter().find(|label| label.key == key) {
            return Ok((label.block_address, true));
        }
        let address = self.room.take(size, reach, module);
        Ok((address.context("there are no free addresses within 2 GB of it")?, false))
    }
}

impl<'m> Preparation<'m> {
    fn add(
        &mut self,
        planned: &'m PlannedModule,
        live: &Live,
        space: &mut Space,
    ) -> anyhow::Result<()> {
        let PlannedModule { module, observed_functions, .. } = planned;
        let observed_at = |entry: u64| observed_functions.iter().find(|it| it.entry == entry);
        if let Some(plan) = &planned.observed {
            let (mut block, linked) = self.link(module, plan, |_| true, live, space)?;
            for (index, function) in plan.functions().iter().enumerate() {
                let Some(observed) = observed_at(function.entry) else { continue };
                let mut word = module.bias.wrapping_add(observed.operand).to_le_bytes();
                word[STATE_OFFSET as usize] = observed.state as u8;
                let offset = (linked.descriptor(index) - block.addresses().start) as usize;
                block.image[offset..][..word.len()].copy_from_slice(&word);
            }
            self.stubs.push((block, linked));
        }
        if let Some(plan) = &planned.traced {
            let is_traced = |entry| observed_at(entry).is_none();
            let (block, linked) = self.link(module, plan, is_traced, live, space)?;
            self.listings.extend(module.listing(plan, &linked)?);
            self.traced_modules += 1;
            self.functions += plan.functions().len();
            self.left_out += module.left_out(plan).len();
            self.stubs.push((block, linked));
        }
        Ok(())
    }

    /// `is_wanted` is given the entry of each function.
    fn link(
        &self,
        module: &OpenModule,
        plan: &'m Plan,
        is_wanted: impl Fn(u64) -> bool,
        live: &Live,
        space: &mut Space,
    ) -> anyhow::Result<(Block, Linked<'m>)> {
        let VisitorEntries { enter_hook, return_hook, .. } = self.entries;
        let key = hash((plan.to_bytes(), module.bias, enter_hook));
        let size = Block::size_with_label(plan.object_size(), plan.edit_count());
        let reach = plan.object_addresses(module.bias);
        let (object_address, exists) = space.find(key, size, &reach, module.code.start)?;
        let module_bias = module.bias;
        let mut linked =
            plan.link(Placement { module_bias, object_address, enter_hook, return_hook })?;
        let functions = plan.functions().iter().enumerate();
        let changes =
            changes(&linked, functions.filter(|(_, it)| is_wanted(it.entry)).map(|it| it.0));
        ensure!(
            Rewrite::prepare(live, changes.clone(), Direction::Patch).changes == changes.len(),
            "its code differs from its file, as it does under a breakpoint or a uprobe"
        );
        let image = std::mem::take(&mut linked.image);
        Ok((Block { key, image, segments: linked.segments().to_vec(), changes, exists }, linked))
    }
}
