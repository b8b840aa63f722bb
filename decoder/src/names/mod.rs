//! How users name functions and source files, in every command.
//!
//! - A [`FunctionName`] is a function's mangled or demangled name. Its parameters, template
//!   arguments and outer scopes may be left out.
//! - A [`Pattern`] is such a name, or a regular expression that is searched for in the name.
//! - A [`SourcePattern`] is a file or a folder, or a regular expression that is searched for in
//!   the path.
//!
//! Commands that add up costs call `prefer_exact` first. A name or a path that the input has
//! exactly as written then selects nothing else, so `read` does not include `File::read`.

mod folded;
mod function;
mod listing;
mod nearest;
mod parse;
mod pattern;
mod shorten;
mod source;

pub use folded::folded_name;
pub use function::FunctionName;
pub use listing::joined_with_and;
pub use nearest::{name_distance, nearest_names};
pub use pattern::Pattern;
pub use shorten::{abbreviate, bare_name, short_name, without_return_type};
pub use source::SourcePattern;

#[cfg(test)]
mod properties;
