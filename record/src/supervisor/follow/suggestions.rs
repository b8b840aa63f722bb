//! The names that a user may have meant, when no function has the one given.

use funtrace_decoder::names::{name_distance, nearest_names};

use crate::code::Module;

const MAX_SUGGESTIONS: usize = 5;

/// The names of the traced functions in `modules` that are most like `wanted`, the best first.
pub fn similar_names<'a>(wanted: &str, modules: impl Iterator<Item = &'a Module>) -> Vec<String> {
    let mut candidates = Vec::new();
    for module in modules {
        let mut functions: Vec<_> = module.code.functions().collect();
        functions.sort_by_cached_key(|function| name_distance(wanted, &function.name()));
        // Telling whether a function is traced means disassembling it, so that comes last.
        let nearest_traced = functions
            .into_iter()
            .filter(|function| module.is_traced(function))
            .take(MAX_SUGGESTIONS);
        candidates.extend(nearest_traced.map(|function| function.name()));
    }
    nearest_names(wanted, candidates, MAX_SUGGESTIONS)
}
