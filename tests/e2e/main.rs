//! End-to-end tests with the real compilers and viewers, a module for each topic.

mod cc;
mod compare;
mod conformance;
mod culling;
mod decode;
mod digest_causes;
mod digest_files;
mod doctor;
mod every_event;
mod install;
mod names;
mod ordinary_user;
mod outputs;
mod plugins;
mod profiles;
mod random_programs;
mod released_runtime;
mod sample;
mod slowest;
mod soak;
pub mod support;
mod surviving;
mod thread_states;
mod trace_files;
mod tui;
mod view;
mod xray;
