//! What a rank tells its user about itself: the log, the timeline and the hang report.

mod inquiry;
mod inspector;
mod mailbox;
mod snapshot;
mod watchdog;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(super) use mailbox::{Inbox, WaitState, ask, reply};
pub(super) use watchdog::Watchdog;

use crate::base::{DiagnosticsConfig, Error, Result, Timeline, empty_trace, start_log};

/// Starts the log, and empties the trace file. This comes before the ranks meet, so that none
/// empties it after another has written. `rank` is `None` in a process with several.
pub(super) fn prepare(config: &DiagnosticsConfig, rank: Option<usize>) -> Result<()> {
    if let Some(filter) = &config.log {
        start_log(filter, rank);
    }
    config.trace.as_deref().map_or(Ok(()), empty_trace).map_err(Error::Setting)
}

pub(super) fn open_timeline(
    path: &Path,
    rank: usize,
) -> std::result::Result<Arc<Timeline>, String> {
    /// What a rank that is killed may lose.
    const FLUSH_EVERY: Duration = Duration::from_millis(50);
    let timeline = Timeline::open(path, rank)?;
    let weak = Arc::downgrade(&timeline);
    let flusher = crate::os::spawn("ringbell-trace", move || {
        while weak.upgrade().map(|timeline| timeline.flush()).is_some() {
            std::thread::sleep(FLUSH_EVERY);
        }
    });
    flusher.map_err(|error| format!("RINGBELL_TRACE needs a thread: {error}; see `ulimit -u`"))?;
    Ok(timeline)
}
