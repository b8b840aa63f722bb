//! One process whose functions are followed.

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use funtrace_format::clock::Ticks;
use funtrace_format::follow::{
    CodeRange, FOLLOWED, FollowedCall, MAX_RANGES, Position, ROUNDS, ThreadCalls,
};
use funtrace_format::registry::ProcessMemory;
use funtrace_format::ring::{RingExcerpt, RingHeader};
use funtrace_format::slot::WINDOWS;
use rustc_hash::{FxHashMap, FxHashSet};

use super::counter::{Counter, Wishes};
use super::earlier::EarlierCalls;
use super::follower::Thoroughness;
use super::function::{FollowedFunction, LoadedRange};
use super::histogram::Histogram;
use super::overdue::OverdueRule;
use super::pace::Pace;
use super::parked::ParkedRound;
use super::scanner::{Loss, Scanner};
use super::show::{Readings, Shows};
use crate::code::CodeTables;
use crate::probe::OverdueThread;
use crate::process::Shared;

/// How often we look for the functions in code that the process has not told us of.
const LOCATE_PERIOD: Duration = Duration::from_millis(500);

/// How often we read the rings of threads that have ended.
const FULL_LOOK_PERIOD: Duration = Duration::from_millis(25);

/// What one look at a process found.
#[derive(Default)]
pub struct Findings {
    /// The calls that have ended since the last look, and took longer than their thresholds.
    pub slow: Vec<FollowedCall>,
    /// How many more of those there were, which the process had no room to list.
    pub unlisted: u64,
    pub running: Vec<FollowedCall>,
    pub losses: Vec<Loss>,
    /// A bit for each function that has ended with a jump to another, whose time is not its own.
    pub tail_calls: u32,
}

pub struct FollowedProcess {
    /// `None` if the runtime is too old to count.
    pub(super) counter: Option<Counter>,
    /// Whether we find all the calls to functions ourselves.
    is_scanned: bool,
    /// By serial number.
    threads: FxHashMap<u64, FollowedThread>,
    earlier_calls: Option<EarlierCalls>,
    /// By function, the counts as they were last read from a process that will take them with it.
    last_counts: RefCell<FxHashMap<usize, Histogram>>,
    /// By function, of the calls that we have found ourselves.
    scanned_durations: Vec<Histogram>,
    /// The latest end of a thread whose ring has since been freed.
    pub(super) last_freed_exit: Ticks,
    tables: CodeTables,
    /// Where `tables` put the functions.
    pub(super) code: Vec<LoadedRange>,
    /// And those of `--show`.
    shown: Vec<CodeRange>,
    pub(super) readings: Readings,
    last_located: Option<Instant>,
    /// The addresses of the rings whose threads have ended, as of `last_full_look`.
    ended_rings: FxHashSet<u64>,
    last_full_look: Option<Instant>,
    last_look: Ticks,
    pub(super) pace: Pace,
    /// By function.
    overdue_rules: [OverdueRule; FOLLOWED],
    /// Kept for its memory.
    excerpt: RingExcerpt,
}

struct FollowedThread {
    tid: u32,
    exited: Option<Ticks>,
    head: u64,
    /// By function, a position at the last look before which no call was open.
    settled: [Position; FOLLOWED],
    /// By function, the index before which every slow call has been reported.
    reported_until: [u64; FOLLOWED],
    scanner: Option<Scanner>,
    /// The thread has itself counted the calls that ended before this index.
    counted_until: u64,
    parked_round: ParkedRound,
}

/// The rings that are in use. A thread that moves to a ring of another size has two for a moment.
pub(super) fn read_rings(process: &Shared) -> Vec<RingHeader> {
    read_rings_except(process, &FxHashSet::default())
}

/// `skipped` has the addresses of the rings to leave out.
fn read_rings_except(process: &Shared, skipped: &FxHashSet<u64>) -> Vec<RingHeader> {
    let places = process.current_header().and_then(|header| header.read_rings(process).ok());
    let places = places.into_iter().flatten().filter(|place| !skipped.contains(&place.address));
    let headers = places.filter_map(|place| RingHeader::read(process, place));
    let mut rings: Vec<_> = headers.collect();
    rings.sort_by_key(|ring| (ring.serial, u64::MAX - ring.head.load(Relaxed)));
    rings.dedup_by_key(|ring| ring.serial);
    rings
}

