//! A first pass over all the code, to find every address to which control can come.
//!
//! It errs towards too many. A false target only takes away a place for a jump, while a missed one
//! could be overwritten.

use fixedbitset::FixedBitSet;
use gimli::UnwindContext;
use rayon::prelude::*;

use crate::instruction::{Flow, Instruction, decode};
use crate::module::{Module, SymbolUse};
use crate::parts::{Cfa, Frame, Part, Parts};
use crate::plan::Span;
use crate::{Error, Reason};

/// The kernel restarts these sequences by the address of the interrupted instruction.
const RESTARTABLE_SEQUENCES: &str = "__rseq_cs";

pub struct Survey<'a> {
    pub module: Module<'a>,
    pub parts: Parts<'a>,
    /// In the order of the parts.
    pub summaries: Vec<Summary>,
    /// What is called, or has the symbol of a function.
    pub entries: Addresses,
    /// What has the symbol of a cold part.
    pub cold_parts: Addresses,
    /// What code or data takes the address of.
    pub pointers: Addresses,
    /// What jump tables of distances lead to.
    pub cases: Addresses,
    /// Landing pads, other symbols, and where parts jump to in code without an FDE.
    pub labels: Addresses,
}

/// How a part is tied to the rest.
#[derive(Default)]
pub struct Summary {
    pub flaw: Option<Reason>,
    pub first_frame: Frame,
    /// Its jumps and branches to addresses outside it.
    pub departures: Vec<Departure>,
    pub landing_pads: Vec<u32>,
    pub cases: Vec<u32>,
    callees: Vec<u32>,
    operands: Vec<u32>,
    /// A bit for each of its bytes, set where an instruction begins.
    boundaries: FixedBitSet,
}

pub struct Departure {
    pub destination: u32,
    pub is_conditional: bool,
    pub is_frame_closed: bool,
    pub cfa: Cfa,
}

/// A sorted set.
pub struct Addresses(Vec<u32>);

impl Addresses {
    pub fn contains(&self, address: u32) -> bool {
        self.0.binary_search(&address).is_ok()
    }

    pub fn within(&self, span: Span) -> &[u32] {
        let [first, end] = [span.start, span.end].map(|at| self.0.partition_point(|&it| it < at));
        &self.0[first..end]
    }
}

impl FromIterator<u32> for Addresses {
    fn from_iter<I: IntoIterator<Item = u32>>(addresses: I) -> Addresses {
        let mut sorted: Vec<u32> = addresses.into_iter().collect();
        sorted.sort_unstable();
        sorted.dedup();
        Addresses(sorted)
    }
}

impl<'a> Survey<'a> {
    pub fn of(module: Module<'a>) -> Result<Survey<'a>, Error> {
        let parts = Parts::of(&module)?;
        let summarize = |context: &mut _, part| Summary::of_part(&module, &parts, part, context);
        let mut summaries: Vec<Summary> =
            parts.all.par_iter().map_init(UnwindContext::new, summarize).collect();
        let in_gap = |gap| Summary::of_code(&module, gap, decode(&module, gap, &[]));
        let gaps: Vec<Summary> = parts.gaps(&module).into_par_iter().map(in_gap).collect();

        let code = Code { module: &module, parts: &parts, summaries: &summaries };
        let cases: Vec<Vec<u32>> = summaries.par_iter().map(|it| code.cases_of(it)).collect();
        let in_data = module.code_pointers()?;
        let all = summaries.iter().chain(&gaps);
        let operands = all.clone().flat_map(|summary| summary.operands.iter().copied());
        let from_gaps = gaps.iter().flat_map(|gap| &gap.departures).map(|it| it.destination);
        let pointers = operands.chain(from_gaps).chain(in_data.iter().map(|&(_, it)| it));
        let pointers = pointers.filter(|&address| code.can_begin_at(address)).collect();

        let symbols: Vec<_> = module.symbols().collect();
        let named = |kind| symbols.iter().filter(move |it| it.kind == kind).map(|it| it.address);
        let callees = all.flat_map(|summary| summary.callees.iter().copied());
        let callees = callees.filter(|&address| code.can_begin_at(address));
        let entries = callees.chain(named(SymbolUse::Function)).collect();
        let pads = summaries.iter().flat_map(|summary| summary.landing_pads.iter().copied());
        let departures = summaries.iter().flat_map(|summary| &summary.departures);
        let to_gaps = departures.map(|it| it.destination).filter(|&it| parts.at(it).is_none());
        let labels = pads.chain(to_gaps).chain(named(SymbolUse::Label)).collect();

        let sequences = module.section_named(RESTARTABLE_SEQUENCES).map(|it| it.addresses);
        let is_sequence = |place: u64| sequences.is_some_and(|it| it.contains(place as u32));
        let in_sequences = in_data.iter().filter(|&&(place, _)| is_sequence(place));
        for part in in_sequences.filter_map(|&(_, address)| parts.at(address)) {
            summaries[part].flaw.get_or_insert(Reason::RestartableSequence);
        }
        for (summary, cases) in summaries.iter_mut().zip(cases) {
            summary.cases = cases;
        }
        Ok(Survey {
            entries,
            cold_parts: named(SymbolUse::ColdPart).collect(),
            pointers,
            cases: summaries.iter().flat_map(|summary| summary.cases.iter().copied()).collect(),
            labels,
            module,
            parts,
            summaries,
        })
    }

    /// The addresses in a span that control can come to in ways that cannot be redirected.
    pub fn fixed_targets(&self, span: Span) -> impl Iterator<Item = u32> {
        let sets = [&self.entries, &self.pointers, &self.cases, &self.labels];
        sets.into_iter().flat_map(move |set| set.within(span)).copied()
    }
}

impl Summary {
    fn of_part(
        module: &Module,
        parts: &Parts,
        part: &Part,
        context: &mut UnwindContext<usize>,
    ) -> Summary {
        let frames = parts.frames(part, context);
        let pads = part.landing_pads(module);
        let known_frames = frames.as_deref().unwrap_or_default();
        let summary = Summary::of_code(module, part.code, decode(module, part.code, known_frames));
        let flaws = [part.flaw, summary.flaw, frames.as_ref().err().copied(), pads.clone().err()];
        Summary {
            flaw: flaws.into_iter().flatten().next(),
            landing_pads: pads.unwrap_or_default(),
            ..summary
        }
    }

