//! Perfetto's protobuf. Each thread is a sequence of packets with its own interned names and a
//! clock that counts from the previous event.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::kernel_events::KernelEvents;
use super::labels::{NOTE_ARGUMENT, note_arguments, timeline_note};
use super::marks::{CATEGORY, Mark, marks};
use super::perfetto_sched::{bundles, fill_bundle};
use super::protobuf::Message;
use super::schema::{
    self, annotation, clock, defaults, event, interned, packet, process, thread, track,
};
use super::{Naming, TIMELINE_LEVELS};
use crate::trace::{FunctionId, Nanos, NoteValue, ProgramNote, Thread, Trace};

const FLUSH_BYTES: usize = 256 << 10;
/// The sequence of everything but calls.
const GENERAL_SEQUENCE: u64 = 1;

pub fn write(trace: &Trace, naming: Naming, out: &mut dyn Write) -> io::Result<()> {
    let labels: Vec<String> =
        trace.functions.iter().map(|function| naming.label(function)).collect();
    let mut writer =
        Writer { file: Message::default(), sequence: GENERAL_SEQUENCE, tracks: 0, now: Nanos(0) };
    let mut process_tracks = FxHashMap::default();
    for described in &trace.processes {
        let uuid = writer.add_track(|message| {
            message.nested(track::PROCESS, |message| {
                message.number(process::PID, described.pid).text(process::NAME, &described.name)
            })
        });
        process_tracks.insert(described.pid, uuid);
    }
    writer.add_marks(&marks(trace, naming), &process_tracks);
    writer.add_schedule(trace);
    for thread in &trace.threads {
        writer.start_thread(thread);
        writer.add_calls(thread, &labels, out)?;
    }
    out.write_all(&writer.file.bytes)
}

struct Writer {
    /// The packets not yet written out.
    file: Message,
    sequence: u64,
    tracks: u64,
    /// The time of the thread's previous event.
    now: Nanos,
}

impl Writer {
    #[inline]
    fn add_packet(&mut self, fill: impl FnOnce(&mut Message) -> &mut Message) {
        self.file.nested(schema::PACKET, |message| {
            fill(message.number(packet::SEQUENCE, self.sequence))
        });
    }

    /// Returns the new track's uuid.
    fn add_track(&mut self, fill: impl FnOnce(&mut Message) -> &mut Message) -> u64 {
        self.tracks += 1;
        let uuid = self.tracks;
        self.add_packet(|message| {
            message.nested(packet::TRACK, |message| fill(message.number(track::UUID, uuid)))
        });
        uuid
    }

    fn add_marks(&mut self, marks: &[Mark], process_tracks: &FxHashMap<u64, u64>) {
        let mut tracks = FxHashMap::default();
        for mark in marks {
            let track_name = if mark.end.is_some() { &mark.name } else { CATEGORY };
            let uuid = *tracks.entry((mark.pid, track_name)).or_insert_with(|| {
                self.add_track(|message| match mark.pid.and_then(|pid| process_tracks.get(&pid)) {
                    Some(&parent) => {
                        message.text(track::NAME, track_name).number(track::PARENT, parent)
                    }
                    None => message.text(track::NAME, track_name),
                })
            });
            let first = if mark.end.is_some() { event::BEGIN } else { event::INSTANT };
            for (kind, time) in
                [(first, mark.start)].into_iter().chain(mark.end.map(|end| (event::END, end)))
            {
                self.add_packet(|message| {
                    message.number(packet::TIMESTAMP, time.0).nested(packet::EVENT, |message| {
                        message.number(event::TYPE, kind).number(event::TRACK, uuid);
                        message.text(event::CATEGORY, CATEGORY).text(event::NAME, &mark.name)
                    })
                });
            }
        }
    }

    fn add_schedule(&mut self, trace: &Trace) {
        let kernel = KernelEvents::new(trace);
        let mut without_calls = trace.schedule.threads.clone();
        for thread in &trace.threads {
            without_calls.remove(&thread.tid);
        }
        for (tid, pid) in without_calls {
            self.add_thread_track(pid, tid, kernel.name(tid));
        }
        for events in bundles(&kernel) {
            self.add_packet(|message| {
                message.nested(packet::FTRACE, |message| fill_bundle(message, &kernel, &events))
            });
        }
    }

