//! The commands, a file each.

mod annotate;
mod attach;
mod cc;
mod compare;
mod cull;
pub mod decode;
mod diff;
mod digest;
mod doctor;
mod export;
mod flags;
mod flame;
mod install;
pub(crate) mod profiles;
mod report;
mod run;
mod sample;
mod snapshot;
mod tui;
mod view;
mod watch;

use std::process::ExitCode;

/// A flight recorder for C, C++ and Rust programs
#[derive(clap::Parser)]
#[command(name = "funtrace", version)]
pub enum Command {
    Cc(cc::Args),
    Flags(flags::Args),
    Install(install::Args),
    Watch(watch::Args),
    Run(run::Args),
    Attach(attach::Args),
    Snapshot(snapshot::Args),
    Decode(decode::Args),
    View(view::Args),
    Cull(cull::Args),
    Doctor(doctor::Args),
    Report(report::Args),
    Diff(diff::Args),
    Annotate(annotate::Args),
    Digest(digest::Args),
    Export(export::Args),
    Flame(flame::Args),
    Tui(tui::Args),
    Sample(sample::Args),
    Compare(compare::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Command::Cc(args) => args.run(),
            Command::Flags(args) => args.run(),
            Command::Install(args) => args.run(),
            Command::Watch(args) => args.run(),
            Command::Run(args) => args.run(),
            Command::Attach(args) => args.run(),
            Command::Snapshot(args) => args.run(),
            Command::Decode(args) => args.run(),
            Command::View(args) => args.run(),
            Command::Cull(args) => args.run(),
            Command::Doctor(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Diff(args) => args.run(),
            Command::Tui(args) => args.run(),
            Command::Annotate(args) => args.run(),
            Command::Flame(args) => args.run(),
            Command::Sample(args) => args.run(),
            Command::Compare(args) => args.run(),
            Command::Digest(args) => args.run(),
            Command::Export(args) => args.run(),
        }
    }
}
