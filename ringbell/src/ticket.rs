//! What every non-blocking form keeps of an operation under way: its request and its buffers.
#![allow(unsafe_code)]

use std::io::{self, Write};
use std::mem::MaybeUninit;
use std::task::{Context, Poll};

use ringbell_transport::{self as transport, Engine, Envelope, Mode, Pattern, Watch};
use ringbell_typecache::RawBuffer;

use crate::{Communicator, Failed, Result, Status};

/// A started operation. Its buffers are in use until it is done.
pub(crate) struct Ticket {
    request: transport::Request,
    receives: bool,
}

impl Ticket {
    /// For a request that has no envelope to report.
    #[inline]
    pub(crate) fn new(request: transport::Request) -> Ticket {
        Ticket { request, receives: false }
    }

    /// # Safety
    /// The memory of `data` stays valid and unchanged until the ticket is done.
    #[inline]
    pub(crate) unsafe fn send(
        communicator: &Communicator,
        data: &RawBuffer,
        to: Option<Envelope>,
        mode: Mode,
    ) -> Result<Ticket> {
        let Some(to) = to else {
            return Ok(Ticket::new(transport::Request::DONE));
        };
        // SAFETY: the caller's promise.
        Ok(Ticket::new(unsafe { communicator.endpoint().lock().start_send(data, to, mode) }?))
    }

    /// # Safety
    /// The memory of `buffer` stays valid, and nothing else uses it, until the ticket is done.
    #[inline]
    pub(crate) unsafe fn recv(
        communicator: &Communicator,
        buffer: &RawBuffer,
        from: Option<Pattern>,
    ) -> Result<Ticket> {
        let Some(from) = from else {
            return Ok(Ticket::new(transport::Request::DONE));
        };
        // SAFETY: the caller's promise.
        let request = unsafe { communicator.endpoint().lock().start_recv(buffer, from) }?;
        Ok(Ticket { request, receives: true })
    }

    /// Whether it was done when it started, and so needs no wait.
    #[inline]
    pub(crate) fn is_immediate(&self) -> bool {
        self.request.is_immediate()
    }

    #[inline]
    pub(crate) fn is_done(&self, engine: &Engine) -> bool {
        self.is_immediate() || engine.is_done(&self.request)
    }

    /// Whether it is a receive from a rank that has finished. Waiting for it fails at once.
    pub(crate) fn is_forsaken(&self, engine: &Engine) -> bool {
        self.receives && engine.is_forsaken(&self.request)
    }

    /// Whether this transfer is done. If it was not, all move on by one turn first.
    pub(crate) fn poll(&self, communicator: &Communicator) -> bool {
        let over = |engine: &mut Engine| self.is_done(engine) || self.is_forsaken(engine);
        let endpoint = communicator.endpoint();
        let was_done = self.is_immediate() || self.is_done(&endpoint.lock());
        was_done || endpoint.poll(|engine| over(engine).then_some(())).is_some()
    }

    pub(crate) fn cancel(&self, engine: &mut Engine) -> bool {
        self.receives && engine.cancel(&self.request)
    }

    #[inline]
    pub(crate) fn wait(self, communicator: &Communicator) -> Result<Status> {
        if self.is_immediate() {
            return Ok(Status::default());
        }
        let status = communicator.endpoint().wait(self.request)?;
        Ok(Self::report(self.receives, status, communicator))
    }

    /// As `wait`, for a future. Once this is ready, the ticket is spent.
    pub(crate) fn watch(
        &mut self,
        communicator: &Communicator,
        watch: &mut Watch,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        let outcome = watch.poll(communicator.endpoint(), &mut self.request, task)?;
        outcome.map(|status| Ok(Self::report(self.receives, status, communicator)))
    }

    #[inline]
    fn report(receives: bool, status: transport::Status, communicator: &Communicator) -> Status {
        if receives { Status::of_receive(status, communicator) } else { Status::default() }
    }

    /// Cancels the operation if it can, or else lets it go on alone. Whatever `owner` returns is
    /// dropped once it is done.
    pub(crate) fn release<O: Send + 'static>(
        self,
        communicator: &Communicator,
        owner: impl FnOnce() -> O,
    ) {
        if communicator.endpoint().is_stranded() {
            return std::mem::forget(owner);
        }
        // The lock comes first: if taking it panics, the buffers must leak.
        let mut engine = communicator.endpoint().lock();
        self.cancel(&mut engine);
        if self.receives
            && let Some(message) = engine.matched(&self.request)
        {
            report_loss(communicator, message);
        }
        if !self.is_done(&engine) {
            return engine.detach(self.request, Some(Box::new(owner())));
        }
        if !self.is_immediate() {
            engine.detach(self.request, None);
        }
        drop(engine);
        drop(owner());
    }
}

#[cold]
fn report_loss(communicator: &Communicator, message: transport::Status) {
    let (rank, transport::Status { source, tag, bytes, .. }) =
        (communicator.endpoint().rank(), message);
    let warning = format!(
        "ringbell: rank {rank} dropped a receive that had matched {bytes} bytes from rank {source} \
         with tag {tag}, and that message is lost: give `&mut request` to a timeout or `select!`, \
         and drop a request only once `cancel` has returned true\n"
    );
    if !std::thread::panicking() {
        let _ = io::stderr().write_all(warning.as_bytes());
    }
}

/// Buffers that an operation may be using. Unlike a plain field, these can move without the
/// compiler taking their references to be unique, and they leak unless they are taken back.
pub(crate) struct Parked<B>(MaybeUninit<B>);

impl<B> Parked<B> {
    #[inline]
    pub(crate) fn new(buffers: B) -> Parked<B> {
        Parked(MaybeUninit::new(buffers))
    }

    /// Parks `buffers` and lends them to `begin`. They come back with its error, so if it fails, it
    /// must leave no operation using them.
    #[inline]
    pub(crate) fn begin<R>(
        buffers: B,
        begin: impl FnOnce(&mut B) -> Result<R>,
    ) -> Result<(R, Parked<B>), Failed<B>> {
        let mut buffers = Parked::new(buffers);
        // SAFETY: nothing has started yet.
        match begin(unsafe { buffers.get() }) {
            Ok(begun) => Ok((begun, buffers)),
            // SAFETY: `begin` has left no operation using them.
            Err(error) => Err(Failed { error, buffers: unsafe { buffers.take() } }),
        }
    }

    /// # Safety
    /// No operation is using the buffers.
    #[inline]
    pub(crate) unsafe fn get(&mut self) -> &mut B {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_mut() }
    }

    /// # Safety
    /// No operation is using the buffers; or they are `Owned`, and the caller neither touches nor
    /// drops them until none is.
    #[inline]
    pub(crate) unsafe fn take(self) -> B {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init() }
    }

    /// # Safety
    /// The buffers are `Borrowed`, so that dropping them frees none of the data.
    #[inline]
    pub(crate) unsafe fn discard(mut self) {
        // SAFETY: `new` initialised it.
        unsafe { self.0.assume_init_drop() }
    }
}