impl FollowedProcess {
    pub fn new(process: &Shared, wishes: &Wishes) -> anyhow::Result<FollowedProcess> {
        let counter = Counter::open(process, wishes)?;
        Ok(FollowedProcess {
            is_scanned: counter.is_none(),
            counter,
            threads: FxHashMap::default(),
            earlier_calls: None,
            last_counts: RefCell::default(),
            scanned_durations: Vec::new(),
            last_freed_exit: Ticks(0),
            tables: CodeTables::default(),
            code: Vec::new(),
            shown: Vec::new(),
            readings: Readings::default(),
            last_located: None,
            ended_rings: FxHashSet::default(),
            last_full_look: None,
            last_look: Ticks(0),
            pace: Pace::default(),
            overdue_rules: Default::default(),
            excerpt: RingExcerpt::default(),
        })
    }

    pub fn look(
        &mut self,
        process: &Shared,
        functions: &mut [FollowedFunction],
        shows: &mut Shows,
        wishes: &Wishes,
        thoroughness: Thoroughness,
    ) -> anyhow::Result<Findings> {
        let now = process.now();
        let mut findings = Findings::default();
        let progress = self.counter.as_ref().and_then(|counter| counter.progress(process));
        let disabled_at =
            progress.as_ref().map_or(0, |progress| progress.disabled_at.load(Relaxed));
        let mut has_run_ahead = false;
        if let Some(progress) = progress {
            findings.tail_calls = progress.tail_calls.load(Relaxed);
            let is_inherited = self.counter.as_ref().is_some_and(|counter| counter.is_inherited);
            has_run_ahead = progress.ran_ahead.load(Relaxed) != 0 || process.memfd().is_none();
            let must_scan = has_run_ahead && thoroughness == Thoroughness::EveryCall;
            has_run_ahead &= !is_inherited;
            let updated = self.update_request(
                process,
                functions,
                shows,
                wishes,
                must_scan,
                progress.loads.into_inner(),
            );
            // Writing fails once a process without a memfd has ended.
            updated.or_else(|error| process.current_header().map_or(Ok(()), |_| Err(error)))?;
        }
        let rings = self.rings_to_look_at(process);
        // A call that ends meanwhile is thus seen twice, rather than not at all.
        let counted: Vec<_> =
            rings.iter().map(|ring| counted_calls(process, ring, wishes)).collect();
        if let Some(counter) = &mut self.counter {
            findings.unlisted = counter.read_slow_calls(process, &mut findings.slow);
        }
        self.pace.begin_look(now);
        for (ring, counted) in rings.iter().zip(&counted) {
            self.look_at_thread(process, ring, counted.as_ref(), functions.len(), &mut findings);
            if self.threads[&ring.serial].scanner.is_some() {
                self.scan(process, ring, functions, wishes, &mut findings)?;
            } else if findings.unlisted > 0 && thoroughness == Thoroughness::EveryCall {
                self.recover_unlisted(process, ring, functions.len(), wishes, &mut findings)?;
            }
            self.settle(ring, counted.as_ref(), now);
        }
        if self.last_look == Ticks(0) && !self.is_scanned && !functions.is_empty() && has_run_ahead
        {
            self.earlier_calls = Some(EarlierCalls::new(&rings, functions.len(), now));
        }
        if let Some(earlier_calls) = &mut self.earlier_calls {
            for call in earlier_calls.look(process, &rings, &self.code)? {
                if call.is_running() {
                    findings.running.push(call);
                } else if is_slow(&call, wishes) {
                    findings.slow.push(call);
                }
            }
        }
        self.drop_repeats(&mut findings);
        findings
            .running
            .retain(|call| call.function == ROUNDS as u64 || call.start.time.0 >= disabled_at);
        for (ring, counted) in rings.iter().zip(&counted) {
            if let (Some(thread), Some(calls)) = (self.threads.get_mut(&ring.serial), counted) {
                let slow_ticks = wishes.slow_ticks[ROUNDS];
                thread.parked_round.remove_from(&mut findings, process, (ring, calls), slow_ticks);
            }
        }
        self.pace.end_look(&findings.running, wishes, process.header.rate());
        self.last_look = now;
        Ok(findings)
    }

