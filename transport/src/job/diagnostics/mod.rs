//! What a rank tells its user about itself: the log, the timeline and the hang report.

mod inquiry;
mod mailbox;
mod snapshot;
mod watchdog;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use mailbox::{Mailbox, Standing};
pub(crate) use snapshot::{Item, Snapshot};

use crate::base::{DiagnosticsConfig, Error, Result, Span, Timeline, empty_trace, start_log};
use crate::endpoint::Endpoint;
use watchdog::Watchdog;

impl DiagnosticsConfig {
    /// Comes before the ranks meet, so that none empties the trace after another has written to it.
    /// `rank` is `None` in a process with several.
    pub(crate) fn prepare(&self, rank: Option<usize>) -> Result<()> {
        if let Some(filter) = &self.log {
            start_log(filter, rank);
        }
        self.trace.as_deref().map_or(Ok(()), empty_trace).map_err(Error::Setting)
    }
}

#[derive(Default)]
pub(crate) struct Diagnostics {
    timeline: Option<Arc<Timeline>>,
    watchdog: Option<Watchdog>,
}

impl Diagnostics {
    pub(crate) fn start(endpoint: &Endpoint, mailbox: Mailbox) -> Result<Self> {
        let open = |path| open_timeline(path, endpoint.rank()).map_err(Error::Setting);
        let timeline = endpoint.settings().diagnostics.trace.as_deref().map(open).transpose()?;
        if let Some(timeline) = &timeline {
            endpoint.engine.visit().trace_to(timeline.clone());
        }
        let watchdog = Watchdog::start(endpoint, mailbox)
            .inspect_err(|error| tracing::warn!(%error, "no thread, so no hang report"))
            .ok();
        tracing::info!(ranks = endpoint.size(), "joined the job");
        Ok(Self { timeline, watchdog })
    }

    /// For a rank that may be about to exit.
    pub(crate) fn flush(&self) {
        self.timeline.as_deref().map(Timeline::flush);
    }

    pub(crate) fn stop(&self) {
        self.flush();
        self.watchdog.as_ref().map(Watchdog::stop);
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Shows in the timeline, if there is one, until the result is dropped.
    #[inline(always)]
    pub fn span(&self, name: impl FnOnce() -> &'static str) -> Option<Span<'_>> {
        self.diagnostics.timeline.as_deref().map(|timeline| timeline.span(name()))
    }
}

fn open_timeline(path: &Path, rank: usize) -> std::result::Result<Arc<Timeline>, String> {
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
