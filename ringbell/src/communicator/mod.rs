//! The communicator, and joining and leaving the job.

mod blocking;
mod derive;
mod probe;
mod value;

use std::fmt;
use std::sync::Arc;

use ringbell_collectives as collectives;
use ringbell_transport::Endpoint;

pub use probe::Message;

use crate::{Counters, Result};

/// Joins the job, and returns the communicator of all its ranks.
///
/// A program started with no launcher is a job of one rank. A process joins once; tests use
/// [`testing::run`](crate::testing::run). The rank finishes when the last of its communicators and
/// requests is dropped.
pub fn init() -> Result<Communicator> {
    Communicator::world(Arc::new(Endpoint::join()?))
}

/// Joins a job whose ranks can reach each other already, so that it needs no launcher.
///
/// `allgather(mine, all)` must fill `all` with the `mine` of every rank, in the order of ranks; those
/// are equally long. It is called a few times, on this thread, before this returns. What it carries
/// lets a process connect to the job, so keep it from others.
///
/// When a rank dies or aborts, calls that depend on it fail; ending the others is up to you.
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
pub fn init_with<E: fmt::Display>(
    rank: usize,
    size: usize,
    allgather: impl FnMut(&[u8], &mut [u8]) -> std::result::Result<(), E>,
) -> Result<Communicator> {
    Communicator::world(Arc::new(Endpoint::join_with(rank, size, allgather)?))
}

/// A group of ranks, and a space of messages that no other communicator sees.
///
/// Clones are cheap and are the same communicator. Any thread may call, but every rank must begin
/// the collective operations of one communicator in the same order, so give each thread that needs
/// them its own [`dup`](Self::dup).
#[derive(Clone)]
pub struct Communicator(collectives::Communicator);

impl Communicator {
    pub(crate) fn world(endpoint: Arc<Endpoint>) -> Result<Communicator> {
        Ok(Communicator(collectives::Communicator::world(endpoint)?))
    }

    /// This rank's number, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// What this rank has done so far, on all of its communicators.
    pub fn counters(&self) -> Counters {
        self.endpoint().counters()
    }

    /// The link between this rank and `rank`: `"shm"`, `"verbs"` or `"tcp"`.
    pub fn link_to(&self, rank: usize) -> Result<&'static str> {
        Ok(self.endpoint().link_to(self.job_rank(rank)?))
    }

    /// Delivers what this rank has sent and leaves the job, with no barrier. Later calls fail, on
    /// every communicator.
    ///
    /// The last drop does the same. Call this to see the error, or before `process::exit`.
    pub fn finish(&self) -> Result<()> {
        Ok(self.endpoint().finish()?)
    }

    /// Ends every rank of the job. The launcher prints `reason` and exits with `status`.
    pub fn abort(&self, status: i32, reason: &str) -> ! {
        self.endpoint().abort(status, reason)
    }

    #[inline]
    pub(crate) fn inner(&self) -> &collectives::Communicator {
        &self.0
    }

    #[inline]
    pub(crate) fn endpoint(&self) -> &Endpoint {
        self.0.endpoint()
    }
}

impl fmt::Debug for Communicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Communicator")
            .field("rank", &self.rank())
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}
