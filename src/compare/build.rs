//! Building a commit, in a cache that later runs reuse.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::num::NonZero;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Component, Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, ensure};
use funtrace_toolchain::files::{Prefix, user_cache};
use which::which;

use super::cmake_cache::CmakeCache;
use super::git::{Repository, command_in};
use super::interrupt;
use super::job::Log;
use crate::{say, shell};

/// The environment that decides what a build makes.
const VARIABLES: [&str; 11] = [
    "CC",
    "CXX",
    "FC",
    "CFLAGS",
    "CXXFLAGS",
    "CPPFLAGS",
    "FFLAGS",
    "LDFLAGS",
    "CMAKE_PREFIX_PATH",
    "CMAKE_TOOLCHAIN_FILE",
    "PKG_CONFIG_PATH",
];
const COMPILERS: [&str; 6] = ["cc", "c++", "gcc", "g++", "clang", "clang++"];

#[derive(clap::Args)]
#[command(next_help_heading = "Building refs")]
#[group(id = "building", conflicts_with_all = ["exe_a", "build_dir_a"])]
pub struct Options {
    /// The project's folder within the repository
    #[arg(long, value_name = "DIR", value_parser = inner_path)]
    source_relpath: Option<PathBuf>,
    /// An argument for configuring with CMake; repeatable
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    configure_arg: Vec<OsString>,
    /// An argument for `cmake --build`; repeatable
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    build_arg: Vec<OsString>,
    /// Build only this target; repeatable
    #[arg(long, value_name = "TARGET")]
    build_target: Vec<OsString>,
    /// How many jobs build at once [default: the number of cores]
    #[arg(long, value_name = "N")]
    build_jobs: Option<NonZero<usize>>,
    /// An existing CMake build to take variables from
    #[arg(long, value_name = "DIR", requires = "seed_cache_var")]
    seed_cache: Option<PathBuf>,
    /// A variable to take from --seed-cache, such as Eigen3_DIR; repeatable
    #[arg(long, value_name = "NAME", requires = "seed_cache")]
    seed_cache_var: Vec<String>,
    /// A shell command that builds in the project's folder, in place of CMake
    #[arg(long, value_name = "COMMAND")]
    #[arg(conflicts_with_all = ["configure_arg", "build_arg", "build_target", "seed_cache"])]
    build_command: Option<OsString>,
    /// Where checkouts and builds are kept [default: ~/.cache/funtrace/compare]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<PathBuf>,
}

/// A path that stays within whichever folder it is joined to, so that each side has its own.
pub fn inner_path(text: &str) -> Result<PathBuf, &'static str> {
    let is_inner = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    let path = Path::new(text);
    if path.components().all(is_inner) {
        Ok(path.into())
    } else {
        Err("expected a relative path with no ..")
    }
}

pub struct Builder<'a> {
    options: &'a Options,
    repository: Repository,
    /// The `-D` arguments that `--seed-cache` gives.
    seeds: Vec<String>,
    cache: PathBuf,
}

pub struct Built {
    pub source_dir: PathBuf,
    pub build_dir: PathBuf,
}

