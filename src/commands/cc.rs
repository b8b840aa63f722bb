//! `funtrace cc`: run a compiler with tracing added.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Context;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use funtrace_analysis::text::{escape, units};
use funtrace_record::cull::{BuildFilter, Decision, Verdict, repair_naked_functions};
use funtrace_record::supervisor::exit_code;
use funtrace_toolchain::files::Prefix;
use funtrace_toolchain::{
    Build, Compiler, Invocation, Link, LinkFlags, Mode, Product, Stage, is_gprof_flag, response,
};

use crate::say;

/// Run a compiler with tracing added
#[derive(clap::Args)]
#[command(after_help = "Example:\n  funtrace cc gcc -O2 -g server.c -o server")]
pub struct Args {
    #[command(flatten)]
    options: BuildOptions,
    /// The compiler and its arguments
    #[arg(value_name = "COMPILER", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

/// The options that `cc` and `flags` share.
#[derive(clap::Args)]
pub struct BuildOptions {
    /// How to instrument
    #[arg(long, value_parser = mode_parser())]
    mode: Option<Mode>,
    /// Where the runtime comes from
    #[arg(long, value_parser = link_parser(), default_value = Link::default().name())]
    link: Link,
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    one_of(Mode::ALL, Mode::name, |mode| match mode {
        Mode::Pg => "Hooks in every function that is not inlined (gcc's default)",
        Mode::Finstrument => "-finstrument-functions (clang's default)",
        Mode::Xray => "clang's XRay, whose no-ops become hooks when the program starts",
    })
}

fn link_parser() -> impl TypedValueParser<Value = Link> {
    one_of(Link::ALL, Link::name, |link| match link {
        Link::Static => "Put the runtime in the executable",
        Link::Shared => "Link libfuntrace.so",
        Link::Preload => "Link inert hooks: trace only under LD_PRELOAD or `funtrace run`",
    })
}

/// Accepts the name of any of `values`, and lists them in the help.
fn one_of<T: Copy + Send + Sync + 'static, const N: usize>(
    values: [T; N],
    name: fn(T) -> &'static str,
    help: fn(T) -> &'static str,
) -> impl TypedValueParser<Value = T> {
    let listed = values.map(|value| PossibleValue::new(name(value)).help(help(value)));
    PossibleValuesParser::new(listed).map(move |given| {
        values.into_iter().find(|&value| name(value) == given).expect("clap has checked the name")
    })
}

impl BuildOptions {
    pub fn build(&self, compiler: &OsStr, call: &Invocation) -> anyhow::Result<Build> {
        if call.has_starting("-DFUNTRACE_FUNCOUNT") {
            say(
                "-DFUNTRACE_FUNCOUNT does nothing: `funtrace run --count` counts calls in any build",
            );
        }
        let mode = self.mode.or_else(|| Mode::implied_by(call));
        Build::new(Compiler::identify(compiler)?, mode, self.link, Prefix::in_cache()?)
    }
}

impl Args {
    pub fn run(mut self) -> anyhow::Result<ExitCode> {
        // A build may name us twice: as its compiler, and as that compiler's launcher.
        if let [program, rest @ ..] = &self.command[..]
            && Path::new(program).ends_with("funtrace")
        {
            let error = Command::new(program).args(rest).exec();
            return Err(error).with_context(|| format!("cannot run {}", program.display()));
        }
        let is_taken_out = |word: &[u8]| word.starts_with(b"-funtrace-") || is_gprof_flag(word);
        response::expand_if_any(&mut self.command, is_taken_out);
        let filter = BuildFilter::extract(&mut self.command)?;
        let (programs, arguments) = Compiler::split(&self.command);
        let compiler = programs.last().context("no compiler is named")?;
        let mut call = Invocation::parse(arguments)?;
        let build = self.options.build(compiler, &call)?;
        if let Some(option) = call.foreign_target().filter(|_| call.stage != Stage::Query) {
            say(format_args!(
                "only {} code is traced, so what {option} builds is not",
                funtrace_arch::NAME
            ));
            call.stage = Stage::Query;
        }
        let mut arguments = arguments.to_vec();
        if call.stage != Stage::Query {
            arguments.retain(|word| !is_gprof_flag(word.as_encoded_bytes()));
        }
        // clang takes everything after `--` for a file.
        let end = arguments.iter().position(|argument| argument == "--");
        let (arguments, files) = arguments.split_at(end.unwrap_or(arguments.len()));

        let mut command = Command::new(&programs[0]);
        command.args(&programs[1..]);
        if call.stage != Stage::Query {
            command.args(call.debug_flag());
        }
        match call.stage {
            Stage::Query => {
                // The arguments stay as they are, but the preprocessor must still find the header.
                let others = env::var_os("CPATH").filter(|paths| !paths.is_empty());
                let paths =
                    others.iter().flat_map(env::split_paths).chain([build.prefix.include()]);
                command.args(arguments).env("CPATH", env::join_paths(paths)?)
            }
            Stage::Compile => command.args(arguments).args(build.compile_flags(&call)?),
            Stage::Link => {
                if !call.links_libc() && call.product != Product::SharedLibrary {
                    say("a program without libc cannot be traced, so its hooks will do nothing");
                }
                let LinkFlags { before, after } = build.link_flags(&call)?;
                command.args(before).args(arguments).args(build.compile_flags(&call)?).args(after)
            }
        };
        let cannot_run = || format!("cannot run {}", programs[0].display());
        let may_hook_naked = call.stage == Stage::Link && build.mode == Mode::Finstrument;
        if call.stage == Stage::Query || (filter.keeps_everything() && !may_hook_naked) {
            return Err(command.args(files).exec()).with_context(cannot_run);
        }
        let status = command.args(files).status().with_context(cannot_run)?;
        let makes_no_code = call.has("-S") || (call.has("-c") && call.has_starting("-flto"));
        if makes_no_code && !filter.keeps_everything() {
            say("the -funtrace-* flags act on machine code, so give them when linking too");
        }
        if status.success() {
            for output in call.outputs() {
                if may_hook_naked {
                    repair_naked_functions(&output)?;
                }
                let decisions = filter.apply(&output)?;
                if filter.is_verbose {
                    decisions.iter().for_each(|decision| explain(&output, decision));
                }
            }
        }
        Ok(exit_code(status).into())
    }
}

fn explain(output: &Path, decision: &Decision) {
    let outcome = match decision.verdict {
        Verdict::KeptByList => "stays: it is listed in -funtrace-do-trace".to_owned(),
        Verdict::LeftAlone => "stays: not all of its hook calls can be found".to_owned(),
        Verdict::CulledByList => "is culled: it is listed in -funtrace-no-trace".to_owned(),
        Verdict::CulledAsSmall { instructions } => {
            format!("is culled: it has only {}", units::counted(instructions as u64, "instruction"))
        }
    };
    say(format_args!("{}: {} {outcome}", output.display(), escape::terminal(&decision.function)));
}
