//! A call to a hook, and how to switch it off.

#[derive(Clone, Debug)]
pub struct Site {
    pub address: u64,
    pub file_offset: usize,
    /// The instruction as the running program has it, or as much of it as the file tells.
    pub on: Vec<u8>,
    /// An instruction that makes no call, and that can replace `on` while threads are running it.
    pub off: Vec<u8>,
    /// What a file has at `file_offset` when it no longer makes the call.
    pub(super) erased: Vec<u8>,
}

impl Site {
    /// Takes the call out of a file that is not running, where any number of bytes may change.
    pub fn erase(&self, file: &mut [u8]) {
        file[self.file_offset..][..self.erased.len()].copy_from_slice(&self.erased);
    }
}
