use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use jiff::Timestamp;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const TRACE: [u8; 10_000] = [7; _];

fn incident(second: i64, millis: u64, cause: &str) -> Incident {
    Incident {
        time: Timestamp::from_second(second).unwrap(),
        function: "serve".into(),
        duration_ns: millis * 1_000_000,
        cause_key: cause.into(),
        ..Incident::default()
    }
}

fn logged(path: &Path) -> Vec<Incident> {
    let text = fs::read_to_string(path.join(LOG_NAME)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The times of the logged incidents whose files exist.
fn kept(path: &Path) -> Vec<i64> {
    let incidents = logged(path).into_iter().filter(|incident| path.join(&incident.file).exists());
    incidents.map(|incident| incident.time.as_second()).collect()
}

fn names(path: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(path).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn size_on_disk(path: &Path) -> u64 {
    let files = names(path).into_iter().map(|name| fs::metadata(path.join(name)).unwrap());
    let space = files.map(|file| file.len().max(file.blocks() * 512)).sum::<u64>();
    space + fs::metadata(path).unwrap().len()
}

#[test]
fn names_are_safe_distinct_and_in_order_of_time() {
    let temporary = tempfile::tempdir().unwrap();
    let path = &temporary.path().join("new/folder");
    let mut folder = Folder::open(path, 1 << 20).unwrap();
    let long = "é<T>::x".repeat(500);
    let functions = ["z::f(int)", "../../$(reboot) \n\0", "", "", "-rf", &long];
    for (second, function) in [9, 10, 99, 99, 86_400, 1 << 31].into_iter().zip(functions) {
        let incident = Incident { function: function.into(), ..incident(second, 5, "") };
        let saved = folder.save(incident, &TRACE).unwrap();
        assert_eq!(fs::read(&saved.path).unwrap(), TRACE);
        assert!(fs::read_to_string(path.join(LOG_NAME)).unwrap().ends_with(&saved.line));
    }
    let files: Vec<_> = logged(path).into_iter().map(|incident| incident.file).collect();
    assert!(files[0].starts_with("19700101T000009.000000Z-z_f_int-5000us-0-"), "{}", files[0]);
    assert!(files.is_sorted_by(|earlier, later| earlier < later), "{files:?}");
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    assert!(files.iter().all(|name| name.len() < 120 && name.bytes().all(is_plain)), "{files:?}");
}

#[test]
fn the_newest_the_slowest_and_one_of_each_cause_outlast_a_storm_and_restarts() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    let rare = [(1, "disk"), (900, "lock"), (2, "fork"), (800, "lock")];
    for run in 0..4 {
        let mut folder = Folder::open(path, 256 << 10).unwrap();
        for second in run * 200..(run + 1) * 200 {
            let (millis, cause) = rare.get(second as usize).copied().unwrap_or((10, "lock"));
            folder.save(incident(second, millis, cause), &TRACE).unwrap();
        }
    }
    let kept = kept(path);
    assert!(kept.starts_with(&[0, 1, 2, 3]) && kept.ends_with(&[796, 797, 798, 799]), "{kept:?}");
    assert_eq!(kept.len() + 1, names(path).len());
    assert!(logged(path).len() < 400, "the log was never trimmed");
}

#[test]
fn endless_new_causes_leave_room_for_the_slowest() {
    let temporary = tempfile::tempdir().unwrap();
    let mut folder = Folder::open(temporary.path(), 64 << 10).unwrap();
    for second in 0..50 {
        let millis = if second == 3 { 900 } else { 10 };
        folder.save(incident(second, millis, &second.to_string()), &TRACE).unwrap();
    }
    let kept = kept(temporary.path());
    assert!(kept.starts_with(&[3]) && kept.ends_with(&[49]), "{kept:?}");
}

#[test]
fn others_files_are_left_alone_however_like_ours_they_are() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    let mut folder = Folder::open(path, 256 << 10).unwrap();
    let first = folder.save(incident(0, 1, ""), &TRACE).unwrap().path;
    let copy = first.to_str().unwrap().replace("serve", "saved");
    fs::copy(&first, &copy).unwrap();
    fs::write(&first, "overwritten").unwrap();
    fs::write(path.join("funtrace-notes.partial"), "mine").unwrap();
    let others = names(path);
    drop(folder);

    let mut folder = Folder::open(path, 256 << 10).unwrap();
    for second in 1..100 {
        folder.save(incident(second, 10, ""), &TRACE).unwrap();
        assert!(size_on_disk(path) <= 256 << 10);
    }
    assert!(names(path).is_superset(&others));
    fs::write(path.join("core"), [0; 300 << 10]).unwrap();
    for second in 100..110 {
        folder.save(incident(second, 10, ""), &TRACE).unwrap();
    }
    assert!(size_on_disk(path) <= (300 + 128 + 20) << 10);
}

#[test]
fn what_a_kill_leaves_is_mended() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    let long = Incident { cause: "why ".repeat(300), ..incident(1, 1, "") };
    let mut folder = Folder::open(path, 64 << 10).unwrap();
    folder.save(incident(0, 9, ""), &TRACE).unwrap();
    let unlisted = folder.save(long, &TRACE).unwrap().path;
    drop(folder);
    let log = File::options().write(true).open(path.join(LOG_NAME)).unwrap();
    log.set_len(log.metadata().unwrap().len() - 1).unwrap();
    fs::write(path.join("funtrace-a1B2c3.partial"), TRACE).unwrap();

    let mut folder = Folder::open(path, 64 << 10).unwrap();
    assert_eq!((kept(path), names(path).len()), (vec![0], 3));
    for second in 2..9 {
        folder.save(incident(second, 2, ""), &TRACE).unwrap();
    }
    assert_eq!(logged(path).len(), 8);
    assert!(!unlisted.exists());
}

