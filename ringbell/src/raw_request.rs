//! What every non-blocking form keeps of a started operation, apart from its buffers.
#![allow(unsafe_code)]

use std::task::{Context, Poll};

use ringbell_transport::{self as transport, Envelope, FutureState, Mode, Pattern, Worker};
use ringbell_typecache::RawBuffer;

use crate::buffer::Content;
use crate::{Communicator, Result, Status};

/// A started operation. Its buffers are in use until it is done.
pub(crate) struct RawRequest {
    pub(crate) request: transport::Request,
    /// `None` unless the operation is a receive.
    receive: Option<Receive>,
}

struct Receive {
    content: Content,
    /// Kept so that a dropped receive can put its message back in the unexpected queue.
    buffer: RawBuffer,
}

impl RawRequest {
    /// For a request that has no envelope to report.
    #[inline]
    pub(crate) fn new(request: transport::Request) -> RawRequest {
        RawRequest { request, receive: None }
    }

    /// For a receive into `buffer` that has been started.
    ///
    /// # Safety
    /// As for [`RawRequest::recv`].
    #[inline]
    pub(crate) unsafe fn of_receive(
        request: transport::Request,
        buffer: &RawBuffer,
        content: Content,
    ) -> RawRequest {
        RawRequest { request, receive: Some(Receive { content, buffer: buffer.clone() }) }
    }

    /// # Safety
    /// The memory of `data` stays valid and unchanged until the raw request is done.
    #[inline]
    pub(crate) unsafe fn send(
        communicator: &Communicator,
        data: &RawBuffer,
        to: Option<Envelope>,
    ) -> Result<RawRequest> {
        // SAFETY: the caller's promise.
        let start = |to| unsafe { communicator.endpoint().start_send(data, to, Mode::Standard) };
        Ok(RawRequest::new(to.map_or(Ok(transport::Request::DONE), start)?))
    }

    /// # Safety
    /// The memory of `buffer` stays valid, and nothing else uses it, until the raw request is done
    /// and has been waited for or released.
    #[inline]
    pub(crate) unsafe fn recv(
        communicator: &Communicator,
        buffer: &RawBuffer,
        content: Content,
        from: Option<Pattern>,
    ) -> Result<RawRequest> {
        let Some(from) = from else {
            return Ok(RawRequest::new(transport::Request::DONE));
        };
        // SAFETY: the caller's promise.
        unsafe {
            let request = communicator.endpoint().start_recv(buffer, from)?;
            Ok(RawRequest::of_receive(request, buffer, content))
        }
    }

    fn is_done(&self, communicator: &Communicator) -> bool {
        let request = &self.request;
        request.is_immediate() || communicator.endpoint().with(|worker| worker.is_done(request))
    }

    /// Whether a wait would return at once. Makes a progress pass unless it is done already.
    pub(crate) fn poll(&self, communicator: &Communicator) -> bool {
        let test = |worker: &mut Worker| {
            (worker.is_done(&self.request) || worker.is_unmatchable(&self.request)).then_some(())
        };
        self.is_done(communicator) || communicator.endpoint().poll(test).is_some()
    }

    pub(crate) fn cancel(&self, communicator: &Communicator) -> bool {
        self.receive.is_some() && communicator.endpoint().cancel(&self.request)
    }

    #[inline]
    pub(crate) fn wait(self, communicator: &Communicator) -> Result<Status> {
        let status = communicator.endpoint().wait(self.request)?;
        Self::report(self.receive.as_ref(), status, communicator)
    }

    /// As `wait`, for a future. Once this is ready, the raw request is consumed.
    pub(crate) fn poll_future(
        &mut self,
        communicator: &Communicator,
        future_state: &mut FutureState,
        task: &mut Context<'_>,
    ) -> Poll<Result<Status>> {
        let outcome = future_state.poll(communicator.endpoint(), &mut self.request, task)?;
        outcome.map(|status| Self::report(self.receive.as_ref(), status, communicator))
    }

    #[inline]
    fn report(
        receive: Option<&Receive>,
        status: transport::Status,
        communicator: &Communicator,
    ) -> Result<Status> {
        receive.map_or(Ok(Status::default()), |it| it.content.accept(status, communicator))
    }

    /// Gives the operation up. A receive is cancelled, or its message goes back to the unexpected
    /// queue; anything else is detached. Whatever `owner` returns is dropped once it is done.
    ///
    /// `owner` must keep the buffers, which nothing else has used since the start.
    pub(crate) fn release<O: Send + 'static>(
        self,
        communicator: &Communicator,
        owner: impl FnOnce() -> O,
    ) {
        if communicator.endpoint().is_stranded() {
            return std::mem::forget(owner);
        }
        // `owner` is not called before `with`: if that panics, the buffers must leak.
        let unneeded = communicator.endpoint().with(|worker| {
            if self.receive.is_some() {
                worker.cancel(&self.request);
            }
            if worker.is_done(&self.request) {
                self.detach(worker, None);
                return Some(owner);
            }
            self.detach(worker, Some(Box::new(owner())));
            None
        });
        drop(unneeded.map(|owner| owner()));
    }

    /// As `release`, for borrowed buffers, which must be free again when this returns.
    pub(crate) fn release_when_done(self, communicator: &Communicator) {
        if self.is_done(communicator) {
            return self.release(communicator, || ());
        }
        // The caller reports the error that made it give up, not this one.
        let _ = self.wait(communicator);
    }

    fn detach(self, worker: &mut Worker, owner: Option<Box<dyn Send>>) {
        match self.receive {
            // SAFETY: the buffer has been left to the receive until now, as `recv` demands,
            // and `owner` keeps it unless the request is done.
            Some(Receive { buffer, .. }) => unsafe {
                worker.requeue_receive(self.request, &buffer, owner)
            },
            None => worker.detach(self.request, owner),
        }
    }
}
