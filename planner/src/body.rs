//! One function's instructions, with how each is reached and whether it is an exit. A function whose
//! flow is not fully understood has no body, and is left out.

use gimli::UnwindContext;
use iced_x86::Code;

use crate::Reason;
use crate::grouping::Group;
use crate::indirect::{self, Indirect};
use crate::instruction::{Flow, Instruction, decode};
use crate::parts::{Frame, Part};
use crate::plan::Span;
use crate::survey::{Addresses, Survey};

/// Functions are aligned to no more than this.
const MAX_PADDING: u32 = 64;

#[derive(Default)]
pub struct Body {
    /// Sorted by address, without the padding.
    pub steps: Vec<Step>,
    /// The index of the first step.
    pub entry: usize,
    /// Sorted by address.
    pub padding: Vec<Padding>,
    /// The direct jumps within the function, as the indices of destination and source. Sorted.
    branches: Vec<(usize, usize)>,
}

pub struct Step {
    pub instruction: Instruction,
    /// Control comes here in a way that cannot be redirected, such as by a return or a table.
    pub is_fixed_target: bool,
    /// It is that, or the destination of one of the function's jumps.
    pub is_target: bool,
    /// It returns, or makes a tail call if it is taken.
    pub is_exit: bool,
}

/// Bytes that never run.
pub struct Padding {
    pub bytes: Span,
    /// What the unwinder would be told there. `None` past the end of the FDE.
    pub frame: Option<Frame>,
}

impl Body {
    pub fn of(
        survey: &Survey,
        group: &Group,
        context: &mut UnwindContext<usize>,
    ) -> Result<Body, Reason> {
        if let Some(flaw) = group.flaw {
            return Err(flaw);
        }
        let mut parts: Vec<&Part> = group.parts.iter().map(|&it| &survey.parts.all[it]).collect();
        let entry = parts[0].code.start;
        parts.sort_by_key(|part| part.code.start);
        let mut decoded = Vec::new();
        for part in &parts {
            let frames = survey.parts.frames(part, context)?;
            decoded.push(decode(&survey.module, part.code, &frames).collect::<Vec<_>>());
        }
        let targets = decoded.iter().flatten().filter_map(Instruction::destination).collect();

        let mut body = Body::default();
        for (part, instructions) in parts.iter().zip(decoded) {
            check_part(survey, part, &instructions)?;
            let first = body.steps.len();
            body.add_part(survey, part, instructions, &targets);
            check_ends_in_call(&body.steps[first..])?;
        }
        body.entry = body.index_of(entry).ok_or(Reason::NoEntry)?;
        let code: Vec<Span> = parts.iter().map(|part| part.code).collect();
        body.follow_direct_jumps(&code)?;
        body.follow_indirect_jumps(survey, &code)?;
        Ok(body)
    }

    /// Enough of a function to patch its entry, however odd the rest of it is.
    pub fn without_exits(survey: &Survey, part: &Part) -> Body {
        let frames = [(part.code.start, Frame::AT_ENTRY)];
        let instructions: Vec<_> = decode(&survey.module, part.code, &frames).collect();
        let targets = instructions.iter().filter_map(Instruction::destination).collect();
        let mut body = Body::default();
        body.add_part(survey, part, instructions, &targets);
        // Its branches are not known well enough to redirect them.
        body.steps.iter_mut().for_each(|step| step.is_fixed_target = step.is_target);
        body
    }

    pub fn index_of(&self, address: u32) -> Option<usize> {
        self.steps.binary_search_by_key(&address, |step| step.instruction.address()).ok()
    }

    /// The steps that jump or branch to a step.
    pub fn sources(&self, step: usize) -> impl Iterator<Item = usize> {
        let first = self.branches.partition_point(|&(destination, _)| destination < step);
        let branches = self.branches[first..].iter();
        branches.map_while(move |&(destination, source)| (destination == step).then_some(source))
    }

    /// Whether the step before this one runs on into it.
    pub fn is_fallen_into(&self, step: usize) -> bool {
        let Some(before) = step.checked_sub(1) else { return false };
        let before = &self.steps[before].instruction;
        before.falls_through() && before.end() == self.steps[step].instruction.address()
    }

