//! The header and the libraries, which this program carries and unpacks into the user's cache.

use std::hash::{Hash, Hasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, bail};
use funtrace_format::link::DEFAULTS_BYTES;

use super::cpu;

macro_rules! built {
    ($name:literal) => {
        include_bytes!(concat!(env!("OUT_DIR"), "/", $name))
    };
}

macro_rules! library {
    ($name:literal) => {
        (concat!("lib/", $name), built!($name))
    };
}

pub const SHARED_LIBRARY: &[u8] = built!("libfuntrace.so");

const FILES: &[(&str, &[u8])] = &[
    ("include/funtrace.h", include_bytes!("../../include/funtrace.h")),
    library!("libfuntrace.a"),
    library!("libfuntrace_static_cxx.a"),
    library!("libfuntrace_static.a"),
    library!("libfuntrace_stub.a"),
    library!("libfuntrace_loader.a"),
    library!("libfuntrace_bare.a"),
    library!("libfuntrace_common_names.a"),
    library!("libfuntrace_common_names_static.a"),
    ("lib/libfuntrace.so", SHARED_LIBRARY),
    // `-lfuntrace_interpose` brings the interposers into a dynamic link and nothing into a static one.
    library!("libfuntrace_interpose_libc.a"),
    ("lib/libfuntrace_interpose.so", b"INPUT(-lfuntrace_interpose_libc)\n"),
    ("lib/libfuntrace_interpose.a", b"!<arch>\n"),
];

/// The name in `lib/` of the gcc specs that add the hooks when `-flto` makes code at link time.
pub(super) const LTO_SPECS: &str = "funtrace-lto.specs";

fn lto_specs() -> String {
    format!("*cc1_options:\n+ %{{,lto:-fprofile {}}}\n", cpu::PG_HOOK_FLAGS.join(" "))
}

const SYSTEM_CACHE: &str = "/var/cache/funtrace";

/// A folder with `include/` and `lib/`.
#[derive(Clone)]
pub struct Prefix(PathBuf);

impl Prefix {
    /// A folder named for its contents, so that releases never disturb each other's programs.
    pub fn in_cache() -> anyhow::Result<Prefix> {
        let name = format!("{}-{:016x}", env!("CARGO_PKG_VERSION"), hash((FILES, lto_specs())));
        if let Some(cache) = user_cache()
            && is_plain(&cache)
            && let Ok(prefix) = Prefix::unpack(cache.join(&name))
        {
            return Ok(prefix);
        }
        Prefix::unpack(private_temporary_folder()?.join(name))
    }

    /// The `libfuntrace.so` to preload. A program that root starts may become another user, to whom
    /// the dynamic linker would complain of a library in root's home.
    pub fn library_to_preload() -> anyhow::Result<PathBuf> {
        let cached = Prefix::in_cache()?;
        let library = cached.shared_library();
        if !rustix::process::geteuid().is_root() || is_loadable_by_all(&library) {
            return Ok(library);
        }
        let release = cached.0.file_name().unwrap_or_default();
        let publish = |folder: PathBuf| {
            let prefix = Prefix(folder.join(release));
            prefix.write("lib/libfuntrace.so", SHARED_LIBRARY).ok()?;
            for folder in [&folder, &prefix.0, &prefix.lib()] {
                let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o755));
            }
            Some(prefix.shared_library()).filter(|copy| is_loadable_by_all(copy))
        };
        let copy =
            publish(SYSTEM_CACHE.into()).or_else(|| publish(private_temporary_folder().ok()?));
        Ok(copy.unwrap_or(library))
    }

    /// Writes whichever files are missing or damaged.
    pub fn unpack(folder: PathBuf) -> anyhow::Result<Prefix> {
        let prefix = Prefix(folder);
        for (name, contents) in FILES {
            prefix.write(name, contents)?;
        }
        prefix.write(&format!("lib/{LTO_SPECS}"), lto_specs())?;
        Ok(prefix)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
        write_if_different(&self.0.join(name), contents.as_ref())
    }

    pub fn include(&self) -> PathBuf {
        self.0.join("include")
    }

    pub fn lib(&self) -> PathBuf {
        self.0.join("lib")
    }

    pub fn shared_library(&self) -> PathBuf {
        self.lib().join("libfuntrace.so")
    }

    /// The name in `lib/` of an object that gives a program these settings, each `NAME=VALUE`.
    pub fn defaults_object(&self, settings: &[String]) -> anyhow::Result<String> {
        let mut text = settings.join("\0").into_bytes();
        text.resize(DEFAULTS_BYTES, 0);
        let mut object = built!("defaults.o").to_vec();
        let placeholder = object
            .windows(DEFAULTS_BYTES)
            .position(|bytes| bytes == [b'?'; DEFAULTS_BYTES])
            .expect("defaults.s has a placeholder for the settings");
        object[placeholder..][..DEFAULTS_BYTES].copy_from_slice(&text);
        let name = format!("funtrace-defaults-{:016x}.o", hash(&text));
        write_if_different(&self.lib().join(&name), &object)?;
        Ok(name)
    }
}

fn is_loadable_by_all(library: &Path) -> bool {
    use rustix::fs::{StatVfsMountFlags, statvfs};
    let others_may = |path: &Path, bit| fs::metadata(path).is_ok_and(|file| file.mode() & bit != 0);
    others_may(library, 0o004)
        && library.ancestors().skip(1).all(|folder| others_may(folder, 0o001))
        && statvfs(library).is_ok_and(|mount| !mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
}

/// Whether the path is free of the characters at which shells and the dynamic linker split or expand.
fn is_plain(path: &Path) -> bool {
    !path
        .to_string_lossy()
        .contains([' ', '\t', '\n', ':', ',', '$', '\'', '"', '\\', '*', '?', '['])
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Programs will load code from it, so it must not be a folder that another user made.
fn private_temporary_folder() -> anyhow::Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let mut temporary = env::temp_dir();
    if !temporary.is_absolute() || !is_plain(&temporary) {
        temporary = "/tmp".into();
    }
    let folder = temporary.join(format!("funtrace-{user}"));
    let _ = fs::DirBuilder::new().mode(0o755).create(&folder);
    let metadata = fs::symlink_metadata(&folder)
        .with_context(|| format!("cannot create {}", folder.display()))?;
    if !metadata.is_dir() || metadata.uid() != user || metadata.mode() & 0o022 != 0 {
        bail!("{} is not a private folder; set XDG_CACHE_HOME to one", folder.display());
    }
    Ok(folder)
}

/// Parallel compilers may be reading the file, so it appears whole or not at all.
fn write_if_different(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    if fs::read(path).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
    funtrace_files::replace(path, contents, fs::Permissions::from_mode(0o644))
}

/// Our folder in the user's cache.
pub fn user_cache() -> Option<PathBuf> {
    let absolute =
        |variable| env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    Some(cache?.join("funtrace"))
}
