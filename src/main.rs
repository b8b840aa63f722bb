use std::process::ExitCode;

use clap::Parser;
use funtrace::commands::Command;

fn main() -> ExitCode {
    funtrace::finish(Command::parse().run())
}
