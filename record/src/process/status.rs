//! What `/proc/PID/status` says about a process or a thread.

use std::fs;

pub struct Status(String);

impl Status {
    /// `id` is that of a process or of any thread.
    pub fn read(id: u32) -> Option<Status> {
        let text = fs::read(format!("/proc/{id}/status")).ok()?;
        Some(Status(String::from_utf8_lossy(&text).into_owned()))
    }

    /// Empty if this kernel has no such field.
    fn field(&self, name: &str) -> &str {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().trim()
    }

    fn last_number(&self, name: &str) -> Option<u32> {
        self.field(name).split_whitespace().next_back()?.parse().ok()
    }

    pub fn name(&self) -> &str {
        self.field("Name")
    }

    pub fn is_asleep(&self) -> bool {
        self.field("State").starts_with('S')
    }

    pub fn is_stopped(&self) -> bool {
        self.field("State").starts_with('T')
    }

    pub fn has_ended(&self) -> bool {
        self.field("State").starts_with(['Z', 'X'])
    }

    /// The pid that the process knows itself by, which differs from ours for it if it is in a container.
    pub fn own_pid(&self) -> Option<u32> {
        self.last_number("NStgid")
    }

    /// The same for the thread's id.
    pub fn own_thread_id(&self) -> Option<u32> {
        self.last_number("NSpid")
    }

    pub fn tracer(&self) -> Option<u32> {
        self.last_number("TracerPid").filter(|&pid| pid != 0)
    }

    /// A bit for each signal that has a handler, from signal 1.
    pub fn handled_signals(&self) -> u64 {
        u64::from_str_radix(self.field("SigCgt"), 16).unwrap_or(u64::MAX)
    }

    pub fn has_seccomp(&self) -> bool {
        self.last_number("Seccomp").is_some_and(|mode| mode != 0)
    }

    /// `None` before Linux 5.9.
    pub fn seccomp_filters(&self) -> Option<u32> {
        self.last_number("Seccomp_filters")
    }

    pub fn has_shadow_stack(&self) -> bool {
        self.field("x86_Thread_features").contains("shstk")
    }
}
