//! Hands a timeline to a Perfetto UI, over the loopback address.

mod http;
mod local_ui;

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use funtrace_decoder::parallel::thread_builder;

use http::Response;
pub use local_ui::LocalUi;

const PUBLIC_UI: &str = "https://ui.perfetto.dev";
/// A fixed port lets one SSH tunnel serve many runs.
const DEFAULT_PORT: u16 = 9001;
/// This page opens the public UI and posts the timeline to it. The UI cannot fetch the timeline
/// itself, because Chrome asks the user before a public page may reach the loopback address.
const HANDOVER_PAGE: &str = include_str!("handover.html");

pub struct Timeline {
    pub name: String,
    pub bytes: Vec<u8>,
    /// JSON for the source panel of viztracer's UI.
    pub sources: String,
}

pub struct Site {
    listener: TcpListener,
    port: u16,
    timeline: Timeline,
    /// Unguessable, so that reaching the port is not enough to read the trace.
    timeline_path: String,
    ui: Option<LocalUi>,
}

impl Site {
    /// With no `ui`, the site is for the public one.
    pub fn bind(port: Option<u16>, timeline: Timeline, ui: Option<LocalUi>) -> Result<Site> {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match port {
            Some(port) => bind(port).with_context(|| format!("cannot listen on port {port}"))?,
            None => bind(DEFAULT_PORT).or_else(|_| bind(0)).context("cannot listen on a port")?,
        };
        let secret = RandomState::new().hash_one(());
        let name = timeline.name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        // The UI takes its title from the path.
        let timeline_path = format!("/{secret:016x}/{name}");
        Ok(Site { port: listener.local_addr()?.port(), listener, timeline, timeline_path, ui })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// What to open in a browser.
    pub fn address(&self) -> String {
        let origin = format!("http://127.0.0.1:{}", self.port);
        let timeline = format!("{origin}{}", self.timeline_path);
        match self.ui {
            Some(_) => format!("{origin}/#!/?url={timeline}"),
            None => format!("{timeline}.html"),
        }
    }

    pub fn serve(&self) -> ! {
        thread::scope(|scope| {
            loop {
                let Ok((stream, _)) = self.listener.accept() else {
                    // We are out of descriptors until some connection ends.
                    thread::sleep(Duration::from_millis(100));
                    continue;
                };
                let stream = Arc::new(stream);
                // If this fails, the browser shows the error or asks again.
                let answer = move || http::answer(&stream, |path| self.respond(path));
                let spawn = |thread: thread::Builder| thread.spawn_scoped(scope, answer.clone());
                if thread_builder().and_then(spawn).is_err() {
                    let _ = answer();
                }
            }
        })
    }

    fn respond(&self, path: &str) -> Option<Response<'_>> {
        let Timeline { bytes, sources, .. } = &self.timeline;
        match (path.strip_prefix(&self.timeline_path), &self.ui) {
            (Some(""), _) => Some(Response::new(http::BINARY, bytes)),
            (Some(".sources"), Some(_)) => {
                Some(Response::new(http::content_type("json"), sources.as_bytes()))
            }
            (Some(".html"), None) => {
                let page = HANDOVER_PAGE.replace("PUBLIC_UI", PUBLIC_UI);
                Some(Response::new(http::content_type("html"), page.into_bytes()))
            }
            (_, ui) => ui.as_ref()?.respond(path),
        }
    }
}

/// Starts `$BROWSER`, or the desktop's browser. Returns false if there is none, or it fails at once.
pub fn open_browser(address: &str) -> bool {
    let setting = |name| env::var(name).ok().filter(|value| !value.trim().is_empty());
    let desktop = setting("DISPLAY").or(setting("WAYLAND_DISPLAY")).map(|_| "xdg-open".to_owned());
    let choices = [setting("BROWSER"), desktop].into_iter().flatten().collect::<Vec<_>>().join(":");
    choices.split(':').any(|browser| start_browser(browser, address))
}

fn start_browser(command: &str, address: &str) -> bool {
    let mut words = command.split_whitespace().filter(|&word| word != "%s");
    let mut browser = Command::new(words.next().unwrap_or_default());
    browser.args(words).arg(address);
    browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    // Ctrl-C is for us, and must not close the user's browser.
    browser.process_group(0);
    let Ok(mut child) = browser.spawn() else { return false };
    thread::sleep(Duration::from_millis(300));
    let has_failed = matches!(child.try_wait(), Ok(Some(status)) if !status.success());
    !has_failed
}
