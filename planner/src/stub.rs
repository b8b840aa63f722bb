//! Writing one function's stub: the copies of its moved instructions, with the calls to the hooks.

use funtrace_format::buffer::padded;
use funtrace_format::patch::RED_ZONE;
use iced_x86::ConditionCode;
use rustc_hash::FxHashMap;

use crate::body::Body;
use crate::instruction::{Flow, Instruction};
use crate::link::{NEAR_JUMP, add_to_offset};
use crate::module::Module;
use crate::plan::{Jump, JumpKind, Row, Span};
use crate::windows::{Window, WindowKind, Windows, is_in_one_line};

/// Each stub begins at a multiple of this.
pub const ALIGNMENT: usize = 16;

const NOP: u8 = 0x90;
const SHORT_BRANCH: u8 = 0x70;
const NEAR_BRANCH: [u8; 2] = [0x0f, 0x80];
const PUSH_RAX: u8 = 0x50;
const POP_RAX: u8 = 0x58;
const LOAD_ADDRESS_TO_RAX: [u8; 3] = [0x48, 0x8d, 0x05];
/// `mov [rsp + 8], rax`
const STORE_RAX_IN_SECOND_WORD: [u8; 5] = [0x48, 0x89, 0x44, 0x24, 0x08];
/// The opcode of indirect calls and jumps, and the bits of the next byte in which they differ.
const INDIRECT: u8 = 0xff;
const CALL_TO_JUMP: u8 = 0x30;
const PUSH_FROM_MEMORY: [u8; 2] = [0xff, 0x35];
const CALL_THROUGH_MEMORY: [u8; 2] = [0xff, 0x15];
/// `lea rsp, [rsp + distance]`, with a distance of one byte and of four.
const ADJUST_STACK_BY_BYTE: [u8; 4] = [0x48, 0x8d, 0x64, 0x24];
const ADJUST_STACK: [u8; 4] = [0x48, 0x8d, 0xa4, 0x24];
const WORD: u8 = 8;

/// Its offsets count from its own start. The fields are those of a [`crate::Plan`].
#[derive(Default)]
pub struct Stub {
    pub code: Vec<u8>,
    pub fixups: Vec<u32>,
    pub rows: Vec<Row>,
    pub jumps: Vec<Jump>,
    pub hook_calls: Vec<HookCall>,
    pub tail_calls: u32,
}

pub struct HookCall {
    pub hook: Hook,
    /// Where its instructions begin.
    pub start: u32,
    /// Where it has the distances to the function's descriptor and to the hook's address. Like the
    /// fixups, each is written as if those were at address zero.
    pub to_descriptor: u32,
    pub to_hook: u32,
}

#[derive(Clone, Copy)]
pub enum Hook {
    Enter,
    Return,
}

struct Writer<'a> {
    module: &'a Module<'a>,
    body: &'a Body,
    windows: &'a Windows,
    stub: Stub,
    /// Where each moved step's copy begins.
    copies: FxHashMap<usize, u32>,
    /// Where the call to the entry hook begins.
    entry: u32,
    /// The distances that lead to a copy, each with its step.
    to_copies: Vec<(u32, usize)>,
}

impl Stub {
    pub fn write(module: &Module, body: &Body, windows: &Windows) -> Stub {
        let mut writer = Writer {
            module,
            body,
            windows,
            stub: Stub::default(),
            copies: FxHashMap::default(),
            entry: 0,
            to_copies: Vec::new(),
        };
        for step in (0..body.steps.len()).filter(|&step| windows.is_moved[step]) {
            writer.copy(step);
        }
        for &(distance, step) in &writer.to_copies {
            add_to_offset(&mut writer.stub.code, distance, writer.copies[&step] as i32);
        }
        windows.windows.iter().for_each(|window| writer.add_window(window));
        writer.retarget_branches();
        if !windows.is_moved[windows.entry_hook] {
            writer.redirect_first_call();
        }
        let exits = body.steps.iter().filter(|step| step.is_exit);
        let tail_calls =
            exits.filter(|step| step.instruction.flow() != Flow::Return).count() as u32;
        Stub { tail_calls, ..writer.stub }
    }
}

