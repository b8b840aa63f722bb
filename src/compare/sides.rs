//! The two sides, A and B. The user names them as programs, build folders or git refs, and each
//! becomes a program that is ready to run.

use std::path::{self, Path, PathBuf};

use anyhow::{Context, bail, ensure};
use funtrace_analysis::text::escape;
use which::which;

use super::build::{self, Builder, Built, inner_path};
use super::cmake_cache::CmakeCache;
use super::git::Repository;
use super::results::Results;

#[derive(clap::Args)]
#[command(next_help_heading = "The two sides")]
#[command(group(clap::ArgGroup::new("a").required(true)), group(clap::ArgGroup::new("b")))]
#[group(skip)]
pub struct Options {
    /// The base program
    #[arg(long, value_name = "PROGRAM", group = "a", requires = "exe_b")]
    exe_a: Option<PathBuf>,
    /// The new program
    #[arg(long, value_name = "PROGRAM", group = "b", conflicts_with_all = ["build_dir_a", "ref_a"])]
    exe_b: Option<PathBuf>,
    /// The base build
    #[arg(long, value_name = "DIR", group = "a", requires_all = ["build_dir_b", "exe_relpath"])]
    build_dir_a: Option<PathBuf>,
    /// The new build
    #[arg(long, value_name = "DIR", group = "b", conflicts_with_all = ["exe_a", "ref_a"])]
    build_dir_b: Option<PathBuf>,
    /// The git repository that has the refs [default: the current one]
    #[arg(long, value_name = "DIR", conflicts_with_all = ["exe_a", "build_dir_a"])]
    repo: Option<PathBuf>,
    /// The base commit, branch or tag
    #[arg(long, value_name = "REF", group = "a", requires_all = ["ref_b", "exe_relpath"])]
    ref_a: Option<String>,
    /// The new commit, branch or tag
    #[arg(long, value_name = "REF", group = "b", conflicts_with_all = ["exe_a", "build_dir_a"])]
    ref_b: Option<String>,
    /// The program's path within each build
    #[arg(long, value_name = "PATH", value_parser = inner_path, conflicts_with = "exe_a")]
    exe_relpath: Option<PathBuf>,
    /// A's name in the results
    #[arg(long, value_name = "TEXT")]
    label_a: Option<String>,
    /// B's name in the results
    #[arg(long, value_name = "TEXT")]
    label_b: Option<String>,
    /// The commit that A was built from [default: that of its source folder]
    #[arg(long, value_name = "COMMIT", conflicts_with = "ref_a")]
    commit_a: Option<String>,
    /// The commit that B was built from
    #[arg(long, value_name = "COMMIT", conflicts_with = "ref_a")]
    commit_b: Option<String>,
    /// A's source folder [default: the one in its CMake cache]
    #[arg(long, value_name = "DIR", conflicts_with = "ref_a")]
    source_dir_a: Option<PathBuf>,
    /// B's source folder
    #[arg(long, value_name = "DIR", conflicts_with = "ref_a")]
    source_dir_b: Option<PathBuf>,
    /// An instrumented build of A, for --trace [default: A itself]
    #[arg(long, value_name = "PROGRAM", requires_all = ["trace", "trace_exe_b"])]
    #[arg(conflicts_with = "ref_a")]
    trace_exe_a: Option<PathBuf>,
    /// An instrumented build of B
    #[arg(long, value_name = "PROGRAM", requires = "trace_exe_a")]
    trace_exe_b: Option<PathBuf>,
    /// Where both programs run [default: the current folder]
    #[arg(long, value_name = "DIR")]
    workdir: Option<PathBuf>,
    /// Where each program runs, within its build or else within its source
    #[arg(long, value_name = "DIR", conflicts_with = "workdir", value_parser = inner_path)]
    workdir_relpath: Option<PathBuf>,
}

/// What is known of a side before it is built.
#[derive(Clone)]
pub struct Version {
    /// `a` or `b`.
    pub key: &'static str,
    pub label: String,
    pub commit: Option<String>,
    /// Whether its source folder differs from that commit.
    pub is_modified: bool,
}

impl Version {
    /// `A (main)`.
    pub fn title(&self) -> String {
        format!("{} ({})", self.key.to_uppercase(), escape::terminal(&self.label))
    }
}

#[derive(Clone)]
pub struct Program {
    pub exe: PathBuf,
    pub workdir: PathBuf,
}

#[derive(Clone)]
pub struct Side {
    pub version: Version,
    pub source_dir: Option<PathBuf>,
    pub program: Program,
    /// What `--trace` records.
    pub traced: Program,
}

enum Origin<'a> {
    Existing(Box<[Side; 2]>),
    Refs { builder: Builder<'a>, commits: [String; 2], is_traced: bool },
}

/// The sides, checked as far as they can be without building.
pub struct Plan<'a> {
    options: &'a Options,
    pub versions: [Version; 2],
    pub warning: Option<String>,
    origin: Origin<'a>,
}

/// Does something for A and then for B, by index.
pub fn for_both_sides<T>(
    mut each: impl FnMut(usize) -> anyhow::Result<T>,
) -> anyhow::Result<[T; 2]> {
    Ok([each(0)?, each(1)?])
}

