//! Turning the registers in a capture into notes.

use std::ops::Range;

use funtrace_decoder::trace::NoteValue;
use funtrace_format::buffer::OutOfMemory;
use funtrace_format::record::register::{AT_RETURN, Logged, Register};
use funtrace_format::record::{self, Replacement, find_all, note};
use funtrace_format::ring::RingExcerpt;

use super::super::capture::Capture;
use super::{Compiled, Readings, Shows};

const NOT_IN_TIME: &str = "(missing: it was not read in time)";
const BAD_POINTER: &str = "(missing: a pointer led nowhere)";

impl Shows {
    pub fn add_notes(&self, capture: &mut Capture, readings: &Readings) -> Result<(), OutOfMemory> {
        if self.is_empty() {
            return Ok(());
        }
        let Capture { call, snapshot, .. } = capture;
        for excerpt in &mut snapshot.threads {
            let thread = excerpt.serial;
            let own = || readings.values.iter().filter(|reading| reading.thread == thread);
            let read = |value: &Option<NoteValue>| value.clone().unwrap_or(text(BAD_POINTER));
            let mut notes = Vec::new();
            // The call's own callees may have overwritten its arguments' records.
            let lost = call.start.index..excerpt.first_index;
            let lost: Vec<_> =
                own().filter(|it| thread == call.thread && lost.contains(&it.index)).collect();
            for (position, reading) in make_places(excerpt, lost.len()).zip(lost) {
                let compiled = &self.compiled[reading.number as usize];
                notes.push((position, compiled, read(&reading.value)));
            }
            self.put_results_before_returns(excerpt);
            for record in find_all(&excerpt.slots) {
                let Some((compiled, register)) = self.meaning_of(&record) else { continue };
                let index = excerpt.first_index + record.position as u64;
                let value = match own().find(|reading| reading.index == index) {
                    Some(reading) => read(&reading.value),
                    None => {
                        compiled.access.evaluate(register, |_, _| None).unwrap_or(text(NOT_IN_TIME))
                    }
                };
                notes.push((record.position, compiled, value));
            }
            for (position, compiled, value) in notes {
                let value = match &value {
                    NoteValue::Number(number) => note::StoredValue::Number(*number),
                    NoteValue::Text(text) => note::StoredValue::Text(text.as_bytes()),
                };
                let (kind, data) = note::of_any_length(compiled.name.as_bytes(), value)?;
                let index = excerpt.first_index + position as u64;
                snapshot.replacements.push(Replacement { thread, index, kind, data });
            }
        }
        snapshot.replacements.sort_by_key(|it| (it.thread, it.index));
        Ok(())
    }

    /// The expression and the register of a record that has one.
    fn meaning_of(&self, record: &record::Record) -> Option<(&Compiled, u64)> {
        let logged = Logged::of(record)?;
        let compiled = self.compiled.get(logged.number as usize)?;
        let is_result = compiled.access.register == Register::Result;
        (is_result == (record.kind == AT_RETURN)).then_some((compiled, logged.value))
    }

    /// A note belongs to the call that is running, and a result is logged after its call's return.
    fn put_results_before_returns(&self, excerpt: &mut RingExcerpt) {
        let at_return = find_all(&excerpt.slots).filter(|record| record.kind == AT_RETURN);
        let places: Vec<_> = at_return.map(|record| record.positions()).collect();
        for place in places {
            let Some(before) = place.start.checked_sub(1) else { continue };
            if excerpt.slots[before].kind().is_return() {
                excerpt.slots[before..place.end].rotate_left(1);
            }
        }
    }
}

/// Gives up the oldest slots for as many empty records, and returns their positions. A note takes its
/// time from the event before it, so one event comes first.
fn make_places(excerpt: &mut RingExcerpt, count: usize) -> Range<usize> {
    if count == 0 || count >= excerpt.slots.len() {
        return 0..0;
    }
    excerpt.skip(count);
    excerpt.first_index -= count as u64;
    excerpt.slots.splice(1..1, std::iter::repeat_n(record::empty_record(), count));
    1..1 + count
}

fn text(text: &str) -> NoteValue {
    NoteValue::Text(text.to_owned())
}