    /// Tells the process where the functions are, and which of their calls are slow.
    fn update_request(
        &mut self,
        process: &Shared,
        functions: &mut [FollowedFunction],
        shows: &mut Shows,
        wishes: &Wishes,
        must_scan: bool,
        loads: u64,
    ) -> anyhow::Result<()> {
        // Reading the modules is most of the cost of a look. As a rule, `loads` tells of any change.
        let has_loaded = self.counter.as_ref().is_some_and(|counter| counter.loads_seen != loads);
        let may_have_moved =
            has_loaded || self.last_located.is_none_or(|last| last.elapsed() > LOCATE_PERIOD);
        let has_moved = may_have_moved && self.locate(process, functions)?;
        let loaded = self.code.iter().filter(|range| range.is_loaded()).map(|range| range.range);
        let mut ranges: Vec<CodeRange> = loaded.collect();
        if may_have_moved && !shows.is_empty() {
            self.shown = shows.locate(process, &self.tables);
        }
        let was_scanned = self.is_scanned;
        self.is_scanned |= must_scan || ranges.len() > MAX_RANGES;
        if let Some(counter) = &mut self.counter {
            if has_moved || self.is_scanned != was_scanned || (may_have_moved && !shows.is_empty())
            {
                ranges.retain(|_| !self.is_scanned);
                ranges.extend(self.shown.iter().take(MAX_RANGES - ranges.len()));
                counter.set_ranges(process, &ranges)?;
            }
            counter.request(process, wishes)?;
            counter.acknowledge(process, loads)?;
        }
        Ok(())
    }

    /// Finds the functions in the process's present modules. Returns whether those have changed.
    fn locate(
        &mut self,
        process: &Shared,
        functions: &mut [FollowedFunction],
    ) -> anyhow::Result<bool> {
        let tables = process.code_tables()?;
        self.last_located = Some(Instant::now());
        if tables == self.tables {
            return Ok(false);
        }
        self.code.clear();
        for (number, function) in functions.iter_mut().enumerate() {
            self.code.extend(function.locate(number, &tables, self.last_look, process.pid));
        }
        self.tables = tables;
        Ok(true)
    }

    /// A server that starts a thread for each request has many rings of ended threads. Those are read
    /// only now and then, to see whether a new thread has taken their place.
    fn rings_to_look_at(&mut self, process: &Shared) -> Vec<RingHeader> {
        let is_recent = self.last_full_look.is_some_and(|last| last.elapsed() < FULL_LOOK_PERIOD);
        if is_recent && !self.is_scanned && process.ended.is_none() {
            return read_rings_except(process, &self.ended_rings);
        }
        self.last_full_look = Some(Instant::now());
        let mut rings = read_rings(process);
        self.forget_freed_threads(&rings);
        let is_over = |ring: &mut RingHeader| {
            let thread = self.threads.get(&ring.serial);
            thread.is_some_and(|it| it.exited.is_some() && it.head == ring.head.load(Relaxed))
        };
        self.ended_rings = rings.extract_if(.., is_over).map(|ring| ring.place.address).collect();
        rings
    }

    fn forget_freed_threads(&mut self, rings: &[RingHeader]) {
        let listed: FxHashSet<u64> = rings.iter().map(|ring| ring.serial).collect();
        for (_, thread) in self.threads.extract_if(|serial, _| !listed.contains(serial)) {
            self.last_freed_exit = self.last_freed_exit.max(thread.exited.unwrap_or_default());
        }
    }