impl<'a> Plan<'a> {
    pub fn new(
        options: &'a Options,
        build: &'a build::Options,
        is_traced: bool,
    ) -> anyhow::Result<Plan<'a>> {
        if let Some(folder) = &options.workdir {
            existing_folder(folder)?;
        }
        let (Some(a), Some(b)) = (&options.ref_a, &options.ref_b) else {
            let sides = for_both_sides(|side| options.existing_side(side))?;
            let versions = sides.each_ref().map(|side| side.version.clone());
            return Ok(Plan {
                options,
                versions,
                warning: None,
                origin: Origin::Existing(sides.into()),
            });
        };
        let repository = Repository::around(options.repo.as_deref().unwrap_or(Path::new(".")))?;
        let modified_head =
            repository.commit("HEAD").filter(|_| repository.has_uncommitted_changes());
        let builder = Builder::new(build, repository)?;
        let commits = for_both_sides(|side| builder.resolve([a, b][side]))?;
        let versions =
            [0, 1].map(|side| options.version(side, [a, b][side], Some(commits[side].clone())));
        let warning = modified_head
            .filter(|head| commits.contains(head))
            .map(|_| "the uncommitted changes are in neither side".to_owned());
        Ok(Plan {
            options,
            versions,
            warning,
            origin: Origin::Refs { builder, commits, is_traced },
        })
    }

    pub fn prepare(&self, results: &Results) -> anyhow::Result<[Side; 2]> {
        let (builder, commits, is_traced) = match &self.origin {
            Origin::Existing(sides) => return Ok(*sides.clone()),
            Origin::Refs { builder, commits, is_traced } => (builder, commits, *is_traced),
        };
        for_both_sides(|side| {
            let version = self.versions[side].clone();
            let build = |traced: bool| -> anyhow::Result<(Program, PathBuf)> {
                let kind = if traced { "traced build" } else { "build" };
                let title = format!("the {kind} of {}", version.title());
                let log =
                    results.log(&title, &format!("{}-{}", kind.replace(' ', "-"), version.key));
                let Built { source_dir, build_dir } =
                    builder.build(&commits[side], traced, &title, &log)?;
                Ok((self.options.program_in(&build_dir, Some(&source_dir))?, source_dir))
            };
            let (program, source_dir) = build(false)?;
            let traced = if is_traced { build(true)?.0 } else { program.clone() };
            Ok(Side { version, source_dir: Some(source_dir), program, traced })
        })
    }
}

impl Options {
    fn version(&self, side: usize, name: &str, commit: Option<String>) -> Version {
        let label = [&self.label_a, &self.label_b][side].as_deref().unwrap_or(name).to_owned();
        Version { key: ["a", "b"][side], label, commit, is_modified: false }
    }

    /// A side that the user has built.
    fn existing_side(&self, side: usize) -> anyhow::Result<Side> {
        let pick = |a, b| Option::<PathBuf>::as_deref([a, b][side]);
        let source_dir = pick(&self.source_dir_a, &self.source_dir_b);
        let mut source_dir = source_dir.map(existing_folder).transpose()?;
        let (name, program) = if let Some(name) = pick(&self.exe_a, &self.exe_b) {
            let exe = existing_program(name)?;
            let workdir = self.workdir(exe.parent().unwrap_or(&exe), source_dir.as_deref())?;
            (name, Program { exe, workdir })
        } else {
            let name = pick(&self.build_dir_a, &self.build_dir_b).context("a side is missing")?;
            let build_dir = existing_folder(name)?;
            source_dir = source_dir.or_else(|| CmakeCache::of_build(&build_dir).ok()?.source_dir());
            (name, self.program_in(&build_dir, source_dir.as_deref())?)
        };
        let stated = [&self.commit_a, &self.commit_b][side].clone();
        let mut version = self.version(side, &name.to_string_lossy(), stated);
        if version.commit.is_none()
            && let Some(Ok(repository)) = source_dir.as_deref().map(Repository::around)
        {
            version.commit = repository.commit("HEAD");
            version.is_modified = repository.has_uncommitted_changes();
        }
        let traced = match pick(&self.trace_exe_a, &self.trace_exe_b) {
            Some(exe) => Program { exe: existing_program(exe)?, ..program.clone() },
            None => program.clone(),
        };
        Ok(Side { version, source_dir, program, traced })
    }

    fn program_in(&self, build_dir: &Path, source_dir: Option<&Path>) -> anyhow::Result<Program> {
        let exe = build_dir.join(self.exe_relpath.as_ref().context("--exe-relpath is missing")?);
        ensure!(
            which(&exe).is_ok(),
            "there is no executable {}; check --exe-relpath",
            exe.display()
        );
        Ok(Program { exe, workdir: self.workdir(build_dir, source_dir)? })
    }

    fn workdir(&self, build_dir: &Path, source_dir: Option<&Path>) -> anyhow::Result<PathBuf> {
        let Some(relative) = &self.workdir_relpath else {
            return existing_folder(self.workdir.as_deref().unwrap_or(Path::new(".")));
        };
        let mut candidates =
            [build_dir].into_iter().chain(source_dir).map(|top| top.join(relative));
        candidates.find(|folder| folder.is_dir()).with_context(|| {
            format!(
                "there is no folder {} in {} or its source",
                relative.display(),
                build_dir.display()
            )
        })
    }
}

fn existing_folder(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path.is_dir(), "there is no folder {}", path.display());
    Ok(path::absolute(path)?)
}

/// A file in the current folder comes before one on the `PATH`.
fn existing_program(name: &Path) -> anyhow::Result<PathBuf> {
    match which(Path::new(".").join(name)).or_else(|_| which(name)) {
        Ok(exe) => Ok(exe),
        Err(_) if name.exists() => bail!("{} is not an executable file", name.display()),
        Err(_) => bail!("there is no executable {}", name.display()),
    }
}
