//! Waiting for the signal that follows a put.

use crate::{Window, control::LivenessTimer};
use ringbell_collectives::Result;
use ringbell_transport::Worker;
use std::sync::atomic::Ordering::SeqCst;

/// A long wait connects to this many of the next ranks, to learn when they end. In a larger window,
/// a failure spreads from rank to rank.
const CHECKED_RANKS: usize = 32;

impl Window {
    /// Waits until `ready` accepts a signal in this rank's own part, and returns its value. Fails
    /// when any rank of the window is gone, since that rank may have been the sender.
    pub fn wait_until(&self, signal_at: usize, mut ready: impl FnMut(u64) -> bool) -> Result<u64> {
        let load = self.signal_reader(signal_at)?;
        let control = self.own().control.expect("a rank is on its own machine");
        let (mut timer, mut failure) = (LivenessTimer::default(), None);
        control.listeners().fetch_add(1, SeqCst);
        let outcome = self.endpoint().wait_until(|worker| {
            worker.name_wait(|| "a signal in a window");
            // Only `put_signal` wakes this thread, and any put or atomic may write the word.
            worker.poll_again();
            // A sender may signal and then finish, so the signal is loaded once more after a
            // failure.
            let earlier = failure.take();
            match self.apply_inboxes_early().and_then(|()| load()) {
                Ok(value) if !ready(value) => {
                    failure = timer.is_due().then(|| self.check_senders(worker).err()).flatten();
                    earlier.map(Err)
                }
                outcome => Some(outcome),
            }
        });
        control.listeners().fetch_sub(1, SeqCst);
        outcome
    }

    fn check_senders(&self, worker: &mut Worker) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.members.len());
        for step in (1..size).take(CHECKED_RANKS) {
            worker.check(self.members[(rank + step) % size].job_rank)?;
        }
        self.check_no_deaths(worker)
    }

    /// Fails if a rank of the window is known to have died.
    pub(crate) fn check_no_deaths(&self, worker: &Worker) -> Result<()> {
        let ranks = self.members.iter().map(|member| member.job_rank);
        worker.failure_among(ranks).map_or(Ok(()), |error| Err(error.into()))
    }
}
