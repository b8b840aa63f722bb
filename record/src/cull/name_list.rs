//! Files that list functions, for `cull --names` and the `-funtrace-*` flags.

use std::path::Path;

use funtrace_analysis::load::read_lines;
use funtrace_decoder::names::bare_name;
use funtrace_decoder::symbols::demangle;

use crate::code::Function;

/// Names are separated by white space, but a demangled one may have spaces, and so has its own line.
pub fn read_names(path: &Path) -> anyhow::Result<Vec<String>> {
    let mut names = Vec::new();
    for line in read_lines(path)? {
        let line = line.trim();
        if line.starts_with('#') {
            continue;
        }
        if line.contains(['(', '<']) {
            names.push(line.to_owned());
        } else {
            names.extend(line.split_whitespace().map(str::to_owned));
        }
    }
    Ok(names)
}

/// The names by which a list can mean a function that traces show as `shown`. A function's name also
/// means the copies that the compiler made of it, such as `f.isra.0`.
pub fn names_for(function: &Function, shown: String) -> Vec<String> {
    let mut names = vec![bare_name(&shown), shown];
    for symbol in &function.symbols {
        let original = symbol.split('.').next().unwrap_or(symbol);
        names.extend([symbol.clone(), original.to_owned(), demangle(original)]);
    }
    names
}
