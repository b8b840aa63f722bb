//! `watch` beside a server that churns threads, processes and plugins. `WATCH_SECONDS` and
//! `WATCH_KILLS` make these tests longer.

use super::*;

const OPTIONS: &str =
    "--over serve=5ms --over slow_plugin=5ms --max-size 2M --metrics metrics.prom";
const MAX_SIZE: u64 = 2_000_000;

fn with_churning_server() -> Sandbox {
    let sandbox = Sandbox::with_program("gcc", "production/churn.c");
    sandbox.build("gcc -shared -fPIC", "production/plugin.c", "plugin.so");
    sandbox
}

fn resident_kilobytes(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmRSS:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}

/// A file may be deleted while the sizes are added up.
fn folder_size(sandbox: &Sandbox) -> u64 {
    let files: Vec<_> = fs::read_dir(sandbox.path(FOLDER)).unwrap().flatten().collect();
    files.iter().filter_map(|file| file.metadata().ok()).map(|metadata| metadata.len()).sum()
}

/// Returns how many there were.
fn open_every_listed_file(sandbox: &Sandbox) -> usize {
    let all = incidents(sandbox);
    let existing = all.iter().filter(|incident| sandbox.path(&file_of(incident)).exists());
    existing.inspect(|incident| assert!(trace_of(sandbox, incident).incident.is_some())).count()
}

#[test]
fn memory_stays_flat_and_the_folder_under_its_cap() {
    let seconds = setting("WATCH_SECONDS", 6);
    let sandbox = with_churning_server();
    let server = Server::watched(&sandbox, &format!("{OPTIONS} ./program"));
    let mut samples = Vec::new();
    for _ in 0..seconds {
        thread::sleep(Duration::from_secs(1));
        samples.push([server.pid, server.job.0.id()].map(resident_kilobytes));
        assert!(folder_size(&sandbox) <= MAX_SIZE);
    }
    await_incident(&sandbox, |incident| incident["function"] == "serve");
    assert_eq!(server.finish(), Some(0));
    assert!(open_every_listed_file(&sandbox) > 0);

    let sixths: Vec<_> = samples.chunks(samples.len().div_ceil(6)).collect();
    for (side, name) in ["the program", "watch"].into_iter().enumerate() {
        let peak = |part: &&[[u64; 2]]| part.iter().map(|sample| sample[side]).max().unwrap();
        let peaks: Vec<u64> = sixths.iter().map(peak).collect();
        eprintln!("the most kB that {name} had in each sixth of the time: {peaks:?}");
        // The rings take some minutes to fill.
        if seconds >= 600 {
            assert!(peaks[5] < peaks[2] * 11 / 10, "{name}: {peaks:?}");
        }
    }
    let metrics = String::from_utf8(sandbox.read("metrics.prom")).unwrap();
    for line in metrics.lines().filter(|line| line.starts_with("funtrace_incidents")) {
        eprintln!("{line}");
    }
}

#[test]
fn every_listed_file_opens_whenever_watch_is_killed() {
    let sandbox = with_churning_server();
    let server = Server::start(&sandbox, &mut sandbox.command("./program"));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..setting("WATCH_KILLS", 5) {
        let newest = incidents(&sandbox).pop();
        let watch = attach(&sandbox, &server, &OPTIONS.replace("5ms", "1us"));
        eventually("an incident", || (incidents(&sandbox).pop() != newest).then_some(()));
        thread::sleep(Duration::from_micros(random.u64(..100_000)));
        drop(watch);
        assert!(open_every_listed_file(&sandbox) > 0);
        assert!(folder_size(&sandbox) <= MAX_SIZE);
    }
    assert_eq!(server.finish(), Some(0));
}
