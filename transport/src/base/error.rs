//! What can go wrong.

use std::fmt;
use std::sync::Arc;

/// The result of a transport call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. After `Rank`, `Tag` and `Truncated` the job can go on.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A rank outside the job.
    #[error("there is no rank {rank}: the job has {size}, numbered from 0")]
    Rank {
        /// The rank that was named.
        rank: usize,
        /// The number of ranks.
        size: usize,
    },
    /// A negative tag.
    #[error("tag {0} is negative: use one from 0 to 2147483647")]
    Tag(i32),
    /// A message was longer than its buffer. The buffer holds the start, and the rest is discarded.
    #[error(
        "a message of {bytes} bytes from rank {sender} with tag {tag} was cut to fit a buffer of \
         {capacity}: receive into a longer one, or probe for the length first"
    )]
    Truncated {
        /// The rank that sent it.
        sender: usize,
        /// The tag of the message.
        tag: i32,
        /// The full length of the message in bytes.
        bytes: usize,
        /// The length of the buffer.
        capacity: usize,
    },
    /// A rank has failed or finished, and cannot be reached any more.
    #[error("rank {rank} is out of reach: {cause}")]
    #[non_exhaustive]
    Peer {
        /// The rank that cannot be reached.
        rank: usize,
        /// What happened to that rank, in words.
        cause: String,
    },
    /// A region's key, a range or an access right is wrong. The connection stays usable.
    #[error("{0}")]
    Access(String),
    /// A rank has revoked the communicator.
    #[error("the communicator is revoked: {0}; shrink it, and continue with the new communicator")]
    Revoked(String),
    /// A `RINGBELL_` variable is wrong.
    #[error("{0}")]
    Setting(String),
    /// This rank could not join the job.
    #[error("cannot join the job: {0}")]
    Start(String),
    /// The system refused memory or a descriptor.
    #[error("{0}")]
    Resource(String),
    /// This rank has left the job.
    #[error("this rank has left the job: {0}")]
    Closed(String),
    /// A connection could not be opened, or is lost.
    #[error("{0}")]
    Connection(String),
    /// One side has closed the connection to this address in an orderly way.
    #[error("the connection to {0} has been closed")]
    Disconnected(String),
    /// A peer's message is longer than its receive allows.
    #[error(
        "a message of {bytes} bytes with tag {tag} is too long for a receive of at most {limit}: \
         use a longer buffer or a higher limit"
    )]
    TooLong {
        /// The tag of the message.
        tag: i32,
        /// The full length of the message in bytes.
        bytes: usize,
        /// The limit, or the length of the buffer.
        limit: usize,
    },
    /// An operation did not end within the time that it was given.
    #[error("the operation timed out after {0:?}")]
    TimedOut(std::time::Duration),
    /// An operation made of several messages failed.
    #[error(transparent)]
    Task(Arc<dyn std::error::Error + Send + Sync>),
}

/// The same sentence as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn main_prints_the_sentence() {
        let error = super::Error::TimedOut(std::time::Duration::from_secs(3));
        assert_eq!(format!("{error:?}"), "the operation timed out after 3s");
    }
}
