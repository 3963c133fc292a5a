//! Active-target epochs: fences, and post, start, complete and wait.

use crate::{
    Window,
    epoch::{Epochs, Kind, wrong_epoch},
    inbox::EXPOSURE,
    message::{self, CLOSING, COMPLETED, POSTED, Receive},
};
use ringbell_collectives::{Error, Group, Result};
use ringbell_transport::{self as transport, Envelope};
use std::sync::{MutexGuard, atomic::Ordering::Relaxed};

const NOT_POSTED: &str = "this rank has not posted an exposure epoch; post first";

impl Window {
    /// Completes all accesses, and opens an epoch unless it is the last. Collective.
    pub fn fence(&self, last: bool) -> Result<()> {
        let epochs = self.epochs();
        epochs.check_only_fence_open("fence")?;
        self.end_fence_epoch(epochs, if last { Kind::Single } else { Kind::Fence })?
    }

    /// Completes this rank's accesses, and all accesses to its part. Collective. The outer error is
    /// that of the barrier, and the inner one that of an access.
    pub(crate) fn end_fence_epoch(
        &self,
        epochs: MutexGuard<Epochs>,
        next: Kind,
    ) -> Result<Result<()>> {
        let inbox = self.fence_inbox();
        let completed = self.end_active_epoch(epochs, inbox);
        self.communicator.barrier().inspect_err(|_| self.epochs().kind = Kind::Single)?;
        self.fences.store(self.fences.load(Relaxed).wrapping_add(1), Relaxed);
        let applied = self.apply_inbox(inbox);
        self.epochs().kind = next;
        Ok(completed.and(applied))
    }

    /// A barrier with a tag of its own, which a peer's fence cannot match. After it no rank
    /// accesses this rank's memory.
    pub(crate) fn await_all_closing(&self) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.members.len());
        for step in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < size) {
            self.notify(&[(rank + step) % size], CLOSING)?;
            self.await_notifications(self.expect(&[(rank + size - step) % size], CLOSING)?)?;
        }
        Ok(())
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let rank_of = |job_rank| {
            self.communicator.rank_of(job_rank).ok_or_else(|| {
                Error::Members(format!(
                    "the group holds rank {job_rank} of the job, which the window does not: take \
                     it from the window's group"
                ))
            })
        };
        group.job_ranks().map(rank_of).collect()
    }

    fn envelope(&self, rank: usize, tag: i32) -> Envelope {
        Envelope::untyped(self.communicator.context(), self.members[rank].job_rank, tag)
    }

    /// Sends each rank an empty message. It tries all, and returns the first error.
    fn notify(&self, ranks: &[usize], tag: i32) -> Result<()> {
        self.endpoint().with(|worker| {
            let send = |&rank| message::send(worker, &mut Vec::new(), self.envelope(rank, tag));
            let errors = ranks.iter().map(send).filter_map(transport::Result::err);
            errors.reduce(|first, _| first).map_or(Ok(()), |error| Err(error.into()))
        })
    }

    /// Posts a receive for the notification of each rank.
    fn expect(&self, ranks: &[usize], tag: i32) -> Result<Vec<Receive>> {
        let mut receives = Vec::with_capacity(ranks.len());
        self.endpoint().with(|worker| {
            // The notifications of an epoch that was given up must not end a later one.
            if self.endpoint().settings().keep_going {
                self.check_no_deaths(worker)?;
            }
            for &rank in ranks {
                match Receive::post(worker, Vec::new(), self.envelope(rank, tag)) {
                    Ok(receive) => receives.push(receive),
                    Err(error) => {
                        receives.into_iter().for_each(|receive| receive.abandon(worker));
                        return Err(error.into());
                    }
                }
            }
            Ok(receives)
        })
    }

    /// Waits for all notifications, and fails as soon as one of them does or a rank is dead.
    fn await_notifications(&self, mut receives: Vec<Receive>) -> Result<()> {
        self.endpoint().wait_until(|worker| {
            worker.name_wait(|| "a window's post, complete or free");
            while let Some(at) = receives.iter().position(|receive| receive.test(worker)) {
                if let (_, Err(error)) = receives.swap_remove(at).finish(worker) {
                    receives.drain(..).for_each(|receive| receive.abandon(worker));
                    return Some(Err(error.into()));
                }
            }
            if receives.is_empty() {
                return Some(Ok(()));
            }
            // A live rank may have given up the epoch because of the death.
            let error = self.check_no_deaths(worker).err()?;
            receives.drain(..).for_each(|receive| receive.abandon(worker));
            Some(Err(error))
        })
    }

    /// Opens an exposure epoch for these origins, until `wait`.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let (ranks, mut epochs) = (self.ranks_of(origins)?, self.epochs());
        epochs.check_not_posted("post")?;
        self.notify(&ranks, POSTED)?;
        epochs.exposure = Some(self.expect(&ranks, COMPLETED)?);
        Ok(())
    }

    /// Waits until these targets have posted, and opens an access epoch to them until `complete`.
    pub fn start(&self, targets: &Group) -> Result<()> {
        let ranks = self.ranks_of(targets)?;
        self.epochs().check_no_access("start")?;
        self.await_notifications(self.expect(&ranks, POSTED)?)?;
        let mut epochs = self.epochs();
        epochs.check_no_access("start")?;
        ranks.iter().for_each(|&rank| self.members[rank].open(false));
        (epochs.kind, epochs.opened) = (Kind::Started, ranks);
        Ok(())
    }

    /// Completes the accesses since `start`, and notifies their targets.
    pub fn complete(&self) -> Result<()> {
        let epochs = self.epochs();
        if epochs.kind != Kind::Started {
            return Err(wrong_epoch("complete", "no epoch was started; start one first"));
        }
        let targets = epochs.opened.clone();
        let outcome = self.end_active_epoch(epochs, EXPOSURE).and(self.notify(&targets, COMPLETED));
        self.epochs().kind = Kind::Single;
        outcome
    }

    /// Waits until the origins that `post` named have completed.
    pub fn wait(&self) -> Result<()> {
        let mut epochs = self.epochs();
        let receives = epochs.exposure.take().ok_or_else(|| wrong_epoch("wait", NOT_POSTED))?;
        epochs.is_waiting = true;
        drop(epochs);
        let outcome = match self.await_notifications(receives) {
            Ok(()) => self.apply_inbox(EXPOSURE),
            // Or the next wait would apply these batches over newer data.
            failed => failed.and(self.apply_inboxes_early()),
        };
        self.epochs().is_waiting = false;
        outcome
    }

    /// Like `wait`, but returns false where that would block.
    pub fn test(&self) -> Result<bool> {
        self.make_progress();
        let over = {
            let epochs = self.epochs();
            let receives =
                epochs.exposure.as_ref().ok_or_else(|| wrong_epoch("test", NOT_POSTED))?;
            self.endpoint().with(|worker| {
                receives.iter().all(|receive| receive.test(worker))
                    || receives.iter().any(|receive| receive.has_failed(worker))
                    || self.check_no_deaths(worker).is_err()
            })
        };
        if over { self.wait().map(|()| true) } else { Ok(false) }
    }
}
