//! Seeing where an exception lands in a module that has a personality routine of its own, as Rust
//! and a static C++ library do. Every such routine tells the unwinder by calling `_Unwind_SetIP`.
//!
//! An interposer could not tell which unwinder a plugin was meant to get. So we change a module's
//! pointer to that function, and only if it leads to the unwinder that the whole process shares.

use core::mem::transmute;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Release};

use funtrace_format::event::EventKind;
use funtrace_format::patch_orders::Order;
use funtrace_format::patched::listings;

use crate::arch::Landing;
use crate::os::code;
use crate::os::stubs::Linker;
use crate::transfers::record_transfer;

static SET_IP: AtomicUsize = AtomicUsize::new(0);
static GET_CFA: AtomicUsize = AtomicUsize::new(0);

/// Looks the unwinder up, which may call `malloc`.
pub fn find(linker: &Linker) {
    if SET_IP.load(Acquire) == 0
        && let Some(get_cfa) = linker.global_symbol(c"_Unwind_GetCFA")
        && let Some(set_ip) = linker.global_symbol(c"_Unwind_SetIP")
    {
        GET_CFA.store(get_cfa, Release);
        SET_IP.store(set_ip, Release);
    }
}

/// Has the module of an order tell us of its landings.
pub fn observe(order: &Order) {
    let (Some(pointer), Some(listing)) = (order.set_ip_pointer, listings(order.listing).next())
    else {
        return;
    };
    let set_ip = SET_IP.load(Acquire);
    // SAFETY: the supervisor has found the pointer in a module that stays loaded while constructors
    // run. The replacement goes on to the same function.
    unsafe {
        let target = (pointer as *const usize).read();
        let is_unbound = listing.module.contains(target as u64);
        if set_ip != 0 && (target == set_ip || is_unbound) {
            let replacement = (observed_set_ip as *const () as usize).to_ne_bytes();
            // The page may be read-only by now.
            let _ = code::write_through_kernel([(pointer, replacement)].into_iter());
        }
    }
}

extern "C" fn observed_set_ip(context: usize, address: usize) {
    // SAFETY: `find` has stored these two functions.
    let (get_cfa, set_ip) = unsafe {
        (
            transmute::<usize, extern "C" fn(usize) -> u64>(GET_CFA.load(Acquire)),
            transmute::<usize, extern "C" fn(usize, usize)>(SET_IP.load(Acquire)),
        )
    };
    let landing = Landing { address: 0, stack: get_cfa(context) };
    record_transfer(&raw const context as u64, EventKind::Unwind, landing);
    set_ip(context, address);
}
