//! The calls to the `-pg` hooks that we write over XRay's sleds.

use crate::xray::{Sled, SledKind};

/// How much code [`Sled::patch`] may look at: a sled and the jump after it.
pub const CODE_BYTES: usize = SLED_BYTES + 6;
const SLED_BYTES: usize = 11;

const CALL: u8 = 0xe8;
const JUMP: u8 = 0xe9;
const RETURN: u8 = 0xc3;
const JUMP_OVER_SLED: [u8; 2] = [0xeb, 0x09];
const LONG_NOP: [u8; 6] = [0x66, 0x0f, 0x1f, 0x44, 0, 0];
const RETURN_AND_NOP: [u8; 6] = [RETURN, 0x0f, 0x1f, 0x44, 0, 0];
const JUMP_IF: u8 = 0x70;

/// The code that takes a sled's place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Patch {
    /// Where in it the hook is called.
    pub call_offset: usize,
    bytes: [u8; CODE_BYTES],
    length: usize,
    address: u64,
}

impl Patch {
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn then(mut self, bytes: &[u8]) -> Patch {
        self.bytes[self.length..][..bytes.len()].copy_from_slice(bytes);
        Patch { length: self.length + bytes.len(), ..self }
    }

    fn branch(self, opcode: u8, target: u64) -> Option<Patch> {
        let next = self.address.wrapping_add((self.length + 1 + size_of::<i32>()) as u64);
        let distance = i32::try_from(target.wrapping_sub(next) as i64).ok()?;
        Some(self.then(&[opcode]).then(&distance.to_le_bytes()))
    }

    fn call(self, hook: u64) -> Option<Patch> {
        Patch { call_offset: self.length, ..self }.branch(CALL, hook)
    }
}

impl AsRef<[u8]> for Patch {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

impl Sled {
    /// A start for the sled that does what the compiler's did, and that [`Sled::patch`] refuses.
    pub fn disarmed(&self) -> [u8; 2] {
        const REPEAT: u8 = 0xf3;
        const SHORT_NOP: [u8; 2] = [0x66, 0x90];
        if self.kind == SledKind::Return { [REPEAT, RETURN] } else { SHORT_NOP }
    }

    /// What to write over `code`, which starts at the sled, for it to call `hook`. Nothing, if it is
    /// not as the compiler left it: it is patched already, or was culled.
    pub fn patch(&self, code: &[u8], hook: u64) -> Option<Patch> {
        let (sled, after) = code.split_at_checked(SLED_BYTES)?;
        let patch = Patch { address: self.address, ..Patch::default() };
        match (self.kind, conditional_jump(after)) {
            (SledKind::Return, _) if sled[0] == RETURN => {
                Some(patch.call(hook)?.then(&RETURN_AND_NOP))
            }
            (SledKind::Return, _) => None,
            _ if !sled.starts_with(&JUMP_OVER_SLED) => None,
            // clang 14 puts a sled before a tail call that may not be taken. Testing first logs
            // no false return, and leaves the flags to the code that goes on.
            (SledKind::TailCall, Some((condition, length, distance))) => {
                let end = SLED_BYTES + length;
                let target = self.address.wrapping_add_signed(end as i64 + distance);
                let unless = [JUMP_IF | (condition ^ 1), end as u8 - 2];
                patch.then(&unless).call(hook)?.branch(JUMP, target)
            }
            _ => Some(patch.call(hook)?.then(&LONG_NOP)),
        }
    }
}

/// The condition, length and distance of the jump that `code` starts with.
fn conditional_jump(code: &[u8]) -> Option<(u8, usize, i64)> {
    match *code {
        [opcode @ 0x70..=0x7f, distance, ..] => Some((opcode & 0xf, 2, (distance as i8).into())),
        [0x0f, opcode @ 0x80..=0x8f, a, b, c, d, ..] => {
            Some((opcode & 0xf, 6, i32::from_le_bytes([a, b, c, d]).into()))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLED: [u8; SLED_BYTES] = [0xeb, 0x09, 0x66, 0x0f, 0x1f, 0x84, 0, 0, 2, 0, 0];

    fn patched(kind: SledKind, code: &[u8]) -> Option<Patch> {
        Sled { address: 0x1000, function: 0x1000, kind }.patch(code, 0x1020)
    }

    #[test]
    fn a_conditional_tail_call_logs_only_when_taken() {
        let jump_back_if_not_equal = [&SLED[..], &[0x75, 0xe3]].concat();
        let patch = patched(SledKind::TailCall, &jump_back_if_not_equal).unwrap();
        assert_eq!(patch.bytes(), [0x74, 11, CALL, 0x19, 0, 0, 0, JUMP, 0xe4, 0xff, 0xff, 0xff]);
        assert_eq!(patch.call_offset, 2);
    }

    #[test]
    fn a_sled_is_patched_once() {
        let patch = patched(SledKind::Entry, &SLED).unwrap();
        assert_eq!(patch.bytes().len(), SLED_BYTES);
        assert!(patched(SledKind::Entry, patch.bytes()).is_none());
        assert!(patched(SledKind::Return, patch.bytes()).is_none());
        assert!(patched(SledKind::Entry, &SLED[..5]).is_none());
    }
}
