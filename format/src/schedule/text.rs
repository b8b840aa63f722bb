//! An event as a line of ftrace's text, with the TSC for its timestamp.

use core::fmt;

use super::{SchedEvent, SchedKind, Task};
use crate::buffer::{Lossy, until_nul};
use crate::chunk::{ThreadName, thread_name};
use crate::clock::Ticks;

const NAMES: [(SchedKind, &str); 4] = [
    (SchedKind::SWITCH, ": sched_switch: "),
    (SchedKind::WAKE, ": sched_waking: "),
    (SchedKind::SPAWN, ": task_newtask: "),
    (SchedKind::RENAME, ": task_rename: "),
];

/// What ftrace writes for a name that it does not know.
const UNNAMED: &str = "<...>";

impl SchedEvent {
    /// `None` for a line that is not one of our four events. Names may hold spaces and dashes.
    pub fn parse(line: &str) -> Option<SchedEvent> {
        let (kind, (prefix, fields)) =
            NAMES.iter().find_map(|(kind, name)| Some((*kind, line.split_once(name)?)))?;
        let (prefix, time) = prefix.rsplit_once(' ')?;
        let (who, place) = prefix.rsplit_once(" [")?;
        let (cpu, flags) = place.split_once(']')?;
        let (who, pid) = match who.strip_suffix(')').and_then(|who| who.rsplit_once('(')) {
            Some((who, pid)) => (who, pid.trim().parse().unwrap_or(0)),
            None => (who, 0),
        };
        let (name, tid) = who.trim().rsplit_once('-')?;
        let (time, cpu) = (Ticks(time.parse().ok()?), cpu.parse().ok()?);
        let mut event =
            SchedEvent { time, kind, cpu, task: task(name, tid)?, ..SchedEvent::default() };
        event.read_fields(fields, flags.trim())?;
        event.task.pid = pid;
        Some(event)
    }

    fn read_fields(&mut self, fields: &str, flags: &str) -> Option<()> {
        match self.kind {
            SchedKind::SWITCH => {
                let (before, after) = fields.split_once(" ==> next_comm=")?;
                let (name, rest) = before.strip_prefix("prev_comm=")?.rsplit_once(" prev_pid=")?;
                self.task = task(name, rest)?;
                self.detail = rest.split_once("prev_state=")?.1.bytes().next()?.into();
                let (name, rest) = after.rsplit_once(" next_pid=")?;
                self.other = task(name, rest)?;
            }
            SchedKind::WAKE => {
                let (name, rest) = fields.strip_prefix("comm=")?.rsplit_once(" pid=")?;
                self.other = task(name, rest)?;
                self.detail =
                    flags.as_bytes().get(2).is_some_and(|&context| context != b'.').into();
            }
            SchedKind::SPAWN => {
                let (tid, rest) = fields.strip_prefix("pid=")?.split_once(" comm=")?;
                let (name, rest) = rest.rsplit_once(" clone_flags=")?;
                self.other = task(name, tid)?;
                self.detail = u64::from_str_radix(first_word(rest), 16).ok()?;
            }
            _ => {
                let name = fields.split_once(" newcomm=")?.1.rsplit_once(" oom_score_adj=")?.0;
                // Some kernels leave the tid out.
                let own = Task { name: thread_name(name.as_bytes()), ..self.task };
                self.other =
                    fields.strip_prefix("pid=").map_or(Some(own), |tid| task(name, tid))?;
            }
        }
        Some(())
    }
}

fn first_word(text: &str) -> &str {
    text.split(' ').next().unwrap_or_default()
}

fn task(name: &str, tid: &str) -> Option<Task> {
    let name = if name == UNNAMED { "" } else { name };
    Some(Task { tid: first_word(tid).parse().ok()?, pid: 0, name: thread_name(name.as_bytes()) })
}

/// A whole line, or nothing for a loss. Priorities are not kept, but readers expect the fields.
impl fmt::Display for SchedEvent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some((_, event)) = NAMES.iter().find(|(kind, _)| *kind == self.kind) else {
            return Ok(());
        };
        let SchedEvent { time: Ticks(time), cpu, detail, task: Task { tid, pid, .. }, .. } = *self;
        let (name, other_name, other) = (Name(&self.task), Name(&self.other), self.other.tid);
        match pid {
            0 => write!(f, "{name}-{tid} (-------)"),
            _ => write!(f, "{name}-{tid} ({pid:7})"),
        }?;
        let flags = if self.kind == SchedKind::WAKE && detail != 0 { "d.h2" } else { "d..2" };
        write!(f, " [{cpu:03}] {flags} {time}{event}")?;
        match self.kind {
            SchedKind::SWITCH => {
                let state = Some(detail as u8 as char).filter(char::is_ascii_alphabetic);
                writeln!(
                    f,
                    "prev_comm={name} prev_pid={tid} prev_prio=120 prev_state={} \
                     ==> next_comm={other_name} next_pid={other} next_prio=120",
                    state.unwrap_or('S')
                )
            }
            SchedKind::WAKE => {
                writeln!(f, "comm={other_name} pid={other} prio=120 target_cpu={cpu:03}")
            }
            SchedKind::SPAWN => {
                writeln!(f, "pid={other} comm={other_name} clone_flags={detail:x} oom_score_adj=0")
            }
            _ => writeln!(f, "pid={other} oldcomm={name} newcomm={other_name} oom_score_adj=0"),
        }
    }
}

/// A thread's name as valid UTF-8 that can neither end a line nor pass for a part of one.
struct Name<'a>(&'a Task);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = until_nul(&self.0.name);
        if name.is_empty() {
            return f.write_str(if self.0.tid == 0 { "<idle>" } else { UNNAMED });
        }
        let mut plain: ThreadName = self.0.name;
        for index in 0..name.len() {
            // A colon and a space end the timestamp.
            if name[index].is_ascii_control() || name[..=index].ends_with(b": ") {
                plain[index] = b'?';
            }
        }
        Lossy(&plain[..name.len()]).fmt(f)
    }
}
