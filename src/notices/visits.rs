//! The words for what visiting a running process has to tell.

use std::time::Duration;

use funtrace_analysis::text::{escape, units};
use funtrace_decoder::trace::Nanos;
use funtrace_record::visit::{Pause, VisitNotice};

pub fn describe(pid: u32, notice: VisitNotice) -> String {
    let cause = |error: anyhow::Error| escape::terminal(&format!("{error:#}")).to_string();
    match notice {
        VisitNotice::Entered(pause) => format!(
            "attached to process {pid}: {}, and before that borrowed one for {}",
            stop(pause),
            time(pause.borrowed)
        ),
        VisitNotice::Left(pause) => format!("restored the code of process {pid}: {}", stop(pause)),
        VisitNotice::CleanedUp(pause) => {
            format!(
                "removed the patches that an earlier run left in process {pid}: {}",
                stop(pause)
            )
        }
        VisitNotice::HiddenFibers => format!(
            "process {pid} handles signals on the stacks of fibers, so fewer of its functions can be \
             patched safely"
        ),
        VisitNotice::NotEntered(error) => {
            format!("cannot attach to process {pid}: {}", cause(error))
        }
        VisitNotice::NotLeft(error) => format!(
            "process {pid} keeps its patches, because {}; `funtrace attach {pid} --for 1ms` removes them",
            cause(error)
        ),
    }
}

fn stop(pause: Pause) -> String {
    let threads = units::counted(pause.threads as u64, "thread");
    format!("stopped {threads} for {}", time(pause.stopped))
}

fn time(duration: Duration) -> String {
    units::time(Nanos(duration.as_nanos() as u64))
}