    fn of_code(
        module: &Module,
        code: Span,
        instructions: impl Iterator<Item = Instruction>,
    ) -> Summary {
        let boundaries = FixedBitSet::with_capacity(code.len() as usize);
        let mut summary = Summary { boundaries, ..Summary::default() };
        for instruction in instructions {
            let Instruction { decoded, frame, .. } = instruction;
            summary.boundaries.insert((instruction.address() - code.start) as usize);
            if instruction.address() == code.start {
                summary.first_frame = frame;
            }
            if decoded.is_invalid() {
                summary.flaw = Some(Reason::Undecodable);
            }
            let operand = instruction.address_operand(module.has_fixed_address);
            let operand = operand.and_then(|address| u32::try_from(address).ok());
            summary.operands.extend(operand.filter(|&it| module.addresses.contains(it)));
            match instruction.flow() {
                Flow::Call(callee) => summary.callees.extend(callee),
                Flow::Jump(destination) | Flow::Branch(destination)
                    if !code.contains(destination) =>
                {
                    summary.departures.push(Departure {
                        destination,
                        is_conditional: instruction.falls_through(),
                        is_frame_closed: frame.is_closed(),
                        cfa: frame.cfa,
                    });
                }
                _ => {}
            }
        }
        summary
    }
}

/// The code, once it is known where its instructions begin.
struct Code<'s, 'a> {
    module: &'s Module<'a>,
    parts: &'s Parts<'a>,
    summaries: &'s [Summary],
}

impl Code<'_, '_> {
    /// False for data, and for the middle of an instruction.
    fn can_begin_at(&self, address: u32) -> bool {
        let Some(part) = self.parts.at(address) else {
            // A case that cannot happen may point just past the last function.
            let is_code = |address: u32| self.module.in_code(address.into()).is_some();
            return is_code(address) || is_code(address.wrapping_sub(1));
        };
        let offset = address - self.parts.all[part].code.start;
        let summary = &self.summaries[part];
        summary.boundaries.contains(offset as usize) || summary.flaw == Some(Reason::Undecodable)
    }

    /// Nothing says where a jump table ends, or which addresses are those of tables. So each address
    /// that a part takes is read as a table for as long as its entries lead to instructions.
    fn cases_of(&self, summary: &Summary) -> Vec<u32> {
        let tables: Addresses = summary.operands.iter().copied().collect();
        let cases = tables.0.iter().flat_map(|&table| {
            let entries = self.module.bytes_from(table).as_chunks().0.iter();
            let cases = entries.map(move |&it| table.wrapping_add(u32::from_le_bytes(it)));
            cases.take_while(|&case| self.can_begin_at(case))
        });
        cases.collect()
    }
}
