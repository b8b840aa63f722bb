//! End-to-end tests with the real compilers and viewers, a module for each topic.

mod cc;
mod compare;
mod conformance;
mod decode;
mod digest_causes;
mod digest_files;
mod doctor;
mod install;
mod names;
mod outputs;
mod plugins;
mod production;
mod profiles;
mod random_programs;
mod released_runtime;
mod soak;
pub mod support;
mod surviving;
mod thread_states;
mod trace_files;
mod tui;
mod view;
mod xray;
