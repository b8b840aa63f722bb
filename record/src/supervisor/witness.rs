//! Telling a signal that was sent to us alone from one that the program has got too.
//!
//! The two look the same to their receiver. So an idle process stands beside the program with all
//! signals blocked, and whatever is pending in it was sent to a whole process group or cgroup. It is
//! `cat`, not a copy of funtrace, which `pkill funtrace` and `pidof funtrace` would find.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

/// A set of signals, as `/proc` shows one.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SignalBits(u64);

impl SignalBits {
    pub fn contains(self, signal: u32) -> bool {
        self.0 >> (signal - 1) & 1 != 0
    }
}

pub struct Witness {
    /// It reads a pipe of ours, so it ends when we do, even if we are killed.
    process: Child,
    is_in_our_group: bool,
}

impl Witness {
    /// Call this with all signals blocked. `None` where there is no `cat`, or no room for a process.
    pub fn start(is_in_our_group: bool) -> Option<Witness> {
        let mut command = Command::new("cat");
        command.env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        if !is_in_our_group {
            command.process_group(0);
        }
        Some(Witness { process: command.spawn().ok()?, is_in_our_group })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// The signals that have reached the program directly since the last call.
    pub fn take_signals(&mut self, is_program_in_our_group: bool) -> SignalBits {
        let is_in_place = self.is_in_our_group == is_program_in_our_group;
        let is_alive = matches!(self.process.try_wait(), Ok(None));
        if is_in_place && is_alive && self.pending() == SignalBits::default() {
            return SignalBits::default();
        }
        // A pending signal cannot be cleared from outside, so a new witness takes over. If none
        // can, signals may come twice, which is better than never.
        let Some(successor) = Witness::start(is_program_in_our_group) else {
            let _ = self.process.kill();
            return SignalBits::default();
        };
        let former = std::mem::replace(self, successor);
        if is_in_place && is_alive { former.pending() } else { SignalBits::default() }
    }

    fn pending(&self) -> SignalBits {
        let path = format!("/proc/{}/status", self.process.id());
        let status = fs::read_to_string(path).unwrap_or_default();
        let set = status.lines().find_map(|line| line.strip_prefix("ShdPnd:"));
        SignalBits(set.and_then(|set| u64::from_str_radix(set.trim(), 16).ok()).unwrap_or(0))
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