    fn add_thread_track(&mut self, pid: u64, tid: u64, name: &str) {
        self.add_track(|message| {
            message.nested(track::THREAD, |message| {
                message.number(thread::PID, pid).number(thread::TID, tid).text(thread::NAME, name)
            })
        });
    }

    fn start_thread(&mut self, described: &Thread) {
        self.sequence += 1;
        self.now = described.calls.first().map_or(Nanos(0), |call| call.start);
        // The thread's track is added below, and gets the next uuid.
        let uuid = self.tracks + 1;
        let now = self.now.0;
        self.add_packet(|message| {
            message.number(packet::FLAGS, packet::STATE_CLEARED);
            message.nested(packet::DEFAULTS, |message| {
                message.number(defaults::CLOCK, clock::OF_SEQUENCE);
                message.nested(defaults::EVENT, |message| message.number(event::TRACK, uuid))
            });
            message.nested(packet::CLOCKS, |message| {
                message.nested(clock::CLOCK, |message| {
                    message.number(clock::ID, clock::BOOT_TIME).number(clock::TIME, now)
                });
                message.nested(clock::CLOCK, |message| {
                    message.number(clock::ID, clock::OF_SEQUENCE).number(clock::TIME, now);
                    message.number(clock::IS_INCREMENTAL, 1)
                })
            })
        });
        self.add_thread_track(described.pid, described.tid, &described.name);
    }

    fn add_calls(
        &mut self,
        thread: &Thread,
        labels: &[String],
        out: &mut dyn Write,
    ) -> io::Result<()> {
        let mut name_ids: FxHashMap<FunctionId, u64> = FxHashMap::default();
        let mut open_ends = Vec::new();
        let notes = thread.notes_by_call(TIMELINE_LEVELS);
        for (index, call) in thread.calls.iter().enumerate() {
            if call.depth() >= TIMELINE_LEVELS {
                continue;
            }
            self.end_calls(&mut open_ends, call.depth() as usize);
            open_ends.push(call.end);
            let next_id = name_ids.len() as u64 + 1;
            let name_id = *name_ids.entry(call.function).or_insert_with(|| {
                self.intern(next_id, &labels[call.function.0 as usize]);
                next_id
            });
            self.add_event(call.start, |message| {
                message.number(event::TYPE, event::BEGIN).number(event::NAME_ID, name_id);
                let remark = timeline_note(&thread.calls, index);
                if remark.is_some() || !notes.of(index).is_empty() {
                    add_arguments(message, remark, notes.of(index));
                }
                message
            });
            if self.file.bytes.len() >= FLUSH_BYTES {
                out.write_all(&self.file.bytes)?;
                self.file.bytes.clear();
            }
        }
        self.end_calls(&mut open_ends, 0);
        Ok(())
    }

    fn intern(&mut self, id: u64, name: &str) {
        self.add_packet(|message| {
            message.nested(packet::INTERNED, |message| {
                message.nested(interned::EVENT_NAME, |message| {
                    message.number(interned::ID, id).text(interned::NAME, name)
                })
            })
        });
    }

    /// Ends the innermost calls until `depth` are left open.
    fn end_calls(&mut self, open_ends: &mut Vec<Nanos>, depth: usize) {
        for end in open_ends.drain(depth.min(open_ends.len())..).rev() {
            self.add_event(end, |message| message.number(event::TYPE, event::END));
        }
    }

    #[inline]
    fn add_event(&mut self, time: Nanos, fill: impl FnOnce(&mut Message) -> &mut Message) {
        let elapsed = time - self.now;
        self.now = self.now + elapsed;
        self.add_packet(|message| {
            message.number(packet::TIMESTAMP, elapsed.0).nested(packet::EVENT, fill)
        });
    }
}

#[cold]
fn add_arguments(event: &mut Message, remark: Option<String>, notes: &[&ProgramNote]) {
    let remark = remark.map(NoteValue::Text);
    let first = remark.iter().map(|remark| (NOTE_ARGUMENT.to_owned(), remark));
    for (name, value) in first.chain(note_arguments(notes)) {
        event.nested(event::ANNOTATION, |message| {
            message.text(annotation::NAME, &name);
            match value {
                NoteValue::Number(number) => message.number(annotation::INTEGER, *number as u64),
                NoteValue::Text(text) => message.text(annotation::TEXT, text),
            }
        });
    }
}
