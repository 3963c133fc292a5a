//! Requests: their handles, and starting, cancelling and freeing them.
//!
//! A wait condition may lock the table of requests, so never call the endpoint with that locked.

mod completion;
mod general;
mod partitioned;
mod wait;

use std::cell::Cell;
use std::sync::Arc;

use ringbell_transport::{self as transport, BiasedLock};

use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_SELF};
use crate::datatype::Type;
use crate::errhandler::Recipient;
use crate::error::{Result, fail};
use crate::job;
use crate::status::Report;
pub(crate) use completion::WaitMode;
use general::General;
#[cfg(test)]
pub(crate) use general::{CancelFunction, FreeFunction, QueryFunction};
use partitioned::Parts;
pub(crate) use wait::wait;

constants! { Handle<Request> as Handle::from_bits: MPI_REQUEST_NULL = 0x180 }

/// The one handle of all sends that completed at once, so that those need no entry.
const SENT: Handle<Request> = Handle::from_bits(0x181);

static REQUESTS: BiasedLock<Slots<Request>> = BiasedLock::new(Slots::new());

pub(crate) type RequestOut = Out<Handle<Request>>;

pub(crate) struct Request {
    /// The reference also keeps the communicator's context from being reused.
    comm: Ref<Comm>,
    role: Role,
    /// None while a persistent request is inactive.
    active: Option<transport::Request>,
    extra: Option<Box<Extra>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Send,
    Receive,
    /// A receive from `MPI_PROC_NULL`.
    NullReceive,
    /// What cannot be cancelled, such as a collective.
    Other,
}

/// What only some requests have.
pub(crate) enum Extra {
    /// Starts a persistent request.
    Restart(Box<dyn Fn() -> Result<transport::Request> + Send>, Option<Parts>),
    /// The sending half of a send-receive, and any copy that it sends, which must outlive it.
    Send(transport::Request, Vec<u8>),
    /// The datatype of a user's reduction.
    Datatype {
        _kept: Kept<Type>,
    },
    /// For a one-sided access: the error handler of its window.
    Window(Recipient),
    General(Arc<General>),
    Epilogue(Arc<dyn Epilogue>),
}

/// What is left to do for a request that has succeeded, once no lock is held.
pub(crate) trait Epilogue: Send + Sync {
    /// `last` is false for `MPI_Request_get_status`, after which this runs again.
    fn run(&self, report: Report, last: bool) -> Result;
}

impl Kind for Request {
    const NAME: &str = "MPI_Request";
    const CLASS: c_int = MPI_ERR_REQUEST;
    const NULL: Handle<Self> = MPI_REQUEST_NULL;
}

conversion_functions!(Request, "MPI_Request", |index| REQUESTS.lock().handle_at(index));

impl Request {
    #[inline(always)]
    pub(crate) fn register(
        comm: Ref<Comm>,
        role: Role,
        active: Option<transport::Request>,
        extra: Option<Extra>,
    ) -> Handle<Self> {
        let extra = extra.map(Box::new);
        REQUESTS.lock().insert(Self { comm, role, active, extra })
    }

    #[inline(always)]
    pub(crate) fn started(comm: Ref<Comm>, role: Role, active: transport::Request) -> Handle<Self> {
        if role == Role::Send && active.is_immediate() {
            return SENT;
        }
        Self::register(comm, role, Some(active), None)
    }

    /// An access to a window, whose handler is `recipient`.
    pub(crate) fn one_sided(
        active: transport::Request,
        recipient: Recipient,
    ) -> Result<Handle<Self>> {
        if active.is_immediate() {
            return Ok(SENT);
        }
        let extra = Some(Extra::Window(recipient));
        Ok(Self::register(MPI_COMM_SELF.get()?, Role::Send, Some(active), extra))
    }

    pub(crate) fn persistent(
        comm: Ref<Comm>,
        role: Role,
        start: impl Fn() -> Result<transport::Request> + Send + 'static,
    ) -> Handle<Self> {
        Self::register(comm, role, None, Some(Extra::Restart(Box::new(start), None)))
    }

    fn is_persistent(&self) -> bool {
        matches!(self.extra.as_deref(), Some(Extra::Restart(..)))
    }

    fn send_half(&self) -> Option<&transport::Request> {
        match self.extra.as_deref()? {
            Extra::Send(send, _) => Some(send),
            _ => None,
        }
    }

