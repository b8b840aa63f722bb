//! The settings that a traced program takes from its environment or its built-in defaults.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::ops::RangeInclusive;

use crate::buffer::{Append, OutOfMemory};

/// The values of N for which a ring of 2^N bytes is made.
pub const LOG_BUF_SIZES: RangeInclusive<u64> = 5..=40;

pub struct Number {
    pub name: &'static CStr,
    pub default: u64,
    pub max: u64,
}

impl Number {
    pub fn parse(&self, text: &[u8]) -> Option<u64> {
        str::from_utf8(text.trim_ascii()).ok()?.parse().ok().filter(|&value| value <= self.max)
    }
}

const MAX_MILLISECONDS: u64 = 1 << 40;

pub const LOG_BUF_SIZE: Number =
    Number { name: c"FUNTRACE_LOG_BUF_SIZE", default: 20, max: *LOG_BUF_SIZES.end() };
pub const GC_MAX_AGE_MS: Number =
    Number { name: c"FUNTRACE_GC_MAX_AGE_MS", default: 300, max: MAX_MILLISECONDS };
/// Its default follows the maximum age.
pub const GC_PERIOD_MS: Number = Number { name: c"FUNTRACE_GC_PERIOD_MS", ..GC_MAX_AGE_MS };
pub const FTRACE_EVENTS_IN_BUF: Number =
    Number { name: c"FUNTRACE_FTRACE_EVENTS_IN_BUF", default: 20_000, max: 1 << 24 };
/// Set by the tool: how long a process may wait for it to find the followed functions in new code.
pub const FOLLOW_WAIT_MS: Number =
    Number { name: c"FUNTRACE_FOLLOW_WAIT_MS", default: 0, max: 60_000 };

pub const NUMBERS: [Number; 4] = [LOG_BUF_SIZE, GC_MAX_AGE_MS, GC_PERIOD_MS, FTRACE_EVENTS_IN_BUF];

pub const OUTPUT: &CStr = c"FUNTRACE_OUTPUT";
pub const DEFAULT_OUTPUT: &str = "funtrace.raw";
pub const SIGNAL: &CStr = c"FUNTRACE_SIGNAL";
/// Only a built-in default: `clang` when that is where `-finstrument-functions` hooks come from.
pub const HOOKS: &CStr = c"FUNTRACE_HOOKS";

pub const SCHED: &CStr = c"FUNTRACE_SCHED";

/// Where scheduler events come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sched {
    Auto,
    Ftrace,
    Perf,
    Off,
    /// As `Auto`, without the source that is slow to set up. It has no name.
    Quick,
}

impl Sched {
    pub fn parse(text: &[u8]) -> Option<Sched> {
        [
            ("auto", Sched::Auto),
            ("ftrace", Sched::Ftrace),
            ("perf", Sched::Perf),
            ("off", Sched::Off),
        ]
        .into_iter()
        .find(|(name, _)| text.trim_ascii().eq_ignore_ascii_case(name.as_bytes()))
        .map(|(_, choice)| choice)
    }
}

/// The signals that can ask for a snapshot: those that a process may catch and that report no fault.
const SIGNALS: [(&str, i32); 16] = [
    ("HUP", 1),
    ("INT", 2),
    ("QUIT", 3),
    ("TRAP", DEFAULT_SIGNAL),
    ("USR1", 10),
    ("USR2", 12),
    ("ALRM", 14),
    ("TERM", 15),
    ("STKFLT", 16),
    ("URG", 23),
    ("XCPU", 24),
    ("VTALRM", 26),
    ("PROF", 27),
    ("WINCH", 28),
    ("IO", 29),
    ("PWR", 30),
];
pub const DEFAULT_SIGNAL: i32 = 5;
const REAL_TIME_SIGNALS: RangeInclusive<i32> = 34..=64;

