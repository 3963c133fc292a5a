//! The communicator.

mod blocking;
mod derive;
mod inter;
mod probe;
mod recovery;
mod value;
mod value_collectives;
mod vectors;

use std::fmt;
use std::sync::Arc;

use ringbell_collectives as collectives;
use ringbell_transport::Endpoint;

pub use inter::InterCommunicator;
pub use probe::Message;

use crate::{Counters, Result};

/// A group of ranks that exchange messages. A message matches only receives on the communicator on
/// which it was sent.
///
/// Clones are cheap and refer to the same communicator. Any thread may call its methods. Every rank
/// must start the collective operations of one communicator in the same order, so give each thread
/// that starts them its own [`dup`](Self::dup).
#[derive(Clone)]
pub struct Communicator(collectives::Communicator);

impl Communicator {
    pub(crate) fn world(endpoint: Arc<Endpoint>) -> Result<Communicator> {
        Ok(Communicator(collectives::Communicator::world(endpoint)?))
    }

    /// This rank's number in the communicator, from 0 to `size() - 1`.
    #[inline]
    pub fn rank(&self) -> usize {
        self.0.rank()
    }

    /// The number of ranks in the communicator, including this one.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.size()
    }

    /// Counts of this rank's messages and other work so far, over all of its communicators.
    pub fn counters(&self) -> Counters {
        self.endpoint().counters()
    }

    /// The link between this rank and `rank`: `"shm"`, `"verbs"` or `"tcp"`.
    pub fn link_to(&self, rank: usize) -> Result<&'static str> {
        Ok(self.endpoint().link_to(self.job_rank(rank)?))
    }

    /// Delivers the messages that this rank has sent, and leaves the job. It is not a barrier.
    /// Later calls fail on every communicator.
    ///
    /// Dropping the rank's last communicator and request does the same, but cannot return an error.
    /// Call `finish` to see that error, and before `process::exit`.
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
