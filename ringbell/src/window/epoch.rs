//! The times in which a rank may access a window, and what ends them.

use std::{fmt, mem, thread};

use ringbell_rma::{self as rma, LockKind};

use super::Window;
use crate::{Group, Plain, Result, testing};

impl<T: Plain, M> Window<T, M> {
    /// Waits until every rank has called it, and all their accesses have taken effect. Until the
    /// next one, any rank may access any other.
    pub fn fence(&self) -> Result<()> {
        Ok(self.inner.fence(false)?)
    }

    /// Opens this rank's part to the ranks `origins`, until [`wait`](Self::wait). It does not block.
    pub fn post(&self, origins: &[usize]) -> Result<()> {
        Ok(self.inner.post(&self.group_of(origins)?)?)
    }

    /// Waits until the ranks `targets` have [posted](Self::post) for this one, which may then access
    /// them until [`complete`](Self::complete).
    pub fn start(&self, targets: &[usize]) -> Result<()> {
        Ok(self.inner.start(&self.group_of(targets)?)?)
    }

    /// Ends what [`start`](Self::start) began, and tells the targets.
    pub fn complete(&self) -> Result<()> {
        Ok(self.inner.complete()?)
    }

    /// Waits until the origins of [`post`](Self::post) have completed, and their accesses have taken
    /// effect.
    pub fn wait(&self) -> Result<()> {
        Ok(self.inner.wait()?)
    }

    /// Does a [`wait`](Self::wait) if that would return at once, and tells whether it did.
    pub fn try_wait(&self) -> Result<bool> {
        Ok(self.inner.test()?)
    }

    /// Waits until no other rank has any lock on the part of `rank`, and keeps them out.
    pub fn lock(&self, rank: usize) -> Result<Lock<'_>> {
        self.inner.lock(rank, Some(LockKind::Exclusive))?;
        Ok(Lock { window: &self.inner, held: Held::Exclusive(rank) })
    }

    /// As [`lock`](Self::lock), but admits the shared locks of other ranks.
    pub fn lock_shared(&self, rank: usize) -> Result<Lock<'_>> {
        self.inner.lock(rank, Some(LockKind::Shared))?;
        Ok(Lock { window: &self.inner, held: Held::Shared(rank) })
    }

    /// A shared lock on every rank's part. It is not collective.
    pub fn lock_all(&self) -> Result<Lock<'_>> {
        self.inner.lock_all(true)?;
        Ok(Lock { window: &self.inner, held: Held::All })
    }

    /// Under a lock, waits until this rank's accesses to `rank` have taken effect.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        Ok(self.inner.flush(rank)?)
    }

    /// Under a lock, waits until all this rank's accesses have taken effect.
    pub fn flush_all(&self) -> Result<()> {
        Ok(self.inner.flush_all()?)
    }

    /// A memory barrier for the loads and stores of a [`Part`](crate::Part). Put one on each side
    /// of a message that tells another rank of a store. A loop around it fails once a rank is dead.
    #[inline]
    pub fn sync(&self) -> Result<()> {
        Ok(self.inner.sync()?)
    }

    fn group_of(&self, ranks: &[usize]) -> Result<Group> {
        Ok(self.communicator.group().include(ranks)?)
    }
}

/// A rank's lock on a [`Window`], under which all its threads may access the locked parts.
///
/// Dropping it unlocks, and hides any error. But a panic under an exclusive lock ends the job, so
/// that no rank sees work that is half done.
#[must_use = "dropping a lock unlocks at once"]
pub struct Lock<'a> {
    window: &'a rma::Window,
    held: Held,
}

#[derive(Clone, Copy, Debug)]
enum Held {
    Exclusive(usize),
    Shared(usize),
    All,
}

impl Lock<'_> {
    /// Waits until the accesses under it have taken effect, and lets other ranks in.
    pub fn unlock(self) -> Result<()> {
        mem::ManuallyDrop::new(self).release()
    }

    fn release(&self) -> Result<()> {
        Ok(match self.held {
            Held::Exclusive(rank) | Held::Shared(rank) => self.window.unlock(rank),
            Held::All => self.window.unlock_all(),
        }?)
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        if thread::panicking() && matches!(self.held, Held::Exclusive(_)) {
            testing::note_abandonment();
            let endpoint = self.window.communicator().endpoint();
            return endpoint.abandon("it panicked with a window locked");
        }
        // What fails an unlock fails the window's next call too.
        let _ = self.release();
    }
}

impl fmt::Debug for Lock<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lock").field(&self.held).finish()
    }
}
