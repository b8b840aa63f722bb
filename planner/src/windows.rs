//! Choosing where a function jumps to its stub.
//!
//! The entry and every exit must be *moved*: a copy runs in the stub, and control no longer gets to
//! the original. An instruction is moved by writing a jump over it, or by moving or retargeting all
//! that leads to it. The bytes that a jump replaces are its *window*. Only the first byte of a window
//! may be a target, so the windows can be restored one by one, in any order, while threads run.

use std::collections::BTreeMap;

use funtrace_format::patch::{CACHE_LINE, RED_ZONE};
use iced_x86::{Code, Mnemonic, OpKind, Register};

use crate::body::Body;
use crate::instruction::{Flow, Instruction};
use crate::parts::Frame;
use crate::plan::Span;
use crate::{Options, Reason};

pub const NEAR_JUMP_BYTES: u32 = 5;
pub const SHORT_JUMP_BYTES: u32 = 2;
/// How many instructions are considered for moving one, before giving up.
const MAX_TRIES: usize = 256;
/// The entry may be logged this many instructions late.
const MAX_ENTRY_DELAY: usize = 12;
const ARGUMENT_REGISTERS: [Register; 6] =
    [Register::RDI, Register::RSI, Register::RDX, Register::RCX, Register::R8, Register::R9];

pub struct Windows {
    /// The step before which the entry is logged. If it is a call, it is redirected and not moved.
    pub entry_hook: usize,
    pub is_moved: Vec<bool>,
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy)]
pub struct Window {
    pub address: u32,
    /// The step whose copy it leads to.
    pub step: usize,
    pub kind: WindowKind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WindowKind {
    Near,
    /// Where there is no room for a near jump, a short one leads to an island, which has it.
    Short {
        island: u32,
    },
    Island,
    /// A near jump that clears the bytes after it for an island. It must stay, since a thread may
    /// be on that island.
    BeforeIsland,
}

/// What may be used, from the cheapest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Means {
    /// Near jumps that a single store can take out again.
    RestorableJumps,
    NearJumps,
    Islands,
    /// A window may also end with a call. Its copy pushes the original return address and jumps,
    /// which makes the processor mispredict a few returns.
    ImitatedCalls,
}

const ALL_MEANS: [Means; 4] =
    [Means::RestorableJumps, Means::NearJumps, Means::Islands, Means::ImitatedCalls];

struct Chooser<'a> {
    body: &'a Body,
    options: Options,
    is_moved: Vec<bool>,
    /// In the order in which they were moved, so that an attempt can be undone.
    moved: Vec<usize>,
    windows: Vec<Window>,
    /// The end of each window, by its start.
    taken: BTreeMap<u32, u32>,
    means: Means,
    tries_left: usize,
}

/// Whether one store can replace these bytes.
pub fn is_in_one_line(bytes: Span) -> bool {
    u64::from(bytes.start) / CACHE_LINE == u64::from(bytes.end - 1) / CACHE_LINE
}

pub fn choose(body: &Body, options: Options) -> Result<Windows, Reason> {
    let mut chooser = Chooser {
        body,
        options,
        is_moved: vec![false; body.steps.len()],
        moved: Vec::new(),
        windows: Vec::new(),
        taken: BTreeMap::new(),
        means: Means::RestorableJumps,
        tries_left: 0,
    };
    let entry_hook = chooser.place_entry().ok_or(Reason::NoRoomAtEntry)?;
    // A loop that begins at the entry must not log it again.
    if !body.sources(entry_hook).all(|source| chooser.redirect_somehow(source)) {
        return Err(Reason::NoRoomInLoop);
    }
    let mut exits = (0..body.steps.len()).filter(|&step| body.steps[step].is_exit);
    if !exits.all(|exit| chooser.redirect_somehow(exit)) {
        return Err(Reason::NoRoomAtExit);
    }
    Ok(Windows { entry_hook, is_moved: chooser.is_moved, windows: chooser.windows })
}

