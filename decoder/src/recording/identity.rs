//! What tells one capture from every other, wherever its file is copied and whatever it is called.

use std::hash::Hasher;

use funtrace_format::chunk;
use funtrace_format::snapshot::Origin;
use twox_hash::XxHash64;

use super::parse::Snapshot;

/// Exported tables hold these ids, so the way that they are computed must never change.
///
/// An incident is known by when its call began. So a hang and the end of that call have one id.
pub fn capture_id(capture: &[Snapshot]) -> String {
    let with_incident = capture.iter().find(|snapshot| snapshot.incident().is_some());
    let snapshot = with_incident.unwrap_or(&capture[0]);
    let (pid, started) = snapshot.process();
    let moment = match snapshot.incident() {
        Some(incident) => [incident.trigger, incident.tid, incident.start.0],
        None => [0, snapshot.start().0, snapshot.taken().0],
    };
    let mut hasher = XxHash64::with_seed(0);
    for word in [pid, started.0].into_iter().chain(moment) {
        hasher.write(&word.to_le_bytes());
    }
    hasher.write(&Origin::parse(snapshot.chunk(chunk::SNAPORIG)).unwrap_or_default().host);
    format!("{:016x}", hasher.finish())
}
