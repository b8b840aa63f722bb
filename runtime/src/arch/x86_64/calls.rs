//! The calls that the runtime observes, and the saved registers that they are given.

use core::ffi::c_int;
use core::mem::transmute;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use crate::arch::Landing;

unsafe extern "C" {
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

    /// Makes the call now, for an observer that needs its result. A cancellation may unwind through
    /// it, which runs no destructors of ours, so hold no lock and no borrowed ring meanwhile.
    pub fn make(mut self) -> c_int {
        self.call_real() as c_int
    }

    /// Makes the call, but gives the program another result.
    pub fn make_and_answer(mut self, result: usize) {
        self.call_real();
        self.answer(result);
    }

    /// Gives the program a result without making the call.
    pub fn answer(self, result: usize) {
        self.0.real = 0;
        self.0.result = result;
    }

    fn call_real(&mut self) -> usize {
        type Real = extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
        // SAFETY: the address is set, since the callers consume the call. The observed functions take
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
        self.0.result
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

/// What a hook and `funtrace_follow` have saved of the traced function's registers.
#[repr(C)]
pub struct HookRegisters {
    rbx: u64,
    r12_to_r15: [u64; 4],
    rbp: u64,
    _r11_r10: [u64; 2],
    r9: u64,
    r8: u64,
    _return_address: u64,
    rdi: u64,
    rsi: u64,
    rcx: u64,
    rdx: u64,
    rax: u64,
}

impl HookRegisters {
    /// The arguments come first, then the result, and then the registers that calls preserve.
    pub fn get(&self, position: u8) -> Option<u64> {
        let HookRegisters { rdi, rsi, rdx, rcx, r8, r9, rax, rbx, rbp, r12_to_r15, .. } = *self;
        let mut all = [rdi, rsi, rdx, rcx, r8, r9, rax, rbx, rbp].into_iter().chain(r12_to_r15);
        all.nth(position.into())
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
