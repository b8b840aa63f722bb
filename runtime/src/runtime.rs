//! What is fixed at start-up. A forked child shares it.

use rustix_futex_sync::OnceLock;

use crate::clock::Clock;
use crate::hook_state::{self, Mode};
use crate::os::glibc::ExitKey;
use crate::settings::Settings;

pub struct Runtime {
    pub settings: Settings,
    pub clock: Clock,
    /// The process that started it, as opposed to that one's forked children.
    pub first_pid: u64,
    pub exit_key: ExitKey,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();

impl Runtime {
    /// `None` before start-up, and in a copy of the runtime that is not the active one.
    pub fn get() -> Option<&'static Runtime> {
        RUNTIME.get()
    }

    pub fn publish(self) -> &'static Runtime {
        RUNTIME.get_or_init(|| self)
    }

    pub fn set_recording(&self, on: bool) {
        let on = on && self.settings.log_buf_size != 0;
        hook_state::set_mode(if on { Mode::Recording } else { Mode::Off });
    }
}
