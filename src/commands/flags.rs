//! `funtrace flags`: print what `funtrace cc` would add.

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::process::ExitCode;

use funtrace_toolchain::{Input, Invocation, Language, LinkFlags, Mode, Product, Stage};

use super::cc::BuildOptions;

/// Print the flags that `funtrace cc` adds
#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("what").required(true).multiple(true)),
    after_help = "Example:\n  gcc -O2 -g $(funtrace flags --cflags) -c server.c\n  \
                  gcc server.o $(funtrace flags --libs) -o server"
)]
pub struct Args {
    /// The flags for compiling
    #[arg(long, group = "what")]
    cflags: bool,
    /// The flags for linking
    #[arg(long, group = "what")]
    libs: bool,
    #[command(flatten)]
    options: BuildOptions,
    /// The compiler that will get them
    #[arg(default_value = "gcc")]
    compiler: OsString,
    /// Its arguments, where they matter: -shared, -static, -static-libstdc++, -DFUNTRACE_...
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut call = Invocation::parse(&self.arguments)?;
        let build = self.options.build(&self.compiler, &call)?;
        // The flags are for a command that has a source file.
        call.inputs.push(Input { name: String::new(), language: Language::Source });
        // clang must not link its own XRay runtime, even where --cflags are given to a link.
        let may_link = self.libs || build.mode == Mode::Xray;
        call.stage = if may_link { Stage::Link } else { Stage::Compile };
        if self.arguments.is_empty() {
            call.product = Product::AnyExecutable;
        }
        let mut flags = if self.cflags { build.compile_flags(&call)? } else { Vec::new() };
        if self.libs {
            let LinkFlags { before, after } = build.link_flags(&call)?;
            flags.extend(before.into_iter().chain(after).chain(build.link_time_flag()));
        }
        let line = flags.join(OsStr::new(" "));
        io::stdout().write_all(&[line.as_encoded_bytes(), b"\n"].concat())?;
        Ok(ExitCode::SUCCESS)
    }
}
