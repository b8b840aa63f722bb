//! Formats a trace on several cores, a block of calls at a time, and writes the blocks in order.

use std::io::{self, Write};
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use crate::parallel::thread_builder;

/// Few enough that a block's text is still in the cache when it is written.
const CALLS_PER_BLOCK: usize = 2048;
/// The one writer cannot keep up with more.
const MAX_WORKERS: usize = 3;
const BUFFERS_PER_WORKER: usize = 4;

pub enum Block {
    Text(String),
    /// A range of the calls of the thread at this position in the trace.
    Calls(usize, Range<usize>),
}

impl Block {
    pub fn split(thread: usize, calls: Range<usize>) -> impl Iterator<Item = Block> {
        let end = calls.end;
        let starts = calls.step_by(CALLS_PER_BLOCK);
        starts.map(move |start| Block::Calls(thread, start..end.min(start + CALLS_PER_BLOCK)))
    }
}

pub fn write(
    blocks: &[Block],
    format_calls: impl Fn(usize, Range<usize>, &mut Vec<u8>) + Sync,
    out: &mut dyn Write,
) -> io::Result<()> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let workers = (cores - 1).clamp(1, MAX_WORKERS);
    let format = &|block: &Block, text: &mut Vec<u8>| {
        text.clear();
        match block {
            Block::Text(ready) => text.extend_from_slice(ready.as_bytes()),
            Block::Calls(thread, calls) => format_calls(*thread, calls.clone(), text),
        }
    };
    thread::scope(|scope| {
        let start_worker = |first: usize| {
            let (empty_sender, empty_buffers) = mpsc::channel::<Vec<u8>>();
            let (full_sender, full_buffers) = mpsc::channel();
            thread_builder()?.spawn_scoped(scope, move || {
                let buffers = vec![Vec::new(); BUFFERS_PER_WORKER].into_iter().chain(empty_buffers);
                for (block, mut text) in blocks.iter().skip(first).step_by(workers).zip(buffers) {
                    format(block, &mut text);
                    let _ = full_sender.send(text);
                }
            })?;
            Ok((empty_sender, full_buffers))
        };
        // An early return drops the channels, which ends the workers.
        let Ok(channels) = (0..workers).map(start_worker).collect::<io::Result<Vec<_>>>() else {
            let mut text = Vec::new();
            return blocks.iter().try_for_each(|block| {
                format(block, &mut text);
                out.write_all(&text)
            });
        };
        for (empty_sender, full_buffers) in channels.iter().cycle().take(blocks.len()) {
            let text = full_buffers.recv().map_err(io::Error::other)?;
            out.write_all(&text)?;
            let _ = empty_sender.send(text);
        }
        Ok(())
    })
}
