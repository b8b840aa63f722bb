//! Planning every function of a module, and joining their stubs into one plan.

use gimli::UnwindContext;
use rayon::prelude::*;

use crate::body::Body;
use crate::grouping::{Group, groups};
use crate::link::layout::{CODE, Layout};
use crate::link::{add_to_offset, unwind};
use crate::module::Module;
use crate::plan::{Function, Jump, JumpKind, LeftOut, Owner, Plan, Row, Span};
use crate::stub::{ALIGNMENT, HookCall, Stub};
use crate::survey::Survey;
use crate::{Chosen, Error, Options, Reason, windows};

const BREAKPOINT: u8 = 0xcc;

impl Plan {
    /// It runs on rayon's threads.
    pub fn new(elf: &[u8], options: Options) -> Result<Plan, Error> {
        let survey = Survey::of(Module::parse(elf)?)?;
        let body = |context: &mut _, group: &_| Body::of(&survey, group, context);
        Ok(Plan::of_groups(&survey, &groups(&survey), options, body))
    }

    /// Plans only some functions, which must not be expected to fault.
    pub fn of_chosen(elf: &[u8], options: Options, chosen: &[Chosen]) -> Result<Plan, Error> {
        let survey = Survey::of(Module::parse(elf)?)?;
        let first_part = |group: &Group| &survey.parts.all[group.parts[0]];
        let choice = |group: &Group| {
            chosen.iter().find(|it| it.entry == u64::from(first_part(group).code.start))
        };
        let mut groups = groups(&survey);
        groups.retain(|group| choice(group).is_some());
        let body = |context: &mut _, group: &_| match choice(group) {
            Some(Chosen { with_exits: true, .. }) => Body::of(&survey, group, context),
            _ => Ok(Body::without_exits(&survey, first_part(group))),
        };
        let options = Options { moves_faulting_instructions: true, ..options };
        Ok(Plan::of_groups(&survey, &groups, options, body))
    }

    fn of_groups(
        survey: &Survey,
        groups: &[Group],
        options: Options,
        body: impl Fn(&mut UnwindContext<usize>, &Group) -> Result<Body, Reason> + Sync,
    ) -> Plan {
        let plan_function = |context: &mut _, group| {
            let body = body(context, group)?;
            Ok(Stub::write(&survey.module, &body, &windows::choose(&body, options)?))
        };
        let stubs: Vec<_> = groups.par_iter().map_init(UnwindContext::new, plan_function).collect();

        let mut plan = Plan::default();
        plan.totals.module = survey.module.addresses;
        let mut hook_calls = Vec::new();
        for (Group { parts, .. }, stub) in groups.iter().zip(stubs) {
            let parts: Vec<Span> = parts.iter().map(|&part| survey.parts.all[part].code).collect();
            match stub {
                Ok(stub) => hook_calls.push(plan.add(&parts, stub, options)),
                Err(reason) => plan.left_out.push(LeftOut {
                    address: parts[0].start.into(),
                    size: parts.iter().map(|part| u64::from(part.len())).sum(),
                    reason,
                }),
            }
        }
        plan.owners.sort_unstable_by_key(|owner| owner.part.start);
        plan.connect_hooks(&hook_calls);
        plan
    }

    /// Returns the function's calls to hooks, which cannot be completed until all are added.
    fn add(&mut self, parts: &[Span], mut stub: Stub, options: Options) -> Vec<HookCall> {
        self.code.resize(self.code.len().next_multiple_of(ALIGNMENT), BREAKPOINT);
        let base = self.code.len() as u32;
        for &fixup in &stub.fixups {
            add_to_offset(&mut stub.code, fixup, -(base as i32));
        }
        self.fixups.extend(stub.fixups.iter().map(|fixup| base + fixup));
        for jump in stub.jumps.iter_mut().filter(|jump| jump.kind != JumpKind::Short) {
            jump.destination += base;
        }
        let is_lasting = |jump: &Jump| !jump.is_restored && jump.kind != JumpKind::Island;
        let needs_skips = stub.jumps.iter().any(is_lasting) && !options.is_removed_later;
        let skips = stub.hook_calls.iter().filter(|_| needs_skips);
        let skips: Vec<u32> = skips.map(|call| base + call.start).collect();
        let restored = stub.jumps.iter().filter(|jump| jump.is_restored).count();
        self.totals.stores += (restored + skips.len()) as u32;
        let rows = merged(stub.rows);
        self.totals.unwind_bytes += unwind::fde_size(&rows) as u32;

        let function = self.functions.len() as u32;
        self.owners.extend(parts.iter().map(|&part| Owner { part, function }));
        self.functions.push(Function {
            entry: parts[0].start.into(),
            size: parts.iter().map(|part| part.len()).sum(),
            tail_calls: stub.tail_calls,
            parts: append(&mut self.parts, parts),
            jumps: append(&mut self.jumps, &stub.jumps),
            code: append(&mut self.code, &stub.code),
            rows: append(&mut self.rows, &rows),
            skips: append(&mut self.skips, &skips),
        });
        stub.hook_calls
    }

    fn connect_hooks(&mut self, calls_by_function: &[Vec<HookCall>]) {
        let layout = Layout::of(self);
        for (index, calls) in calls_by_function.iter().enumerate() {
            let stub = self.functions[index].code;
            let code = &mut self.code[stub.start as usize..];
            let from_stub = |offset: usize| (offset - CODE) as i32 - stub.start as i32;
            for call in calls {
                let hook = layout.hooks + call.hook as usize * size_of::<u64>();
                add_to_offset(code, call.to_descriptor, from_stub(layout.descriptor(index)));
                add_to_offset(code, call.to_hook, from_stub(hook));
            }
        }
    }
}

/// Joins neighbours that say the same.
fn merged(mut rows: Vec<Row>) -> Vec<Row> {
    rows.dedup_by(|next, row| {
        let is_same = (next.origin, next.stack_bytes) == (row.origin, row.stack_bytes);
        if is_same {
            row.length += next.length;
        }
        is_same
    });
    rows
}

/// Returns where the items are now.
fn append<T: Copy>(array: &mut Vec<T>, items: &[T]) -> Span {
    let start = array.len() as u32;
    array.extend(items);
    Span { start, end: array.len() as u32 }
}
