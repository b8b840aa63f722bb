//! The expressions of `--show`, and how to get from a function's registers to their values.

mod access;
mod entry;
mod parameters;
mod types;

use std::fmt;
use std::str::FromStr;

use funtrace_format::record::register::Register;

use super::{Binary, FileAddress};
use crate::names::joined_with_and;
pub use access::Access;
use access::Form;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    text: String,
    /// `return`, `arg1` to `arg6`, or the name of a parameter.
    root: String,
    steps: Vec<Step>,
    /// It ends with `:s`.
    is_text: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Step {
    /// By `.` or `->`, which may stand for each other.
    Field(String),
    Index(u64),
}

const ARGUMENTS: [&str; 6] = ["arg1", "arg2", "arg3", "arg4", "arg5", "arg6"];
const RETURN: &str = "return";

impl FromStr for Expression {
    type Err = String;

    fn from_str(text: &str) -> Result<Expression, String> {
        const EXPECTED: &str = "expected return, arg1 to arg6, or a parameter with any of ->field, \
                                .field and [N] after it, and perhaps :s at the end";
        let (mut rest, is_text) = text.strip_suffix(":s").map_or((text, false), |it| (it, true));
        let root = take_name(&mut rest).ok_or(EXPECTED)?;
        let mut steps = Vec::new();
        while !rest.is_empty() {
            steps.push(take_step(&mut rest).ok_or(EXPECTED)?);
        }
        let expression = Expression { text: text.to_owned(), root, steps, is_text };
        if expression.root == RETURN && (is_text || !expression.steps.is_empty()) {
            return Err(
                "a result is shown as it is, since nothing can be read after the call".into()
            );
        }
        Ok(expression)
    }
}

fn take_name(rest: &mut &str) -> Option<String> {
    let length = rest.find(|it: char| !it.is_alphanumeric() && it != '_').unwrap_or(rest.len());
    let name;
    (name, *rest) = rest.split_at(length);
    (!name.is_empty()).then(|| name.to_owned())
}

fn take_step(rest: &mut &str) -> Option<Step> {
    if let Some(after) = rest.strip_prefix("->").or_else(|| rest.strip_prefix('.')) {
        *rest = after;
        return take_name(rest).map(Step::Field);
    }
    let index;
    (index, *rest) = rest.strip_prefix('[')?.split_once(']')?;
    index.parse().ok().map(Step::Index)
}

impl fmt::Display for Expression {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl Expression {
    /// How to find its value in a call to the function at `start`. The error lists what is possible.
    pub fn compile(&self, binary: &Binary, start: FileAddress) -> Result<Access, String> {
        let sections = entry::Sections::load(binary.dwarf_files());
        let dwarf = sections.dwarf(binary.dwarf_files());
        let units = entry::Units::new(&dwarf);
        let unit = binary.debug_info().unit_offset_at(start);
        let function = unit.and_then(|unit| units.function_at(unit, start.0));
        if self.root == RETURN {
            let form = match function {
                Some(function) => types::form_of_result(&function)?,
                None => Form::WHOLE_REGISTER,
            };
            return Ok(Access::of_register(Register::Result, form));
        }
        if let Some(index) = ARGUMENTS.iter().position(|name| *name == self.root)
            && self.steps.is_empty()
        {
            let form = if self.is_text { Form::TextPointer } else { Form::WHOLE_REGISTER };
            return Ok(Access::of_register(Register::Argument(index as u8), form));
        }
        let function = function.ok_or(
            "it has no debug information, so only return and arg1 to arg6 can be shown. `funtrace \
             doctor` says how to get some",
        )?;
        let is_clone = binary.function_at(start).is_some_and(|symbol| is_clone(symbol.name));
        let mut value = parameters::find(&function, start.0, &self.root, is_clone)?;
        for step in &self.steps {
            value = match step {
                Step::Field(name) => value.field(name)?,
                Step::Index(index) => value.element(*index)?,
            };
        }
        value.into_access(self.is_text)
    }
}

/// The compiler may have changed the parameters of such a copy of a function.
fn is_clone(symbol: &str) -> bool {
    [".isra", ".constprop", ".part", ".specialized"].iter().any(|it| symbol.contains(it))
}

/// For an error: "`a`, `b` and `c`".
fn listed(names: &[String]) -> String {
    let quoted: Vec<String> = names.iter().map(|name| format!("`{name}`")).collect();
    if quoted.is_empty() { "none".to_owned() } else { joined_with_and(&quoted) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_expression_is_a_name_with_steps() {
        let expression: Expression = "c->argv[1].ptr:s".parse().unwrap();
        let field = |name: &str| Step::Field(name.to_owned());
        assert_eq!(expression.steps, [field("argv"), Step::Index(1), field("ptr")]);
        assert!(expression.root == "c" && expression.is_text);
        for bad in ["", ":s", "c->", "c[", "c[-1]", "c[x]", "*c", "c:x", "c d", "return:s"] {
            assert!(bad.parse::<Expression>().is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(512))]

        #[test]
        fn any_text_is_refused_or_keeps_its_spelling(text in r"(a|é|1|->|\.|\[|\]|:|s|-){0,8}") {
            if let Ok(expression) = text.parse::<Expression>() {
                prop_assert_eq!(expression.to_string(), text);
            }
        }
    }
}
