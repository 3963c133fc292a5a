//! The one error type, and the conversions from the errors of the crates below.

use std::fmt;

use ringbell_collectives::{self as collectives, GroupError, TopologyError};
use ringbell_io as io;
use ringbell_transport as transport;

use crate::LayoutError;

/// The result of a call of this crate. The error type is [`Error`] unless you name another.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// The error of any call of this crate. [`kind`](Self::kind) tells the errors apart.
///
/// `Debug` prints the same sentence as `Display`, so it reads well when `main` returns it.
pub struct Error(Box<(ErrorKind, Cause)>);

/// The category of an [`Error`], for programs that handle some errors differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank or a root is out of range.
    Rank,
    /// A tag is negative.
    Tag,
    /// A message was longer than the receive buffer. That message is consumed, and later messages
    /// are not affected.
    Truncated,
    /// A message does not fit the type of the receive buffer: its elements differ, it is not a
    /// whole number of items, or it is shorter than its part of a halo. The message is consumed,
    /// and may have been written to the buffer.
    ///
    /// This is also the kind when the two buffers of one call have different element types.
    Type,
    /// A layout is malformed, reaches outside its slice, has a different element type from the
    /// slice, or overlaps itself in a receive.
    Layout,
    /// A buffer's length or form does not suit the operation.
    Buffer,
    /// A value could not be encoded or decoded, or is past the size limit.
    Value,
    /// A reduction does not suit the elements, or a user's function panicked.
    Reduction,
    /// An algorithm is unknown, or cannot perform this operation.
    Algorithm,
    /// A group's ranks are out of range, repeated, or not in the communicator. This is also the
    /// kind when an inter-communicator does not support the call.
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
    /// A port's name is invalid, the port is closed or unreachable, or the other group failed while
    /// connecting.
    Port,
    /// The system refused an operation on a file, or the file's mode or view does not allow it.
    File,
    /// A read reached the end of the file. The buffer holds the bytes that were read before the
    /// end.
    EndOfFile,
    /// An error that [`Error::other`] wraps, or one that fits no other kind.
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

    /// The category of this error, for use in a `match`.
    pub fn kind(&self) -> ErrorKind {
        self.0.0
    }

    /// The failed ranks, if the error is of kind [`Peer`](ErrorKind::Peer). They are numbered as in
    /// the world communicator. Ranks of other jobs are not listed.
    pub fn failed_ranks(&self) -> &[usize] {
        match self.0.1.downcast_ref() {
            Some(collectives::Error::Failed(ranks)) => ranks,
            Some(collectives::Error::Transport(transport::Error::Peer { rank, .. })) => {
                std::slice::from_ref(rank)
            }
            _ => &[],
        }
    }

    /// Returns the error that [`Error::other`] wrapped, if its type is `E`. Otherwise it returns
    /// `Err(self)`.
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

/// Lets `?` take an I/O error. The kind is [`Other`](ErrorKind::Other), and [`Error::downcast`] gives
/// the I/O error back. An I/O error that was made from an `Error` becomes that `Error` again.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Error {
        error.downcast().unwrap_or_else(Error::other)
    }
}

/// As [`Error::other`], but an error of this crate is unboxed and keeps its kind.
impl From<Box<dyn std::error::Error + Send + Sync>> for Error {
    fn from(error: Cause) -> Error {
        error.downcast().map_or_else(Error::other, |own| *own)
    }
}

/// Lets a function that returns `io::Result` use `?`. Converting back gives the same error.
impl From<Error> for std::io::Error {
    fn from(error: Error) -> std::io::Error {
        error.downcast().unwrap_or_else(std::io::Error::other)
    }
}

impl<B> From<Failed<B>> for std::io::Error {
    fn from(failed: Failed<B>) -> std::io::Error {
        failed.error.into()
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

/// The error of an operation that owned its buffers. It gives the buffers back, and no peer can
/// touch them any more. The `?` operator turns it into an [`Error`].
#[non_exhaustive]
pub struct Failed<B> {
    /// The reason why the operation failed.
    pub error: Error,
    /// The buffers that were passed to the operation.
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
