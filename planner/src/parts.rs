//! The parts of a module's code. Each has an FDE in `.eh_frame`, and is a function or a piece of one.

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, EhFrame, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Pointer, Register, RegisterRule, UnwindContext, UnwindSection, UnwindTableRow, X86_64,
};

use crate::module::Module;
use crate::plan::Span;
use crate::{Error, Reason, landing_pads};

pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

const CALLEE_SAVED: [Register; 6] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
const RETURN_ADDRESS_BYTES: i64 = 8;

pub struct Parts<'a> {
    eh_frame: EhFrame<Bytes<'a>>,
    bases: BaseAddresses,
    /// Sorted by address. They do not overlap.
    pub all: Vec<Part<'a>>,
}

pub struct Part<'a> {
    pub code: Span,
    /// Where the next part begins, or the section ends.
    pub limit: u32,
    /// Why it cannot be patched, if that is plain from where it lies.
    pub flaw: Option<Reason>,
    fde: FrameDescriptionEntry<Bytes<'a>>,
}

/// What the unwinder is told at an instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub cfa: Cfa,
    /// Where each of `CALLEE_SAVED` is, from the CFA: 0 if in place, and 1 if by some other rule.
    saved: [i32; CALLEE_SAVED.len()],
}

/// The canonical frame address: the value that `rsp` had before the call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cfa {
    Register(Register, i32),
    /// By the expression's offset in `.eh_frame`.
    Expression(u32),
    #[default]
    Unknown,
}

impl Frame {
    /// The frame at a function's first instruction.
    pub const AT_ENTRY: Frame =
        Frame { cfa: Cfa::Register(X86_64::RSP, RETURN_ADDRESS_BYTES as i32), saved: [0; _] };

    /// How many bytes lie between `rsp` and the return address, if the unwinder goes by `rsp`.
    pub fn depth(&self) -> Option<i64> {
        let Cfa::Register(X86_64::RSP, offset) = self.cfa else { return None };
        Some(i64::from(offset) - RETURN_ADDRESS_BYTES)
    }

    /// Whether `rsp` points at the return address, as it does at an entry and at an exit.
    pub fn is_closed(&self) -> bool {
        self.depth() == Some(0)
    }

    fn of(row: &UnwindTableRow<usize>) -> Frame {
        let cfa = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register(register, offset as i32)
            }
            CfaRule::Expression(expression) => Cfa::Expression(expression.offset as u32),
        };
        let saved = CALLEE_SAVED.map(|register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => 0,
            Some(RegisterRule::Offset(offset)) => offset as i32,
            Some(_) => 1,
        });
        Frame { cfa, saved }
    }
}

impl<'a> Parts<'a> {
    pub fn of(module: &Module<'a>) -> Result<Parts<'a>, Error> {
        let section = module.section_named(".eh_frame").ok_or(Error::NoUnwindInfo)?;
        let eh_frame = EhFrame::new(section.bytes, LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(section.addresses.start.into());
        let damaged = |_| Error::Damaged(".eh_frame section");
        let mut all = Vec::new();
        let mut entries = eh_frame.entries(&bases);
        while let Some(entry) = entries.next().map_err(damaged)? {
            if let CieOrFde::Fde(partial) = entry {
                let fde = partial.parse(EhFrame::cie_from_offset).map_err(damaged)?;
                all.extend(Part::new(module, fde));
            }
        }
        all.sort_by_key(|part| part.code.start);
        all.dedup_by(|next, part| {
            part.limit = part.limit.min(next.code.start);
            let overlaps = next.code.start < part.code.end;
            if overlaps {
                part.code.end = part.code.end.max(next.code.end);
                part.limit = part.code.end;
                part.flaw.get_or_insert(Reason::OddUnwindInfo);
            }
            overlaps
        });
        Ok(Parts { eh_frame, bases, all })
    }

    /// The index of the part that has an address.
    pub fn at(&self, address: u32) -> Option<usize> {
        let index = self.all.partition_point(|part| part.code.end <= address);
        self.all.get(index)?.code.contains(address).then_some(index)
    }

    /// The code that has no FDE.
    pub fn gaps(&self, module: &Module) -> Vec<Span> {
        let mut gaps = Vec::new();
        for section in module.code_sections() {
            let Span { mut start, end } = section.addresses;
            let first = self.all.partition_point(|part| part.code.start < start);
            for part in self.all[first..].iter().take_while(|part| part.code.start < end) {
                gaps.push(Span { start, end: part.code.start });
                start = part.code.end;
            }
            gaps.push(Span { start, end });
        }
        gaps
    }

    /// Each frame of a part, after the address from which it applies.
    pub fn frames(
        &self,
        part: &Part,
        context: &mut UnwindContext<usize>,
    ) -> Result<Vec<(u32, Frame)>, Reason> {
        let odd = |_| Reason::OddUnwindInfo;
        let mut frames = Vec::new();
        let mut table = part.fde.rows(&self.eh_frame, &self.bases, context).map_err(odd)?;
        while let Some(row) = table.next_row().map_err(odd)? {
            // Such are `_start`, `clone`, `vfork`, `longjmp` and the return from a signal handler.
            if row.register(X86_64::RA) != Some(RegisterRule::Offset(-RETURN_ADDRESS_BYTES)) {
                return Err(Reason::SpecialReturn);
            }
            frames.push((row.start_address() as u32, Frame::of(row)));
        }
        Ok(frames)
    }
}

impl<'a> Part<'a> {
    /// A linker may leave the FDE of code that it has dropped.
    fn new(module: &Module, fde: FrameDescriptionEntry<Bytes<'a>>) -> Option<Part<'a>> {
        let start = module.in_code(fde.initial_address())?;
        let section = module.section_at(start)?;
        let limit = section.addresses.end;
        let end =
            u32::try_from(fde.end_address()).ok().filter(|&end| start < end && end <= limit)?;
        let flaw = section.is_plt().then_some(Reason::Plt);
        Some(Part { code: Span { start, end }, limit, flaw, fde })
    }

    /// Where exceptions land that are thrown in this part.
    pub fn landing_pads(&self, module: &Module) -> Result<Vec<u32>, Reason> {
        let pads = match self.fde.lsda() {
            None | Some(Pointer::Direct(0)) => Some(Vec::new()),
            Some(Pointer::Direct(table)) => landing_pads::read(module, table, self.code.start),
            Some(Pointer::Indirect(_)) => None,
        };
        pads.ok_or(Reason::OddUnwindInfo)
    }
}