impl Chooser<'_> {
    fn instruction(&self, step: usize) -> &Instruction {
        &self.body.steps[step].instruction
    }

    fn place_entry(&mut self) -> Option<usize> {
        let body = self.body;
        let can_be_passed = |step: usize| {
            body.sources(step).next().is_none()
                && leaves_arguments_and_red_zone(&body.steps[step].instruction)
                && body.steps.get(step + 1).is_some_and(|next| !next.is_fixed_target)
        };
        let delay =
            (body.entry..).take(MAX_ENTRY_DELAY).take_while(|&it| can_be_passed(it)).count();
        let is_shallow = |step: &usize| {
            let depth = body.steps[*step].instruction.frame.depth();
            depth.is_some_and(|depth| (0..RED_ZONE as i64).contains(&depth))
        };
        let candidates = (body.entry..=body.entry + delay).filter(is_shallow);
        ALL_MEANS.into_iter().find_map(|means| {
            candidates.clone().find(|&step| {
                let call = body.steps[step].instruction.decoded.code();
                let is_plain_call = matches!(
                    (call, self.instruction(step).length(), self.instruction(step).distance_offset),
                    (Code::Call_rel32_64, 5 | 6, _) | (Code::Call_rm64, 6, Some(_))
                );
                (is_plain_call && body.sources(step).next().is_none()) || self.start(step, means)
            })
        })
    }

    /// Makes a jump or a return go through the stub, by the cheapest means that work.
    fn redirect_somehow(&mut self, step: usize) -> bool {
        self.instruction(step).can_be_retargeted()
            || ALL_MEANS.into_iter().any(|it| self.start(step, it))
    }

    fn start(&mut self, step: usize, means: Means) -> bool {
        self.tries_left = MAX_TRIES;
        self.means = means;
        self.move_step(step)
    }

    /// Changes nothing if it fails.
    fn move_step(&mut self, step: usize) -> bool {
        if self.is_moved[step] {
            return true;
        }
        if self.tries_left == 0 || !self.can_move(step) {
            return false;
        }
        self.tries_left -= 1;
        let may_use_island = self.means >= Means::Islands && !self.options.is_removed_later;
        self.attempt(|it| it.add_near_jump(step))
            || self.attempt(|it| it.move_all_before(step))
            || (may_use_island && self.attempt(|it| it.add_short_jump(step)))
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> bool) -> bool {
        let moved = self.moved.len();
        let windows = self.windows.len();
        let is_done = work(self);
        if !is_done {
            for step in self.moved.drain(moved..) {
                self.is_moved[step] = false;
            }
            for window in self.windows.drain(windows..) {
                self.taken.remove(&window.address);
            }
        }
        is_done
    }

    fn can_move(&self, step: usize) -> bool {
        let instruction = self.instruction(step);
        let is_imitated = self.means == Means::ImitatedCalls && instruction.can_be_imitated();
        (instruction.can_be_moved() || is_imitated)
            && (self.options.moves_faulting_instructions || !instruction.can_fault())
    }

    fn mark_moved(&mut self, step: usize) {
        if !std::mem::replace(&mut self.is_moved[step], true) {
            self.moved.push(step);
        }
    }

    fn move_all_before(&mut self, step: usize) -> bool {
        let body = self.body;
        if body.steps[step].is_fixed_target {
            return false;
        }
        self.mark_moved(step);
        (!body.is_fallen_into(step) || self.move_step(step - 1))
            && body.sources(step).all(|source| {
                self.instruction(source).can_be_retargeted() || self.move_step(source)
            })
    }

    fn add_near_jump(&mut self, step: usize) -> bool {
        let address = self.instruction(step).address();
        (self.means > Means::RestorableJumps || is_in_one_line(Span::at(address, NEAR_JUMP_BYTES)))
            && self.vacate(step, NEAR_JUMP_BYTES)
            && self.add(Window { address, step, kind: WindowKind::Near })
    }

    fn add_short_jump(&mut self, step: usize) -> bool {
        let body = self.body;
        let address = self.instruction(step).address();
        // The unwinder must be told on the island what it would be told here.
        let frame = self.instruction(step).frame;
        let next = address + SHORT_JUMP_BYTES;
        let reach = Span { start: next.saturating_sub(128), end: next + 128 };
        let link = |chooser: &mut Self, island: u32| {
            reach.contains(island)
                && chooser.add(Window { address, step, kind: WindowKind::Short { island } })
                && chooser.add(Window { address: island, step, kind: WindowKind::Island })
        };
        if !self.vacate(step, SHORT_JUMP_BYTES) {
            return false;
        }
        let first = body.padding.partition_point(|padding| padding.bytes.end <= reach.start);
        let near = body.padding[first..].iter().take_while(|it| it.bytes.start < reach.end);
        // The start of some padding may yet be needed by the exit before it.
        let mut in_padding = near.filter(|it| it.frame == Some(frame)).flat_map(|padding| {
            (padding.bytes.start..=padding.bytes.end.saturating_sub(NEAR_JUMP_BYTES)).rev()
        });
        if in_padding.any(|island| self.attempt(|it| link(it, island))) {
            return true;
        }
        let first = body.steps.partition_point(|it| it.instruction.end() < reach.start);
        let mut near = (first..body.steps.len())
            .take_while(|&other| body.steps[other].instruction.address() < reach.end);
        near.any(|other| {
            let island = body.steps[other].instruction.address() + NEAR_JUMP_BYTES;
            self.attempt(|it| it.clear_island(other, frame) && link(it, island))
        })
    }

    /// Moves the instructions from `step` on, so that there is room for an island after their jump.
    fn clear_island(&mut self, step: usize, frame: Frame) -> bool {
        let address = self.instruction(step).address();
        let island = address + NEAR_JUMP_BYTES;
        let host = self.body.steps[step..].iter().find(|it| it.instruction.end() > island);
        host.is_some_and(|it| it.instruction.address() <= island && it.instruction.frame == frame)
            && self.vacate(step, 2 * NEAR_JUMP_BYTES)
            && self.add(Window { address, step, kind: WindowKind::BeforeIsland })
    }

    /// Moves the instructions in the `length` bytes from the start of a step.
    fn vacate(&mut self, first: usize, length: u32) -> bool {
        let body = self.body;
        let end = self.instruction(first).address() + length;
        for step in first..body.steps.len() {
            let is_inner_target =
                step > first && (body.steps[step].is_target || !body.is_fallen_into(step));
            if is_inner_target || !self.can_move(step) {
                return false;
            }
            self.mark_moved(step);
            let instruction = self.instruction(step);
            if instruction.end() >= end {
                return true;
            }
            if !instruction.falls_through() {
                return self.end_of_padding(instruction.end()) >= end;
            }
            if self.options.has_one_instruction_per_window {
                return false;
            }
        }
        false
    }

    fn end_of_padding(&self, start: u32) -> u32 {
        let padding = &self.body.padding;
        let later = &padding[padding.partition_point(|it| it.bytes.start < start)..];
        let mut end = start;
        for padding in later {
            if padding.bytes.start != end {
                break;
            }
            end = padding.bytes.end;
        }
        end
    }

    /// Fails if the window would overlap another.
    fn add(&mut self, window: Window) -> bool {
        let end = window.address + window.kind.length();
        let last_before = self.taken.range(..end).next_back();
        if last_before.is_some_and(|(_, &other_end)| other_end > window.address) {
            return false;
        }
        self.taken.insert(window.address, end);
        self.windows.push(window);
        true
    }
}

impl WindowKind {
    pub fn length(self) -> u32 {
        if matches!(self, WindowKind::Short { .. }) { SHORT_JUMP_BYTES } else { NEAR_JUMP_BYTES }
    }
}

/// Whether the entry can as well be logged after this instruction. The hook then still sees the
/// arguments, and can use the stack below the return address's red zone.
fn leaves_arguments_and_red_zone(instruction: &Instruction) -> bool {
    let decoded = &instruction.decoded;
    let changes_only_first_operand = matches!(
        decoded.mnemonic(),
        Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Lea | Mnemonic::Sub | Mnemonic::Xor
    );
    let changes_spare_register = changes_only_first_operand
        && decoded.op0_kind() == OpKind::Register
        && !ARGUMENT_REGISTERS.iter().any(|&register| instruction.first_operand_is(register));
    let changes_no_register =
        matches!(decoded.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Nop | Mnemonic::Push);
    instruction.flow() == Flow::Next && (changes_spare_register || changes_no_register)
}
