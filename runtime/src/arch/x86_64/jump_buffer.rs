//! glibc's `jmp_buf`, in which the pointers are scrambled with a secret.

use core::arch::asm;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use crate::arch::{Call, Landing};

unsafe extern "C" {
    fn funtrace_cleanup_landing();
}

/// The start of glibc's `jmp_buf`.
#[derive(Default)]
#[repr(C)]
struct JumpBuffer {
    rbx: u64,
    _other_registers: [u64; 5],
    stack: Mangled,
    address: Mangled,
}

#[derive(Clone, Copy, Default)]
#[repr(transparent)]
struct Mangled(u64);

/// glibc mangles a pointer by an exclusive or with the process's guard, and then a rotation.
#[derive(Clone, Copy)]
struct Mangling {
    guard: u64,
    rotation: u32,
}

impl Mangling {
    /// `None` if this glibc mangles in some other way.
    fn get() -> Option<Mangling> {
        // Every thread finds the same values, so a signal handler need not wait for another.
        static GUARD: AtomicU64 = AtomicU64::new(0);
        static ROTATION: AtomicU32 = AtomicU32::new(u32::MAX);
        if ROTATION.load(Acquire) == u32::MAX {
            let found = Mangling::find()?;
            GUARD.store(found.guard, Relaxed);
            ROTATION.store(found.rotation, Release);
        }
        Some(Mangling { guard: GUARD.load(Relaxed), rotation: ROTATION.load(Relaxed) })
    }

    /// Where glibc keeps the guard differs between its versions. So this works it out from a
    /// `setjmp` whose stack pointer is known, and checks it against that call's address.
    fn find() -> Option<Mangling> {
        /// `_setjmp` also writes what follows the registers.
        #[derive(Default)]
        #[repr(C)]
        struct WholeBuffer(JumpBuffer, [u64; 17]);

        let mut buffer = WholeBuffer::default();
        let stack: u64;
        let address: u64;
        // SAFETY: the buffer is as large as a `jmp_buf`, and nothing ever jumps to it.
        unsafe {
            asm!(
                "call qword ptr [rip + _setjmp@GOTPCREL]",
                "2: lea rax, [rip + 2b]",
                "mov rdx, rsp",
                in("rdi") &raw mut buffer, out("rax") address, out("rdx") stack, clobber_abi("C"),
            );
        }
        let saved = buffer.0;
        (0..u64::BITS)
            .map(|rotation| Mangling {
                guard: saved.stack.0.rotate_right(rotation) ^ stack,
                rotation,
            })
            .find(|mangling| mangling.demangle(saved.address) == address)
    }

    fn mangle(self, pointer: u64) -> Mangled {
        Mangled((pointer ^ self.guard).rotate_left(self.rotation))
    }

    fn demangle(self, pointer: Mangled) -> u64 {
        pointer.0.rotate_right(self.rotation) ^ self.guard
    }
}

/// # Safety
/// `buffer` must be the address of a `jmp_buf`.
pub unsafe fn jump_landing(buffer: usize) -> Option<Landing> {
    let mangling = Mangling::get()?;
    // SAFETY: as the caller promises.
    let target = unsafe { &*(buffer as *const JumpBuffer) };
    Some(Landing {
        address: mangling.demangle(target.address),
        stack: mangling.demangle(target.stack),
    })
}

/// glibc's `__pthread_unwind_buf_t`.
#[repr(C)]
struct CleanupBuffer {
    target: JumpBuffer,
    _links: [u64; 3],
    /// Unused without a shadow stack, which no process that has our hooks gets.
    spare: [u64; 2],
}

/// In C, glibc reaches a `pthread_cleanup_push` handler with a `longjmp` of its own, which we
/// cannot observe. This sends that jump through `landings.s`.
///
/// # Safety
/// The call must be to `__pthread_register_cancel`.
pub unsafe fn detour_cleanup_handler(call: &Call) {
    let Some(mangling) = Mangling::get() else { return };
    // SAFETY: the argument is such a buffer, and glibc does not know of it yet.
    let CleanupBuffer { target, spare, .. } = unsafe { &mut *(call.argument(0) as *mut _) };
    let address = mangling.demangle(target.address);
    let detour = funtrace_cleanup_landing as *const () as u64;
    // The stack pointer shows that the buffer is laid out as we think.
    if mangling.demangle(target.stack) == call.caller_stack() && address != detour {
        *spare = [address, target.rbx];
        target.address = mangling.mangle(detour);
        target.rbx = spare.as_ptr() as u64;
    }
}
