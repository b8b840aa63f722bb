//! Writes what was probed as sentences of Markdown.

use funtrace_decoder::names::short_name;
use funtrace_decoder::probe::{LockKind, Party, Target, TargetKind};

use super::place::Place;
use super::survey::{Doing, Part, RivalShare};
use super::{Link, Probed, Step};
use crate::digest::markdown::{listed, time};
use crate::text::escape::{markdown, markdown_code, shorten};
use crate::text::units::counted;

/// How much is said of each thread.
#[derive(Clone, Copy)]
pub struct Detail {
    /// The functions in a path.
    functions: usize,
    name_width: usize,
    /// The things that a thread other than the frame's did.
    parts: usize,
    /// The threads of the chain. Those in its middle are left out first.
    steps: usize,
}

impl Detail {
    /// From the most to the least.
    pub const LEVELS: [Detail; 6] = [
        Detail { functions: 10, name_width: 70, parts: 2, steps: 8 },
        Detail { functions: 8, name_width: 40, parts: 1, steps: 8 },
        Detail { functions: 6, name_width: 40, parts: 1, steps: 8 },
        Detail { functions: 4, name_width: 40, parts: 1, steps: 8 },
        Detail { functions: 2, name_width: 40, parts: 1, steps: 4 },
        Detail { functions: 1, name_width: 28, parts: 1, steps: 3 },
    ];
}

impl Probed {
    /// A clause about the frame's own thread, and then sentences about the threads that it waited for.
    /// There is no final stop. `frame_function` is not repeated in paths.
    pub fn main_text(&self, frame_function: Option<&str>, detail: Detail) -> String {
        let writer = Writer { probed: self, frame_function, detail };
        let main = self.main();
        let mut text = format!("{}, it {}", writer.share(main), writer.part(main));
        let skipped = self.chain.len().saturating_sub(detail.steps);
        for (position, pair) in self.chain.windows(2).enumerate() {
            if skipped == 0 || position == 0 || position > skipped {
                // The end of the chain is the cause, and needs the room more than a thread on the way.
                let is_last = position + 2 == self.chain.len();
                let functions = if is_last { detail.functions } else { detail.functions.min(2) };
                let writer = Writer { detail: Detail { functions, ..detail }, ..writer };
                text += &format!(". {}", writer.step(&pair[0], &pair[1]));
            } else if position == 1 {
                text += &format!(
                    ". The wait goes on through {}",
                    counted(skipped as u64, "more thread")
                );
            }
        }
        if let Some(holder) = &self.deadlock_with {
            text += &format!(". That is held by {}, so this is a deadlock", writer.party(holder));
        }
        text
    }

    /// A sentence for each lesser thing that the frame's own thread did.
    pub fn lesser_texts(&self, frame_function: Option<&str>, detail: Detail) -> Vec<String> {
        let writer = Writer { probed: self, frame_function, detail };
        let sentence =
            |part: &Part| format!("For {} it {}.", time(part.time_ns), writer.part(part));
        // The traced calls tell of running code that has no samples.
        let is_news = |part: &&Part| part.doing != Doing::Running || part.place.samples.is_some();
        self.chain[0].parts[1..].iter().filter(is_news).map(sentence).collect()
    }

    /// What was refused, if the text lacks something for it.
    pub fn missing_texts(&self) -> Vec<String> {
        let lacks = |part: &Part| match part.doing {
            Doing::Running => part.place.samples.is_none(),
            Doing::Asleep { .. } => true,
            _ => false,
        };
        let is_lacking = self.chain.iter().filter_map(|step| step.parts.first()).any(lacks);
        self.missing.iter().filter(|_| is_lacking).map(|sentence| markdown(sentence)).collect()
    }
}

struct Writer<'a> {
    probed: &'a Probed,
    frame_function: Option<&'a str>,
    detail: Detail,
}

