//! Puts the snapshots of a file on one timeline: joins each thread's events and rebuilds its calls.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::{Duration, SystemTime};

use funtrace_format::buffer::until_nul;
use funtrace_format::chunk::{self, Counter, records};
use funtrace_format::clock::{NANOS_PER_SECOND, Ticks};
use funtrace_format::snapshot;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::address_space::AddressSpace;
use super::followed_call;
use super::functions::Functions;
use super::join::History;
use super::parse::{Contents, Snapshot};
use super::ring_copy::RingCopy;
use super::threads::{ProcessContext, Rebuilt, thread_groups};
use super::watch::{SamplerContext, Watcher};
use crate::probe;
use crate::symbols::{Search, hex};
use crate::trace::{Culling, Focus, Incident, KeptCall, Nanos, Origin, Process, Trace, Trigger};

/// Converts ticks to nanoseconds on the timeline. A result that is a whole number is exact.
#[derive(Clone, Copy)]
pub struct TimeScale {
    origin: Ticks,
    /// Nanoseconds per tick: the whole part, and 64 binary places.
    whole: u64,
    fraction: u64,
}

impl TimeScale {
    fn new(contents: &Contents, raw_timestamps: bool) -> TimeScale {
        let oldest = |snapshot: &Snapshot| {
            let events = snapshot.copies.iter().filter_map(|copy| {
                copy.events().find(|event| !event.kind.is_mark() && event.time >= snapshot.cutoff)
            });
            let shown = events.map(|event| event.time.max(snapshot.start()));
            shown.chain(start_of_followed_call(snapshot)).min()
        };
        let origin =
            if raw_timestamps { None } else { contents.snapshots.iter().filter_map(oldest).min() };
        // The longer a process has run, the better it has measured the rate.
        let age = |snapshot: &&Snapshot| snapshot.taken().since(snapshot.process().1);
        let rate =
            contents.snapshots.iter().max_by_key(age).map_or(1, |best| best.ticks_per_second);
        let factor = (u128::from(NANOS_PER_SECOND) << u64::BITS).div_ceil(rate.into());
        TimeScale {
            origin: origin.unwrap_or_default(),
            whole: (factor >> u64::BITS) as u64,
            fraction: factor as u64,
        }
    }

    #[inline]
    pub fn nanos(self, time: Ticks) -> Nanos {
        self.duration(time.since(self.origin))
    }

    /// The result is capped, so that adding the nanoseconds that keep calls apart cannot overflow.
    #[inline]
    fn duration(self, ticks: u64) -> Nanos {
        let part = ((u128::from(ticks) * u128::from(self.fraction)) >> u64::BITS) as u64;
        let nanos = match self.whole {
            // This is any clock that ticks more than once a nanosecond.
            0 => part,
            whole => ticks.saturating_mul(whole).saturating_add(part),
        };
        Nanos(nanos.min(u64::MAX / 2))
    }
}

/// Groups the items that have equal keys. The groups are in the order that their keys first appear.
pub fn group_by<T, K: Eq + Hash>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let mut groups = Vec::new();
    let mut positions = FxHashMap::default();
    for item in items {
        let position = *positions.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(position + 1), Vec::new);
        groups[position].push(item);
    }
    groups
}

/// The snapshots of each process.
pub fn processes<'a, 'b>(contents: &'a Contents<'b>) -> Vec<Vec<&'a Snapshot<'b>>> {
    group_by(contents.snapshots.iter(), |snapshot| snapshot.process())
}