    fn parts(&self) -> Option<&Parts> {
        match self.extra.as_deref()? {
            Extra::Restart(_, parts) => parts.as_ref(),
            _ => None,
        }
    }

    fn general(&self) -> Option<Arc<General>> {
        match self.extra.as_deref()? {
            Extra::General(general) => Some(general.clone()),
            _ => None,
        }
    }

    fn epilogue(&self) -> Option<Arc<dyn Epilogue>> {
        match self.extra.as_deref()? {
            Extra::General(general) => Some(general.clone()),
            Extra::Epilogue(epilogue) => Some(epilogue.clone()),
            _ => None,
        }
    }

    fn recipient(&self) -> Recipient {
        match self.extra.as_deref() {
            Some(Extra::Window(recipient)) => *recipient,
            _ => Recipient::of(&self.comm),
        }
    }

    fn misused<T>(&self, message: &'static str) -> Result<T> {
        let refusal: Result<T> = fail!(MPI_ERR_REQUEST, "{message}");
        refusal.map_err(|error| error.sent_to(self.recipient()))
    }
}

fn start(handle: Handle<Request>) -> Result {
    // Starting calls the endpoint, so the function that does it is taken out of the table meanwhile.
    let extra = {
        let mut requests = REQUESTS.lock();
        let request = requests.get(handle)?;
        if !request.is_persistent() || request.active.is_some() {
            return request.misused(
                "the request is active or not persistent; make it with a call such as \
                 MPI_Send_init, and wait for it before starting it again",
            );
        }
        request.extra.take()
    };
    let Some(Extra::Restart(restart, _)) = extra.as_deref() else {
        unreachable!("it is persistent");
    };
    let started = restart();
    let mut requests = REQUESTS.lock();
    let request = requests.get(handle)?;
    request.extra = extra;
    request.active = Some(started.map_err(|error| error.sent_to(request.recipient()))?);
    Ok(())
}

fn cancel(handle: Handle<Request>) -> Result {
    let general = job::running()?.endpoint.with(|worker| {
        let mut requests = REQUESTS.lock();
        let request = requests.get(handle)?;
        let general = request.general();
        match (&request.active, request.role) {
            (None, _) => request.misused("the request is not active; cancel it after MPI_Start")?,
            (_, Role::Other) if general.is_none() => {
                request.misused("only plain sends and receives can be cancelled; wait for it")?
            }
            (Some(receive), Role::Receive) => _ = worker.cancel(receive),
            // The standard lets a cancellation fail, and the operation end as usual.
            _ => {}
        }
        Result::Ok(general)
    })?;
    general.map_or(Ok(()), |general| general.cancel())
}

/// Detaches an active operation. A valid handle becomes null even if a callback fails.
fn free(handle: &Cell<Handle<Request>>) -> Result {
    let endpoint = &job::running()?.endpoint;
    let mut requests = REQUESTS.lock();
    let stays = requests.get(handle.get())?.general().is_some_and(|it| it.outlives_handle());
    let handle = handle.replace(MPI_REQUEST_NULL);
    if stays {
        return Ok(());
    }
    let Request { comm, role, active, extra } = requests.remove(handle)?;
    drop(requests);
    let counted = comm.model.count_send();
    if let Some(active) = active {
        endpoint
            .detach(active, Some(Box::new((comm, (role == Role::Send).then(|| counted.clone())))));
    }
    match extra.map(|extra| *extra) {
        Some(Extra::Send(send, copy)) => endpoint.detach(send, Some(Box::new((copy, counted)))),
        Some(Extra::General(general)) => general.free()?,
        _ => {}
    }
    Ok(())
}

export!(
    fn MPI_Start(request: RequestOut) -> Result {
        start(request.get())
    }

    fn MPI_Startall(count: c_int, requests: ArrayMut<Handle<Request>>) -> Result {
        (requests.slice(count.count()?)?.iter()).try_for_each(|request| start(request.get()))
    }

    fn MPI_Cancel(request: RequestOut) -> Result {
        if request.get() == SENT {
            return Ok(());
        }
        cancel(request.get())
    }

    fn MPI_Request_free(request: RequestOut) -> Result {
        if request.get() != SENT {
            return free(request.cell());
        }
        request.give(MPI_REQUEST_NULL)
    }
);
