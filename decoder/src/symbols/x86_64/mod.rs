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

/// How far a function's first instructions take the stack pointer below the frame pointer.
pub fn frame_size(code: &[u8]) -> Option<u64> {
    const PUSH_AND_SET_FRAME_POINTER: &[u8] = b"\x55\x48\x89\xe5";
    let start =
        code.windows(4).take(MAX_CALL_BYTES).position(|at| at == PUSH_AND_SET_FRAME_POINTER)?;
    let mut rest = &code[start + PUSH_AND_SET_FRAME_POINTER.len()..];
    let mut size = 0;
    while let [0x50..=0x57, after @ ..] | [0x41, 0x50..=0x57, after @ ..] = rest {
        size += size_of::<u64>() as u64;
        rest = after;
    }
    match *rest {
        // `sub rsp`, and the `add rsp, -128` that is shorter.
        [0x48, 0x83, 0xec, bytes, ..] | [0x48, 0x83, 0xc4, bytes @ 0x80, ..] => {
            Some(size + u64::from(bytes))
        }
        [0x48, 0x81, 0xec, a, b, c, d, ..] => {
            Some(size + u64::from(u32::from_le_bytes([a, b, c, d])))
        }
        _ => Some(size),
    }
}

fn relative(end: u64, displacement: [u8; 4]) -> u64 {
    end.wrapping_add_signed(i32::from_le_bytes(displacement).into())
}