    /// Notes the thread's running calls, and begins to scan it if it does not count.
    fn look_at_thread(
        &mut self,
        process: &Shared,
        ring: &RingHeader,
        counted: Option<&ThreadCalls>,
        functions: usize,
        findings: &mut Findings,
    ) {
        let thread = self.threads.entry(ring.serial).or_insert_with(|| FollowedThread {
            tid: ring.tid as u32,
            exited: None,
            head: 0,
            settled: [Position { time: process.header.started, index: 0 }; FOLLOWED],
            reported_until: [0; FOLLOWED],
            scanner: None,
            counted_until: 0,
            parked_round: ParkedRound::default(),
        });
        let head = ring.head.load(Relaxed);
        thread.exited = ring.exited();
        let stopped_at = counted.and_then(ThreadCalls::stopped_at);
        if thread.scanner.is_none() && functions > 0 && (self.is_scanned || stopped_at.is_some()) {
            let settled = thread.settled[..functions].iter().min_by_key(|settled| settled.index);
            let settled = settled.copied().unwrap_or_default();
            let start = Position { index: stopped_at.unwrap_or(settled.index), ..settled };
            thread.scanner = Some(Scanner::new(ring.serial, functions, start));
            thread.counted_until = counted.map_or(0, ThreadCalls::counted_until);
        }
        let is_scanned = thread.scanner.is_some();
        self.pace.add_ring(head.saturating_sub(thread.head), ring.capacity(), is_scanned);
        thread.head = head;
        let running = counted.into_iter().flat_map(|calls| calls.running(ring.serial, head));
        let running = running.filter(|call| !is_scanned || call.function == ROUNDS as u64);
        findings.running.extend(running.filter(|_| thread.exited.is_none()));
    }

    fn settle(&mut self, ring: &RingHeader, counted: Option<&ThreadCalls>, now: Ticks) {
        let Some(thread) = self.threads.get_mut(&ring.serial) else { return };
        thread.settled = [Position { time: now, index: thread.head }; FOLLOWED];
        for call in counted.into_iter().flat_map(|calls| calls.running(ring.serial, thread.head)) {
            thread.settled[call.function as usize] = call.start;
        }
    }

    /// Reads the events of a thread that does not count its calls.
    fn scan(
        &mut self,
        process: &Shared,
        ring: &RingHeader,
        functions: &mut [FollowedFunction],
        wishes: &Wishes,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        let scanner = self.threads.get(&ring.serial).and_then(|thread| thread.scanner.as_ref());
        let next_index = scanner.map_or(u64::MAX, |scanner| scanner.next_index);
        let has_events = ring.head.load(Relaxed) > next_index
            && self.excerpt.read_into(process, ring.place, next_index)?;
        if has_events && self.is_scanned {
            // The modules are read after the slots, so that they cover all the code in those.
            self.locate(process, functions)?;
        }
        let Some(thread) = self.threads.get_mut(&ring.serial) else { return Ok(()) };
        let Some(scanner) = &mut thread.scanner else { return Ok(()) };
        if has_events {
            scanner.scan(&self.excerpt, &self.code, &stack_windows(process));
        }
        self.scanned_durations.resize_with(functions.len(), Histogram::default);
        for call in scanner.take_calls() {
            if call.end.index >= thread.counted_until {
                self.scanned_durations[call.function as usize].add(call.ticks());
                findings.slow.extend(is_slow(&call, wishes).then_some(call));
            }
        }
        findings.running.extend(scanner.running().filter(|_| thread.exited.is_none()));
        findings.losses.extend(scanner.take_losses(ring.capacity()));
        findings.tail_calls |= scanner.tail_calls;
        Ok(())
    }

    /// Finds among a thread's events the slow calls that the process had no room to list.
    fn recover_unlisted(
        &mut self,
        process: &Shared,
        ring: &RingHeader,
        functions: usize,
        wishes: &Wishes,
        findings: &mut Findings,
    ) -> anyhow::Result<()> {
        for function in 0..functions {
            let start = self.threads[&ring.serial].settled[function];
            if !self.excerpt.read_into(process, ring.place, start.index)? {
                break;
            }
            let mut scanner = Scanner::new(ring.serial, functions, start);
            scanner.scan(&self.excerpt, &self.code, &stack_windows(process));
            let calls = scanner.take_calls().into_iter().filter(|call| is_slow(call, wishes));
            findings.slow.extend(calls.filter(|call| call.function == function as u64));
            let losses = scanner.take_losses(ring.capacity()).into_iter();
            findings.losses.extend(losses.filter(|loss| loss.function == function));
        }
        Ok(())
    }

