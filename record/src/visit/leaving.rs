//! Putting a process's own code back.

use anyhow::Context;

use super::blocks::Label;
use super::rewrite::{Direction, Rewrite};
use super::stop::stop_all;
use super::{Pause, helper, retry};
use crate::process::Live;

/// A thread may be unable to stop for a while.
const ATTEMPTS: usize = 8;

/// Undoes what any visit has changed. `None` if there was nothing to undo.
///
/// No thread needs moving: none can be inside a jump, and the stubs stay.
pub fn restore(live: &Live) -> anyhow::Result<Option<Pause>> {
    let labels = Label::find_all(live, &live.maps().unwrap_or_default());
    if labels.is_empty() {
        return Ok(None);
    }
    retry(ATTEMPTS, || {
        helper::run(|| {
            let changes = labels.iter().flat_map(|label| label.changes(live)).collect();
            let mut rewrite = Rewrite::prepare(live, changes, Direction::Restore);
            if rewrite.changes == 0 {
                return Ok(None);
            }
            let (threads, began) = stop_all(live.pid())?;
            rewrite.drop_unloaded(live);
            rewrite.write(live).context("cannot write to its code")?;
            Ok(Some(Pause::ending(threads, began)))
        })
    })
}
