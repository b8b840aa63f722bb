//! The few x86-64 instructions that unwinding must recognise. Addresses are those of the file.

pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
/// No call, and no entry of a PLT up to its jump, is longer than this.
pub const MAX_CALL_BYTES: usize = 16;

const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Target {
    Direct(u64),
    /// The target is in the word at this address.
    Pointer(u64),
    Computed,
}

/// The call that `code` may end with. `end` is the address after it.
pub fn call_ending_at(code: &[u8], end: u64) -> Option<Target> {
    match *code {
        [.., 0xe8, a, b, c, d] => Some(Target::Direct(relative(end, [a, b, c, d]))),
        [.., 0xff, 0x15, a, b, c, d] => Some(Target::Pointer(relative(end, [a, b, c, d]))),
        // Through a register, or through memory with an index or a displacement.
        [.., 0xff, 0x10..=0x17 | 0xd0..=0xd7]
        | [.., 0xff, 0x14 | 0x50..=0x57, _]
        | [.., 0xff, 0x54, _, _]
        | [.., 0xff, 0x90..=0x97, _, _, _, _]
        | [.., 0xff, 0x14 | 0x94, _, _, _, _, _] => Some(Target::Computed),
        _ => None,
    }
}

/// The pointer through which `code` jumps, if it is an entry of a PLT.
pub fn plt_pointer(code: &[u8], address: u64) -> Option<u64> {
    let rest = match code.strip_prefix(ENDBR64).unwrap_or(code) {
        // A `bnd` prefix, or mold's `mov r11d`.
        [0xf2, rest @ ..] | [0x41, 0xbb, _, _, _, _, rest @ ..] | rest => rest,
    };
    let [0xff, 0x25, a, b, c, d, ref after @ ..] = *rest else { return None };
    Some(relative(address.wrapping_add((code.len() - after.len()) as u64), [a, b, c, d]))
}

/// How far below the frame pointer the stack pointer is at a call, given the bytes of the registers
/// that are pushed under the frame pointer. `None` if the frame's size varies.
pub fn frame_size(code: &[u8], pushed: u64) -> Option<u64> {
    const ALIGNMENT: u64 = 16;
    let mut reserved = None;
    for at in 0..code.len() {
        let bytes = match code[at..] {
            // `sub rsp`, and the `add rsp, -128` that is shorter.
            [0x48, 0x83, 0xec, bytes, ..] | [0x48, 0x83, 0xc4, bytes @ 0x80, ..] => bytes.into(),
            [0x48, 0x81, 0xec, a, b, c, d, ..] => u32::from_le_bytes([a, b, c, d]),
            // An epilogue's `mov rsp, rbp`.
            [0x48, 0x89, 0xec, ..] => continue,
            // `and rsp` realigns the frame, and a `sub` or a `mov` from a register is `alloca`.
            [0x48, 0x83 | 0x81, 0xe4, ..] => return None,
            [0x48 | 0x4c, 0x29 | 0x89, operands, ..] if operands & 0xc7 == 0xc4 => return None,
            _ => continue,
        };
        // A later one of 8 bytes only aligns the arguments of one call.
        match reserved {
            None => reserved = Some(u64::from(bytes)),
            Some(_) if bytes == 8 => {}
            Some(_) => return None,
        }
    }
    pushed.checked_add(reserved.unwrap_or(0))?.checked_next_multiple_of(ALIGNMENT)
}

fn relative(end: u64, displacement: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}