impl<'a> Builder<'a> {
    pub fn new(options: &'a Options, repository: Repository) -> anyhow::Result<Builder<'a>> {
        ensure!(
            options.build_command.is_some() || which("cmake").is_ok(),
            "cmake is not installed; install it, or give --build-command"
        );
        let mut seeds = Vec::new();
        if let Some(folder) = &options.seed_cache {
            let cache = CmakeCache::of_build(folder)?;
            for name in &options.seed_cache_var {
                seeds.push(cache.definition(name)?);
            }
        }
        let cache = options.cache_dir.clone().or_else(|| Some(user_cache()?.join("compare")));
        let cache = path::absolute(cache.context("HOME is not set; give --cache-dir")?)?;
        Ok(Builder { options, repository, seeds, cache })
    }

    /// The commit that `name` stands for, once it is known to have something to build.
    pub fn resolve(&self, name: &str) -> anyhow::Result<String> {
        let place = self.repository.path().display();
        let commit = self.repository.commit(name);
        let commit = commit.with_context(|| format!("unknown ref `{name}` in {place}"))?;
        let (needed, advice) = match self.options.build_command {
            Some(_) => (self.project().join("."), "check --source-relpath"),
            None => {
                (self.project().join("CMakeLists.txt"), "give --source-relpath or --build-command")
            }
        };
        let is_there = self.repository.has_path(&commit, &needed);
        ensure!(is_there, "`{name}` has no {}; {advice}", needed.display());
        Ok(commit)
    }

    fn project(&self) -> &Path {
        self.options.source_relpath.as_deref().unwrap_or(Path::new(""))
    }

    /// `title` names the build in messages.
    pub fn build(
        &self,
        commit: &str,
        traced: bool,
        title: &str,
        log: &Log,
    ) -> anyhow::Result<Built> {
        let entry = self.cache.join(format!("{commit:.12}-{:016x}", self.recipe_hash(traced)?));
        let _lock = self.lock(&entry)?;
        let checkout = entry.join("source");
        let stamp = entry.join("complete");
        let source_dir: PathBuf = checkout.join(self.project()).components().collect();
        let is_cmake = self.options.build_command.is_none();
        let build_dir = if is_cmake { entry.join("build") } else { source_dir.clone() };
        let built = Built { source_dir, build_dir };
        if stamp.exists() {
            say(format_args!("reusing {title} in {}", entry.display()));
            return Ok(built);
        }
        say(format_args!("making {title} in {}", entry.display()));
        // A build that was cut short may have left half-written files that look up to date.
        if entry.exists() {
            fs::remove_dir_all(&entry)
                .with_context(|| format!("cannot clear {}", entry.display()))?;
        }
        self.repository.check_out(commit, &checkout, log)?;
        match &self.options.build_command {
            None => self.run_cmake(&built, traced, log)?,
            Some(script) => {
                let mut command = command_in(&built.source_dir, "sh");
                if let Some(jobs) = self.options.build_jobs {
                    command.env("MAKEFLAGS", format!("-j{jobs}"));
                }
                if traced {
                    wrap_compilers(&mut command, &entry.join("compilers"))?;
                }
                log.step(command.arg("-c").arg(script))?;
            }
        }
        fs::write(&stamp, "").with_context(|| format!("cannot write {}", stamp.display()))?;
        Ok(built)
    }

    /// A hash of what decides a build, other than its commit.
    fn recipe_hash(&self, traced: bool) -> anyhow::Result<u64> {
        let Options { configure_arg, build_arg, build_target, build_command, .. } = self.options;
        // The compilers count too: after an upgrade, a cached A would not be comparable with a new B.
        let chosen = ["CC", "CXX"].into_iter().filter_map(env::var_os);
        let compilers = COMPILERS.map(OsString::from).into_iter().chain(chosen);
        let modified = |name| which(name).ok()?.metadata().ok()?.modified().ok();
        let compiler_dates: Vec<_> = compilers.map(modified).collect();
        let runtime = traced.then(Prefix::in_cache).transpose()?.map(|prefix| prefix.lib());
        let arguments = (configure_arg, build_arg, build_target, build_command, &self.seeds);
        let recipe =
            (self.project(), arguments, VARIABLES.map(env::var_os), compiler_dates, runtime);
        Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(recipe))
    }

    fn run_cmake(&self, built: &Built, traced: bool, log: &Log) -> anyhow::Result<()> {
        let mut configure = command_in(&built.source_dir, "cmake");
        configure.args(["-S", ".", "-B"]).arg(&built.build_dir);
        configure.arg("-DCMAKE_BUILD_TYPE=RelWithDebInfo");
        configure.args(&self.seeds).args(&self.options.configure_arg);
        if traced {
            let funtrace = env::current_exe()?;
            for step in ["C_COMPILER", "C_LINKER", "CXX_COMPILER", "CXX_LINKER"] {
                configure.arg(format!("-DCMAKE_{step}_LAUNCHER={};cc", funtrace.display()));
            }
        }
        log.step(&mut configure)?;
        let jobs = self
            .options
            .build_jobs
            .or(thread::available_parallelism().ok())
            .map_or(1, NonZero::get);
        let mut build = command_in(&built.build_dir, "cmake");
        build.args(["--build", ".", "--parallel", &jobs.to_string()]);
        for target in &self.options.build_target {
            build.arg("--target").arg(target);
        }
        log.step(build.args(&self.options.build_arg))
    }

    /// Keeps other comparisons out of a cache entry while it is made.
    fn lock(&self, entry: &Path) -> anyhow::Result<File> {
        let path = entry.with_extension("lock");
        let file = fs::create_dir_all(&self.cache).and_then(|()| File::create(&path));
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        let is_taken = || matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        if is_taken() {
            say(format_args!("waiting for another comparison to build {}", entry.display()));
            while is_taken() {
                interrupt::check()?;
                thread::sleep(Duration::from_millis(100));
            }
        }
        Ok(file)
    }
}

/// Sends every compiler that the command finds by name, or by `CC` and `CXX`, through `funtrace cc`.
fn wrap_compilers(command: &mut Command, folder: &Path) -> anyhow::Result<()> {
    let funtrace = shell::quote(env::current_exe()?);
    let path = env::var_os("PATH").unwrap_or_default();
    fs::create_dir_all(folder)?;
    let wrap = |name: &str, compiler: &str| -> anyhow::Result<()> {
        // With the old PATH, neither the script nor ccache finds the script again.
        let path = shell::quote(&path);
        let script =
            format!("#!/bin/sh\nexport PATH={path}\nexec {funtrace} cc {compiler} \"$@\"\n");
        fs::write(folder.join(name), script)?;
        Ok(fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?)
    };
    for name in COMPILERS.into_iter().filter(|name| which(name).is_ok()) {
        wrap(name, name)?;
    }
    for (variable, name) in [("CC", "traced-cc"), ("CXX", "traced-c++")] {
        if let Some(compiler) = env::var(variable).ok().filter(|compiler| !compiler.is_empty()) {
            wrap(name, &compiler)?;
            command.env(variable, name);
        }
    }
    command.env("PATH", [folder.as_os_str(), &path].join(OsStr::new(":")));
    Ok(())
}
