//! What this machine and this environment allow.

use std::arch::x86_64::__cpuid;
use std::os::unix::fs::FileExt;
use std::{env, fs};

use funtrace_format::settings::{self, LOG_BUF_SIZE, LOG_BUF_SIZES, Sched};
use funtrace_sched::{Scope, Source};
use rustix::io::Errno;

use super::{Finding, Section};
use funtrace_record::process;

pub fn machine() -> Section {
    let mut findings = vec![tsc(), perf(), ftrace(), patching()];
    findings.extend(bad_settings());
    Section { title: "This machine".into(), findings }
}

fn kernel_setting(path: &str) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

fn tsc() -> Finding {
    const POWER_MANAGEMENT_LEAF: u32 = 0x8000_0007;
    const INVARIANT_TSC: u32 = 1 << 8;
    let sources =
        kernel_setting("/sys/devices/system/clocksource/clocksource0/available_clocksource");
    if __cpuid(POWER_MANAGEMENT_LEAF).edx & INVARIANT_TSC == 0 {
        let what = "the TSC is not invariant, so times may be off. A virtual machine must offer it";
        Finding::problem(what, "qemu-system-x86_64 -cpu host,+invtsc")
    } else if sources.is_some_and(|sources| !sources.contains("tsc")) {
        let what = "the kernel distrusts the TSC, so times on different CPUs may not agree";
        Finding::problem(what, "sudo dmesg | grep -i tsc")
    } else {
        Finding::good("the TSC is invariant")
    }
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

/// Tried on our own code, by writing a byte over itself.
fn patching() -> Finding {
    let (address, mut byte) = (patching as *const () as u64, [0]);
    let memory = fs::File::options().read(true).write(true).open("/proc/self/mem");
    let written = memory.and_then(|memory| {
        memory.read_exact_at(&mut byte, address)?;
        memory.write_all_at(&byte, address)
    });
    let is_root = rustix::process::geteuid().is_root();
    let scope = kernel_setting("/proc/sys/kernel/yama/ptrace_scope");
    let (cull_a_copy, allow) =
        ("funtrace cull PROGRAM --trace funtrace.raw", "sudo sysctl kernel.yama.ptrace_scope=0");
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

fn bad_settings() -> impl Iterator<Item = Finding> {
    let check = |name: &std::ffi::CStr, fault: &dyn Fn(&[u8]) -> Option<&'static str>| {
        let name = name.to_string_lossy();
        let value = env::var_os(&*name).filter(|value| !value.is_empty())?;
        let what = format!("{name}={} {}", value.display(), fault(value.as_encoded_bytes())?);
        Some(Finding::problem(what, format!("unset {name}")))
    };
    let invalid = |is_valid: bool| (!is_valid).then_some("is not a valid value");
    let numbers = settings::NUMBERS
        .map(|number| check(number.name, &|text| invalid(number.parse(text).is_some())));
    let others = [
        check(LOG_BUF_SIZE.name, &|text| {
            (!LOG_BUF_SIZES.contains(&LOG_BUF_SIZE.parse(text)?)).then_some("turns tracing off")
        }),
        check(settings::SIGNAL, &|text| invalid(settings::parse_signal(text).is_some())),
        check(settings::SCHED, &|text| invalid(Sched::parse(text).is_some())),
    ];
    numbers.into_iter().chain(others).flatten()
}
