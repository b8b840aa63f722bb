//! Running a mode on a process that we did not start.

use std::mem::offset_of;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use funtrace_decoder::symbols::Search;
use funtrace_decoder::{Recording, Selection};
use funtrace_format::registry::RegistryHeader;
use funtrace_format::ring::RingHeader;
use funtrace_record::process::{self, Shared};
use funtrace_record::supervisor::{Attachment, Mode, attach};
use funtrace_record::{Failure, Notices};
use nix::sys::signal::{Signal, raise};

use super::{Job, kill, wait_until, with_family};
use crate::support::{Sandbox, called_functions, kernel_allows_perf, skip, sleeps_in};

/// A mode that notes what it sees, in sentences. Clones share them.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    fn note(&self, sentence: String) {
        self.0.lock().unwrap().push(sentence);
    }

    fn count(&self, sentence: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|noted| *noted == sentence).count()
    }

    #[track_caller]
    fn wait_for(&self, sentence: String) {
        wait_until(|| self.count(&sentence) > 0);
    }

    fn attach(pid: u32) -> (Log, JoinHandle<anyhow::Result<bool>>) {
        let log = Log::default();
        let mut mode = log.clone();
        (
            log,
            thread::spawn(move || {
                attach(
                    &Attachment { pid, visitor: None, duration: None },
                    &mut mode,
                    &Notices::new(funtrace::notices::print),
                )
            }),
        )
    }

    fn note_snapshot(&self, process: &Shared, when: &str) -> anyhow::Result<()> {
        let bytes = process::encode(process.snapshot()?, 0)?;
        if !bytes.is_empty() {
            let recording = Recording::from_bytes("", bytes)?;
            let trace = recording.trace(&Selection::default(), &Search::default())?;
            if called_functions(&trace).contains("work") {
                self.note(format!("{} worked {when}", process.pid));
            }
            if sleeps_in(&trace, "nap") > 0 {
                self.note(format!("{} was seen asleep", process.pid));
            }
        }
        Ok(())
    }

    /// Writes to two words that a process without a follower never reads.
    fn note_writes(&self, process: &Shared) -> Option<()> {
        let exited = process.header.place.plus(offset_of!(RegistryHeader, exited));
        process.write(exited, &5u64.to_ne_bytes()).ok()?;
        let header = process.current_header()?;
        let place = *header.read_rings(process).ok()?.first()?;
        let mut ring = RingHeader::read(process, place)?;
        let offset = offset_of!(RingHeader, consumed);
        process.write_to_ring(&ring, offset, &1u64.to_ne_bytes()).ok()?;
        // This stands for a ring that has been freed.
        ring.serial += 1;
        process.write_to_ring(&ring, offset, &2u64.to_ne_bytes()).ok()?;
        let consumed = RingHeader::read(process, place)?.consumed.load(Relaxed);
        self.note(format!("read back {} and {consumed}", header.exited.load(Relaxed)));
        Some(())
    }
}

impl Mode for Log {
    fn add_process(&mut self, process: &Shared) {
        self.note(format!("{} added", process.pid));
    }

    fn poll(&mut self, living: &[Shared]) -> anyhow::Result<Duration> {
        if self.count("interrupt") > 0 {
            raise(Signal::SIGINT)?;
        }
        for process in living {
            self.note_writes(process);
            self.note_snapshot(process, "alive")?;
        }
        Ok(Duration::MAX)
    }

    fn remove_process(&mut self, process: &Shared) -> anyhow::Result<()> {
        let signal = process.exit_status.and_then(|status| status.signal());
        self.note(match (process.ended, signal) {
            (None, _) => format!("{} left running", process.pid),
            (_, None) => format!("{} ended", process.pid),
            (_, Some(signal)) => format!("{} killed by {signal}", process.pid),
        });
        self.note_snapshot(process, "at the end")
    }

    fn finish(&mut self) -> Result<(), Failure> {
        self.note("finished".into());
        Ok(())
    }
}

fn check_thread_states(job: &mut Job, log: &Log) {
    if kernel_allows_perf() {
        wait_until(|| log.count(&format!("{} was seen asleep", job.ask("nap"))) > 0);
    }
}

#[test]
fn a_mode_reads_and_writes_a_running_process_and_leaves_it_running() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "./program");
    let pid = job.ask("work");
    let (log, attached) = Log::attach(pid);
    log.wait_for(format!("{pid} worked alive"));
    log.wait_for("read back 5 and 1".into());
    check_thread_states(&mut job, &log);
    log.note("interrupt".into());
    assert!(!attached.join().unwrap().unwrap(), "it has failed");
    assert_eq!((log.count(&format!("{pid} left running")), log.count("finished")), (1, 1));
    job.ask("flood");
    job.finish();
}

#[test]
fn present_and_future_descendants_are_followed_through_forks_and_exec() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "./program");
    let present = job.ask("fork");
    let (log, attached) = Log::attach(job.program);
    job.ask("work");
    log.wait_for(format!("{present} worked alive"));
    job.ask("exec");
    log.wait_for(format!("{present} ended"));
    wait_until(|| log.count(&format!("{present} added")) == 2);
    let orphan = job.ask("fork-twice");
    job.ask("work");
    log.wait_for(format!("{orphan} worked alive"));
    kill(&format!("-KILL {}", job.program));
    assert!(!attached.join().unwrap().unwrap(), "it has failed");
    assert_eq!(log.count(&format!("{} killed by 9", job.program)), 1);
    assert_eq!(log.count(&format!("{orphan} left running")), 1);
}

#[test]
fn the_program_of_a_killed_run_can_be_attached_to() {
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "funtrace run ./program");
    job.process.kill().unwrap();
    let pid = job.ask("work");
    let (log, attached) = Log::attach(pid);
    log.wait_for(format!("{pid} worked alive"));
    log.wait_for("read back 5 and 1".into());
    check_thread_states(&mut job, &log);
    job.ask("fork");
    check_thread_states(&mut job, &log);
    kill(&format!("-KILL {pid}"));
    assert!(!attached.join().unwrap().unwrap(), "it has failed");
    // Root can open the memfd again, and then the rings outlive the process.
    if rustix::process::geteuid().is_root() {
        assert_eq!(log.count(&format!("{pid} worked at the end")), 1);
    }
}

#[test]
fn an_untraced_parent_serves_only_if_it_has_traced_descendants() {
    let sandbox = with_family();
    let job = Job::start(&sandbox, "sh -c './program; true'");
    let (log, attached) = Log::attach(job.pid());
    log.wait_for(format!("{} added", job.program));
    drop(job);
    assert!(!attached.join().unwrap().unwrap(), "it has failed");

    let empty = Sandbox::new();
    let untraced = Job::start(&empty, "sh -c 'echo $$; read line'");
    for (pid, cause) in [(untraced.pid(), "is not traced"), (99999999, "no running process")] {
        let (log, attached) = Log::attach(pid);
        let error = attached.join().unwrap().unwrap_err().to_string();
        assert!(error.contains(cause) && log.count("finished") == 0, "{error}");
    }
}

#[test]
fn a_lack_of_permission_comes_with_the_remedy() {
    if rustix::process::geteuid().is_root() {
        return skip("root has every permission");
    }
    let sandbox = with_family();
    let mut job = Job::start(&sandbox, "./program");
    let (_, attached) = Log::attach(job.ask("undumpable"));
    let error = attached.join().unwrap().unwrap_err().to_string();
    assert!(error.contains("no permission") && error.contains("ptrace_scope"), "{error}");
}
