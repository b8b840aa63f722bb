//! Finding where threads will go on, so that none does so in the middle of a jump that we write.
//! That is in its registers, and in the frame of each signal that it is handling.

use std::fs::File;
use std::io::{self, IoSliceMut};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use funtrace_arch::PAGE_SIZE;
use funtrace_format::modules::{Mapping, mappings};
use funtrace_format::registry::{Place, ProcessMemory};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use zerocopy::IntoBytes;

use super::cpu::{SignalFrame, signal_frames};
use super::stop::StoppedThread;
use crate::process::{Live, Status};

const PAGE: u64 = PAGE_SIZE as u64;
/// The handlers that a thread is in are taken to use no more of a stack than this.
pub const STACK_BYTES: usize = 256 << 10;
/// How many stacks a thread's handlers may be spread over.
const MAX_STACKS: usize = 4;
/// The pages of the heap that are searched at a time.
const BATCH_PAGES: u64 = 256;
/// A handler for one of these is not there to switch fibers. The last two are glibc's own.
const FAULT_SIGNALS: [i32; 9] = [
    libc::SIGILL,
    libc::SIGTRAP,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
    libc::SIGSYS,
    32,
    33,
];

/// Reads up to the first page that the process itself could not read.
fn read_readable(tid: u32, address: u64, buffer: &mut [u8]) -> &[u8] {
    let remote = [RemoteIoVec { base: address as usize, len: buffer.len() }];
    let local = &mut [IoSliceMut::new(buffer)];
    let length = process_vm_readv(Pid::from_raw(tid as i32), local, &remote).unwrap_or(0);
    &buffer[..length]
}

/// Sends a stopped thread to wherever `moved` says. `buffer` has [`STACK_BYTES`].
pub fn move_thread(
    live: &Live,
    thread: &mut StoppedThread,
    buffer: &mut [u8],
    moved: impl Fn(u64) -> Option<u64>,
) -> io::Result<()> {
    let StoppedThread { tracee, registers, .. } = thread;
    if let Some(address) = moved(registers.instruction()) {
        registers.set_instruction(address);
        tracee.set_registers(registers)?;
    }
    let mut stacks = vec![registers.stack()];
    for _ in 0..MAX_STACKS {
        let Some(stack) = stacks.pop() else { break };
        // A thread's own block is at the end of its stack.
        let to_end = registers.thread_pointer().wrapping_sub(stack).min(buffer.len() as u64);
        let bytes = read_readable(tracee.tid, stack, &mut buffer[..to_end as usize]);
        for frame in signal_frames(stack, bytes) {
            if let Some(address) = moved(frame.instruction) {
                live.write(frame.instruction_slot, address.as_bytes())?;
            }
            if frame.alternate_stack.contains(&stack)
                && !frame.alternate_stack.contains(&frame.stack)
            {
                stacks.push(frame.stack);
            }
        }
    }
    Ok(())
}

/// Whether signals have been handled on stacks that are no thread's own. Such a handler may switch
/// fibers, which leaves its frame where only a search of all memory would find it. That is too slow
/// for a stop, so this searches while the process runs, and old frames count too.
pub fn may_have_hidden_frames(live: &Live, maps: &[u8]) -> io::Result<bool> {
    let pid = live.pid();
    let handled = Status::read(pid).map_or(u64::MAX, |status| status.handled_signals());
    if FAULT_SIGNALS.iter().fold(handled, |set, signal| set & !(1 << (signal - 1))) == 0 {
        return Ok(false);
    }
    let page_map = live.open_file("pagemap")?;
    let mut buffer = vec![0; BATCH_PAGES as usize * PAGE_SIZE + SignalFrame::BYTES];
    let is_hidden = |frame: &SignalFrame| !frame.alternate_stack.contains(&frame.instruction_slot);
    let mut writable = mappings(maps).filter(|it| it.permissions == b"rw-p" && !is_stack(live, it));
    Ok(writable.any(|mapping| {
        resident(&page_map, mapping.start..mapping.end).any(|pages| {
            // A frame may reach into the next batch.
            let end = mapping.end.min(pages.end + SignalFrame::BYTES as u64);
            let bytes =
                read_readable(pid, pages.start, &mut buffer[..(end - pages.start) as usize]);
            signal_frames(pages.start, bytes).iter().any(is_hidden)
        })
    }))
}

/// The stack of a thread, even of one that has ended, ends with a block that points to itself.
fn is_stack(live: &Live, mapping: &Mapping) -> bool {
    let last_page = mapping.end - PAGE;
    let words = live.get::<[u64; PAGE_SIZE / size_of::<u64>()]>(Place::at(last_page));
    let is_thread_block = |(index, words): (usize, &[u64])| {
        let address = last_page + (index * size_of::<u64>()) as u64;
        words[0] == address && words[2] == address && words[1] != address
    };
    mapping.path == b"[stack]"
        || words.is_some_and(|words| words.windows(3).enumerate().any(is_thread_block))
}

/// The pages that are in memory, in batches. Reading the others would bring them in.
fn resident(page_map: &File, addresses: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    const IS_PRESENT: u64 = 1 << 63;
    let end = addresses.end / PAGE;
    (addresses.start / PAGE..end).step_by(BATCH_PAGES as usize).flat_map(move |first| {
        let mut entries = vec![0u64; BATCH_PAGES.min(end - first) as usize];
        let _ = page_map.read_exact_at(entries.as_mut_bytes(), first * size_of::<u64>() as u64);
        let mut next = first * PAGE;
        let runs = entries.chunk_by(|a, b| a & IS_PRESENT == b & IS_PRESENT).filter_map(|run| {
            let start = next;
            next += run.len() as u64 * PAGE;
            (run[0] & IS_PRESENT != 0).then_some(start..next)
        });
        runs.collect::<Vec<_>>()
    })
}
