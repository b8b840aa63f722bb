//! A real terminal: a tmux server of the test's own.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use super::{Run, Sandbox};

const SCREEN_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Tmux<'a>(&'a Sandbox);

impl<'a> Tmux<'a> {
    /// Runs a shell script in a window of 100 by 24 cells, which stays after the script ends.
    pub fn start(sandbox: &'a Sandbox, script: &str) -> Tmux<'a> {
        sandbox.write("window.sh", format!("{script}\nexec cat\n"));
        let start = "unset NO_COLOR; tmux -u -S tmux.socket -f /dev/null \
                     start-server ';' set -g status off ';' new-session -d -x 100 -y 24 sh window.sh";
        sandbox.shell(start).succeeds();
        Tmux(sandbox)
    }

    fn command(&self) -> Command {
        let mut command = self.0.command("tmux");
        command.args(["-u", "-S", "tmux.socket"]);
        command
    }

    /// Runs a tmux command, which is split at spaces, and returns what it prints.
    pub fn run(&self, command: &str) -> String {
        self.command().args(command.split_whitespace()).succeeds().stdout
    }

    /// Presses keys by their names in tmux; any other word is typed.
    pub fn press(&self, keys: &str) -> &Self {
        for key in keys.split_whitespace() {
            self.run(&format!("send-keys {key}"));
        }
        self
    }

    /// The first cell is (0, 0).
    pub fn click(&self, column: u16, row: u16) -> &Self {
        let at = format!("\x1b[<0;{};{}", column + 1, row + 1);
        self.run(&format!("send-keys -l {at}M{at}m"));
        self
    }

    pub fn resize(&self, columns: u16, rows: u16) -> &Self {
        self.run(&format!("resize-window -x {columns} -y {rows}"));
        self
    }

    pub fn screen(&self) -> String {
        self.run("capture-pane -p")
    }

    /// Waits until the screen is as expected, and returns it.
    #[track_caller]
    pub fn until(&self, is_expected: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.screen();
            if is_expected(&screen) {
                return screen;
            }
            assert!(start.elapsed() < SCREEN_TIMEOUT, "the screen stayed at:\n{screen}");
            thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn shows(&self, text: &str) -> String {
        self.until(|screen| screen.contains(text))
    }

    #[track_caller]
    pub fn hides(&self, text: &str) -> String {
        self.until(|screen| !screen.contains(text))
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.command().arg("kill-server").outcome();
    }
}
