//! A thread's user and groups. The kernel keeps them for each thread, and glibc changes them only
//! on the threads that it knows of.

use funtrace_arch::syscall;

/// A process with more has its helper stopped.
const MAX_GROUPS: usize = 256;

#[derive(PartialEq, Eq)]
pub struct Credentials {
    /// Real, effective and saved.
    users: [u32; 3],
    groups: [u32; 3],
    further_groups: [u32; MAX_GROUPS],
    /// Above the maximum if they did not fit.
    further_count: usize,
}

impl Credentials {
    pub const NONE: Credentials = Credentials {
        users: [0; 3],
        groups: [0; 3],
        further_groups: [0; MAX_GROUPS],
        further_count: 0,
    };

    pub fn read_own(&mut self) {
        *self = Credentials::NONE;
        let pointers = |ids: &mut [u32; 3]| ids.each_mut().map(|id| &raw mut *id as usize);
        let list = [MAX_GROUPS, self.further_groups.as_mut_ptr() as usize];
        // SAFETY: the kernel writes three ids each time, and no more groups than there is room for.
        unsafe {
            let _ = syscall(libc::SYS_getresuid, pointers(&mut self.users));
            let _ = syscall(libc::SYS_getresgid, pointers(&mut self.groups));
            self.further_count = syscall(libc::SYS_getgroups, list).unwrap_or(usize::MAX);
        }
    }

    /// Makes them this thread's. Returns whether that worked.
    pub fn adopt(&self) -> bool {
        let count = self.further_count.min(MAX_GROUPS);
        // SAFETY: the kernel only reads the groups. The user comes last, as it ends our privilege.
        unsafe {
            let _ = syscall(libc::SYS_setgroups, [count, self.further_groups.as_ptr() as usize]);
            let _ = syscall(libc::SYS_setresgid, self.groups.map(|id| id as usize));
            let _ = syscall(libc::SYS_setresuid, self.users.map(|id| id as usize));
        }
        let mut own = Credentials::NONE;
        own.read_own();
        own == *self
    }
}
