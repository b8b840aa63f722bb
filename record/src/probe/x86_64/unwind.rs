//! From registers and stack memory to the addresses of a thread's frames.

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Module, Unwinder as _};

use super::Registers;
use crate::probe::address_space::{LoadedModule, Memory};
use crate::probe::module::Section;

const MAX_FRAMES: usize = 64;
/// How far up the stack a frame pointer is looked for, in words.
const MAX_SEARCH: u64 = 4096;
const WORD: u64 = 8;

type ReadStack<'a> = dyn FnMut(u64) -> Option<u64> + 'a;

#[derive(Default)]
pub struct Unwinder {
    tables: UnwinderX86_64<Section>,
    cache: CacheX86_64,
}

impl Unwinder {
    pub fn set_modules(&mut self, modules: &[LoadedModule]) {
        self.tables = UnwinderX86_64::new();
        for LoadedModule { code, bias, file } in modules {
            let sections = file.sections.clone();
            self.tables.add_module(Module::new(String::new(), code.clone(), *bias, sections));
        }
    }

    /// An address in each frame, the innermost first.
    pub fn unwind(
        &mut self,
        memory: &Memory,
        start: &Registers,
        read_stack: &mut ReadStack,
    ) -> Vec<u64> {
        let mut registers =
            UnwindRegsX86_64::new(start.address(), start.stack_pointer(), start.frame_pointer());
        let mut frame = FrameAddress::from_instruction_pointer(start.address());
        let mut addresses = vec![frame.address_for_lookup()];
        while addresses.len() < MAX_FRAMES {
            let before = registers;
            let mut caller = self.step(frame, &mut registers, read_stack);
            if caller.is_err()
                && before.bp() == Registers::UNKNOWN
                && let Some(found) =
                    find_frame_pointer(memory, frame.address_for_lookup(), before.sp(), read_stack)
            {
                registers = UnwindRegsX86_64::new(before.ip(), before.sp(), found);
                caller = self.step(frame, &mut registers, read_stack);
            }
            let Some(next) = caller.ok().flatten().and_then(FrameAddress::from_return_address)
            else {
                break;
            };
            frame = next;
            addresses.push(frame.address_for_lookup());
        }
        addresses
    }

    fn step(
        &mut self,
        frame: FrameAddress,
        registers: &mut UnwindRegsX86_64,
        read_stack: &mut ReadStack,
    ) -> Result<Option<u64>, framehop::Error> {
        let mut read = |address| read_stack(address).ok_or(());
        self.tables.unwind_frame(frame, registers, &mut self.cache, &mut read)
    }
}

/// Finds where `rbp` points in the frame that is running at `address`. The kernel does not tell it
/// for a thread that is asleep. It points just below the frame's return address, but the frame's
/// variables may hold stale return addresses too, so the call before each is checked.
fn find_frame_pointer(
    memory: &Memory,
    address: u64,
    stack_pointer: u64,
    read_stack: &mut ReadStack,
) -> Option<u64> {
    let module = memory.module_with_code(address)?;
    let function = module.file.function_start(address.wrapping_sub(module.bias));
    let function = function.map(|start| start.wrapping_add(module.bias));
    let mut doubtful = None;
    // The stack is aligned to two words at a call, so `rbp` is too.
    let first = stack_pointer.next_multiple_of(2 * WORD);
    for candidate in (first..first + MAX_SEARCH * WORD).step_by(2 * WORD as usize) {
        let Some(return_address) = read_stack(candidate + WORD) else { break };
        match call_before(memory, return_address) {
            None => {}
            Some(Call::To(target)) if Some(target) == function => return Some(candidate),
            // It may have called a function that then jumped to this one.
            Some(Call::To(_)) => doubtful = doubtful.or(Some(candidate)),
            // Past a doubtful call, this is more likely to be the return address of an outer frame.
            Some(Call::Indirect) => return doubtful.or(Some(candidate)),
        }
    }
    doubtful
}

enum Call {
    To(u64),
    /// Through a pointer or the PLT.
    Indirect,
}

/// The call that returns to `address`, if there is one.
fn call_before(memory: &Memory, address: u64) -> Option<Call> {
    const LONGEST_CALL: usize = 7;
    memory.module_with_code(address)?;
    let bytes: [u8; LONGEST_CALL] = memory.read(address - LONGEST_CALL as u64)?;
    let mut calls = (0..LONGEST_CALL).filter_map(|skipped| {
        let start = address - (LONGEST_CALL - skipped) as u64;
        let call = super::spin::decode(&bytes[skipped..], start).next()?;
        (call.next_ip() == address && (call.is_call_near() || call.is_call_near_indirect()))
            .then_some(call)
    });
    let Some(direct) = calls.clone().find(|call| call.is_call_near()) else {
        return calls.next().map(|_| Call::Indirect);
    };
    let target = direct.near_branch_target();
    let code: [u8; 16] = memory.read(target)?;
    // The jump of a PLT entry may follow an `endbr64`.
    let is_plt = super::spin::decode(&code, target).take(2).any(|it| it.is_jmp_near_indirect());
    Some(if is_plt { Call::Indirect } else { Call::To(target) })
}
