//! Many incidents at once: grouped by cause, or exported as Parquet for a query engine.

pub mod export;
pub mod groups;
mod input;

pub use input::{Found, Inputs};
