//! `--show`, which makes notes of a function's arguments and results.
//!
//! The hooks log one register for each expression. If the expression leads through pointers, we
//! follow them while the call is overdue (`readings`). A capture then gets the notes (`notes`).

mod notes;
mod readings;

use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::anyhow;
use funtrace_decoder::symbols::{Access, Expression, FileAddress};
use funtrace_format::clock::Ticks;
use funtrace_format::follow::CodeRange;
use funtrace_format::record::register::{Register, Wanted};
use funtrace_format::registry::RegistryHeader;
use funtrace_planner::{Chosen, Options, Plan};
use rustc_hash::FxHashMap;

use super::function::FollowedFunction;
use crate::code::{CodeTables, Function, Hooks, Module};
use crate::process::Shared;
use crate::{Failure, Notice, Notices};
pub use readings::Readings;

/// One `--show` option.
pub struct Show {
    pub function: FollowedFunction,
    pub expression: Expression,
}

/// An expression, as one of the functions that its option names has it.
struct Compiled {
    name: String,
    access: Access,
    /// Where the hook finds the value that `access` starts from.
    register: u8,
}

/// The position of an option, the path and the build-id of a module, and the start of a function.
type Site = (usize, PathBuf, Vec<u8>, u64);

pub struct Shows {
    options: Vec<Show>,
    /// The hooks log these positions.
    compiled: Vec<Compiled>,
    numbers: FxHashMap<Site, Result<u32, String>>,
    has_met_old_runtime: bool,
    notices: Notices,
}

impl Shows {
    /// Fails if `program` has one of the functions, and the expression is wrong for that.
    pub fn new(
        options: Vec<Show>,
        program: &OsStr,
        hooks: Hooks,
        notices: Notices,
    ) -> Result<Shows, Failure> {
        let mut shows = Shows {
            options,
            compiled: Vec::new(),
            numbers: FxHashMap::default(),
            has_met_old_runtime: false,
            notices,
        };
        for option in 0..shows.options.len() {
            shows.options[option].function.search_program(program, hooks)?;
            for module in shows.options[option].function.searched_modules() {
                shows.compile_in(option, &module)?;
            }
        }
        Ok(shows)
    }

    pub fn is_empty(&self) -> bool {
        self.options.is_empty()
    }

    /// The code that a process with these tables is to log registers in.
    pub(super) fn locate(&mut self, process: &Shared, tables: &CodeTables) -> Vec<CodeRange> {
        let pid = process.pid;
        let mut ranges = Vec::new();
        if !process.header.features.has(RegistryHeader::LOGS_REGISTERS) {
            if !std::mem::replace(&mut self.has_met_old_runtime, true) {
                let error = anyhow!("process {pid} must be linked anew for --show to work on it");
                self.notices.send(Notice::Failure(error.into()));
            }
            return ranges;
        }
        for option in 0..self.options.len() {
            for loaded in self.options[option].function.loaded(tables, Ticks::NEVER, pid) {
                let known = self.numbers.len();
                match self.compile_in(option, &loaded.module) {
                    Ok(found) => ranges.extend(found.into_iter().map(|range| CodeRange {
                        start: loaded.address(range.start),
                        end: loaded.address(range.end),
                        ..range
                    })),
                    Err(error) if self.numbers.len() > known => {
                        self.notices.send(Notice::Failure(error.into()));
                    }
                    Err(_) => {}
                }
            }
        }
        ranges
    }

    /// The ranges have the file's addresses. A name may match overloads and clones, so it fails only
    /// if the expression fits none of those in the module.
    fn compile_in(
        &mut self,
        option: usize,
        module: &Arc<Module>,
    ) -> anyhow::Result<Vec<CodeRange>> {
        let Show { function: followed, expression } = &mut self.options[option];
        let mut ranges = Vec::new();
        let mut first_error = None;
        for function in followed.functions_in(module) {
            let build_id = module.binary.build_id().unwrap_or_default().to_vec();
            let site = (option, module.path.clone(), build_id, function.start);
            let number = self.numbers.entry(site).or_insert_with(|| {
                self.compiled.push(compile(expression, module, function)?);
                Ok(self.compiled.len() as u32 - 1)
            });
            match number {
                &mut Ok(number) => {
                    let Compiled { access, register, .. } = &self.compiled[number as usize];
                    let wanted =
                        Wanted::new(number, *register, access.register == Register::Result);
                    ranges.extend(function.parts.iter().map(|part| CodeRange {
                        function: wanted.to_word(),
                        is_tail_call: 0,
                        start: part.start,
                        end: part.end,
                    }));
                }
                Err(error) => first_error = first_error.or(Some(error.clone())),
            }
        }
        match first_error.filter(|_| ranges.is_empty()) {
            Some(error) => Err(anyhow!("cannot show {expression} of {}: {error}", followed.name())),
            None => Ok(ranges),
        }
    }
}

fn compile(
    expression: &Expression,
    module: &Module,
    function: &Function,
) -> Result<Compiled, String> {
    let access = expression.compile(&module.binary, FileAddress(function.start))?;
    if access.register == Register::Result && makes_tail_call(module, function) {
        return Err(
            "it may end with a jump to another function, which then gives the result".into()
        );
    }
    let register = module.code.register_at_hook(module.binary.data(), function, access.register);
    let register = register.ok_or(
        "no register has it when the hooks of -finstrument-functions run. Build it in the mode `pg` \
         or `xray`, or without funtrace",
    )?;
    Ok(Compiled { name: expression.to_string(), access, register })
}

fn makes_tail_call(module: &Module, function: &Function) -> bool {
    let chosen = [Chosen { entry: function.start, with_exits: true }];
    let plan = Plan::of_chosen(module.binary.data(), Options::AT_LOAD, &chosen);
    plan.is_ok_and(|plan| plan.functions().iter().any(|it| it.tail_calls > 0))
}
