//! Running a command to its end.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

/// A command that runs longer than this has hung.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Debug)]
pub struct Outcome {
    /// As a shell reports it: 128 + N for signal N.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

pub trait Run {
    /// Runs the command with no input.
    fn outcome(&mut self) -> Outcome;

    /// Runs the command and checks its exit code.
    fn exits_with(&mut self, code: i32) -> Outcome;

    #[track_caller]
    fn succeeds(&mut self) -> Outcome {
        self.exits_with(0)
    }

    /// Checks that the command reports an error, and returns the message.
    #[track_caller]
    fn fails(&mut self) -> String {
        self.exits_with(2).stderr
    }
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        let child = self.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let child = child.unwrap_or_else(|error| panic!("{self:?}: {error}"));
        let pid = Pid::from_child(&child);
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
        let Ok(output) = receiver.recv_timeout(COMMAND_TIMEOUT) else {
            let _ = kill_process(pid, Signal::KILL);
            panic!("{self:?} hung");
        };
        Outcome {
            code: output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap()),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    #[track_caller]
    fn exits_with(&mut self, code: i32) -> Outcome {
        let outcome = self.outcome();
        assert_eq!(outcome.code, code, "{self:?}\n{:.2000}\n{}", outcome.stdout, outcome.stderr);
        outcome
    }
}
