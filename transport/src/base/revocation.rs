//! What the ranks tell each other when one of them revokes a communicator, or fails in a collective.

use super::Error;

/// Ends all traffic in some contexts, in a range of tags.
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(crate) struct Revocation {
    pub(crate) contexts: Vec<u64>,
    pub(crate) first_tag: i32,
    pub(crate) last_tag: i32,
    /// The rank whose failure is behind it, if there is one.
    pub(crate) lost: Option<usize>,
    /// A failure in another job is behind it.
    pub(crate) is_foreign: bool,
    pub(crate) cause: String,
}

impl Revocation {
    /// What the calls that it ends return.
    pub(crate) fn error(&self) -> Error {
        let cause = self.cause.clone();
        match self.lost {
            Some(rank) => Error::Peer { rank, cause },
            None if self.is_foreign => Error::Connection(cause),
            None => Error::Revoked(cause),
        }
    }
}
