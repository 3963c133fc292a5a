//! Epochs in which the target takes part: fences, and post, start, complete and wait.

use crate::{
    Window,
    command::{self, CLOSING, COMPLETED, POSTED},
    epoch::{Kind, wrong_epoch},
};
use ringbell_collectives::{Error, Group, Result};
use ringbell_transport::{Envelope, Pattern, Request};
use ringbell_typecache::RawBuffer;

const NOT_POSTED: &str = "this rank has not posted; post first";

impl Window {
    /// Completes all accesses, and opens an epoch unless it is the last. Collective.
    pub fn fence(&self, last: bool) -> Result<()> {
        self.epochs().check_at_rest("fence")?;
        let completed = self.end_active_epoch();
        self.communicator.barrier()?;
        if !last {
            self.epochs().kind = Kind::Fence;
        }
        completed
    }

    /// A barrier that no fence can stand in for: after it, nobody touches this rank's memory.
    pub(crate) fn await_all_closing(&self) -> Result<()> {
        let (rank, size) = (self.communicator.rank(), self.members.len());
        for step in (0..usize::BITS).map(|bit| 1 << bit).take_while(|&step| step < size) {
            self.notify(&[(rank + step) % size], CLOSING)?;
            self.await_notices(self.expect(&[(rank + size - step) % size], CLOSING)?)?;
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

    /// Tells all that it can, and returns the first error.
    fn notify(&self, ranks: &[usize], tag: i32) -> Result<()> {
        let (context, mut worker) = (self.communicator.context(), self.endpoint().lock());
        let mut outcome = Ok(());
        for &rank in ranks {
            let to = Envelope::untyped(context, self.members[rank].job_rank, tag);
            outcome = outcome.and(command::send(&mut worker, &mut Vec::new(), to));
        }
        Ok(outcome?)
    }

    fn expect(&self, ranks: &[usize], tag: i32) -> Result<Vec<Request>> {
        let (context, mut worker) = (self.communicator.context(), self.endpoint().lock());
        let nothing = RawBuffer::contiguous(std::ptr::null_mut(), 0);
        let mut requests = Vec::with_capacity(ranks.len());
        for &rank in ranks {
            let from = Pattern { context, rank: Some(self.members[rank].job_rank), tag: Some(tag) };
            // SAFETY: the buffer has no bytes.
            match unsafe { worker.start_recv(&nothing, from) } {
                Ok(request) => requests.push(request),
                Err(error) => {
                    requests
                        .into_iter()
                        .for_each(|request| command::give_up(&mut worker, request, None));
                    return Err(error.into());
                }
            }
        }
        Ok(requests)
    }

    /// Fails as soon as one does.
    fn await_notices(&self, mut requests: Vec<Request>) -> Result<()> {
        self.endpoint().wait_until(|worker| {
            worker.name_wait(|| "a window's post, complete or free");
            while let Some(at) = requests.iter().position(|request| worker.test(request)) {
                if let Err(error) = worker.take(requests.swap_remove(at)) {
                    requests.drain(..).for_each(|request| command::give_up(worker, request, None));
                    return Some(Err(error.into()));
                }
            }
            requests.is_empty().then_some(Ok(()))
        })
    }

    /// Lets these ranks access this one, until `wait`.
    pub fn post(&self, origins: &Group) -> Result<()> {
        let (ranks, mut epochs) = (self.ranks_of(origins)?, self.epochs());
        epochs.check_not_posted("post")?;
        self.notify(&ranks, POSTED)?;
        epochs.exposure = Some(self.expect(&ranks, COMPLETED)?);
        Ok(())
    }

    /// Waits until these ranks have posted, and opens them until `complete`.
    pub fn start(&self, targets: &Group) -> Result<()> {
        let ranks = self.ranks_of(targets)?;
        self.epochs().check_no_access("start")?;
        self.await_notices(self.expect(&ranks, POSTED)?)?;
        let mut epochs = self.epochs();
        epochs.check_no_access("start")?;
        ranks.iter().for_each(|&rank| self.members[rank].open(false));
        (epochs.kind, epochs.opened) = (Kind::Started, ranks);
        Ok(())
    }

    /// Completes the accesses since `start`, and tells their targets.
    pub fn complete(&self) -> Result<()> {
        if self.epochs().kind != Kind::Started {
            return Err(wrong_epoch("complete", "no epoch was started; start one first"));
        }
        let targets = self.epochs().opened.clone();
        self.end_active_epoch().and(self.notify(&targets, COMPLETED))
    }

    /// Waits until the origins that `post` named have completed.
    pub fn wait(&self) -> Result<()> {
        let exposure = self.epochs().exposure.take();
        self.await_notices(exposure.ok_or_else(|| wrong_epoch("wait", NOT_POSTED))?)
    }

    /// Does what `wait` does and returns true, if that needs no waiting.
    pub fn test(&self) -> Result<bool> {
        self.look_around();
        let over = {
            let epochs = self.epochs();
            let requests =
                epochs.exposure.as_ref().ok_or_else(|| wrong_epoch("test", NOT_POSTED))?;
            let mut worker = self.endpoint().lock();
            requests.iter().all(|request| worker.test(request))
                || requests.iter().any(|request| matches!(worker.peek(request), Some(Err(_))))
        };
        if over { self.wait().map(|()| true) } else { Ok(false) }
    }
}