    /// A call may be both listed and found among the events, or be seen as it ends.
    fn drop_repeats(&mut self, findings: &mut Findings) {
        let key = |call: &FollowedCall| (call.thread, call.function, call.end.time);
        // Of two reports of one call the longer comes first, as the other has lost its entry.
        findings.slow.sort_by_key(|call| (key(call), call.start.time));
        findings.slow.dedup_by_key(|call| key(call));
        findings.slow.retain(|call| {
            let Some(thread) = self.threads.get_mut(&call.thread) else { return true };
            let reported_until = &mut thread.reported_until[call.function as usize];
            let is_new = call.end.index >= *reported_until;
            *reported_until = (*reported_until).max(call.end.index + 1);
            is_new
        });
        findings.running.retain(|running| {
            let is_same = |call: &FollowedCall| {
                (call.thread, call.function, call.start)
                    == (running.thread, running.function, running.start)
            };
            !findings.slow.iter().any(is_same)
        });
    }

    /// Those of the `running` calls that are worth probing, the oldest first.
    pub fn overdue_calls(
        &mut self,
        process: &Shared,
        running: &[FollowedCall],
        wishes: &Wishes,
    ) -> Vec<FollowedCall> {
        let rate = process.header.rate();
        let mut overdue = Vec::new();
        for call in running.iter().filter(|_| process.ended.is_none()) {
            let function = call.function as usize;
            let age = self.last_look.since(call.start.time);
            let slow_ticks = wishes.slow_ticks[function];
            if self.overdue_rules[function].needs_median(age, slow_ticks, self.last_look, rate) {
                let median = self.durations(process, function).median();
                self.overdue_rules[function].set_median(median, self.last_look);
            }
            if self.overdue_rules[function].is_overdue(age, slow_ticks, rate) {
                overdue.push(*call);
            }
        }
        overdue.sort_by_key(|call| call.start.time);
        overdue
    }

    pub fn threads_of(&self, process: &Shared, calls: &[FollowedCall]) -> Vec<OverdueThread> {
        let thread = |call: &FollowedCall| {
            let tid = self.threads.get(&call.thread)?.tid;
            let modules_version = process.current_header()?.modules_version.into_inner();
            Some(OverdueThread { pid: process.pid, tid, since: call.start.time, modules_version })
        };
        calls.iter().filter_map(thread).collect()
    }

    /// Whether the process has loaded code, and waits for us to look at it.
    pub fn is_waiting_for_us(&self, process: &Shared) -> bool {
        self.counter.as_ref().is_some_and(|counter| counter.has_unseen_loads(process))
    }

    /// The durations of all the calls that have ended.
    pub fn durations(&self, process: &Shared, function: usize) -> Histogram {
        let mut histogram = self.scanned_durations.get(function).cloned().unwrap_or_default();
        if let Some(counter) = &self.counter {
            let counts = counter.durations(process, function);
            if process.memfd().is_some() {
                histogram.add_all(&counts);
            } else {
                let mut last_counts = self.last_counts.borrow_mut();
                let last = last_counts.entry(function).or_default();
                last.catch_up(&counts);
                histogram.add_all(last);
            }
        }
        histogram
    }
}

fn counted_calls(process: &Shared, ring: &RingHeader, wishes: &Wishes) -> Option<ThreadCalls> {
    ring.read_followed(process).filter(|calls| calls.is_for(wishes.follower))
}

fn is_slow(call: &FollowedCall, wishes: &Wishes) -> bool {
    call.ticks() > wishes.slow_ticks[call.function as usize]
}

/// Read these after the slots, so that they cover all the stacks in those.
pub(super) fn stack_windows(process: &Shared) -> [u64; WINDOWS] {
    process.current_header().map_or([0; WINDOWS], |header| header.windows())
}
