//! Reads traces and other tools' profiles into a [`Profile`], and makes reports, diffs, digests
//! and flame graphs from it.

pub mod annotate;
pub mod cost;
pub mod diff;
pub mod digest;
pub mod filter;
pub mod flame;
pub mod load;
pub mod profile;
pub mod report;
pub mod stats;
pub mod text;
pub mod tree;

pub use cost::{Cost, CostEvent, CostEvent as Event, Unit};
pub use load::{Input, Loader};
pub use profile::Profile;
pub use tree::CallTree;
