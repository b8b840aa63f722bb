//! The files that we write: their form, and what they need of their binaries.

mod losses;

use std::collections::HashSet;

use object::LittleEndian as LE;
use object::read::elf::{ElfFile64, ProgramHeader};

use crate::support::{Run, Sandbox, repository_file};

const SOURCE: &str = r#"#include <funtrace.h>
#include <pthread.h>
__attribute__((noipa)) void thrower() { throw 1; }
__attribute__((noipa)) void *worker(void *) {
    pthread_setname_np(pthread_self(), "w\xff");
    for (int i = 0; i < 100; i++) try { thrower(); } catch (int) {}
    return nullptr;
}
int main() {
    pthread_t thread;
    pthread_create(&thread, nullptr, worker, nullptr);
    pthread_join(thread, nullptr);
    funtrace_pause_and_write_current_snapshot();
    funtrace_pause_and_write_current_snapshot();
}
"#;

fn built(mode: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("app.cpp", SOURCE);
    sandbox.funtrace(&format!("cc --mode {mode} g++ -O2 -g -pthread app.cpp -o app")).succeeds();
    sandbox
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(bytes[..8].try_into().unwrap())
}

/// The chunks that yosefk/funtrace's decoder knows, read without any code of the product's.
fn shared_chunks(mut file: &[u8]) -> Vec<(&str, &[u8])> {
    let shared = "PROCMAPS FUNTRACE CMD LINE THREADID TRACEBUF FTRACETX ENDTRACE";
    let mut chunks = Vec::new();
    while !file.is_empty() {
        let tag = str::from_utf8(&file[..8]).unwrap();
        let (payload, rest) = file[16..].split_at(word(&file[8..]) as usize);
        chunks.push((tag, payload));
        file = rest;
    }
    chunks.retain(|(tag, _)| shared.contains(tag));
    chunks
}

fn check_snapshot(sandbox: &Sandbox, chunks: &[(&str, &[u8])], entry_flags: u64) {
    let all = |wanted| chunks.iter().filter(move |(tag, _)| *tag == wanted).map(|chunk| chunk.1);
    let tags: Vec<&str> =
        chunks.iter().map(|chunk| chunk.0).filter(|&tag| tag != "FTRACETX").collect();
    let thread = "THREADID TRACEBUF";
    assert_eq!(tags.join(" "), format!("PROCMAPS FUNTRACE CMD LINE {thread} {thread} ENDTRACE"));
    assert!(
        all("FTRACETX").count() <= 1 && all("FTRACETX").all(|text| str::from_utf8(text).is_ok())
    );
    assert_eq!(chunks[2].1, b"./app two ?words");
    assert!(all("ENDTRACE").all(<[u8]>::is_empty) && chunks[1].1.len() == 8);
    for id in all("THREADID") {
        assert!(id.len() == 32 && str::from_utf8(&id[16..]).is_ok());
    }

    let hex = |digits: &str| u64::from_str_radix(digits, 16).unwrap();
    let mut code = Vec::new();
    for line in str::from_utf8(chunks[0].1).unwrap().lines() {
        let fields: Vec<&str> = line.split([' ', '-']).collect();
        assert_eq!([fields[2], fields[3], fields[5], fields[6]], ["r", "xp", "0:0", "0"]);
        let (start, end, offset) = (hex(fields[0]), hex(fields[1]), hex(fields[4]));
        code.push(start..end);
        if line.ends_with("/app") {
            let binary = sandbox.read("app");
            let binary = ElfFile64::<LE>::parse(&binary[..]).unwrap();
            assert!(binary.elf_program_headers().iter().any(|load| {
                (load.p_offset(LE), load.p_memsz(LE)) == (offset, end - start)
                    && load.p_vaddr(LE) % 4096 == start % 4096
            }));
        }
    }
    let mut flags = HashSet::new();
    for events in all("TRACEBUF") {
        assert!(events.chunks(16).is_sorted_by_key(|event| word(&event[8..])));
        for event in events.chunks(16).map(word) {
            assert!(code.iter().any(|range| range.contains(&(event << 3 >> 3))), "{event:x}");
            flags.insert(event >> 61);
        }
    }
    assert_eq!(flags, HashSet::from([0, entry_flags, 0b100, 0b110]));
}

