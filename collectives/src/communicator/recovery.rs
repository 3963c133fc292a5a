//! Going on after a rank has failed, as in MPI's user-level failure mitigation.

use super::{Communicator, voting};
use crate::{Error, Group, Result, agreement::Vote, history::SEQUENCES};
use ringbell_transport::{self as transport, Worker};
use std::sync::atomic::Ordering::Relaxed;

impl Communicator {
    /// Fails the pending and later operations of all its ranks, but for [`Self::agree`] and
    /// [`Self::shrink`]. It is not collective, and returns at once.
    pub fn revoke(&self) {
        let cause = format!("rank {} has revoked it", self.endpoint().rank());
        // Communicators of one rank have the same ids on all ranks.
        let on_all_ranks = self.both().size() > 1;
        self.endpoint().with(|it| it.revoke(&self.revocable(), cause, on_all_ranks));
    }

    /// Whether this rank has learned that it is revoked.
    pub fn is_revoked(&self) -> bool {
        self.after_progress(|worker| worker.check_not_revoked(self.context(), 0).is_err())
    }

    /// Its ranks that are known to have failed, in the order in which this rank learned of them.
    /// Those of an inter-communicator are numbered through both groups.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.after_progress(|worker| self.0.history.members_among(worker.failed_ranks()).collect())
    }

    /// The group of [`Self::failed_ranks`].
    pub fn failed_group(&self) -> Result<Group> {
        Ok(self.both().group().include(&self.failed_ranks())?)
    }

    /// Acknowledges the first `count` of [`Self::failed_ranks`], which then fail no wildcard receive
    /// and no agreement. Returns how many are acknowledged, now or earlier.
    pub fn acknowledge(&self, count: usize) -> usize {
        let count = count.min(self.failed_ranks().len());
        self.0.history.acknowledged.fetch_max(count, Relaxed).max(count)
    }

    /// Replaces `flags` by the bitwise AND of the live ranks' flags. Collective among those.
    /// On an inter-communicator, each group gets that of the other.
    ///
    /// It does that even where it returns [`Error::Failed`], which all ranks do or none: if a rank has
    /// failed, and not all have acknowledged that.
    pub fn agree(&self, flags: &mut u32) -> Result<()> {
        // Each group has one half of the word, and leaves the other's bits set.
        let own = if self.both().rank() < self.boundary() { 0 } else { u32::BITS };
        let other = if self.is_inter() { u32::BITS - own } else { own };
        let decision = self.decide(!(u64::from(!*flags) << own), 0)?;
        *flags = (decision.flags >> other) as u32;
        let unacknowledged = decision.failed.difference(&decision.acknowledged);
        let ranks = Vec::from_iter(unacknowledged.filter_map(|&rank| self.both().job_rank(rank)));
        if ranks.is_empty() { Ok(()) } else { Err(Error::Failed(ranks)) }
    }

    /// A communicator of the ranks that have not failed, in their order. Collective among those.
    pub fn shrink(&self) -> Result<Communicator> {
        let decision = self.decide(0, self.0.context.propose())?;
        let group = self.both().group().exclude(&Vec::from_iter(decision.failed))?;
        let made = self.child(group, self.0.context.derive(decision.id), None);
        let cause = "all ranks of the remote group have failed: continue with a communicator of \
             the local group";
        self.of_same_kind(made).ok_or_else(|| Error::Members(cause.into()))
    }

    fn revocable(&self) -> Vec<u64> {
        let both = self.0.inter.iter().flat_map(|inter| inter.both.0.context.revocable());
        self.0.context.revocable().into_iter().chain(both).collect()
    }

    fn after_progress<T>(&self, ask: impl FnOnce(&mut Worker) -> T) -> T {
        self.endpoint().poll(|worker| Some(ask(worker))).expect("it was asked")
    }

    /// Runs an agreement. Afterwards this rank knows of all failures that any voter knew of.
    fn decide(&self, flags: u64, id: u64) -> Result<Vote> {
        let _only_thread = self.0.state.try_lock(self.endpoint())?;
        let history = &self.0.history;
        // Failures only grow, so those that were acknowledged are among those read after.
        let (acknowledged, failed) = (history.acknowledged.load(Relaxed), self.failed_ranks());
        let vote = Vote {
            flags,
            id,
            revoked: self.is_revoked(),
            acknowledged: failed[..acknowledged].iter().copied().collect(),
            failed: failed.into_iter().collect(),
        };
        let tag = (history.agreements.fetch_add(1, Relaxed) % SEQUENCES) as i32;
        let decision = voting::run(self.both(), self.0.context.agreement(), tag, vote)?;
        if decision.failed.contains(&history.rank) {
            let cause = "another rank has declared this rank failed";
            self.endpoint().abandon(cause);
            return Err(transport::Error::Closed(cause.into()).into());
        }
        self.endpoint().with(|worker| {
            for rank in decision.failed.iter().filter_map(|&rank| self.both().job_rank(rank)) {
                worker.declare_failed(rank, "it failed, or finished before an agreement");
            }
            if decision.revoked {
                worker.revoke(&self.revocable(), "a rank has revoked it".into(), false);
            }
        });
        Ok(decision)
    }
}
