//! The two ways to run an exchange: a thread blocks in it, or progress passes resume it.

use crate::Error;
use ringbell_transport::{Endpoint, Worker};

/// Why an exchange has returned before its end.
pub(crate) enum Stop {
    /// It can be resumed.
    Pending,
    Failed(Error),
}

impl From<Error> for Stop {
    #[inline]
    fn from(error: Error) -> Stop {
        Stop::Failed(error)
    }
}

pub(super) type Poll<T = ()> = Result<T, Stop>;

/// Runs an exchange. With one that blocks, the exchange compiles to straight-line code.
pub(crate) trait Driver {
    /// It never gives [`Stop::Pending`].
    const BLOCKS: bool;

    fn with_worker(&mut self, work: impl FnOnce(&mut Worker));

    fn wait<T>(&mut self, ready: impl FnMut(&mut Worker) -> Option<T>) -> Option<T>;
}

impl Driver for &Endpoint {
    const BLOCKS: bool = true;

    #[inline(always)]
    fn with_worker(&mut self, work: impl FnOnce(&mut Worker)) {
        self.with(work);
    }

    #[inline(always)]
    fn wait<T>(&mut self, ready: impl FnMut(&mut Worker) -> Option<T>) -> Option<T> {
        Some(self.wait_until(ready))
    }
}

impl Driver for Worker {
    const BLOCKS: bool = false;

    #[inline(always)]
    fn with_worker(&mut self, work: impl FnOnce(&mut Worker)) {
        work(self);
    }

    #[inline(always)]
    fn wait<T>(&mut self, mut ready: impl FnMut(&mut Worker) -> Option<T>) -> Option<T> {
        ready(self)
    }
}
