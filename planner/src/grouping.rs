//! Which parts make up one function. Compilers move rarely run code to a part of its own, and a
//! stripped file does not say so.

use union_find::{QuickUnionUf, UnionBySize, UnionFind};

use crate::Reason;
use crate::survey::{Departure, Survey};

/// The parts of one function, by index.
pub struct Group {
    /// The part with the entry comes first.
    pub parts: Vec<usize>,
    pub flaw: Option<Reason>,
}

/// Who jumps or branches to the start of a part.
#[derive(Clone, Default)]
struct Arrivals {
    from_parts: Vec<usize>,
    has_conditional: bool,
}

/// Sorted by the address of their first part.
pub fn groups(survey: &Survey) -> Vec<Group> {
    let arrivals = arrivals(survey);
    let mut sets = QuickUnionUf::<UnionBySize>::new(survey.parts.all.len());
    for (part, other) in ties(survey, &arrivals) {
        sets.union(part, other);
    }
    let mut members = vec![Vec::new(); survey.parts.all.len()];
    for part in 0..members.len() {
        members[sets.find(part)].push(part);
    }
    let members = members.into_iter().filter(|parts| !parts.is_empty());
    let mut groups: Vec<Group> = members.map(|parts| group(survey, &arrivals, parts)).collect();
    groups.sort_by_key(|group| group.parts[0]);
    groups
}

fn arrivals(survey: &Survey) -> Vec<Arrivals> {
    let mut arrivals = vec![Arrivals::default(); survey.parts.all.len()];
    for (part, summary) in survey.summaries.iter().enumerate() {
        for departure in &summary.departures {
            if let Some(other) = part_starting_at(survey, departure.destination) {
                arrivals[other].from_parts.push(part);
                arrivals[other].has_conditional |= departure.is_conditional;
            }
        }
    }
    arrivals
}

fn part_starting_at(survey: &Survey, address: u32) -> Option<usize> {
    survey.parts.at(address).filter(|&part| survey.parts.all[part].code.start == address)
}

/// Whether a part's start is known to be used as a function's.
fn is_called(survey: &Survey, part: usize) -> bool {
    let start = survey.parts.all[part].code.start;
    survey.summaries[part].first_frame.is_closed()
        && !survey.cold_parts.contains(start)
        && (survey.entries.contains(start) || survey.pointers.contains(start))
}

/// The pairs of parts that belong to the same function.
fn ties(survey: &Survey, arrivals: &[Arrivals]) -> Vec<(usize, usize)> {
    let mut ties = Vec::new();
    for (part, summary) in survey.summaries.iter().enumerate() {
        let jumped_to = summary.departures.iter().filter_map(|departure| {
            let other = survey.parts.at(departure.destination)?;
            stays_in_function(survey, arrivals, departure, other).then_some(other)
        });
        let landed_in = summary.landing_pads.iter().filter_map(|&pad| survey.parts.at(pad));
        // A table may be false, so it only claims a part that nothing else leads to.
        let in_tables = summary.cases.iter().filter_map(|&case| part_starting_at(survey, case));
        let in_tables = in_tables
            .filter(|&other| !is_called(survey, other) && arrivals[other].from_parts.is_empty());
        ties.extend(jumped_to.chain(landed_in).chain(in_tables).map(|other| (part, other)));
    }
    ties
}

/// False for a tail call.
fn stays_in_function(
    survey: &Survey,
    arrivals: &[Arrivals],
    departure: &Departure,
    other: usize,
) -> bool {
    let start = survey.parts.all[other].code.start;
    if survey.parts.all[other].flaw == Some(Reason::Plt) {
        return false;
    }
    if departure.destination != start {
        return true;
    }
    let first_frame = survey.summaries[other].first_frame;
    if !departure.is_frame_closed {
        // A branch that cannot be taken may lead to whatever follows an empty cold part.
        return departure.cfa == first_frame.cfa;
    }
    // gcc makes no conditional tail calls, and clang few.
    let Arrivals { from_parts, has_conditional } = &arrivals[other];
    let has_one_user = from_parts.iter().all(|&part| part == from_parts[0]);
    let looks_cold = *has_conditional && has_one_user && !is_called(survey, other);
    looks_cold || survey.cold_parts.contains(start)
}

fn group(survey: &Survey, arrivals: &[Arrivals], mut parts: Vec<usize>) -> Group {
    let flaw = parts.iter().find_map(|&part| survey.summaries[part].flaw);
    let entry = find_entry(survey, arrivals, &parts);
    if let Ok(position) = entry {
        parts[..=position].rotate_right(1);
    }
    Group { parts, flaw: flaw.or(entry.err()) }
}

/// The position of the part with the entry.
fn find_entry(survey: &Survey, arrivals: &[Arrivals], parts: &[usize]) -> Result<usize, Reason> {
    let is_closed = |part: usize| survey.summaries[part].first_frame.is_closed();
    let is_outside = |part: &usize| parts.binary_search(part).is_err();
    let is_entered = |part: usize| {
        is_called(survey, part)
            || (is_closed(part) && arrivals[part].from_parts.iter().any(is_outside))
    };
    // Dead code is entered from nowhere.
    let could_be_entered = |part: usize| is_closed(part) && arrivals[part].from_parts.is_empty();
    let tests: [&dyn Fn(usize) -> bool; 2] = [&is_entered, &could_be_entered];
    for test in tests {
        let mut found = (0..parts.len()).filter(|&position| test(parts[position]));
        match (found.next(), found.next()) {
            (Some(position), None) => return Ok(position),
            (Some(_), Some(_)) => return Err(Reason::SeveralEntries),
            (None, _) => {}
        }
    }
    Err(Reason::NoEntry)
}
