//! The words for processes that are not recorded, or that outlive the program.

use funtrace_analysis::text::escape;
use funtrace_record::supervisor::{MissCause, ProcessName, ProcessNotice};

pub fn describe(notice: ProcessNotice) -> String {
    match notice {
        ProcessNotice::Missed(process, cause) => {
            format!("{} is not recorded: {}", name(&process), describe_cause(cause))
        }
        ProcessNotice::FellBehind => "funtrace was stopped or fell behind, and processes that \
                                      started meanwhile may not be recorded"
            .to_owned(),
        ProcessNotice::FollowingDaemon(process) => format!(
            "the program has left {} running as a daemon; recording goes on until that ends, or \
             until SIGINT or SIGTERM",
            name(&process)
        ),
        ProcessNotice::LeavingDaemon(process) => format!(
            "{} goes on in the background, no longer recorded; `run --follow-daemons` waits for \
             what a successful program leaves running",
            name(&process)
        ),
    }
}

fn name(process: &ProcessName) -> String {
    match &process.command {
        Some(command) => format!("process {} ({})", process.pid, escape::terminal(command)),
        None => format!("process {}", process.pid),
    }
}

fn describe_cause(cause: MissCause) -> String {
    match cause {
        MissCause::FileLimit(limit) => {
            format!("funtrace has reached its limit of {limit} open files; raise `ulimit -Hn`")
        }
        MissCause::CannotShare(error) => format!("it cannot share its rings: {error}"),
        MissCause::NetworkNamespace => "it is in another network namespace, and does not see our \
                                        /dev/shm or was built with an older funtrace"
            .to_owned(),
        MissCause::ClearedEnvironment => {
            "its environment lacks FUNTRACE_RUN, and it did not find us without; pass that on"
                .to_owned()
        }
        MissCause::NoConnection => {
            "it could not connect to us; it may have no free descriptor, or a sandbox may forbid \
             sockets"
                .to_owned()
        }
        MissCause::Unreadable(error) => format!("{error:#}"),
    }
}
