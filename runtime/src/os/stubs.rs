//! The shared objects that hold the stubs of patched modules, and the jumps that lead to them.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::slice;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Relaxed;

use funtrace_format::patch::{Descriptor, STATE_OFF, STATE_OFFSET, Store};
use funtrace_format::patch_orders::Order;
use rustix::io::Result;
use rustix::mm::{self, Advice};

use super::{code, loader};
use crate::arch;

/// The dynamic linker's functions, from `module_start.s`.
#[repr(C)]
pub struct Linker {
    dlopen: unsafe extern "C" fn(*const c_char, c_int) -> *const LinkMap,
    dlsym: unsafe extern "C" fn(*mut c_void, *const c_char) -> usize,
    dlerror: unsafe extern "C" fn() -> *const c_char,
}

/// The start of what a handle points to.
#[repr(C)]
struct LinkMap {
    bias: u64,
}

impl Linker {
    /// Returns whether the object is now at the addresses for which it was made. It stays for good.
    pub fn load_stubs(&self, order: &Order) -> bool {
        // SAFETY: the object runs nothing when it is loaded, and constructors may call `dlopen`.
        let open = || unsafe { (self.dlopen)(order.object.as_ptr(), libc::RTLD_NOW).as_ref() };
        self.hiding_errors(open).is_some_and(|module| module.bias == 0)
    }

    pub fn global_symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the name is a string.
        let find = || unsafe { (self.dlsym)(libc::RTLD_DEFAULT, name.as_ptr()) };
        self.hiding_errors(|| Some(find()).filter(|&address| address != 0))
    }

    /// The program must not see our errors.
    fn hiding_errors<T>(&self, call: impl FnOnce() -> Option<T>) -> Option<T> {
        // SAFETY: both kinds of error are the thread's own.
        unsafe {
            let errno = libc::__errno_location().read();
            let result = call();
            if result.is_none() {
                (self.dlerror)();
            }
            libc::__errno_location().write(errno);
            result
        }
    }
}

/// Whether all the code that the order changes is as the supervisor found it in the file. It is not
/// if a debugger has put a breakpoint there, or if it has been patched before.
pub fn is_unchanged(order: &Order) -> bool {
    let mut code = 0..0;
    order.changes().all(|change| {
        if !code.contains(&change.address) {
            code = loader::code_around(change.address).unwrap_or_default();
        }
        let original = change.original();
        change.address + original.len() as u64 <= code.end
            // SAFETY: the bytes lie in a module, which the linker keeps while constructors run.
            && unsafe { slice::from_raw_parts(change.address as *const u8, original.len()) }
                == original
    })
}

/// Makes the changes of an order whose stubs are loaded, and whose code [`is_unchanged`].
pub fn switch_on(order: &Order) -> Result<()> {
    // An earlier load of the same module may have left some of the stubs culled.
    let (start, size) = (order.object_start as *mut c_void, order.object_size as usize);
    // SAFETY: the pages go back to what the object's file has, and nothing is using them.
    let _ = unsafe { mm::madvise(start, size, Advice::LinuxDontNeed) };
    let addresses = order.changes().map(|change| change.address);
    let mut next = addresses.clone().min();
    while let Some(code) = next.and_then(loader::code_around) {
        let changes = order.changes().filter(|change| code.contains(&change.address));
        // SAFETY: the supervisor gives orders only for code that has not run yet.
        unsafe { code::write(&code, changes.map(|change| (change.address, change))) }?;
        next = addresses.clone().filter(|&address| address >= code.end).min();
    }
    Ok(())
}

/// A patched function that the tool has marked as culled.
pub struct CulledFunction(*const Descriptor);

impl CulledFunction {
    pub fn of(hook: &arch::HookFrame) -> CulledFunction {
        CulledFunction(hook.descriptor())
    }

    /// Puts its own instructions back. Where the kernel forbids writable code, its stubs stay and
    /// their hooks return at once. The caller must hold the lock on writing code.
    pub fn switch_off(&self) {
        // SAFETY: the descriptor and its stores stay for good, and each store is in code that the
        // caller's thread keeps loaded. Only the state changes, and it is accessed atomically.
        unsafe {
            let first = self.0.byte_offset((*self.0).stores as isize).cast::<Store>();
            for store in slice::from_raw_parts(first, (*self.0).store_count as usize) {
                let address = (&raw const *store as u64).wrapping_add_signed(store.target.into());
                let bytes = &store.bytes[..store.length.into()];
                let write = || arch::store_in_code(address, bytes);
                if code::while_writable(&(address..address + bytes.len() as u64), write).is_err() {
                    break;
                }
            }
            let state = self.0.cast::<u8>().add(STATE_OFFSET as usize);
            AtomicU8::from_ptr(state.cast_mut()).store(STATE_OFF, Relaxed);
        }
    }
}
