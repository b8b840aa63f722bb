//! Debug files from debuginfod servers, through the cache that gdb and elfutils also use.
//!
//! `curl` does the downloading, since it knows the machine's certificates and proxies.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{env, fs};

use super::elf::ElfFile;
use super::hex;

/// The default of `DEBUGINFOD_TIMEOUT`: the seconds for which a server may send nothing.
const SILENCE_SECONDS: u32 = 10;
/// The default of `DEBUGINFOD_MAXTIME`: the seconds that one download may take.
const DOWNLOAD_SECONDS: u32 = 300;
/// An empty file in the cache says that no server had the file. It is believed for this long.
const MISS_LIFETIME: Duration = Duration::from_secs(600);
/// curl's exit codes for an HTTP error, and for a `file:` URL that does not exist.
const CURL_NOT_FOUND: [i32; 2] = [22, 37];

#[derive(Clone)]
pub struct Debuginfod {
    servers: Arc<[Server]>,
    cache: PathBuf,
    silence_seconds: u32,
    download_seconds: u32,
}

struct Server {
    url: String,
    /// Such a server is not asked again, so that its time limit is not paid for every module.
    has_failed: AtomicBool,
}

impl Debuginfod {
    /// `None` unless `DEBUGINFOD_URLS` names a server.
    pub fn from_environment() -> Option<Debuginfod> {
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        let server = |url: &str| Server {
            url: url.trim_end_matches('/').to_owned(),
            has_failed: AtomicBool::new(false),
        };
        let servers: Arc<[Server]> = urls.split_whitespace().map(server).collect();
        let seconds = |name| env::var(name).ok()?.parse().ok().filter(|&seconds| seconds > 0);
        (!servers.is_empty()).then_some(Debuginfod {
            servers,
            cache: cache_folder()?,
            silence_seconds: seconds("DEBUGINFOD_TIMEOUT").unwrap_or(SILENCE_SECONDS),
            download_seconds: seconds("DEBUGINFOD_MAXTIME").unwrap_or(DOWNLOAD_SECONDS),
        })
    }

    pub(super) fn debug_file(&self, build_id: &[u8]) -> Option<ElfFile> {
        let open = |path: &Path| ElfFile::open(path).ok().filter(|file| file.is_build(build_id));
        let folder = self.cache.join(hex(build_id));
        let cached = folder.join("debuginfo");
        let found = open(&cached);
        if found.is_some() || is_recent_miss(&cached) {
            return found;
        }
        fs::create_dir_all(&folder).ok()?;
        for server in self.servers.iter().filter(|server| !server.has_failed.load(Relaxed)) {
            let draft = tempfile::NamedTempFile::new_in(&folder).ok()?;
            if self.download(server, build_id, draft.path())
                && let Some(file) = open(draft.path())
            {
                // The file is mapped, so it serves this run even if it cannot be kept.
                let _ = draft.persist(&cached);
                return Some(file);
            }
        }
        if !self.servers.iter().any(|server| server.has_failed.load(Relaxed)) {
            let _ = tempfile::NamedTempFile::new_in(&folder).ok()?.persist(&cached);
        }
        None
    }

    fn download(&self, server: &Server, build_id: &[u8], to: &Path) -> bool {
        let silence = self.silence_seconds.to_string();
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--fail", "--location", "--globoff"])
            .args(["--connect-timeout", &silence, "--speed-time", &silence])
            .args(["--max-time", &self.download_seconds.to_string()])
            .args(["--url", &format!("{}/buildid/{}/debuginfo", server.url, hex(build_id))])
            .arg("--output")
            .arg(to);
        let status = curl.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).status();
        let code = status.ok().and_then(|status| status.code());
        if !code.is_some_and(|code| code == 0 || CURL_NOT_FOUND.contains(&code)) {
            server.has_failed.store(true, Relaxed);
        }
        code == Some(0)
    }
}

fn cache_folder() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    folder("DEBUGINFOD_CACHE_PATH").or_else(|| {
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")))?;
        Some(caches.join("debuginfod_client"))
    })
}

fn is_recent_miss(cached: &Path) -> bool {
    let empty = fs::metadata(cached).ok().filter(|metadata| metadata.len() == 0);
    let age = empty.and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
    age.is_some_and(|age| age < MISS_LIFETIME)
}