impl Writer<'_> {
    fn here(&self) -> u32 {
        self.stub.code.len() as u32
    }

    /// Appends an instruction. A thread there is as if at `origin`, with more on its stack.
    fn put(&mut self, origin: u32, stack_bytes: u8, pieces: &[&[u8]]) {
        let start = self.here();
        pieces.iter().for_each(|piece| self.stub.code.extend(*piece));
        self.stub.rows.push(Row { origin, length: (self.here() - start) as u8, stack_bytes });
    }

    /// Appends an instruction that ends with the distance to `address`, and returns where that is.
    fn put_relative(&mut self, origin: u32, stack_bytes: u8, opcode: &[u8], address: u32) -> u32 {
        let distance = self.here() + opcode.len() as u32;
        let end = distance + size_of::<u32>() as u32;
        self.put(origin, stack_bytes, &[opcode, &address.wrapping_sub(end).to_le_bytes()]);
        distance
    }

    fn put_to_module(&mut self, origin: u32, stack_bytes: u8, opcode: &[u8], address: u32) {
        let distance = self.put_relative(origin, stack_bytes, opcode, address);
        self.stub.fixups.push(distance);
    }

    /// `depth` is how far `rsp` is below the return address, of which `stack_bytes` are ours.
    fn call_hook(&mut self, hook: Hook, origin: u32, depth: u8, stack_bytes: u8) {
        // To skip the call, one store must be able to replace its first two bytes.
        if (self.here() as usize + 1).is_multiple_of(ALIGNMENT) {
            self.put(origin, stack_bytes, &[&[NOP]]);
        }
        let start = self.here();
        let skipped = RED_ZONE as u8 - depth;
        let below = stack_bytes + skipped;
        self.put(origin, stack_bytes, &[&ADJUST_STACK_BY_BYTE, &[skipped.wrapping_neg()]]);
        let to_descriptor = self.put_relative(origin, below, &PUSH_FROM_MEMORY, 0);
        let to_hook = self.put_relative(origin, below + WORD, &CALL_THROUGH_MEMORY, 0);
        self.put(origin, below + WORD, &[&ADJUST_STACK, &u32::from(skipped + WORD).to_le_bytes()]);
        self.stub.hook_calls.push(HookCall { hook, start, to_descriptor, to_hook });
    }

    fn call_entry_hook(&mut self, instruction: &Instruction, stack_bytes: u8) {
        self.entry = self.here();
        let depth = instruction.frame.depth().unwrap_or_default() as u8 + stack_bytes;
        self.call_hook(Hook::Enter, instruction.address(), depth, stack_bytes);
    }

    fn copy(&mut self, step: usize) {
        let instruction = &self.body.steps[step].instruction;
        let is_exit = self.body.steps[step].is_exit;
        let origin = instruction.address();
        if step == self.windows.entry_hook {
            self.call_entry_hook(instruction, 0);
        }
        self.copies.insert(step, self.here());
        match instruction.flow() {
            Flow::Jump(destination) if is_exit => self.tail_call(origin, destination),
            Flow::Jump(destination) => self.jump(origin, &[NEAR_JUMP], destination),
            Flow::Branch(destination) if is_exit => {
                let opposite = condition(instruction) ^ 1;
                self.put(origin, 0, &[&[SHORT_BRANCH | opposite, 0]]);
                let taken = self.here();
                self.tail_call(origin, destination);
                self.stub.code[taken as usize - 1] = (self.here() - taken) as u8;
            }
            Flow::Branch(destination) => {
                let opcode = [NEAR_BRANCH[0], NEAR_BRANCH[1] | condition(instruction)];
                self.jump(origin, &opcode, destination);
            }
            Flow::Call(callee) => return self.imitate_call(instruction, callee),
            _ => {
                if is_exit {
                    self.call_hook(Hook::Return, origin, 0, 0);
                }
                self.copy_bytes(instruction, 0);
            }
        }
        let next = self.body.index_of(instruction.end());
        if instruction.falls_through() && !next.is_some_and(|next| self.windows.is_moved[next]) {
            self.put_to_module(instruction.end(), 0, &[NEAR_JUMP], instruction.end());
        }
    }

    fn imitate_call(&mut self, call: &Instruction, callee: Option<u32>) {
        let origin = call.address();
        self.put(origin, 0, &[&[PUSH_RAX]]);
        self.put(origin, WORD, &[&[PUSH_RAX]]);
        self.put_to_module(origin, 2 * WORD, &LOAD_ADDRESS_TO_RAX, call.end());
        self.put(origin, 2 * WORD, &[&STORE_RAX_IN_SECOND_WORD]);
        self.put(origin, 2 * WORD, &[&[POP_RAX]]);
        self.jump_to_callee(call, callee);
    }

    /// The return address must be on the stack.
    fn jump_to_callee(&mut self, call: &Instruction, callee: Option<u32>) {
        if let Some(callee) = callee {
            return self.put_to_module(call.address(), WORD, &[NEAR_JUMP], callee);
        }
        let start = self.here() as usize;
        self.copy_bytes(call, WORD);
        // No prefix has the opcode's value. The byte after it says which instruction this is.
        let mut after_prefixes =
            self.stub.code[start..].iter_mut().skip_while(|it| **it != INDIRECT);
        if let Some(operand) = after_prefixes.nth(1) {
            *operand ^= CALL_TO_JUMP;
        }
    }

    fn copy_bytes(&mut self, instruction: &Instruction, stack_bytes: u8) {
        let start = self.here();
        let bytes = &self.module.bytes_from(instruction.address())[..instruction.length().into()];
        self.put(instruction.address(), stack_bytes, &[bytes]);
        if let Some(offset) = instruction.distance_offset {
            let distance = start + u32::from(offset);
            let moved_by = instruction.address().wrapping_sub(start);
            add_to_offset(&mut self.stub.code, distance, moved_by as i32);
            self.stub.fixups.push(distance);
        }
    }

    /// A jump within the function goes to the destination's copy, if it has one.
    fn jump(&mut self, origin: u32, opcode: &[u8], destination: u32) {
        match self.body.index_of(destination).filter(|&step| self.windows.is_moved[step]) {
            Some(step) => {
                let distance = self.put_relative(origin, 0, opcode, 0);
                self.to_copies.push((distance, step));
            }
            None => self.put_to_module(origin, 0, opcode, destination),
        }
    }

    fn tail_call(&mut self, origin: u32, destination: u32) {
        self.call_hook(Hook::Return, origin, 0, 0);
        self.put_to_module(origin, 0, &[NEAR_JUMP], destination);
    }

    fn add_window(&mut self, &Window { address, step, kind }: &Window) {
        let copy = if step == self.windows.entry_hook { self.entry } else { self.copies[&step] };
        let bytes = Span::at(address, kind.length());
        match kind {
            WindowKind::Near => self.add_jump(bytes, JumpKind::Near, copy, true),
            WindowKind::Short { island } => self.add_jump(bytes, JumpKind::Short, island, true),
            WindowKind::Island => self.add_jump(bytes, JumpKind::Island, copy, false),
            WindowKind::BeforeIsland => self.add_jump(bytes, JumpKind::Near, copy, false),
        }
    }

    fn add_jump(&mut self, bytes: Span, kind: JumpKind, destination: u32, may_be_restored: bool) {
        let length = bytes.len() as u8;
        let original = padded(self.module.bytes_in_segment(bytes).unwrap_or_default());
        let changed = Span { start: bytes.start + u32::from(kind.kept_bytes(length)), ..bytes };
        self.stub.jumps.push(Jump {
            address: bytes.start,
            destination,
            original,
            length,
            kind,
            is_restored: may_be_restored && is_in_one_line(changed),
            padding: 0,
        });
    }

    /// Sends the tail calls that stay in place through a hook, and the branches to what has been
    /// moved to the copies.
    fn retarget_branches(&mut self) {
        let Writer { body, windows, .. } = *self;
        let with_window: Vec<usize> = windows.windows.iter().map(|window| window.step).collect();
        for (step, _) in body.steps.iter().zip(&windows.is_moved).filter(|(_, moved)| !**moved) {
            let instruction = &step.instruction;
            let Some(destination) = instruction.destination() else { continue };
            let start = self.here();
            let new_destination = match body.index_of(destination) {
                None if step.is_exit => {
                    self.tail_call(instruction.address(), destination);
                    start
                }
                Some(to) if to == windows.entry_hook => self.copies[&to],
                Some(to) if windows.is_moved[to] && !with_window.contains(&to) => self.copies[&to],
                _ => continue,
            };
            self.add_jump(instruction.bytes(), JumpKind::Retargeted, new_destination, true);
        }
    }

    /// A function that begins with a call logs its entry on the way to the callee.
    fn redirect_first_call(&mut self) {
        let call = &self.body.steps[self.windows.entry_hook].instruction;
        self.call_entry_hook(call, WORD);
        let Flow::Call(callee) = call.flow() else { return };
        self.jump_to_callee(call, callee);
        let kind = if callee.is_some() { JumpKind::Retargeted } else { JumpKind::Call };
        self.add_jump(call.bytes(), kind, self.entry, true);
    }
}

/// The condition of a branch, as the low four bits of its opcode.
fn condition(branch: &Instruction) -> u8 {
    branch.decoded.condition_code() as u8 - ConditionCode::o as u8
}
