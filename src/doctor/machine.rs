//! What this machine and this environment allow.

use std::ffi::CStr;
use std::os::unix::fs::FileExt;
use std::{env, fs};

use funtrace_format::settings::{self, LOG_BUF_SIZE, LOG_BUF_SIZES, Sched};
use funtrace_record::process;
use funtrace_sched::{Scope, Source};
use rustix::io::Errno;

use super::{Finding, Section, cpu};

pub fn machine() -> Section {
    let mut findings = vec![clock(), perf(), ftrace(), patching()];
    findings.extend(bad_settings());
    Section { title: "This machine".into(), findings }
}

fn kernel_setting(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn clock() -> Finding {
    let sources =
        kernel_setting("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    cpu::clock(sources.as_deref())
}

fn try_source(choice: Sched) -> Result<(), Errno> {
    Source::open(choice, Scope::Children, process::clock_pair).map(drop)
}

fn perf() -> Finding {
    match try_source(Sched::Perf) {
        Ok(()) => Finding::good("perf events work: traces show when threads ran"),
        Err(error) => Finding::note(
            format!("no thread states from perf: {}", funtrace_sched::explain(Sched::Perf, error)),
            "sudo sysctl kernel.perf_event_paranoid=2",
        ),
    }
}

fn ftrace() -> Finding {
    let Err(error) = try_source(Sched::Ftrace) else {
        return Finding::good("ftrace works: `funtrace run` also shows who woke each thread");
    };
    let command = match error {
        Errno::NOENT => "sudo mount -t tracefs nodev /sys/kernel/tracing",
        Errno::SRCH => "docker run --pid=host --privileged IMAGE",
        _ => "sudo funtrace run -- PROGRAM",
    };
    let cause = funtrace_sched::explain(Sched::Ftrace, error);
    Finding::note(format!("no wake-ups from ftrace: {cause}"), command)
}

/// Tests whether code can be patched, by writing a byte of our own code over itself.
fn patching() -> Finding {
    let address = patching as *const () as u64;
    let mut byte = [0];
    let memory = fs::File::options().read(true).write(true).open("/proc/self/mem");
    let written = memory.and_then(|memory| {
        memory.read_exact_at(&mut byte, address)?;
        memory.write_all_at(&byte, address)
    });
    let is_root = rustix::process::geteuid().is_root();
    let scope = kernel_setting("/proc/sys/kernel/yama/ptrace_scope");
    let cull_a_copy = "funtrace cull PROGRAM --trace funtrace.raw";
    let allow = "sudo sysctl kernel.yama.ptrace_scope=0";
    match (written, scope.as_deref()) {
        (Err(_), _) | (_, Some("3")) => Finding::note(
            "patching does not work: the kernel protects running code, so cull a copy instead",
            cull_a_copy,
        ),
        (_, Some("2")) if !is_root => {
            Finding::note("patching and `snapshot PID` work only for root", allow)
        }
        (_, Some("1")) if !is_root => Finding::note(
            "patching works under `funtrace run`, but `cull PID` and `snapshot PID` need root",
            allow,
        ),
        _ => Finding::good("patching works: functions can be culled while a program runs"),
    }
}

/// The problems with funtrace's variables in our environment.
fn bad_settings() -> Vec<Finding> {
    const INVALID: &str = "is not a valid value";
    let mut problems = Vec::new();
    for number in settings::NUMBERS {
        problems.extend(check_variable(number.name, INVALID, |text| number.parse(text).is_some()));
    }
    problems.extend(check_variable(LOG_BUF_SIZE.name, "turns tracing off", |text| {
        LOG_BUF_SIZE.parse(text).is_none_or(|size| LOG_BUF_SIZES.contains(&size))
    }));
    problems.extend(check_variable(settings::SIGNAL, INVALID, |text| {
        settings::parse_signal(text).is_some()
    }));
    problems.extend(check_variable(settings::SCHED, INVALID, |text| Sched::parse(text).is_some()));
    problems
}

fn check_variable(
    name: &CStr,
    complaint: &str,
    is_good: impl Fn(&[u8]) -> bool,
) -> Option<Finding> {
    let name = name.to_string_lossy();
    let value = env::var_os(&*name)?;
    if value.is_empty() || is_good(value.as_encoded_bytes()) {
        return None;
    }
    let what = format!("{name}={} {complaint}", value.display());
    Some(Finding::problem(what, format!("unset {name}")))
}
