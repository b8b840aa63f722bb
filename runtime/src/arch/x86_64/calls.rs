//! The calls that the runtime observes, and the saved registers that they are given.

use core::arch::asm;
use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::Landing;

unsafe extern "C" {
    fn funtrace_cleanup_landing();
    fn funtrace_fiber_end();
}

/// What `OBSERVE` in `observed.s` lays out on the caller's stack.
#[repr(C)]
struct CallFrame {
    /// `_Unwind_GetCFA` for a personality routine, and 0 if that was not found.
    get_cfa: usize,
    /// Cleared once the call is made, so that the assembly returns `result` instead.
    real: usize,
    arguments: [usize; 6],
    result: usize,
    return_address: u64,
}

/// A call by the program that is on its way to the real function. Only the assembly makes one.
/// If it is dropped, the assembly goes on to the real function.
#[repr(transparent)]
pub struct Call<'a>(&'a mut CallFrame);

impl Call<'_> {
    /// The address of the real function.
    pub fn function(&self) -> u64 {
        self.0.real as u64
    }

    pub fn argument(&self, index: usize) -> usize {
        self.0.arguments[index]
    }

    /// # Safety
    /// The real function must be able to take the value.
    pub unsafe fn set_argument(&mut self, index: usize, value: usize) {
        self.0.arguments[index] = value;
    }

    pub fn return_address(&self) -> u64 {
        self.0.return_address
    }

    /// The stack pointer on entry to the real function.
    pub fn entry_stack(&self) -> u64 {
        &raw const self.0.return_address as u64
    }

    /// The stack pointer before the call.
    pub fn caller_stack(&self) -> u64 {
        self.entry_stack() + size_of::<u64>() as u64
    }

    /// Makes the call now, for an observer that needs its result. Nothing may unwind through it.
    pub fn make(self) -> c_int {
        type Real = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        // SAFETY: the address is set, since this consumes the call. The observed functions take
        // integers, and ignore any beyond their own.
        let real: Real = unsafe { transmute(core::mem::take(&mut self.0.real)) };
        let arguments = self.0.arguments;
        self.0.result = real(
            arguments[0],
            arguments[1],
            arguments[2],
            arguments[3],
            arguments[4],
            arguments[5],
        );
        self.0.result as c_int
    }

    /// Makes the call, and returns the stack pointer of the frame that the unwinder is about to
    /// give control to, if it is.
    ///
    /// # Safety
    /// The call must be to a personality routine.
    pub unsafe fn make_personality(self) -> Option<u64> {
        const URC_INSTALL_CONTEXT: c_int = 7;
        let context = self.argument(4);
        // SAFETY: the assembly has put that function there, or 0.
        let get_cfa: Option<extern "C" fn(usize) -> u64> = unsafe { transmute(self.0.get_cfa) };
        if self.make() == URC_INSTALL_CONTEXT { Some(get_cfa?(context)) } else { None }
    }
}

/// The start of glibc's `jmp_buf`.
#[repr(C)]
struct JumpBuffer {
    rbx: u64,
    _other_registers: [u64; 5],
    stack: Mangled,
    address: Mangled,
}

/// A pointer that glibc has mixed with its secret pointer guard.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Mangled(u64);

impl Mangled {
    const ROTATION: u32 = 17;

    fn guard() -> u64 {
        let guard;
        // SAFETY: the thread's control block has the guard there.
        unsafe { asm!("mov {}, qword ptr fs:[0x30]", out(reg) guard, options(nostack, readonly)) };
        guard
    }

    fn new(pointer: u64) -> Mangled {
        Mangled((pointer ^ Mangled::guard()).rotate_left(Mangled::ROTATION))
    }

    fn get(self) -> u64 {
        self.0.rotate_right(Mangled::ROTATION) ^ Mangled::guard()
    }
}

/// # Safety
/// `buffer` must be the address of a `jmp_buf`.
pub unsafe fn jump_landing(buffer: usize) -> Landing {
    // SAFETY: as the caller promises.
    let target = unsafe { &*(buffer as *const JumpBuffer) };
    Landing { address: target.address.get(), stack: target.stack.get() }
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
    // SAFETY: the argument is such a buffer, and glibc does not know of it yet.
    let CleanupBuffer { target, spare, .. } = unsafe { &mut *(call.argument(0) as *mut _) };
    let address = target.address.get();
    let detour = funtrace_cleanup_landing as *const () as u64;
    // The stack pointer shows that the buffer is laid out as we think.
    if target.stack.get() == call.caller_stack() && address != detour {
        *spare = [address, target.rbx];
        target.address = Mangled::new(detour);
        target.rbx = spare.as_ptr() as u64;
    }
}

fn register(context: &libc::ucontext_t, number: c_int) -> u64 {
    context.uc_mcontext.gregs[number as usize] as u64
}

pub fn context_landing(context: &libc::ucontext_t) -> Landing {
    Landing { address: register(context, libc::REG_RIP), stack: register(context, libc::REG_RSP) }
}

static REAL_FIBER_END: AtomicU64 = AtomicU64::new(0);

/// The code in glibc that a fiber's function returns to, and that resumes its `uc_link`.
pub fn real_fiber_end() -> u64 {
    REAL_FIBER_END.load(Relaxed)
}

/// If the context starts a fiber, makes the fiber's function return through `landings.s`.
///
/// # Safety
/// The thread must be about to switch to the context.
pub unsafe fn detour_fiber_end(context: &libc::ucontext_t) {
    /// `makecontext` leaves `uc_link` at the end of the stack, then any arguments, and then a
    /// return address at the stack pointer. Together they take less than this.
    const MAX_FIRST_FRAME: u64 = 256;
    let stack = register(context, libc::REG_RSP);
    let link = register(context, libc::REG_RBX);
    let end = (context.uc_stack.ss_sp as u64).wrapping_add(context.uc_stack.ss_size as u64);
    let is_new_fiber = funtrace_arch::is_entry_stack(stack)
        && stack < link
        && link < end
        && end - stack < MAX_FIRST_FRAME;
    if !is_new_fiber {
        return;
    }
    // SAFETY: both words are on the stack that is about to be used.
    let (successor, return_address) =
        unsafe { (*(link as *const usize), &mut *(stack as *mut u64)) };
    let real = real_fiber_end();
    if successor == context.uc_link as usize && (real == 0 || real == *return_address) {
        REAL_FIBER_END.store(*return_address, Relaxed);
        *return_address = funtrace_fiber_end as *const () as u64;
    }
}