#[test]
fn our_files_have_the_form_that_the_original_reads() {
    for (mode, entry_flags) in [("pg", 0), ("finstrument", 0b001)] {
        let sandbox = built(mode);
        for (wrapper, snapshots) in [("", 2), ("funtrace run", 3)] {
            let settings = "FUNTRACE_LOG_BUF_SIZE=12 FUNTRACE_GC_MAX_AGE_MS=100000";
            let script = format!(r#"{settings} {wrapper} ./app two "$(printf '\377')words""#);
            sandbox.shell(&script).succeeds();
            let file = sandbox.read("funtrace.raw");
            let chunks = shared_chunks(&file);
            let written = chunks.split_inclusive(|(tag, _)| *tag == "ENDTRACE");
            assert_eq!(written.clone().count(), snapshots);
            for snapshot in written {
                check_snapshot(&sandbox, snapshot, entry_flags);
            }
        }
    }
}

#[test]
fn a_binary_that_is_rebuilt_or_gone_never_gives_wrong_names() {
    let sandbox = built("pg");
    let record = "export FUNTRACE_GC_MAX_AGE_MS=100000; funtrace run -o run.raw ./app; ./app
         funtrace decode funtrace.raw --format raw -o named.raw";
    sandbox.shell(record).succeeds();
    sandbox.write("app.cpp", SOURCE.replace("thrower", "renamed"));
    for (change, warning) in [
        ("funtrace cc g++ -O2 -g -pthread app.cpp -o app", "app was rebuilt since the trace"),
        ("rm app", "cannot read"),
    ] {
        sandbox.shell(change).succeeds();
        let bare = sandbox.funtrace("decode --format tree funtrace.raw").succeeds();
        assert!(bare.stderr.contains(warning), "{}", bare.stderr);
        assert!(bare.stdout.contains("    app+0x"), "{}", bare.stdout);
        assert!(!bare.stdout.contains("renamed") && !bare.stdout.contains("thrower"));
        for file in ["run.raw", "named.raw"] {
            let named = sandbox.funtrace("decode --format tree").arg(file).succeeds();
            assert_eq!(named.stdout.matches("\n    thrower() (").count(), 100, "{}", named.stdout);
            assert!(named.stdout.contains("app.cpp:3)") && !named.stderr.contains("app"));
        }
    }
}

#[test]
fn a_file_of_version_1_decodes_as_it_always_has() {
    let sandbox = Sandbox::new();
    let traces = repository_file("tests/traces");
    let tree =
        sandbox.funtrace("decode --format tree").arg(format!("{traces}/version1.raw")).succeeds();
    assert_eq!(tree.stdout, std::fs::read_to_string(format!("{traces}/version1.txt")).unwrap());
}

#[test]
fn the_table_of_entry_points_only_grows() {
    let table = include_str!("../../../asm/x86_64/entries.s")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("\\each ")?.split(", ").nth(1));
    let released: Vec<_> = include_str!("../../released/entries.txt").lines().collect();
    assert_eq!(table.take(released.len()).collect::<Vec<_>>(), released);
}

#[test]
fn a_second_writer_leaves_the_file_of_a_run_alone() {
    let sandbox = built("pg");
    let script = "./app; FUNTRACE_RUN= ./app; funtrace run -- ./app";
    let stderr = sandbox.shell(&format!("funtrace run -- sh -c '{script}'")).succeeds().stderr;
    assert!(stderr.contains("another funtrace is writing funtrace.raw"), "{stderr}");
    assert!(stderr.contains("funtrace.raw is in use, so the snapshot goes to"), "{stderr}");
    let captures = |file| funtrace_decoder::Recording::open(file).unwrap().captures();
    let files = std::fs::read_dir(sandbox.dir()).unwrap().map(|entry| entry.unwrap().path());
    let traces: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|end| end == "raw")).collect();
    let mut counts: Vec<_> = traces.iter().map(|path| captures(path)).collect();
    counts.sort();
    assert_eq!(counts, [2, 3, 3]);
}

#[test]
fn a_run_that_records_nothing_keeps_the_older_trace() {
    let sandbox = built("pg");
    sandbox.write("funtrace.raw", "older");
    let stderr =
        sandbox.funtrace("run -- ./app").env("FUNTRACE_LOG_BUF_SIZE", "0").succeeds().stderr;
    assert!(stderr.contains("turns tracing off"), "{stderr}");
    assert_eq!(sandbox.read("funtrace.raw"), b"older");
}
