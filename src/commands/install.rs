//! `funtrace install`: write what a build system and a shell need to know of us.

use std::path::{self, PathBuf};
use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;
use funtrace_toolchain::files::Prefix;
use funtrace_toolchain::package;

use crate::say;

/// Write the header, the libraries, and pkg-config and CMake files
///
/// Man pages and shell completions go in DIR/share. The folder can be moved afterwards.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  funtrace install --prefix ~/.local\n  \
                        cmake -B build -DCMAKE_PREFIX_PATH=$HOME/.local")]
pub struct Args {
    /// The folder that gets include/, lib/ and share/
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let prefix = Prefix::unpack(path::absolute(&self.prefix)?)?;
        package::write(&prefix)?;
        let funtrace = super::Command::command().disable_help_subcommand(true);
        let decode = funtrace.find_subcommand("decode").expect("it is a command").clone();
        for program in [decode.name("funtrace-decode"), funtrace] {
            write_completions(&prefix, program.clone())?;
            write_man_pages(&prefix, program)?;
        }
        say(format_args!("wrote include/, lib/ and share/ in {}", self.prefix.display()));
        Ok(ExitCode::SUCCESS)
    }
}

fn write_completions(prefix: &Prefix, mut program: clap::Command) -> anyhow::Result<()> {
    let name = program.get_name().to_owned();
    for (shell, path) in [
        (Shell::Bash, format!("share/bash-completion/completions/{name}")),
        (Shell::Fish, format!("share/fish/vendor_completions.d/{name}.fish")),
        (Shell::Zsh, format!("share/zsh/site-functions/_{name}")),
    ] {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut program, &name, &mut script);
        prefix.write(&path, script)?;
    }
    Ok(())
}

fn write_man_pages(prefix: &Prefix, mut program: clap::Command) -> anyhow::Result<()> {
    program.build();
    for command in program.get_subcommands().chain([&program]) {
        // The example gets a section of its own, which keeps its lines.
        let example = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let page = clap_mangen::Man::new(command.clone().after_help(None))
            .source(concat!("funtrace ", env!("CARGO_PKG_VERSION")));
        let mut text = Vec::new();
        page.render(&mut text)?;
        if let Some((_, lines)) = example.split_once('\n') {
            let mut section = clap_mangen::roff::Roff::new();
            section.control("SH", ["EXAMPLES"]).control("nf", []);
            for line in lines.lines() {
                section.text([line.into()]);
            }
            section.control("fi", []).to_writer(&mut text)?;
        }
        prefix.write(&format!("share/man/man1/{}", page.get_filename()), text)?;
    }
    Ok(())
}
