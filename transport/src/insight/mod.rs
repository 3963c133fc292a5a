//! What a rank tells its user about itself: the log, the timeline and the hang report.

mod desk;
mod inquiry;
mod log;
mod lookout;
mod picture;
mod signal;
mod timeline;
mod trace_file;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tracing_subscriber::filter::Targets;

pub(crate) use desk::{Desk, Standing};
pub(crate) use log::parse_filter;
pub(crate) use lookout::parse_limit;
pub(crate) use picture::{Item, Picture};
pub use timeline::Span;
pub(crate) use timeline::Timeline;

use crate::endpoint::Endpoint;
use crate::error::{Error, Result};
use lookout::Lookout;

/// `RINGBELL_LOG`, `RINGBELL_TRACE` and `RINGBELL_HANG_REPORT`.
#[derive(Clone, Debug)]
pub(crate) struct Wishes {
    pub(crate) log: Option<Targets>,
    pub(crate) trace: Option<PathBuf>,
    /// Zero for never.
    pub(crate) hang_report: Duration,
}

impl Default for Wishes {
    fn default() -> Self {
        Self { log: None, trace: None, hang_report: Duration::from_secs(600) }
    }
}

impl Wishes {
    /// Comes before the ranks meet, so that none empties the trace after another has written to it.
    /// `rank` is `None` in a process with several.
    pub(crate) fn prepare(&self, rank: Option<usize>) -> Result<()> {
        if let Some(filter) = &self.log {
            log::start(filter, rank);
        }
        self.trace.as_deref().map_or(Ok(()), trace_file::empty).map_err(Error::Setting)
    }
}

#[derive(Default)]
pub(crate) struct Insight {
    timeline: Option<Arc<Timeline>>,
    lookout: Option<Lookout>,
}

impl Insight {
    pub(crate) fn start(endpoint: &Endpoint, desk: Desk) -> Result<Self> {
        let open = |path| Timeline::open(path, endpoint.rank()).map_err(Error::Setting);
        let timeline = endpoint.settings().insight.trace.as_deref().map(open).transpose()?;
        if let Some(timeline) = &timeline {
            endpoint.engine.visit().trace_to(timeline.clone());
        }
        let lookout = Lookout::start(endpoint, desk)
            .inspect_err(|error| tracing::warn!(%error, "no thread, so no hang report"))
            .ok();
        tracing::info!(ranks = endpoint.size(), "joined the job");
        Ok(Self { timeline, lookout })
    }

    /// For a rank that may be about to exit.
    pub(crate) fn flush(&self) {
        self.timeline.as_deref().map(Timeline::flush);
    }

    pub(crate) fn stop(&self) {
        self.flush();
        self.lookout.as_ref().map(Lookout::stop);
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Shows in the timeline, if there is one, until the result is dropped.
    #[inline(always)]
    pub fn span(&self, name: impl FnOnce() -> &'static str) -> Option<Span<'_>> {
        self.insight.timeline.as_deref().map(|timeline| timeline.span(name()))
    }
}
