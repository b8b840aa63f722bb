//! The steps that change a process at the start of a visit. They run in the helper.

use std::fs::File;
use std::mem::offset_of;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, ensure};
use funtrace_format::registry::RegistryHeader;
use zerocopy::IntoBytes;

use super::Pause;
use super::borrow::with_thread;
use super::contexts::{STACK_BYTES, move_thread};
use super::preparation::{Modules, Preparation};
use super::rewrite::{Direction, Rewrite};
use super::stop::stop_all;
use crate::process::{self, Live};

/// Also gives the memfd of the rings, if the runtime makes that now.
pub fn enter(
    live: &Live,
    modules: &Modules,
    preparation: &Preparation,
    memfd: &mut Option<OwnedFd>,
) -> anyhow::Result<Pause> {
    let borrowed = start_runtime(live, modules, preparation, memfd)?;
    reset_registry(live, &preparation.listings)?;
    Ok(Pause { borrowed, ..switch_on(live, modules, preparation)? })
}

/// Returns how long a thread was borrowed for.
fn start_runtime(
    live: &Live,
    modules: &Modules,
    preparation: &Preparation,
    memfd: &mut Option<OwnedFd>,
) -> anyhow::Result<Duration> {
    let spare = modules.spare_code().context("its code has no room for our first instructions")?;
    // A thread in there may hold a lock of the runtime's.
    let runtime = preparation.runtime.addresses();
    let stubs = || preparation.stubs.iter().map(|(block, _)| block);
    let new = || [&preparation.runtime].into_iter().chain(stubs()).filter(|block| !block.exists);
    let mut borrowed = Duration::ZERO;
    if new().next().is_some() {
        ((), borrowed) = with_thread(live, &spare, &runtime, |thread| {
            thread.tid_offset()?;
            new().try_for_each(|block| block.map(thread))
        })?;
    }
    new().try_for_each(|block| block.fill(live))?;
    // That is where the functions are marked as culled.
    for block in stubs().filter(|block| block.exists) {
        block.write_segments(live, |segment| segment.writable)?;
    }
    let ((), for_start) = with_thread(live, &spare, &runtime, |thread| {
        let descriptors = format!("/proc/{}/fd", thread.tid());
        let open_memfd = |number, result| {
            if number == libc::SYS_memfd_create {
                let file =
                    File::options().read(true).write(true).open(format!("{descriptors}/{result}"));
                *memfd = file.ok().map(OwnedFd::from);
            }
        };
        let arguments = [thread.tid_offset()?, modules.entry_point];
        Ok(thread.call(preparation.entries.begin, arguments, open_memfd)?)
    })?;
    Ok(borrowed + for_start)
}

/// Makes the registry forget the earlier visits.
fn reset_registry(live: &Live, listings: &[u8]) -> anyhow::Result<()> {
    let header = live.header().context("the runtime could not start in it")?;
    let (list, capacity) = header.patch_list();
    ensure!(listings.len() <= capacity, "it has too many modules; choose some with --patch");
    live.write(list.address, listings)?;
    let set = |offset, value: u64| live.write(header.place.plus(offset).address, value.as_bytes());
    set(offset_of!(RegistryHeader, patch_list_length), listings.len() as u64)?;
    set(offset_of!(RegistryHeader, culling_count), 0)?;
    let now = process::now().0;
    set(offset_of!(RegistryHeader, disabled_until), now)?;
    Ok(set(offset_of!(RegistryHeader, started), now)?)
}

fn switch_on(live: &Live, modules: &Modules, preparation: &Preparation) -> anyhow::Result<Pause> {
    let changes = preparation.stubs.iter().flat_map(|(block, _)| block.changes.iter().copied());
    let changes: Vec<_> = changes.collect();
    let count = changes.len();
    let mut rewrite = Rewrite::prepare(live, changes, Direction::Patch);
    rewrite.copy_pages(live, |address| modules.is_permanent(address));
    let moved = |address| preparation.stubs.iter().find_map(|(_, linked)| linked.moved(address));
    // Not zeros, so that its pages are there before the stop.
    let mut buffer = vec![1; STACK_BYTES];

    let (mut threads, began) = stop_all(live.pid())?;
    ensure!(
        rewrite.changes == count && !rewrite.drop_unloaded(live),
        "its code changed while we prepared"
    );
    // A thread that has been moved to a stub does right there, whether or not the jumps get written.
    for thread in &mut threads {
        move_thread(live, thread, &mut buffer, moved)?;
    }
    rewrite.write(live).context("cannot write to its code")?;
    Ok(Pause::ending(threads, began))
}
