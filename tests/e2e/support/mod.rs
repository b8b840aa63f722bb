//! What the end-to-end tests share.

mod cuts;
mod handmade;
mod kernel;
mod locations;
mod perfetto;
mod run;
mod sandbox;
mod tmux;
mod tools;
mod traces;

pub use cuts::check_every_cut;
pub use kernel::{is_root, kernel_allows_ftrace, kernel_allows_perf};
pub use locations::{RERUN_FOLDER, binaries, program, repository_file};
pub use perfetto::{Imported, Perfetto};
pub use run::{Outcome, Run};
pub use sandbox::Sandbox;
pub use tmux::Tmux;
pub use tools::{have, have_python_module, installed, skip};
pub use traces::{called_functions, calls, culled_functions, edges, sleeps_in};
