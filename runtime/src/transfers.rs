//! Observers of the calls that do not simply return: each logs where control lands.

use core::arch::asm;
use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::event::EventKind;

use crate::hooks::record;
use crate::observers::Call;

unsafe extern "C" {
    fn funtrace_cleanup_landing();
    fn funtrace_fiber_end();
}

fn record_transfer(from_stack: u64, kind: EventKind, address: u64, stack: u64) {
    record(EventKind::Departure, 0, from_stack);
    record(kind, address, stack);
}

/// Shows a throw or the like as a short call. Its real return, if it has one, is not seen.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_exception_call(call: &mut Call) {
    record(EventKind::Enter, call.real as u64, call.entry_stack());
    record(EventKind::Return, call.real as u64, call.entry_stack());
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_begin_catch(call: &mut Call) {
    record(EventKind::Catch, call.return_address, call.caller_stack());
    funtrace_own_on_exception_call(call);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_personality(call: &mut Call) {
    const URC_INSTALL_CONTEXT: c_int = 7;
    if call.make() == URC_INSTALL_CONTEXT && call.helper != 0 {
        // SAFETY: that is the function's type. For the frame being entered, it gives its stack pointer.
        let get_cfa: extern "C" fn(usize) -> u64 = unsafe { transmute(call.helper) };
        record_transfer(call.caller_stack(), EventKind::Unwind, 0, get_cfa(call.arguments[4]));
    }
}

/// The start of glibc's `jmp_buf`.
#[repr(C)]
struct JumpBuffer {
    rbx: u64,
    _other_registers: [u64; 5],
    stack: Scrambled,
    address: Scrambled,
}

/// A pointer that glibc has mixed with a secret.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Scrambled(u64);

impl Scrambled {
    const ROTATION: u32 = 17;

    fn secret() -> u64 {
        let secret;
        // SAFETY: the thread's control block has the secret there.
        unsafe { asm!("mov {}, qword ptr fs:[0x30]", out(reg) secret, options(nostack, readonly)) };
        secret
    }

    fn new(pointer: u64) -> Scrambled {
        Scrambled((pointer ^ Scrambled::secret()).rotate_left(Scrambled::ROTATION))
    }

    fn get(self) -> u64 {
        self.0.rotate_right(Scrambled::ROTATION) ^ Scrambled::secret()
    }
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_longjmp(call: &mut Call) {
    // SAFETY: the argument is a `jmp_buf`.
    let target = unsafe { &*(call.arguments[0] as *const JumpBuffer) };
    record_transfer(call.caller_stack(), EventKind::Jump, target.address.get(), target.stack.get());
}

/// glibc's `__pthread_unwind_buf_t`.
#[repr(C)]
struct CleanupBuffer {
    target: JumpBuffer,
    _links: [u64; 3],
    /// Unused without a shadow stack, which no process that has our hooks gets.
    spare: [u64; 2],
}

/// In C, glibc reaches a `pthread_cleanup_push` handler with a `longjmp` of its own.
#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_register_cancel(call: &mut Call) {
    // SAFETY: the argument is such a buffer, and glibc does not know of it yet.
    let CleanupBuffer { target, spare, .. } = unsafe { &mut *(call.arguments[0] as *mut _) };
    let (address, detour) = (target.address.get(), funtrace_cleanup_landing as *const () as u64);
    // The stack pointer shows that the buffer is laid out as we think.
    if target.stack.get() == call.caller_stack() && address != detour {
        *spare = [address, target.rbx];
        (target.address, target.rbx) = (Scrambled::new(detour), spare.as_ptr() as u64);
    }
}

pub extern "C" fn on_cleanup_landing(address: u64, stack: u64) {
    record_transfer(stack, EventKind::Unwind, address, stack);
}

/// glibc's code that a fiber's function returns to, and that resumes its `uc_link`.
static REAL_FIBER_END: AtomicU64 = AtomicU64::new(0);

fn record_switch(from_stack: u64, context: usize) {
    // SAFETY: the argument is a context.
    let Some(context) = (unsafe { (context as *const libc::ucontext_t).as_ref() }) else { return };
    let register = |number: c_int| context.uc_mcontext.gregs[number as usize] as u64;
    let (stack, link) = (register(libc::REG_RSP), register(libc::REG_RBX));
    record_transfer(from_stack, EventKind::Switch, register(libc::REG_RIP), stack);

    // `makecontext` leaves a return address at the stack pointer, and `uc_link` at the stack's end.
    let end = (context.uc_stack.ss_sp as u64).wrapping_add(context.uc_stack.ss_size as u64);
    if EventKind::starts_fiber(stack) && stack < link && link < end && end - stack < 256 {
        let detour = funtrace_fiber_end as *const () as u64;
        // SAFETY: both words are on the stack that is about to be used.
        unsafe {
            let (link, return_address) = ((link as *const usize).read(), &mut *(stack as *mut u64));
            let real = REAL_FIBER_END.load(Relaxed);
            if link == context.uc_link as usize && (real == 0 || real == *return_address) {
                REAL_FIBER_END.store(core::mem::replace(return_address, detour), Relaxed);
            }
        }
    }
}

/// Returns where to go on.
pub extern "C" fn on_fiber_end(successor: usize, stack: u64) -> u64 {
    record_switch(stack, successor);
    REAL_FIBER_END.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_setcontext(call: &mut Call) {
    record_switch(call.caller_stack(), call.arguments[0]);
}

#[unsafe(no_mangle)]
extern "C" fn funtrace_own_on_swapcontext(call: &mut Call) {
    record_switch(call.caller_stack(), call.arguments[1]);
}
