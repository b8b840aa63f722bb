//! The controlling terminal, which a program that is killed has no chance to put back in order.

use std::fs::File;

use rustix::process::{getpgrp, test_kill_process_group};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr, tcsetpgrp};

pub struct SavedTerminal {
    device: File,
    modes: Termios,
}

impl SavedTerminal {
    /// `None` unless we are in the foreground of a terminal.
    pub fn save() -> Option<SavedTerminal> {
        let device = File::open("/dev/tty").ok()?;
        // In a container, our group's leader may be outside. The group then has no number.
        if nix::unistd::getpgrp().as_raw() == 0 || tcgetpgrp(&device) != Ok(getpgrp()) {
            return None;
        }
        let modes = tcgetattr(&device).ok()?;
        Some(SavedTerminal { device, modes })
    }

    /// Takes the foreground back and restores the modes, unless another living group has it.
    pub fn restore(&self) {
        let Ok(foreground) = tcgetpgrp(&self.device) else { return };
        if foreground == getpgrp() || test_kill_process_group(foreground).is_err() {
            let _ = tcsetpgrp(&self.device, getpgrp());
            let _ = tcsetattr(&self.device, OptionalActions::Now, &self.modes);
        }
    }
}
