//! The program to run, and the environment that connects it to us.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::{self, Path};
use std::process::Command;

use funtrace_format::settings::OUTPUT;
use funtrace_format::supervisor::VARIABLE;

use super::inherited;
use super::mode::Mode;
use super::socket::Socket;
use crate::environment::{read_variable, variable_name};
use crate::stubs::Patching;

pub struct Launch<'a> {
    pub program: &'a OsStr,
    pub arguments: &'a [OsString],
    /// Where processes write the snapshots that we do not keep, if not where the environment says.
    pub output: Option<&'a Path>,
    /// The path of `libfuntrace.so`, unless the program could not load it.
    pub runtime_library: Option<&'a Path>,
    /// What gives hooks to plain modules, if they are to have any.
    pub patching: Option<Patching>,
    /// Whether to go on recording the traced processes that a successful program leaves running.
    pub follows_daemons: bool,
}

impl Launch<'_> {
    pub(super) fn command(&self, socket: &Socket, mode: &dyn Mode) -> Command {
        let mut command = Command::new(self.program);
        command.args(self.arguments);
        inherited::pass_on_closed_descriptors(&mut command);
        command.env(variable_name(VARIABLE), socket.address());
        for (name, value) in mode.default_settings() {
            if read_variable(name).is_empty() {
                command.env(variable_name(name), value.to_string());
            }
        }
        // This is for programs that were linked without the runtime. In others it does nothing.
        if let Some(library) = self.runtime_library {
            append_to_list(&mut command, "LD_PRELOAD", library.as_os_str());
            // AddressSanitizer otherwise refuses to start after a preloaded library.
            append_to_list(&mut command, "ASAN_OPTIONS", "verify_asan_link_order=0".as_ref());
        }
        // Descendants that outlive us write their own files.
        if let Some(output) = self.output
            && let Ok(output) = path::absolute(output)
        {
            command.env(variable_name(OUTPUT), output);
        }
        command
    }
}

/// Adds `item` to a variable whose items are separated by colons.
fn append_to_list(command: &mut Command, variable: &str, item: &OsStr) {
    let mut list = env::var_os(variable).unwrap_or_default();
    if !list.is_empty() {
        list.push(":");
    }
    list.push(item);
    command.env(variable, list);
}
