//! What can go wrong in a collective.

use crate::{GroupError, TopologyError};
use ringbell_transport as transport;
use ringbell_typecache::UndefinedOp;

/// The result of a collective.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a collective failed. After a bad argument nothing has been sent, but the call counts: if it
/// was refused on every rank, the job can go on.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A message could not be sent or received.
    #[error(transparent)]
    Transport(transport::Error),
    /// A buffer's layout is not valid.
    #[error(transparent)]
    Type(#[from] ringbell_typecache::Error),
    /// A group could not be made.
    #[error(transparent)]
    Group(#[from] GroupError),
    /// A grid or a graph does not fit.
    #[error(transparent)]
    Topology(#[from] TopologyError),
    /// The reduction makes no sense for the element type.
    #[error(transparent)]
    UndefinedOp(#[from] UndefinedOp),
    /// The root is not a rank of the communicator.
    #[error("root {root} is out of range: name a rank below {size}")]
    Root {
        /// The root that was named.
        root: usize,
        /// The communicator's size.
        size: usize,
    },
    /// A datatype mixes element types, or a user's function panicked.
    #[error("{0}")]
    Reduction(String),
    /// The counts do not fit the communicator, or one another.
    #[error("{0}")]
    Count(String),
    /// A buffer is missing.
    #[error("{0}")]
    Buffer(String),
    /// The algorithm is unknown, or cannot do this call.
    #[error("{0}")]
    Algorithm(String),
    /// The call needs a grid or a graph.
    #[error(
        "this communicator lacks the topology that the call needs: make one with a grid or a graph"
    )]
    NoTopology,
    /// The call needs a communicator of one group.
    #[error("this call does not work on an inter-communicator: merge its groups first")]
    NotIntra,
    /// The call needs a communicator of two groups.
    #[error("this communicator has no remote group: pass an inter-communicator")]
    NotInter,
    /// A group is not within the communicator, or two groups cannot be joined.
    #[error("{0}")]
    Members(String),
    /// Two groups could not be joined through a port.
    #[error("{0}")]
    Port(String),
    /// Ranks disagree on the call.
    #[error("{0}")]
    Mismatch(String),
    /// These ranks of the job have failed, and not every rank of an agreement had acknowledged that.
    #[error(
        "ranks {0:?} have failed: shrink the communicator, or acknowledge the failures on every \
         rank"
    )]
    Failed(Vec<usize>),
    /// A window is not in the epoch that the call needs.
    #[error("{0}")]
    Epoch(String),
    /// An access names bytes that its target has not exposed.
    #[error("{0}")]
    OutsideWindow(String),
    /// Memory cannot be attached to a window, or detached from it.
    #[error("{0}")]
    Attach(String),
    /// The communicator or the persistent collective is in use.
    #[error(
        "another collective is under way here: give each thread its own duplicate of the \
         communicator, and wait for a persistent collective before starting it again"
    )]
    Busy,
}

impl From<transport::Error> for Error {
    fn from(error: transport::Error) -> Self {
        match &error {
            transport::Error::Task(cause) if let Some(own) = cause.downcast_ref::<Error>() => {
                own.clone()
            }
            _ => Error::Transport(error),
        }
    }
}

impl Error {
    /// The form in which a request carries this error.
    #[doc(hidden)]
    pub fn into_transport(self) -> transport::Error {
        match self {
            Error::Transport(error) => error,
            own => transport::Error::Task(std::sync::Arc::new(own)),
        }
    }

    /// The error for lengths that do not fit an address.
    #[doc(hidden)]
    #[cold]
    pub fn overflow() -> Error {
        let cause =
            "the counts or displacements add up to more than an address space holds: check them";
        Error::Count(cause.into())
    }

    #[cold]
    pub(crate) fn disagreement(what: std::fmt::Arguments) -> Error {
        Error::Mismatch(format!(
            "the ranks disagree on a collective: {what}; all must make the same calls, and \
             RINGBELL_CHECK=1 finds a difference before any data moves"
        ))
    }

    #[cold]
    pub(crate) fn earlier_calls(rank: usize, peer: usize) -> Error {
        Error::disagreement(format_args!(
            "rank {rank} and rank {peer} have not made the same calls so far"
        ))
    }

    #[cold]
    pub(crate) fn wrong_length(sender: usize, sent: usize, receiver: usize, due: usize) -> Error {
        Error::disagreement(format_args!(
            "rank {sender} sent {sent} bytes, but rank {receiver} expected {due}"
        ))
    }
}
