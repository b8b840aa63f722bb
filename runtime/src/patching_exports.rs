//! The functions that the assembly calls for patching.

use crate::os::stubs::{CulledFunction, Linker};
use crate::patching;

/// Called by `module_start.s`.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_start_for_patching() -> bool {
    patching::start_if_wanted()
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_patch_module(caller: u64, linker: &Linker) {
    patching::patch_module(caller, linker);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn funtrace_own_switch_off(return_address: u64) {
    // SAFETY: a hook passes the address at which it will return to its stub.
    patching::switch_off(&unsafe { CulledFunction::called_from(return_address) });
}
