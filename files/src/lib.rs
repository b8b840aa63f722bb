//! Reading text files, and writing files whole or not at all.

mod draft;
pub mod text;

pub use draft::{Draft, follow_links, is_replaceable, remove_drafts, replace};
