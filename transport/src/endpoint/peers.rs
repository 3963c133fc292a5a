//! Endpoints outside a job, and what is known of a peer.

use std::sync::Arc;

use super::Endpoint;
use crate::base::{Error, Result, Settings, start_log};
use crate::connect::{AddressBook, Alone, Control, ForeignRank, Process, Secret};
use crate::link::{LinkCosts, LinkPlan, Links};
use crate::os::can_bias;
use crate::progress::flush_on_timer;

/// A service thread for an endpoint that is its own only member.
fn start_service(links: &Arc<Links>, book: &Arc<AddressBook>) -> Result<Control> {
    let start = |unused| Control::start(None, unused, links.clone(), book.clone(), None);
    Secret::new().and_then(start).map_err(|error| {
        Error::Resource(format!("cannot start a node: {error}; see `ulimit -n` and `ulimit -u`"))
    })
}

#[doc(hidden)]
impl Endpoint {
    /// Makes an endpoint that belongs to no job, and has no peers yet.
    pub(crate) fn outside_jobs(settings: Settings) -> Result<Self> {
        can_bias();
        settings.diagnostics.log.as_ref().inspect(|filter| start_log(filter, None));
        let plan = LinkPlan::open_ended(&settings)?;
        let links = Arc::new(Links::new(settings, plan).map_err(Error::Resource)?);
        let book = Arc::new(AddressBook::new(0, 1, Alone));
        let control = start_service(&links, &book)?;
        Self::new(links, book, Some(control), false, None).with_progress_thread()
    }

    /// Starts what a rank needs for peers outside its job, unless its job has needed that already.
    pub(crate) fn open_to_others(&self) -> Result<()> {
        let links = &self.progress.links;
        links.open_remaining().map_err(Error::Resource)?;
        self.with(|worker| {
            worker.engine.check(0, self.rank)?;
            if worker.engine.control().is_none() {
                let control = start_service(links, &self.book)?;
                flush_on_timer(&self.progress.worker, &control);
                worker.engine.set_control(control);
            }
            Ok(())
        })
    }

    /// A peer's name among the ranks of all jobs. Every rank, of any job, gets the same.
    pub fn process_of(&self, peer: usize) -> Process {
        let (job, machine) = (self.book.job.unwrap_or(0), self.book.location(peer).machine);
        let member = Process { job, rank: peer as u64, machine: job.wrapping_add(machine) };
        self.foreign_rank(peer).map_or(member, |rank| rank.process)
    }

    /// The connection behind a peer that is a rank of another job.
    pub fn foreign_rank(&self, peer: usize) -> Option<Arc<ForeignRank>> {
        self.book.foreign_rank(peer)
    }

    /// All connections to ranks of other jobs that are in use.
    pub fn foreign_ranks(&self) -> Vec<Arc<ForeignRank>> {
        self.book.foreign_ranks()
    }

    /// Drops the connections, and waits until those that nothing else uses have closed. Their peers
    /// then have all our messages, and do not notice if this process dies.
    pub fn release(&self, ranks: Vec<Arc<ForeignRank>>) {
        let last = ranks.into_iter().filter_map(Arc::into_inner);
        let mut closing = Vec::from_iter(last.map(|rank| rank.lease.clone()));
        self.wait_until(|worker| {
            closing.retain(|lease| worker.engine.end_of(lease.id, false).is_none());
            worker.name_awaited(closing.iter().map(|lease| lease.id));
            // No event tells that a socket's bytes have been acknowledged.
            worker.needs_timer |= !closing.is_empty();
            closing.is_empty().then_some(())
        });
    }

    /// Returns once the connection to a peer is open. Messages do not need this, remote access does.
    pub fn await_connection(&self, peer: usize) -> Result<()> {
        self.wait_until(|worker| {
            worker.is_connected(peer).map(|open| open.then_some(())).transpose()
        })
    }

    /// Equal for ranks of one job that share memory.
    pub fn machine_of(&self, peer: usize) -> usize {
        self.process_of(peer).machine as usize
    }

    /// The name of the link to a peer.
    pub fn link_to(&self, peer: usize) -> &'static str {
        let foreign = self.foreign_rank(peer).and_then(|rank| rank.lease.link.get().copied());
        foreign.unwrap_or(self.progress.links.kind(self.book.location(peer).machine).name())
    }

    /// What messages cost inside a machine, and between machines. Equal on all ranks of a job.
    #[inline]
    pub fn link_costs(&self) -> [&'static LinkCosts; 2] {
        self.progress.links.costs()
    }
}
