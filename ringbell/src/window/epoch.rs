//! The times in which a rank may access a window, and what ends them.

use std::{fmt, mem, thread};

use ringbell_rma::{self as rma, LockKind};

use super::Window;
use crate::{Group, Plain, Result, testing};

impl<T: Plain, M> Window<T, M> {
    /// Waits until every rank has called `fence` and all their earlier accesses have taken effect.
    /// Until the next fence, any rank may access any part of the window.
    pub fn fence(&self) -> Result<()> {
        Ok(self.inner.fence(false)?)
    }

    /// Lets the ranks `origins` access this rank's part until [`wait`](Self::wait) returns. It does
    /// not block.
    pub fn post(&self, origins: &[usize]) -> Result<()> {
        Ok(self.inner.post(&self.group_of(origins)?)?)
    }

    /// Waits until the ranks `targets` have called [`post`](Self::post) for this rank. This rank
    /// may then access their parts until it calls [`complete`](Self::complete).
    pub fn start(&self, targets: &[usize]) -> Result<()> {
        Ok(self.inner.start(&self.group_of(targets)?)?)
    }

    /// Ends the access epoch that [`start`](Self::start) began, and notifies the targets.
    pub fn complete(&self) -> Result<()> {
        Ok(self.inner.complete()?)
    }

    /// Waits until the ranks named in [`post`](Self::post) have called
    /// [`complete`](Self::complete), and their accesses have taken effect.
    pub fn wait(&self) -> Result<()> {
        Ok(self.inner.wait()?)
    }

    /// Does a [`wait`](Self::wait) if that would return at once, and tells whether it did.
    pub fn try_wait(&self) -> Result<bool> {
        Ok(self.inner.test()?)
    }

    /// Takes an exclusive lock on `rank`'s part. It waits until no other rank holds a lock on that
    /// part.
    pub fn lock(&self, rank: usize) -> Result<Lock<'_>> {
        self.inner.lock(rank, Some(LockKind::Exclusive))?;
        Ok(Lock { window: &self.inner, held: Held::Exclusive(rank) })
    }

    /// Takes a shared lock on `rank`'s part. Other ranks may hold shared locks at the same time.
    pub fn lock_shared(&self, rank: usize) -> Result<Lock<'_>> {
        self.inner.lock(rank, Some(LockKind::Shared))?;
        Ok(Lock { window: &self.inner, held: Held::Shared(rank) })
    }

    /// Takes a shared lock on every rank's part. The call is not collective.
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

    /// A memory barrier for the loads and stores of a [`Part`](crate::Part).
    ///
    /// When a message tells another rank about a store, call `sync` before the send and after the
    /// receive. It fails once a rank has died, so a loop that polls with it does not hang.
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
/// Dropping the lock unlocks the window, and ignores any error. A panic while an exclusive lock is
/// held ends the job, so that no rank sees a half-finished update.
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
    /// Waits until the accesses under this lock have taken effect, and releases the lock.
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