    fn add_part(
        &mut self,
        survey: &Survey,
        part: &Part,
        instructions: Vec<Instruction>,
        branch_targets: &Addresses,
    ) {
        let Span { start, end } = part.code;
        let after = Span { start: end, end: part.limit.min(end + MAX_PADDING) };
        let fixed: Addresses =
            survey.fixed_targets(Span { start, end: after.end }).chain([start]).collect();
        let step = |instruction: Instruction| {
            let is_fixed_target = fixed.contains(instruction.address());
            let is_target = is_fixed_target || branch_targets.contains(instruction.address());
            Step { instruction, is_fixed_target, is_target, is_exit: false }
        };

        let mut is_reached = true;
        let mut follows_call = false;
        for mut step in instructions.into_iter().map(step) {
            let instruction = step.instruction;
            step.is_fixed_target |= follows_call;
            step.is_target |= follows_call;
            follows_call = matches!(instruction.flow(), Flow::Call(_));
            if !is_reached && !step.is_target && instruction.is_filler() {
                self.add_padding(instruction.bytes(), Some(instruction.frame));
            } else {
                is_reached = instruction.falls_through();
                self.steps.push(step);
            }
        }
        if is_reached {
            return;
        }
        let following = decode(&survey.module, after, &[]).map(step);
        let mut free_from = end;
        for step in following.take_while(|it| it.instruction.is_filler() && !it.is_target) {
            self.add_padding(step.instruction.bytes(), None);
            free_from = step.instruction.end();
        }
        if let Some(gap) = survey.module.gap_between_sections(free_from) {
            self.add_padding(gap, None);
        }
    }

    fn add_padding(&mut self, bytes: Span, frame: Option<Frame>) {
        match self.padding.last_mut() {
            Some(last) if last.bytes.end == bytes.start && last.frame == frame => {
                last.bytes.end = bytes.end;
            }
            _ => self.padding.push(Padding { bytes, frame }),
        }
    }

    fn follow_direct_jumps(&mut self, code: &[Span]) -> Result<(), Reason> {
        for source in 0..self.steps.len() {
            let instruction = self.steps[source].instruction;
            let is_closed = instruction.frame.is_closed();
            if instruction.flow() == Flow::Return {
                if instruction.decoded.code() != Code::Retnq {
                    return Err(Reason::SpecialReturn);
                }
                if !is_closed {
                    return Err(Reason::OddUnwindInfo);
                }
                self.steps[source].is_exit = true;
            }
            let Some(destination) = instruction.destination() else { continue };
            if code.iter().any(|part| part.contains(destination)) {
                let destination = self.index_of(destination).ok_or(Reason::Undecodable)?;
                self.branches.push((destination, source));
            } else if is_closed {
                self.steps[source].is_exit = true;
            } else if !instruction.falls_through() && code.iter().all(|it| it.end != destination) {
                // Compilers send the branches that cannot be taken to the end, or to anywhere.
                return Err(Reason::LeavesFrameOpen);
            }
        }
        self.branches.sort_unstable();
        Ok(())
    }

    fn follow_indirect_jumps(&mut self, survey: &Survey, code: &[Span]) -> Result<(), Reason> {
        let inside = |part: &Span| Span { start: part.start + 1, end: part.end };
        let has_pointers = code.iter().any(|it| !survey.pointers.within(inside(it)).is_empty());
        let has_cases = code.iter().any(|&part| !survey.cases.within(part).is_empty());
        let mut has_inner_jump = false;
        for step in 0..self.steps.len() {
            let instruction = &self.steps[step].instruction;
            if instruction.flow() != Flow::IndirectJump {
                continue;
            }
            let is_closed = instruction.frame.is_closed();
            let is_inner = match indirect::classify(&survey.module, self, step, code) {
                Indirect::ByDistance if has_cases => true,
                Indirect::ByLabelTable => true,
                Indirect::ByOtherTable | Indirect::AfterEpilogue if is_closed => false,
                Indirect::Unknown if is_closed && !has_pointers => false,
                Indirect::Unknown if !is_closed && (has_pointers || has_cases) => true,
                Indirect::ByOtherTable if has_pointers => true,
                _ => return Err(Reason::UnknownJump),
            };
            self.steps[step].is_exit = !is_inner;
            has_inner_jump |= is_inner;
        }
        if has_pointers && !has_inner_jump {
            return Err(Reason::UsesOwnAddress);
        }
        // Code that nothing is known to lead to shows that some table was not found.
        let is_unreached = |step: usize| {
            let Step { instruction, is_target, .. } = &self.steps[step];
            !is_target && !self.is_fallen_into(step) && instruction.flow() != Flow::Trap
        };
        if has_inner_jump && (0..self.steps.len()).any(is_unreached) {
            return Err(Reason::UnreachedCode);
        }
        Ok(())
    }
}

fn check_part(survey: &Survey, part: &Part, instructions: &[Instruction]) -> Result<(), Reason> {
    if !survey.entries.within(Span { start: part.code.start + 1, ..part.code }).is_empty() {
        return Err(Reason::SeveralEntries);
    }
    if instructions.windows(2).any(|pair| pair[0].switches_stacks(&pair[1])) {
        return Err(Reason::SwitchesStacks);
    }
    Ok(())
}

/// Code may run to its end only after a call that does not return.
fn check_ends_in_call(steps: &[Step]) -> Result<(), Reason> {
    let last = steps.iter().rfind(|step| !step.instruction.is_filler());
    match last.map(|step| step.instruction.flow()) {
        Some(Flow::Next | Flow::Branch(_)) | None => Err(Reason::FallsOffEnd),
        Some(_) => Ok(()),
    }
}
