//! The terminal browser. One thread draws, and receives keys and loaded profiles as messages.

mod app;
mod bars;
mod flame;
mod items;
mod keys;
mod loading;
mod outline;
mod report;
mod screen;
mod search;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::mpsc::{self, Sender};
use std::time::Duration;
use std::{io, iter, mem};

use anyhow::Context;
use funtrace_analysis::load::LoadError;
use funtrace_analysis::{CallTree, Loader};
use funtrace_decoder::parallel::thread_builder;
use ratatui::crossterm::event::{self, Event};

use app::App;
use keys::Request;
use loading::Loading;
use screen::Screen;
pub use screen::restore as restore_terminal;

/// How often the header is redrawn during a load.
const TICK: Duration = Duration::from_millis(50);

enum Message {
    Input(io::Result<Event>),
    /// What has been read so far.
    Preview(CallTree),
    Loaded(Result<CallTree, LoadError>),
}

/// Runs until the user quits or the load fails. Returns the input's warnings.
pub fn browse(input: PathBuf, loader: Loader, has_color: bool) -> anyhow::Result<Vec<String>> {
    let mut app = App::new(&input.display().to_string(), has_color);
    let mut screen = Screen::enter().context("cannot set up the terminal")?;
    screen.draw(&mut app)?;
    let (sender, messages) = mpsc::channel();
    let mut loading = forward_input(sender.clone())
        .and_then(|()| Loading::start(input, loader, sender))
        .context("cannot start a thread; `funtrace report` needs none")?;

    loop {
        let first = messages.recv_timeout(if app.is_loading { TICK } else { Duration::MAX });
        // Taking all that is waiting keeps a slow terminal from falling behind a held key.
        for message in first.into_iter().chain(iter::from_fn(|| messages.try_recv().ok())) {
            match message {
                Message::Input(event) => match app.handle(event.context("cannot read keys")?) {
                    Some(Request::Quit) => return Ok(quit(app)),
                    Some(Request::Suspend) => screen.suspend()?,
                    Some(Request::Repaint) => screen.repaint()?,
                    None => {}
                },
                Message::Preview(tree) if app.is_loading => {
                    discard(app.show(tree));
                    loading.preview_shown();
                }
                Message::Preview(tree) => discard(tree),
                Message::Loaded(tree) => {
                    discard(app.show(tree?));
                    app.is_loading = false;
                }
            }
        }
        if app.is_loading {
            loading.preview_if_due();
        }
        app.progress = loading.progress();
        screen.draw(&mut app)?;
    }
}

fn forward_input(sender: Sender<Message>) -> io::Result<()> {
    let forward = move || while sender.send(Message::Input(event::read())).is_ok() {};
    thread_builder()?.spawn(forward).map(drop)
}

/// Frees a tree on another thread if it can, because a large one would make the screen stall.
fn discard(tree: CallTree) {
    let _ = thread_builder().and_then(|thread| thread.spawn(move || drop(tree)));
}

fn quit(app: App) -> Vec<String> {
    let warnings = app.warnings().to_vec();
    // The process is about to end, which frees it faster.
    mem::forget(app);
    warnings
}
