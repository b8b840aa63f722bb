use std::fs;
use std::path::Path;

use super::*;

/// A command that runs in `folder`, and the failures that it reports.
fn start(
    folder: &Path,
    script: &str,
    time_limit: Duration,
) -> (IncidentCommand, Receiver<(u64, String)>) {
    let (sender, failures) = mpsc::channel();
    let notices = Notices::new(move |notice| {
        if let Notice::IncidentCommandFailed { times, reason } = notice {
            let _ = sender.send((times, reason));
        }
    });
    let script = format!("cd '{}'; {script}", folder.display());
    (IncidentCommand::with_time_limit(script.into(), time_limit, notices).unwrap(), failures)
}

fn saved(line: &str) -> Saved {
    Saved { path: "/incidents/$(it's).raw".into(), line: line.to_owned() }
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIME_LIMIT);
        thread::sleep(POLL_PERIOD);
    }
}

#[test]
fn the_command_gets_the_incident_and_default_signals_and_is_reaped() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"cat > line; printf %s "$FUNTRACE_INCIDENT" > path; echo $$ > pid
        [ /proc/$$/fd/1 -ef /proc/$$/fd/2 ] && exec grep ^Sig /proc/self/status > signals"#;
    let (command, failures) = start(folder.path(), script, TIME_LIMIT);
    let incident = saved(&"longer than a pipe ".repeat(10_000));
    command.run(&incident);
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap_or_default();
    wait_until(|| {
        read("pid").ends_with('\n') && !Path::new("/proc").join(read("pid").trim()).exists()
    });
    drop(command);

    assert_eq!(failures.iter().count(), 0);
    assert_eq!(read("line"), incident.line);
    assert_eq!(Path::new(&read("path")), incident.path);
    let signals = read("signals");
    assert!(signals.contains("SigBlk:\t0000000000000000"), "{signals}");
    // Rust ignores SIGPIPE. glibc keeps signals 32 and 33 to itself.
    let ignored = signals.lines().find_map(|line| line.strip_prefix("SigIgn:\t")).unwrap();
    assert_eq!(u64::from_str_radix(ignored, 16).unwrap() & !(0b11 << 31), 0);
}

#[test]
fn failures_are_all_counted_in_few_notices() {
    let folder = tempfile::tempdir().unwrap();
    let (command, failures) = start(folder.path(), "echo >> ran; exit 3", TIME_LIMIT);
    (0..20).for_each(|_| command.run(&saved("")));
    wait_until(|| fs::read(folder.path().join("ran")).is_ok_and(|lines| lines.len() == 20));
    drop(command);
    let failures: Vec<_> = failures.iter().collect();
    assert!(failures.len() <= 2 && failures[0].1 == "exit status: 3", "{failures:?}");
    assert_eq!(failures.iter().map(|(times, _)| times).sum::<u64>(), 20);
}

#[test]
fn a_command_that_hangs_is_killed_with_its_children() {
    let folder = tempfile::tempdir().unwrap();
    let script = "exec 9> lock; flock 9; sleep 600 & sleep 600";
    let (command, failures) = start(folder.path(), script, Duration::from_secs(1));
    command.run(&saved(""));
    assert_eq!(failures.recv().unwrap(), (1, "it was killed after 1s".to_owned()));
    let lock = File::create(folder.path().join("lock")).unwrap();
    wait_until(|| lock.try_lock().is_ok());
}

#[test]
fn commands_that_hang_hold_up_neither_the_caller_nor_the_exit() {
    let folder = tempfile::tempdir().unwrap();
    let (command, failures) = start(folder.path(), "echo >> ran; sleep 600", Duration::MAX);
    (0..1000).for_each(|_| command.run(&saved("")));
    assert!(failures.recv().is_ok_and(|(_, reason)| reason.contains("too many were waiting")));
    let started = || fs::read(folder.path().join("ran")).map_or(0, |lines| lines.len());
    wait_until(|| started() >= MAX_RUNNING);
    drop(command);
    assert_eq!(started(), MAX_RUNNING);
    let (times, reason) = failures.recv().unwrap();
    assert!(times >= MAX_WAITING as u64 && reason.contains("when watch ended"), "{reason}");
}