impl Writer<'_> {
    fn code(&self, text: &str) -> String {
        markdown_code(&shorten(text, self.detail.name_width))
    }

    fn name(&self, name: &str) -> String {
        self.code(&short_name(name))
    }

    /// The end of a long path says the most.
    fn file(&self, path: &str) -> String {
        let extra = path.chars().count().saturating_sub(self.detail.name_width);
        match extra {
            0 => markdown_code(path),
            _ => markdown_code(&format!("…{}", path.chars().skip(extra + 1).collect::<String>())),
        }
    }

    fn is_foreign(&self, party: &Party) -> bool {
        party.pid != self.probed.chain[0].thread.pid
    }

    fn party(&self, party: &Party) -> String {
        let noun =
            if self.is_foreign(party) && party.pid == party.tid { "process" } else { "thread" };
        format!("{noun} {} ({})", self.code(&party.name), party.tid)
    }

    fn share(&self, part: &Part) -> String {
        let seen = self.probed.seen_ns;
        match (part.time_ns as f64 * 100.0 / seen as f64).round() {
            95.0.. => format!("throughout the {} that were probed", time(seen)),
            percent => format!("for {percent}% of the {} that were probed", time(seen)),
        }
    }

    fn step(&self, waiter: &Step, step: &Step) -> String {
        let who = self.party(&step.thread);
        let wait = waiter.parts.first().map(|part| &part.doing);
        let is_named_already = match wait {
            Some(Doing::Lock { lock: LockKind::Join, .. }) => true,
            Some(Doing::SystemCall { target: Some(target), .. }) => {
                target.kind == TargetKind::Child
            }
            _ => false,
        };
        let noun = if let Some(Doing::Spinning { .. }) = wait { "spin" } else { "wait" };
        let tie = match step.link {
            Link::Own | Link::Holder if is_named_already => format!("That is {who}"),
            Link::Own | Link::Holder => format!("That was held by {who}"),
            Link::LongestHolder => format!("That changed hands, and was held for longest by {who}"),
            Link::Waker => format!("The {noun} was ended by {who}"),
            Link::OnlyActive => format!("The only thread that can have ended the {noun} is {who}"),
            Link::GuessedWaker => {
                format!("By the timing, the {noun} was probably ended by {who}")
            }
        };
        let is_notable = |part: &&Part| part.doing != Doing::Unseen || !part.place.path.is_empty();
        let parts = step.parts.iter().filter(is_notable).take(self.detail.parts);
        let brief = Detail { functions: self.detail.functions.min(2), ..self.detail };
        let writers = [self, &Writer { detail: brief, ..*self }];
        let parts: Vec<String> = parts.zip(writers).map(|(part, it)| it.part(part)).collect();
        if parts.is_empty() { tie } else { format!("{tie}, which {}", parts.join(", and ")) }
    }

    /// A predicate, such as "was running in `f`".
    fn part(&self, part: &Part) -> String {
        let place = &part.place;
        let with_library = self.place(place, place.library_call.as_deref());
        let without_library = self.place(place, None);
        let repeatedly = if part.is_repeated { " again and again" } else { "" };
        match &part.doing {
            Doing::Running => format!("was running{with_library}{}", self.samples(place)),
            Doing::Unseen => format!("was{with_library}"),
            Doing::InKernel => format!("was running in the kernel (system time){with_library}"),
            Doing::PageFaults { count } => {
                format!("was in the kernel for {}{with_library}", counted(*count, "page fault"))
            }
            Doing::Spinning { variable } => {
                let on = variable.as_ref().map(|name| format!(" on {}", self.name(name)));
                format!("seems to have been spinning{}{with_library}", on.unwrap_or_default())
            }
            Doing::WaitingForCpu { rivals } => {
                let is_own = self.probed.chain[0].parts.iter().any(|own| std::ptr::eq(own, part));
                let is_main = is_own && part.time_ns > self.probed.seen_ns / 4 * 3;
                format!("was waiting for a CPU{}", self.rivals(rivals, is_main))
            }
            Doing::Throttled => "was throttled, as its cgroup had used up its CPU quota".to_owned(),
            Doing::Lock { lock, variable, timed_out } => {
                // A lock within `malloc` or `printf` means nothing without that function.
                let is_internal = matches!(lock, LockKind::Stream | LockKind::Futex)
                    || (*lock == LockKind::Mutex && part.awaited.is_none());
                let place = if is_internal { with_library } else { without_library };
                let until = match (timed_out, part.is_repeated) {
                    (false, _) => "",
                    (true, false) => " until it timed out",
                    (true, true) => ", with short timeouts",
                };
                format!(
                    "waited{repeatedly} for {}{place}{until}",
                    self.lock(*lock, variable.as_deref())
                )
            }
            Doing::SystemCall { call, target } => {
                let is_wrapper = |name: &&str| name.contains(call.as_str()) || call.contains(name);
                let library_call = place.library_call.as_deref().filter(|name| !is_wrapper(name));
                let caller = self.place(place, library_call).replacen(" in ", ", called from ", 1);
                let target = target.as_ref().map(|target| self.target(target)).unwrap_or_default();
                format!("slept{repeatedly} in {}{target}{caller}", self.code(call))
            }
            Doing::PagingIn => {
                format!("waited{repeatedly} for a page fault to be served{with_library}")
            }
            Doing::Stopped => format!("was stopped by a signal or a debugger{without_library}"),
            Doing::Asleep { kernel_function } => {
                let kernel = kernel_function
                    .as_ref()
                    .map(|it| format!(" in the kernel's {},", self.code(it)));
                format!("slept{}{with_library}", kernel.unwrap_or_default())
            }
        }
    }

    fn lock(&self, kind: LockKind, variable: Option<&str>) -> String {
        if kind == LockKind::Join {
            return "a thread to end (a join)".to_owned();
        }
        let noun = kind.noun();
        variable.map_or(format!("a {noun}"), |name| format!("the {noun} {}", self.name(name)))
    }

    fn target(&self, target: &Target) -> String {
        let named = |noun: &str| match target.name.as_str() {
            "" => format!("a {noun}"),
            name => format!("the {noun} {}", self.file(name)),
        };
        let other_end = target.party.as_ref().map_or(String::new(), |party| match party {
            party if self.is_foreign(party) => {
                format!(" whose other end is in {}", self.party(party))
            }
            _ => " whose other end is in this process".to_owned(),
        });
        match target.kind {
            TargetKind::File => format!(" on {}", named("file")),
            TargetKind::FileLock => format!(" for a lock on {}", named("file")),
            TargetKind::Pipe => format!(" on {}{other_end}", named("pipe")),
            TargetKind::Socket => format!(" on {}{other_end}", named("socket")),
            TargetKind::Child => " for a child".to_owned(),
            TargetKind::Other => format!(" on {}", self.code(&target.name)),
        }
    }

    fn rivals(&self, rivals: &[RivalShare], is_main: bool) -> String {
        let (count, least_percent) = if is_main { (4, 5) } else { (2, 15) };
        let notable = rivals.iter().filter(|rival| rival.percent >= least_percent);
        let share = |rival: &RivalShare| {
            format!("{} had about {}%", self.party(&rival.party), rival.percent)
        };
        let shares: Vec<String> =
            notable.take(self.detail.functions.min(count)).map(share).collect();
        if shares.is_empty() {
            String::new()
        } else {
            format!(", of which {}", listed(shares.into_iter()))
        }
    }

    /// Starts with " in ", unless nothing is known.
    fn place(&self, place: &Place, library_call: Option<&str>) -> String {
        let mut path = &place.path[..];
        if path.len() > 1 && Some(path[0].as_str()) == self.frame_function {
            path = &path[1..];
        }
        let mut steps: Vec<String> = path.iter().map(|function| self.name(function)).collect();
        steps.dedup();
        let kept = self.detail.functions;
        if steps.len() > kept {
            let ellipsis = (kept > 2).then(|| "…".to_owned());
            let outer = if kept > 2 { kept / 2 } else { 0 };
            steps.splice(outer..steps.len() - (kept - outer), ellipsis);
        }
        if let (Some(last), Some(line)) = (steps.last_mut(), &place.line) {
            let line = shorten(line.rsplit('/').next().unwrap_or_default(), self.detail.name_width);
            *last += &format!(" ({})", markdown(&line));
        }
        steps.extend(library_call.map(|function| self.name(function)));
        if steps.is_empty() { String::new() } else { format!(" in {}", steps.join(" → ")) }
    }

    fn samples(&self, place: &Place) -> String {
        let Some((there, all)) = place.samples else { return String::new() };
        let callees = place.callees.iter().take(self.detail.functions.min(6) / 2);
        let callees: String =
            callees.map(|(name, count)| format!(", {count} in {}", self.name(name))).collect();
        format!(" ({there} of {}{callees})", counted(all, "sample"))
    }
}
