//! `--show`, which `watch` and `--slowest` share.

use std::ffi::OsStr;
use std::sync::Arc;

use anyhow::anyhow;
use funtrace_decoder::names::{FunctionName, Pattern};
use funtrace_decoder::symbols::Expression;
use funtrace_record::Notices;
use funtrace_record::code::{Hooks, Modules};
use funtrace_record::cull::Choices;
use funtrace_record::supervisor::{FollowedFunction, Show, Shows};

use crate::notices::describe_failure;

#[derive(clap::Args)]
pub struct ShowOptions {
    /// Note a function's result or argument: return, arg1 to arg6, or with debug information a
    /// parameter with any of ->field, .field and [N]. A final :s shows a pointer's text; repeatable
    #[arg(long, value_name = "FUNCTION:EXPR", value_parser = parse_show)]
    show: Vec<(String, Expression)>,
}

/// The `::` of a C++ name and the `[abi:cxx11]` in one are no separators.
fn parse_show(text: &str) -> Result<(String, Expression), String> {
    let is_separator = |&position: &usize| {
        let (before, after) = (&text[..position], &text[position + 1..]);
        !before.is_empty()
            && !before.ends_with(':')
            && !before.ends_with("[abi")
            && !after.starts_with(':')
    };
    let separator = text.match_indices(':').map(|(position, _)| position).find(is_separator);
    let separator = separator.ok_or("expected FUNCTION:EXPR, such as 'serve:request->path'")?;
    Ok((text[..separator].to_owned(), text[separator + 1..].parse()?))
}

impl ShowOptions {
    pub fn is_given(&self) -> bool {
        !self.show.is_empty()
    }

    /// Fails if one is wrong for `program`. The functions are added to what `choices` never culls.
    pub fn prepare(
        &self,
        program: &OsStr,
        hooks: Hooks,
        modules: &Arc<Modules>,
        choices: &mut Choices,
        notices: &Notices,
    ) -> anyhow::Result<Shows> {
        choices
            .keep
            .extend(self.show.iter().map(|(name, _)| Pattern::from(FunctionName::new(name))));
        let show = |(name, expression): &(String, Expression)| Show {
            function: FollowedFunction::new(FunctionName::new(name), modules.clone()),
            expression: expression.clone(),
        };
        let shows =
            Shows::new(self.show.iter().map(show).collect(), program, hooks, notices.clone());
        shows.map_err(|failure| anyhow!(describe_failure(failure)))
    }
}
