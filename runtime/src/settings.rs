//! The settings of this process, read once at start-up.

use alloc::vec::Vec;
use core::ffi::CStr;

use funtrace_format::buffer::{Append, Lossy, padded};
use funtrace_format::link::{DEFAULTS_BYTES, NOTE_DEFAULTS};
use funtrace_format::settings::{self as names, Number, Sched};

use crate::hook_state;
use crate::os::glibc::variable;
use crate::os::{loader, syscalls};
use crate::supervisor::Supervisor;
use crate::warn::warn;

pub struct Settings {
    pub log_buf_size: u64,
    pub gc_max_age_ms: u64,
    pub gc_period_ms: u64,
    pub follow_wait_ms: u64,
    pub sched: Sched,
    pub sched_events: u64,
    pub signal: Option<i32>,
    pub gcc_hooks: bool,
    pub output_pattern: Vec<u8>,
    pub start_directory: Option<Vec<u8>>,
    pub supervisor: Option<Supervisor>,
}

impl Settings {
    pub fn read() -> Settings {
        let built_in = loader::read_note(NOTE_DEFAULTS, padded).unwrap_or([0; DEFAULTS_BYTES]);
        let source = Source { built_in };
        let gc_max_age_ms = source.number(names::GC_MAX_AGE_MS);
        let signal = source.value(names::SIGNAL, Some(names::DEFAULT_SIGNAL), names::parse_signal);
        let mut output_pattern = variable(names::OUTPUT).unwrap_or_default();
        if output_pattern.is_empty() {
            let _ = output_pattern.put(names::DEFAULT_OUTPUT);
        }
        Settings {
            log_buf_size: source.number(names::LOG_BUF_SIZE),
            gc_max_age_ms,
            gc_period_ms: source.number(Number { default: gc_max_age_ms, ..names::GC_PERIOD_MS }),
            follow_wait_ms: source.number(names::FOLLOW_WAIT_MS),
            sched: source.value(names::SCHED, Sched::Auto, Sched::parse),
            sched_events: source.number(names::FTRACE_EVENTS_IN_BUF),
            signal,
            gcc_hooks: source.built_in(names::HOOKS) != Some(b"clang"),
            output_pattern,
            start_directory: syscalls::current_directory(),
            supervisor: if hook_state::is_visitor() { None } else { Supervisor::find() },
        }
    }
}

/// The environment, and then the settings that are built into the program.
struct Source {
    built_in: [u8; DEFAULTS_BYTES],
}

impl Source {
    fn built_in(&self, name: &CStr) -> Option<&[u8]> {
        let mut pairs = self.built_in.split(|&byte| byte == 0);
        pairs.find_map(|pair| pair.strip_prefix(name.to_bytes())?.strip_prefix(b"="))
    }

    fn value<T>(&self, name: &CStr, default: T, parse: impl Fn(&[u8]) -> Option<T>) -> T {
        let from_environment = variable(name).and_then(|text| {
            let value = parse(&text);
            if value.is_none() {
                let name = Lossy(name.to_bytes());
                let text = text.escape_ascii();
                warn(format_args!("{name}={text} is not a valid value; using the default"));
            }
            value
        });
        from_environment.or_else(|| parse(self.built_in(name)?)).unwrap_or(default)
    }

    fn number(&self, setting: Number) -> u64 {
        self.value(setting.name, setting.default, |text| setting.parse(text))
    }
}
