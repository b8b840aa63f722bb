//! What is fixed at start-up. A forked child shares it.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, fence};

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
    /// The address at which the executable was started.
    pub entry_point: u64,
    pub exit_key: ExitKey,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// What the program last asked for.
static IS_ENABLED: AtomicBool = AtomicBool::new(false);
/// A thread has asked for a ring. Until then the hooks can stay off if threads get none by default.
static HAS_OPTED_IN: AtomicBool = AtomicBool::new(false);

impl Runtime {
    /// `None` before start-up, and in a copy of the runtime that is not the active one.
    pub fn get() -> Option<&'static Runtime> {
        RUNTIME.get()
    }

    pub fn publish(self) -> &'static Runtime {
        RUNTIME.get_or_init(|| self)
    }

    pub fn set_recording(&self, on: bool) {
        IS_ENABLED.store(on, SeqCst);
        self.update_mode();
    }

    /// Has a thread recorded that was given a ring at its own request.
    pub fn opt_in(&self) {
        HAS_OPTED_IN.store(true, SeqCst);
        self.update_mode();
    }

    fn should_record(&self) -> bool {
        IS_ENABLED.load(SeqCst) && (self.settings.log_buf_size != 0 || HAS_OPTED_IN.load(SeqCst))
    }

    /// Another thread may change its mind meanwhile, and must not be overruled.
    fn update_mode(&self) {
        loop {
            let on = self.should_record();
            hook_state::set_mode(if on { Mode::Recording } else { Mode::Off });
            fence(SeqCst);
            if on == self.should_record() {
                return;
            }
        }
    }
}
