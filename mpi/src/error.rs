//! Errors, and the standard's class for each fault of the crates below.

use std::fmt::Display;

use ringbell_collectives as collectives;
use ringbell_transport as transport;
use ringbell_typecache as typecache;

use crate::abi::*;
use crate::errhandler::Recipient;

/// The error is boxed, so that results stay in registers.
pub(crate) type Result<T = ()> = std::result::Result<T, Box<Error>>;

#[derive(Debug, Default)]
pub(crate) struct Error {
    pub(crate) class: c_int,
    pub(crate) message: String,
    /// The object whose handler gets the error, where the function's arguments do not say.
    pub(crate) recipient: Option<Recipient>,
    pub(crate) in_status: bool,
    pub(crate) exception: Option<Exception>,
}

/// `Err` of a class, with a message that names the cause and the remedy. It is formatted out of
/// line, so the values that it names are moved.
macro_rules! fail {
    ($class:expr, $($message:tt)+) => {
        Err($crate::error::Error::lazily($class, move || format!($($message)+)))
    };
}
pub(crate) use fail;

impl Error {
    #[cold]
    pub(crate) fn new(class: c_int, message: impl Display) -> Box<Self> {
        Box::new(Self { class, message: message.to_string(), ..Self::default() })
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn lazily(class: c_int, message: impl FnOnce() -> String) -> Box<Self> {
        Self::new(class, message())
    }

    pub(crate) fn sent_to(mut self: Box<Self>, recipient: Recipient) -> Box<Self> {
        self.recipient = Some(recipient);
        self
    }

    /// For one request of a list. The handler gets its class, but the caller `MPI_ERR_IN_STATUS`.
    pub(crate) fn in_status(mut self: Box<Self>) -> Box<Self> {
        self.in_status = true;
        self
    }

    /// For a callback that has thrown. The caller gets the exception, and no handler is called.
    pub(crate) fn thrown(function: &str, exception: Exception) -> Box<Self> {
        let message = format!("the program's {function} threw an exception");
        let mut error = Self::new(MPI_ERR_OTHER, message);
        error.exception = Some(exception);
        error
    }
}

/// Calls one of the program's functions, which returns an error code.
pub(crate) fn call_back(function: &'static str, call: impl FnMut() -> c_int) -> Result {
    match catch(call) {
        Ok(MPI_SUCCESS) => Ok(()),
        Ok(code) => fail!(code, "the program's {function} returned error {code}"),
        Err(exception) => Err(Error::thrown(function, exception)),
    }
}

impl From<transport::Error> for Box<Error> {
    #[cold]
    fn from(error: transport::Error) -> Self {
        collectives::Error::from(error).into()
    }
}

impl From<typecache::Error> for Box<Error> {
    #[cold]
    fn from(error: typecache::Error) -> Self {
        let class = match error {
            typecache::Error::Overflow => MPI_ERR_COUNT,
            typecache::Error::Argument(_) => MPI_ERR_ARG,
            _ => MPI_ERR_TYPE,
        };
        Error::new(class, error)
    }
}

impl From<collectives::Error> for Box<Error> {
    #[cold]
    fn from(error: collectives::Error) -> Self {
        use collectives::Error::*;
        let class = match error {
            Type(error) => return error.into(),
            Reduction(_) if let Some(exception) = crate::op::take_exception() => {
                return Error::thrown("reduction function", exception);
            }
            Transport(transport::Error::Rank { .. }) => MPI_ERR_RANK,
            Transport(transport::Error::Tag(_)) => MPI_ERR_TAG,
            Transport(transport::Error::Truncated { .. }) | Mismatch(_) => MPI_ERR_TRUNCATE,
            Transport(
                transport::Error::Peer { .. }
                | transport::Error::Connection(_)
                | transport::Error::Disconnected(_),
            ) => match crate::job::keeps_going() {
                true => MPIX_ERR_PROC_FAILED,
                false => MPI_ERR_PROC_ABORTED,
            },
            Failed(_) => MPIX_ERR_PROC_FAILED,
            Port(_) => MPI_ERR_PORT,
            Transport(transport::Error::Revoked(_)) => MPIX_ERR_REVOKED,
            Transport(transport::Error::Resource(_)) => MPI_ERR_NO_MEM,
            Group(_) | Members(_) => MPI_ERR_GROUP,
            Topology(_) | NoTopology => MPI_ERR_TOPOLOGY,
            NotIntra | NotInter => MPI_ERR_COMM,
            Root { .. } => MPI_ERR_ROOT,
            UndefinedOp(_) | Reduction(_) => MPI_ERR_OP,
            Count(_) => MPI_ERR_COUNT,
            Buffer(_) => MPI_ERR_BUFFER,
            Epoch(_) => MPI_ERR_RMA_SYNC,
            OutsideWindow(_) => MPI_ERR_RMA_RANGE,
            Attach(_) => MPI_ERR_RMA_ATTACH,
            Algorithm(_) => MPI_ERR_ARG,
            _ => MPI_ERR_OTHER,
        };
        Error::new(class, error)
    }
}
