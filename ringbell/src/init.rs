//! Joining a job.

use std::fmt::Display;
use std::sync::Arc;

use crate::{Builder, Communicator, Result};

/// Joins the job, and returns the communicator of all its ranks.
///
/// A program started with no launcher is a job of one rank. A process joins once; tests use
/// [`testing::run`](crate::testing::run). The rank finishes when the last of its communicators and
/// requests is dropped.
pub fn init() -> Result<Communicator> {
    Builder::new().init()
}

/// Joins a job without a launcher, for processes that can already exchange data in another way.
///
/// Your function `allgather(mine, all)` must fill `all` with the `mine` of every rank, in rank
/// order. `mine` has the same length on every rank. `init_with` calls the function a few times on
/// this thread before it returns. Keep the data secret, because it lets any process connect to the
/// job.
///
/// When a rank dies or aborts, the calls that depend on that rank fail. Your program must end the
/// other ranks itself.
///
/// ```
/// # struct Host;
/// # impl Host {
/// #     fn rank(&self) -> usize { 0 }
/// #     fn size(&self) -> usize { 1 }
/// #     fn allgather(&self, mine: &[u8]) -> std::io::Result<Vec<Vec<u8>>> { Ok(vec![mine.into()]) }
/// # }
/// # let host = Host;
/// // `host` is the runtime that started the processes: another MPI, or a training framework.
/// let world = ringbell::init_with(host.rank(), host.size(), |mine, all| {
///     host.allgather(mine).map(|parts| all.copy_from_slice(&parts.concat()))
/// })?;
/// assert_eq!(world.size(), host.size());
/// # Ok::<(), ringbell::Error>(())
/// ```
pub fn init_with<E: Display>(
    rank: usize,
    size: usize,
    allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
) -> Result<Communicator> {
    Builder::new().init_with(rank, size, allgather)
}

/// Joins a job with settings that are given in code.
///
/// ```
/// use ringbell::{Builder, Init};
///
/// let world = Builder::new().link("shm").set("reproducible", true).init()?;
/// # Ok::<(), ringbell::Error>(())
/// ```
pub trait Init {
    /// As [`init`], but the builder's settings override the environment variables.
    fn init(&self) -> Result<Communicator>;

    /// As [`init_with`], but the builder's settings override the environment variables.
    fn init_with<E: Display>(
        &self,
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Communicator>;
}

impl Init for Builder {
    fn init(&self) -> Result<Communicator> {
        Communicator::world(Arc::new(self.join()?))
    }

    fn init_with<E: Display>(
        &self,
        rank: usize,
        size: usize,
        allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
    ) -> Result<Communicator> {
        Communicator::world(Arc::new(self.join_with(rank, size, allgather)?))
    }
}
