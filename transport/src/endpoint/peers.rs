//! Endpoints outside a job, and what is known of a peer.

use std::sync::Arc;

use super::Endpoint;
use crate::base::{Error, Result, Settings, start_log};
use crate::connect::{AddressBook, Alone, Control, Secret};
use crate::link::{LinkCosts, LinkPlan, Links};
use crate::os::can_bias;

#[doc(hidden)]
impl Endpoint {
    /// Makes an endpoint that belongs to no job, and has no peers yet.
    pub(crate) fn outside_jobs(settings: Settings) -> Result<Self> {
        can_bias();
        settings.diagnostics.log.as_ref().inspect(|filter| start_log(filter, None));
        let plan = LinkPlan::open_ended(&settings)?;
        let links = Arc::new(Links::new(settings, plan).map_err(Error::Resource)?);
        let book = Arc::new(AddressBook::new(0, 1, Alone));
        let start = |unused| Control::start(None, unused, links.clone(), book.clone(), None);
        let control = Secret::new().and_then(start).map_err(|error| {
            Error::Resource(format!(
                "cannot start a node: {error}; see `ulimit -n` and `ulimit -u`"
            ))
        })?;
        Self::new(links, book, Some(control), false, None).with_progress_thread()
    }

    /// Returns once the connection to a peer is open. Messages do not need this, remote access does.
    pub fn await_connection(&self, peer: usize) -> Result<()> {
        self.wait_until(|worker| {
            worker.is_connected(peer).map(|open| open.then_some(())).transpose()
        })
    }

    /// Equal for peers that share memory.
    pub fn machine_of(&self, peer: usize) -> usize {
        self.book.location(peer).machine as usize
    }

    /// The name of the link to a peer.
    pub fn link_to(&self, peer: usize) -> &'static str {
        self.progress.links.kind(self.book.location(peer).machine).name()
    }

    /// What messages cost inside a machine, and between machines. Equal on all ranks of a job.
    #[inline]
    pub fn link_costs(&self) -> [&'static LinkCosts; 2] {
        self.progress.links.costs()
    }
}
