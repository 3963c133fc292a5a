//! Going on after a rank has died.

use crate::{Communicator, Result};

/// These calls let a job continue after a rank has failed. Start the job with `ringbell run
/// --keep-going`, or with `RINGBELL_KEEP_GOING=1`. The calls follow MPI's user-level failure
/// mitigation (ULFM).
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
    /// Makes all pending and later calls on this communicator fail with
    /// [`Revoked`](crate::ErrorKind::Revoked), on every rank. Only [`agree`](Self::agree) and
    /// [`shrink`](Self::shrink) still work. One rank's call is enough, and it returns at once.
    pub fn revoke(&self) {
        self.0.revoke();
    }

    /// Whether this rank has learned that the communicator is revoked.
    pub fn is_revoked(&self) -> bool {
        self.0.is_revoked()
    }

    /// Returns the bitwise AND of the `flags` of all live ranks. Every live rank must call it. All
    /// get the same result, even if ranks die during the call.
    ///
    /// If a rank has failed, the result is an error of kind [`Peer`](crate::ErrorKind::Peer),
    /// unless every live rank has [acknowledged](Self::acknowledge_failures) that failure.
    pub fn agree(&self, mut flags: u32) -> Result<u32> {
        self.0.agree(&mut flags)?;
        Ok(flags)
    }

    /// Makes a communicator of the ranks that have not failed. They keep their order, but not their
    /// topology. Every live rank must call it, and all get the same members. A rank that dies
    /// during the call may still be a member.
    pub fn shrink(&self) -> Result<Communicator> {
        Ok(Self(self.0.shrink()?))
    }

    /// The communicator's failed ranks, in the order in which this rank learned of the failures.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.0.failed_ranks()
    }

    /// Acknowledges the [failed ranks](Self::failed_ranks), and returns them. On this communicator,
    /// those failures no longer cause an error in this rank's receives from [`Any`](crate::Any), or
    /// in [`agree`](Self::agree).
    pub fn acknowledge_failures(&self) -> Vec<usize> {
        let failed = self.0.failed_ranks();
        self.0.acknowledge(failed.len());
        failed
    }
}
