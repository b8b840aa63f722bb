//! The entry point for libFuzzer. `FUZZ_READER` names the reader to fuzz, and `FUZZ_STAGE=read`
//! leaves out the checks of reports and other views.

#![no_main]

use std::env;
use std::sync::LazyLock;

use funtrace_analysis::load::Format;
use funtrace_fuzz::{check_binary, check_input, check_reading, check_storage, check_summary};
use libfuzzer_sys::{Corpus, fuzz_target};

struct Target {
    accepts: fn(&[u8]) -> bool,
    check: fn(&[u8]),
}

static TARGET: LazyLock<Target> = LazyLock::new(|| {
    // Coverage is repeatable only if all the work is done on this thread.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    let only_reads = env::var("FUZZ_STAGE").is_ok_and(|stage| stage == "read");
    let input =
        |accepts| Target { accepts, check: if only_reads { check_reading } else { check_input } };
    match &*env::var("FUZZ_READER").expect("FUZZ_READER names a reader") {
        "funtrace" => input(|bytes| Format::of(bytes) == Some(Format::Recording)),
        "chrome" => input(|bytes| Format::of(bytes) == Some(Format::Chrome)),
        "collapsed" => input(|bytes| Format::of(bytes) == Some(Format::Collapsed)),
        "callgrind" => input(|bytes| Format::of(bytes) == Some(Format::Callgrind)),
        "perf" => input(|bytes| Format::of(bytes) == Some(Format::Perf)),
        "csv" => input(|bytes| matches!(Format::of(bytes), Some(Format::Csv { .. }))),
        "runs" => input(|bytes| Format::of(bytes) == Some(Format::Runs)),
        "summary" => Target { accepts: |bytes| bytes.starts_with(b"{"), check: check_summary },
        "storage" => Target { accepts: |_| true, check: check_storage },
        "elf" => Target { accepts: |bytes| bytes.starts_with(b"\x7fELF"), check: check_binary },
        other => panic!("there is no reader `{other}`"),
    }
});

fuzz_target!(|bytes: &[u8]| -> Corpus {
    if !(TARGET.accepts)(bytes) {
        return Corpus::Reject;
    }
    (TARGET.check)(bytes);
    Corpus::Keep
});
