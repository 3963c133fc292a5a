//! What a finished operation reports.

use ringbell_transport as transport;

use crate::{Communicator, Plain};

/// The source, tag and length of a received or probed message.
///
/// Sends, collective operations and receives from the null rank return `Status::default()`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The sender's rank in the communicator, if there was a message.
    pub source: Option<usize>,
    /// The tag that the sender gave the message.
    pub tag: i32,
    /// The length of the message in bytes, without the padding of its items.
    pub bytes: usize,
    /// The receive was cancelled, and its buffer is untouched.
    pub cancelled: bool,
}

impl Status {
    /// How many whole items of type `T` the message holds.
    pub fn count<T: Plain>(&self) -> usize {
        self.bytes.checked_div(T::datatype().size()).unwrap_or(0)
    }

    #[inline]
    pub(crate) fn of_receive(status: transport::Status, communicator: &Communicator) -> Status {
        if status.cancelled {
            return Status { cancelled: true, ..Status::default() };
        }
        Status {
            source: communicator.inner().rank_of(status.source),
            tag: status.tag,
            bytes: status.bytes,
            cancelled: false,
        }
    }
}