#[test]
fn the_log_may_be_rotated_and_the_folder_deleted() {
    let temporary = tempfile::tempdir().unwrap();
    let path = &temporary.path().join("folder");
    let mut folder = Folder::open(path, 1 << 20).unwrap();
    folder.save(incident(0, 1, ""), &TRACE).unwrap();
    fs::rename(path.join(LOG_NAME), path.join("rotated")).unwrap();
    folder.save(incident(1, 1, ""), &TRACE).unwrap();
    assert_eq!(kept(path), [1]);
    fs::remove_dir_all(path).unwrap();
    folder.save(incident(2, 1, ""), &TRACE).unwrap();
    assert_eq!(kept(path), [2]);
}

#[test]
fn what_cannot_work_is_refused_and_deletes_nothing() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    let refusal = |path: &Path, size| format!("{:#}", Folder::open(path, size).err().unwrap());
    assert!(refusal(path, 1000).contains("at least 32 KiB"));
    let mut folder = Folder::open(path, 64 << 10).unwrap();
    assert!(refusal(path, 64 << 10).contains("another `funtrace watch` is using"));
    assert!(refusal(&path.join(LOG_NAME), 64 << 10).contains(LOG_NAME));

    folder.save(incident(0, 1, ""), &TRACE).unwrap();
    let error = folder.save(incident(1, 1, ""), &[0; 64 << 10]).unwrap_err();
    assert!(format!("{error:#}").contains("do not fit"));
    assert_eq!((kept(path), logged(path).len()), (vec![0], 1));
}

/// Runs the calling test again, with a disk of `size` bytes. That run gets the disk's path.
fn small_disk(size: u64) -> Option<PathBuf> {
    const VARIABLE: &str = "TEST_SMALL_DISK";
    if let Some(path) = std::env::var_os(VARIABLE) {
        return Some(path.into());
    }
    let disk = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size={size} tmpfs "${VARIABLE}" && exec "$@""#);
    let run = |command: &[&std::ffi::OsStr]| {
        let mut unshare = Command::new("unshare");
        unshare.args(["-rm", "sh", "-c", &script, "sh"]).args(command);
        unshare.env(VARIABLE, disk.path()).output()
    };
    if run(&["true".as_ref()]).is_ok_and(|output| output.status.success()) {
        let (program, thread) = (std::env::current_exe().unwrap(), thread::current());
        let output = run(&[program.as_ref(), thread.name().unwrap().as_ref()]).unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
    } else {
        let _ = writeln!(io::stderr(), "skipped: the kernel refuses mounts in a user namespace");
    }
    None
}

#[test]
fn the_size_is_not_exceeded_even_for_a_moment() {
    // On a disk of just that size, any excess fails. Names there take no space.
    let size = 256 << 10;
    let Some(path) = small_disk(size - FOLDER_GROWTH_BYTES) else { return };
    let mut folder = Folder::open(&path, size).unwrap();
    for second in 0..1000 {
        let (words, bytes) = match second % 400 {
            250 => (55_000, 0),
            399 => (0, 230 << 10),
            _ => (second % 300, second * 97 % 10_000),
        };
        let incident = Incident { cause: "why ".repeat(words), ..incident(0, 1, "") };
        folder.save(incident, &vec![7; bytes]).unwrap();
    }
}

#[test]
fn a_full_disk_is_an_error_that_leaves_neither_a_file_nor_a_line() {
    let Some(path) = small_disk(8 * BLOCK_BYTES) else { return };
    let mut folder = Folder::open(&path, 1 << 20).unwrap();
    folder.save(incident(0, 1, ""), &TRACE).unwrap();
    let before = (names(&path), logged(&path));
    let long = Incident { cause: "why ".repeat(3000), ..incident(1, 1, "") };
    for (incident, trace) in [(incident(1, 1, ""), &[0; 20_000][..]), (long, &TRACE)] {
        let error = folder.save(incident, trace).unwrap_err();
        assert!(format!("{error:#}").contains("No space left"), "{error:#}");
        assert_eq!((names(&path), logged(&path)), before);
    }
    folder.save(incident(2, 1, ""), &TRACE).unwrap();
    assert_eq!(kept(&path), [0, 2]);
}

proptest! {
    #![proptest_config(Config {
        cases: 12,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_incidents_and_limits_keep_the_size_and_the_slowest(
        runs in prop::collection::vec(
            (
                100u64 << 10..600 << 10,
                prop::collection::vec((1u64..5000, 0u8..9, 0..TRACE.len(), 0usize..3000), 1..80),
            ),
            1..4,
        ),
    ) {
        let temporary = tempfile::tempdir().unwrap();
        let path = temporary.path();
        let mut slowest = (0, PathBuf::new());
        for (max_size, incidents) in runs {
            let mut folder = Folder::open(path, max_size).unwrap();
            prop_assert!(size_on_disk(path) <= max_size);
            for (millis, cause, size, words) in incidents {
                let plain = incident(0, millis, &cause.to_string());
                let incident = Incident { cause: "w".repeat(words), ..plain };
                let saved = folder.save(incident, &TRACE[..size]).unwrap();
                if millis >= slowest.0 {
                    slowest = (millis, saved.path);
                }
                prop_assert!(size_on_disk(path) <= max_size && slowest.1.exists());
            }
            prop_assert!(!kept(path).is_empty());
        }
    }
}
