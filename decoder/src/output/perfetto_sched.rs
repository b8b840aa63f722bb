//! Scheduler events in Perfetto's protobuf, as bundles of ftrace events.

use super::kernel_events::{KernelAction, KernelEvent, KernelEvents, PRIORITY, state};
use super::protobuf::Message;
use super::schema::{bundle, ftrace, switch, waking};

/// Keeps a packet far below the size that the importer accepts.
const BUNDLE_EVENTS: usize = 4096;

/// The events in groups, each of one CPU.
pub fn bundles<'a>(kernel: &'a KernelEvents) -> Vec<Vec<&'a KernelEvent>> {
    let is_shown = |event: &&KernelEvent| !matches!(event.action, KernelAction::Rename { .. });
    let mut events: Vec<_> = kernel.events.iter().filter(is_shown).collect();
    events.sort_by_key(|event| event.cpu);
    let by_cpu = events.chunk_by(|a, b| a.cpu == b.cpu);
    by_cpu.flat_map(|events| events.chunks(BUNDLE_EVENTS)).map(<[_]>::to_vec).collect()
}

pub fn fill_bundle<'a>(
    message: &'a mut Message,
    kernel: &KernelEvents,
    events: &[&KernelEvent],
) -> &'a mut Message {
    message.number(bundle::CPU, events[0].cpu.into());
    // Without this the importer drops what comes before every CPU has had an event.
    message.number(bundle::COMPLETE_SINCE, 0);
    for event in events {
        message.nested(bundle::EVENT, |message| {
            message.number(ftrace::TIMESTAMP, event.time.0).number(ftrace::TID, event.tid);
            match event.action {
                KernelAction::Switch { reason, next } => {
                    message.nested(ftrace::SWITCH, |message| {
                        message.text(switch::PREV_NAME, kernel.name(event.tid));
                        message
                            .number(switch::PREV_TID, event.tid)
                            .number(switch::PREV_PRIORITY, PRIORITY);
                        message.number(switch::PREV_STATE, state(reason).1);
                        message.text(switch::NEXT_NAME, kernel.name(next));
                        message
                            .number(switch::NEXT_TID, next)
                            .number(switch::NEXT_PRIORITY, PRIORITY)
                    })
                }
                KernelAction::Wake { woken: tid, .. } | KernelAction::Spawn { child: tid, .. } => {
                    message.nested(ftrace::WAKING, |message| {
                        message.text(waking::NAME, kernel.name(tid)).number(waking::TID, tid);
                        message
                            .number(waking::PRIORITY, PRIORITY)
                            .number(waking::CPU, event.cpu.into())
                    })
                }
                KernelAction::Rename { .. } => message,
            }
        });
    }
    message
}
