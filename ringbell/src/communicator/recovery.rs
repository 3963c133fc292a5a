//! Going on after a rank has died.

use crate::{Communicator, Result};

/// For a job that outlives its ranks: one started with `ringbell run --keep-going`, or with
/// `RINGBELL_KEEP_GOING=1`. These follow MPI's user-level failure mitigation.
///
/// ```
/// use ringbell::{ErrorKind, op::Sum};
///
/// let mut ranks = ringbell::init()?;
/// let count = loop {
///     let mut count = [1];
///     let outcome = ranks.allreduce(&mut count, Sum);
///     if outcome.is_err() {
///         // Other ranks may be waiting for this one.
///         ranks.revoke();
///     }
///     // A call can succeed on some ranks and fail on others.
///     match ranks.agree(outcome.is_ok().into()) {
///         Ok(1) => break count[0],
///         Err(error) if error.kind() != ErrorKind::Peer => return Err(error),
///         _ => ranks = ranks.shrink()?,
///     }
/// };
/// assert_eq!(count, ranks.size());
/// # Ok::<(), ringbell::Error>(())
/// ```
impl Communicator {
    /// Makes the pending and later calls of all its ranks fail with
    /// [`Revoked`](crate::ErrorKind::Revoked), except [`agree`](Self::agree) and
    /// [`shrink`](Self::shrink). One rank's call is enough, and it returns at once.
    pub fn revoke(&self) {
        self.0.revoke();
    }

    /// Whether this rank has learned that the communicator is revoked.
    pub fn is_revoked(&self) -> bool {
        self.0.is_revoked()
    }

    /// The bitwise AND of the live ranks' `flags`. Every live rank calls it, and all get the same
    /// result, whichever ranks die meanwhile.
    ///
    /// That result is an error of kind [`Peer`](crate::ErrorKind::Peer) if a rank has failed, unless all
    /// had [acknowledged](Self::acknowledge_failures) that.
    pub fn agree(&self, mut flags: u32) -> Result<u32> {
        self.0.agree(&mut flags)?;
        Ok(flags)
    }

    /// A new communicator of the ranks that have not failed, in their order, with no topology.
    /// Every live rank calls it, and all get the same members. One that dies meanwhile may be among them.
    pub fn shrink(&self) -> Result<Communicator> {
        Ok(Self(self.0.shrink()?))
    }

    /// Its ranks that have failed, in the order in which this rank learned of them.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.0.failed_ranks()
    }

    /// Acknowledges the [failed ranks](Self::failed_ranks), and returns them. They then fail neither
    /// this rank's receives from [`Any`](crate::Any) on this communicator, nor [`agree`](Self::agree).
    pub fn acknowledge_failures(&self) -> Vec<usize> {
        let failed = self.0.failed_ranks();
        self.0.acknowledge(failed.len());
        failed
    }
}