/// Returns the trace, and what else `rebuild` gave for each of its threads.
pub fn build<T: Send>(
    contents: &Contents,
    raw_timestamps: bool,
    search: &Search,
    watcher: Watcher,
    rebuild: fn(&ProcessContext, &[History], &SamplerContext) -> Rebuilt<T>,
) -> (Trace, Vec<T>) {
    let scale = TimeScale::new(contents, raw_timestamps);
    let functions = Functions::new(contents, search);
    let unknown = functions.at_bare_address(0);
    let mut trace = Trace { warnings: contents.warnings.clone(), ..Trace::default() };
    let mut contexts = Vec::new();
    let mut counts = BTreeMap::new();
    let mut position_of_pid = FxHashMap::default();

    for snapshots in processes(contents) {
        let space = AddressSpace::new(&functions, &snapshots);
        let mut resolver = space.resolver();
        let Some(latest) = snapshots.iter().max_by_key(|snapshot| snapshot.taken()) else {
            continue;
        };
        let pid = latest.pid();
        // After an `exec` the process goes by its new name.
        let position = *position_of_pid.entry(pid).or_insert(trace.processes.len());
        trace.processes.resize_with(trace.processes.len().max(position + 1), Process::default);
        trace.processes[position] = Process { pid, name: latest.command_line() };

        let first_culling = trace.culled.len();
        trace.culled.extend(records(latest.chunk(chunk::CULLINGS)).map(
            |culling: chunk::Culling| Culling {
                pid,
                function: resolver.resolve(culling.address, culling.from).id,
                from: scale.nanos(culling.from),
                until: (culling.until != Ticks::NEVER).then(|| scale.nanos(culling.until)),
            },
        ));
        let span = |culling: &Culling| culling.from..culling.until.unwrap_or(Nanos(u64::MAX));
        let culled = trace.culled[first_culling..]
            .iter()
            .map(|culling| (culling.function, span(culling)))
            .collect();

        for snapshot in &snapshots {
            trace.origins.extend(origin_of(snapshot, scale));
            for Counter { address, when, calls } in records(snapshot.chunk(chunk::COUNTERS)) {
                let count: &mut u64 = counts.entry(resolver.resolve(address, when).id).or_default();
                *count = count.saturating_add(calls);
            }
            if let Some(chunk::Focus { address, start, end, calls, median }) = snapshot.focus() {
                let function = resolver.resolve(address, start).id;
                let [start, end] = [start, end].map(|time| scale.nanos(time));
                trace.kept_calls.push(KeptCall {
                    snapshot: snapshot.capture,
                    function,
                    start,
                    end,
                });
                if trace.focus.iter().all(|focus| focus.function != function) {
                    trace.focus.push(Focus { function, calls, median: scale.duration(median) });
                }
            }
            for (_, text) in snapshot.chunks.iter().filter(|(tag, _)| *tag == chunk::WARNINGS) {
                trace.warnings.extend(String::from_utf8_lossy(text).lines().map(str::to_owned));
            }
        }
        contexts.push((ProcessContext { space, culled, scale, unknown }, snapshots));
    }

    let thread_groups: Vec<_> = contexts
        .iter()
        .flat_map(|(process, snapshots)| {
            thread_groups(snapshots).into_iter().map(move |group| (process, group))
        })
        .collect();
    let copies = contents.snapshots.iter().flat_map(|snapshot| &snapshot.copies);
    let all_events = copies.map(RingCopy::slots).sum();
    let sampling =
        SamplerContext { watcher, all_events, describe: &|id| functions.describe_one(id) };
    let (threads, others) = thread_groups
        .into_par_iter()
        .flat_map_iter(|(process, group)| {
            rebuild(process, &group, &sampling).continue_value().unwrap_or_default()
        })
        .unzip();
    trace.threads = threads;
    trace.schedule = super::ftrace_text::build_schedule(contents, scale);
    trace.incident = incident_of(contents, scale);
    if let Some(start) = contents.snapshots.iter().find_map(start_of_followed_call)
        && let (Some(incident), Some(focus)) = (&trace.incident, trace.focus.first())
        && incident.seen_from > scale.nanos(start)
        && let Some(thread) = trace.threads.iter_mut().find(|thread| thread.tid == incident.tid)
    {
        followed_call::restore(thread, focus.function, scale.nanos(start), incident);
    }
    trace.counts = counts.into_iter().collect();
    trace.warnings.extend(functions.patching_warnings());
    trace.functions = functions.describe_all();
    let probings = contents.snapshots.iter().map(|snapshot| snapshot.chunk(chunk::PROBINGS));
    probe::add_to_trace(&mut trace, probings, |time| scale.nanos(time), &search.substitutions);
    trace.warnings.extend(functions.warnings());
    let mut seen = FxHashSet::default();
    trace.warnings.retain(|warning| seen.insert(warning.clone()));
    (trace, others)
}

fn origin_of(snapshot: &Snapshot, scale: TimeScale) -> Option<Origin> {
    let stored = snapshot::Origin::parse(snapshot.chunk(chunk::SNAPORIG))
        .filter(|stored| stored.wall_clock.nanos != 0 || !stored.build_id.is_empty())?;
    let since_1970 = stored.unix_nanos(snapshot.taken(), snapshot.ticks_per_second);
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Some(Origin {
        pid: snapshot.pid(),
        taken: scale.nanos(snapshot.taken()),
        wall_time: since_1970.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos)),
        host: text(&stored.host),
        build_id: hex(&stored.build_id),
        labels: stored.labels.iter().map(|(key, value)| (text(key), text(value))).collect(),
        is_after_clean_exit: stored.is_after_clean_exit,
    })
}

fn start_of_followed_call(snapshot: &Snapshot) -> Option<Ticks> {
    let incident = snapshot.incident().filter(|info| info.trigger() == Some(Trigger::Call))?;
    Some(incident.start).filter(|&start| start >= snapshot.cutoff)
}

/// `None` unless the file is one incident. Several that were joined are an ordinary trace.
fn incident_of(contents: &Contents, scale: TimeScale) -> Option<Incident> {
    let mut all =
        contents.snapshots.iter().filter_map(|snapshot| Some((snapshot, snapshot.incident()?)));
    let (snapshot, info) = all.next().filter(|_| all.next().is_none())?;
    let copy = snapshot.copies.iter().find(|copy| copy.id.is_some_and(|id| id.tid == info.tid));
    let is_running = info.end == Ticks::NEVER;
    let read_at = copy.and_then(|copy| copy.info).map_or(snapshot.taken(), |ring| ring.until);
    let end = if is_running { read_at } else { info.end };
    let first_event = copy.and_then(RingCopy::span).map_or(info.start, |(first, _)| first);
    Some(Incident {
        trigger: info.trigger()?,
        tid: info.tid,
        duration: scale.duration(end.since(info.start)),
        seen_from: scale.nanos(first_event.max(info.start).min(end)),
        end: scale.nanos(end),
        is_running,
        signal: String::from_utf8_lossy(until_nul(&info.signal)).into_owned(),
    })
}
