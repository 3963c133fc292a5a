//! The one error type, and the conversions from the errors of the crates below.

use std::fmt;

use ringbell_collectives::{self as collectives, GroupError, TopologyError};
use ringbell_io as io;
use ringbell_transport as transport;

use crate::LayoutError;

/// What a call of this crate returns.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed.
///
/// `Debug` prints the same sentence as `Display`, so it reads well when `main` returns it.
pub struct Error(Box<(ErrorKind, Cause)>);

/// The sort of an [`Error`], for programs that handle some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank or a root is out of range.
    Rank,
    /// A tag is negative.
    Tag,
    /// A message was longer than its buffer. It is consumed, and the next one is intact.
    Truncated,
    /// A message has other elements than its buffer, ends within an item, or is shorter than its
    /// part of a halo. It is consumed, and may have been written to the buffer. Also, the two
    /// buffers of one call have different elements.
    Type,
    /// A layout is malformed, reaches outside its slice, has other elements than the slice, or
    /// overlaps where it must not.
    Layout,
    /// A buffer's length or form does not suit the operation.
    Buffer,
    /// A value could not be encoded or decoded, or is past the size limit.
    Value,
    /// A reduction does not suit the elements, or a user's function panicked.
    Reduction,
    /// An algorithm is unknown, or does not serve this operation.
    Algorithm,
    /// A group's ranks are out of range, repeated, or not in the communicator. Also, the call does
    /// not work between two groups.
    Group,
    /// A grid or a graph is malformed or missing.
    Topology,
    /// The ranks disagree about a collective operation.
    Mismatch,
    /// A persistent operation is under way, or another thread is in a collective operation of the
    /// same communicator.
    Busy,
    /// Another rank has died, failed or finished. [`Error::failed_ranks`] says which.
    Peer,
    /// A rank has [revoked](crate::Communicator::revoke) the communicator.
    Revoked,
    /// This rank has finished, or has abandoned the job.
    Closed,
    /// A `RINGBELL_` variable is unknown or has a bad value.
    Setting,
    /// The rank could not join its job.
    Start,
    /// The system refused memory, descriptors or the like.
    Resource,
    /// A window is not in the epoch that the call needs.
    Epoch,
    /// An access reaches outside its target's part of a window.
    OutsideWindow,
    /// A port is wrong, closed or out of reach, or the other group failed while it connected.
    Port,
    /// The system has refused a call on a file, or the file's mode or view rules the call out.
    File,
    /// A file ends before a read does. The buffer holds the bytes that there were.
    EndOfFile,
    /// Anything else, and what [`Error::other`] wraps.
    Other,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<Cause>) -> Error {
        Error(Box::new((kind, cause.into())))
    }

    /// Wraps an error or a text of your own, to return it from a scope, a test or `main`.
    pub fn other(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::new(ErrorKind::Other, cause)
    }

    /// The sort of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The ranks that an error of kind [`Peer`](ErrorKind::Peer) is about, numbered as in the world.
    /// It lists no rank of another job.
    pub fn failed_ranks(&self) -> &[usize] {
        match self.0.1.downcast_ref() {
            Some(collectives::Error::Failed(ranks)) => ranks,
            Some(collectives::Error::Transport(transport::Error::Peer { rank, .. })) => {
                std::slice::from_ref(rank)
            }
            _ => &[],
        }
    }

    /// Takes back the error that [`Error::other`] wrapped.
    pub fn downcast<E: std::error::Error + 'static>(self) -> Result<E> {
        let (kind, cause) = *self.0;
        match cause.downcast() {
            Ok(wrapped) => Ok(*wrapped),
            Err(cause) => Err(Error::new(kind, cause)),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0.1, f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.0.1.source()
    }
}

#[doc(hidden)]
impl From<transport::Error> for Error {
    #[cold]
    fn from(error: transport::Error) -> Error {
        // This conversion unwraps what a collective operation reported through the transport.
        collectives::Error::from(error).into()
    }
}

#[doc(hidden)]
impl From<collectives::Error> for Error {
    #[cold]
    fn from(error: collectives::Error) -> Error {
        use collectives::Error as From;
        let kind = match &error {
            From::Transport(error) => transport_kind(error),
            From::Type(_) => ErrorKind::Layout,
            From::Group(_) | From::Members(_) | From::NotIntra => ErrorKind::Group,
            From::Topology(_) | From::NoTopology => ErrorKind::Topology,
            From::Root { .. } => ErrorKind::Rank,
            From::UndefinedOp(_) | From::Reduction(_) => ErrorKind::Reduction,
            From::Count(_) | From::Buffer(_) => ErrorKind::Buffer,
            From::Algorithm(_) => ErrorKind::Algorithm,
            From::Mismatch(_) => ErrorKind::Mismatch,
            From::Epoch(_) => ErrorKind::Epoch,
            From::OutsideWindow(_) => ErrorKind::OutsideWindow,
            From::Failed(_) => ErrorKind::Peer,
            From::Port(_) => ErrorKind::Port,
            From::Busy => ErrorKind::Busy,
            _ => ErrorKind::Other,
        };
        Error::new(kind, error)
    }
}

#[doc(hidden)]
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Error {
        let kind = match error {
            io::Error::Communication(error) => return error.into(),
            io::Error::File { kind: io::ErrorKind::EndOfFile, .. } => ErrorKind::EndOfFile,
            io::Error::File { kind: io::ErrorKind::NotSame, .. } => ErrorKind::Mismatch,
            io::Error::File { .. } => ErrorKind::File,
        };
        Error::new(kind, error)
    }
}

fn transport_kind(error: &transport::Error) -> ErrorKind {
    use transport::Error as From;
    match error {
        From::Rank { .. } => ErrorKind::Rank,
        From::Tag(_) => ErrorKind::Tag,
        From::Truncated { .. } => ErrorKind::Truncated,
        From::Peer { .. } | From::Connection(_) | From::Disconnected(_) => ErrorKind::Peer,
        From::Revoked(_) => ErrorKind::Revoked,
        From::Setting(_) => ErrorKind::Setting,
        From::Start(_) => ErrorKind::Start,
        From::Resource(_) => ErrorKind::Resource,
        From::Closed(_) => ErrorKind::Closed,
        _ => ErrorKind::Other,
    }
}

impl From<LayoutError> for Error {
    fn from(error: LayoutError) -> Error {
        Error::new(ErrorKind::Layout, error)
    }
}

impl From<GroupError> for Error {
    fn from(error: GroupError) -> Error {
        Error::new(ErrorKind::Group, error)
    }
}

impl From<TopologyError> for Error {
    fn from(error: TopologyError) -> Error {
        Error::new(ErrorKind::Topology, error)
    }
}

/// The error of an operation that owned its buffers, with those buffers. No peer can touch them
/// any more. `?` turns it into an [`Error`].
#[non_exhaustive]
pub struct Failed<B> {
    /// What went wrong.
    pub error: Error,
    /// What the operation was given.
    pub buffers: B,
}

impl<B> From<Failed<B>> for Error {
    fn from(failed: Failed<B>) -> Error {
        failed.error
    }
}

impl<B> fmt::Display for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failed<B> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}