/// Reads `TRAP`, `SIGUSR1`, `RTMIN+2` or a number. `none` gives `Some(None)`.
pub fn parse_signal(text: &[u8]) -> Option<Option<i32>> {
    fn after<'a>(prefix: &str, text: &'a str) -> Option<&'a str> {
        let (head, rest) = text.split_at_checked(prefix.len())?;
        head.eq_ignore_ascii_case(prefix).then_some(rest)
    }
    let text = str::from_utf8(text.trim_ascii()).ok()?;
    if text.eq_ignore_ascii_case("none") {
        return Some(None);
    }
    let name = after("SIG", text).unwrap_or(text);
    let relative = |base: &str, number: i32| match after(base, name)? {
        "" => Some(number),
        offset => number.checked_add(offset.parse().ok()?),
    };
    let number = relative("RTMIN", *REAL_TIME_SIGNALS.start())
        .or_else(|| relative("RTMAX", *REAL_TIME_SIGNALS.end()))
        .or_else(|| name.parse().ok());
    let mut known = SIGNALS.into_iter();
    let classic = known.find(|&(known, n)| name.eq_ignore_ascii_case(known) || number == Some(n));
    classic.map(|(_, n)| n).or(number.filter(|n| REAL_TIME_SIGNALS.contains(n))).map(Some)
}

/// Appends the output path of process `pid`: `pattern` with `%p` filled in. Without a `%p`, a
/// descendant of a traced process puts its pid before the extension. It has no file beside a device
/// such as `/dev/stdout`, so it then takes the default name.
pub fn write_output_path(
    path: &mut Vec<u8>,
    pattern: &[u8],
    pid: u64,
    is_descendant: bool,
) -> Result<(), OutOfMemory> {
    let placeholder = |text: &[u8]| text.windows(2).position(|pair| pair == b"%p");
    let mut rest = pattern;
    if is_descendant && placeholder(pattern).is_none() && !pattern.starts_with(b"/dev/null") {
        let is_device = pattern.starts_with(b"/dev/") && !pattern.starts_with(b"/dev/shm/");
        let pattern = if is_device { DEFAULT_OUTPUT.as_bytes() } else { pattern };
        let name = pattern.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1);
        let dot = pattern.iter().rposition(|&byte| byte == b'.').filter(|&dot| dot > name);
        let stem;
        (stem, rest) = pattern.split_at(dot.unwrap_or(pattern.len()));
        path.put(stem)?;
        path.put_text(format_args!(".{pid}"))?;
    }
    while let Some(at) = placeholder(rest) {
        path.put(&rest[..at])?;
        path.put_text(pid)?;
        rest = &rest[at + 2..];
    }
    path.put(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_go_by_name_or_number() {
        for (text, number) in [("TRAP", 5), ("sigusr1", 10), ("12", 12), ("SIGRTMIN+2", 36)] {
            assert_eq!(parse_signal(text.as_bytes()), Some(Some(number)), "{text}");
        }
        assert_eq!(parse_signal(b"none"), Some(None));
        for text in ["KILL", "9", "SEGV", "0", "65", "RTMAX+1", "é"] {
            assert_eq!(parse_signal(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn descendants_get_a_path_of_their_own() {
        for (pattern, is_descendant, expected) in [
            ("funtrace.raw", false, "funtrace.raw"),
            ("funtrace.raw", true, "funtrace.7.raw"),
            ("a.b/trace", true, "a.b/trace.7"),
            ("a/.hidden", true, "a/.hidden.7"),
            ("/dev/null", true, "/dev/null"),
            ("/dev/stdout", true, "funtrace.7.raw"),
            ("/dev/shm/t", true, "/dev/shm/t.7"),
            ("%p/t-%p.raw", true, "7/t-7.raw"),
        ] {
            let mut path = Vec::new();
            write_output_path(&mut path, pattern.as_bytes(), 7, is_descendant).unwrap();
            assert_eq!(path, expected.as_bytes());
        }
    }
}
