//! The part of funtrace that runs inside a traced program.
//!
//! It can be entered from any instruction of the program: from inside `malloc`, from a signal
//! handler, or after a fork. So after start-up it makes system calls itself, takes memory from
//! `mmap`, and blocks signals while it works. It never touches `errno`.
//!
//! Any system call may fail, because `asm/x86_64/gate.s` holds back those that a seccomp filter
//! forbids. A new kind of call needs a line in `seccomp/src/trials.rs`.
//!
//! The modules are in layers, and each uses only those that are listed before it.
#![no_std]
#![deny(unsafe_code)]

extern crate alloc;

// The state that the hooks read.
mod hook_state;

// The CPU, as safe functions and types.
#[allow(unsafe_code)]
mod arch;

// The kernel, glibc and the loader, as safe functions and types.
#[allow(unsafe_code)]
mod os;

// Messages.
mod warn;

// Time, and the connection to `funtrace run`.
mod clock;
mod supervisor;

// The settings.
mod settings;

// What is fixed at start-up.
mod runtime;

// The registry and the output file.
mod output;
mod registry;

// The memory of the rings.
#[allow(unsafe_code)]
mod ring_table;

// The memory of snapshots.
mod held_snapshot;
mod raw_snapshot;

// What runs now and then: freeing old rings, and collecting scheduler events.
mod collector;
mod sched_helper;

// All the state of one process.
mod process;

// What happens to a process.
mod snapshot;
mod thread;

// What starts those things.
mod api;
mod notes;
mod showing;
mod signal;
mod transfers;
mod unloading;

// What follows the program's own calls to glibc.
mod following;
mod observers;
mod sandbox;

// The beginning and the end of the program.
mod startup;

// Giving hooks to code that was built without them.
mod patching;
#[allow(unsafe_code)]
mod unwinder;

// The functions that the assembly calls.
#[allow(unsafe_code)]
mod exports;
#[allow(unsafe_code)]
mod following_exports;
#[allow(unsafe_code)]
mod note_exports;
#[allow(unsafe_code)]
mod patching_exports;
#[allow(unsafe_code)]
mod syscall_exports;

// Only `toolchain/build.rs` builds with this strategy. Elsewhere the crate is checked beside `std`.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(info: &core::panic::PanicInfo) -> ! {
    warn::warn(info);
    os::glibc::abort()
}
