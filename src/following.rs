//! The functions that `run --slowest` and `watch --over` follow.

use std::ffi::OsStr;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use funtrace_analysis::text::escape;
use funtrace_decoder::names::{FunctionName, Pattern};
use funtrace_format::follow::MAX_FUNCTIONS;
use funtrace_record::code::{Hooks, Modules};
use funtrace_record::cull::Choices;
use funtrace_record::supervisor::FollowedFunction;

use crate::notices::describe_failure;

/// Fails if `program` cannot have one of them. They are added to what `choices` never culls.
pub fn find_functions(
    names: &[String],
    program: &OsStr,
    hooks: Hooks,
    modules: &Arc<Modules>,
    choices: &mut Choices,
) -> anyhow::Result<Vec<FollowedFunction>> {
    ensure!(
        names.len() <= MAX_FUNCTIONS,
        "at most {MAX_FUNCTIONS} functions can be followed at once"
    );
    let mut functions = Vec::new();
    for (position, name) in names.iter().enumerate() {
        ensure!(!names[..position].contains(name), "{} is named twice", escape::terminal(name));
        let mut function = FollowedFunction::new(FunctionName::new(name), modules.clone());
        function
            .search_program(program, hooks)
            .map_err(|failure| anyhow!(describe_failure(failure)))?;
        choices.keep.push(Pattern::from(FunctionName::new(name)));
        functions.push(function);
    }
    Ok(functions)
}
