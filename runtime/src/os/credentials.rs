//! A thread's user and groups.

use funtrace_arch::syscall;

/// A thread's user and groups. The kernel keeps them for each thread, and glibc changes them only
/// on the threads that it knows of.
#[derive(PartialEq, Eq)]
pub struct Credentials {
    /// The real, effective and saved ids.
    users: [u32; 3],
    groups: [u32; 3],
    supplementary_groups: [u32; Credentials::MAX_GROUPS],
    /// Above the maximum if they did not fit.
    supplementary_count: usize,
}

impl Credentials {
    /// Credentials with more groups cannot be adopted.
    const MAX_GROUPS: usize = 256;

    pub const NONE: Credentials = Credentials {
        users: [0; 3],
        groups: [0; 3],
        supplementary_groups: [0; Credentials::MAX_GROUPS],
        supplementary_count: 0,
    };

    pub fn read_own(&mut self) {
        *self = Credentials::NONE;
        let pointers = |ids: &mut [u32; 3]| ids.each_mut().map(|id| &raw mut *id as usize);
        let list = [Credentials::MAX_GROUPS, self.supplementary_groups.as_mut_ptr() as usize];
        // SAFETY: the kernel writes three ids each time, and no more groups than there is room for.
        unsafe {
            let _ = syscall(libc::SYS_getresuid, pointers(&mut self.users));
            let _ = syscall(libc::SYS_getresgid, pointers(&mut self.groups));
            self.supplementary_count = syscall(libc::SYS_getgroups, list).unwrap_or(usize::MAX);
        }
    }

    /// Makes them this thread's. Returns whether that worked.
    pub fn adopt(&self) -> bool {
        let count = self.supplementary_count.min(Credentials::MAX_GROUPS);
        let list = [count, self.supplementary_groups.as_ptr() as usize];
        // SAFETY: the kernel only reads the groups. The user comes last, as it ends our privilege.
        unsafe {
            let _ = syscall(libc::SYS_setgroups, list);
            let _ = syscall(libc::SYS_setresgid, self.groups.map(|id| id as usize));
            let _ = syscall(libc::SYS_setresuid, self.users.map(|id| id as usize));
        }
        let mut own = Credentials::NONE;
        own.read_own();
        own == *self
    }
}
