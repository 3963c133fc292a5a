//! Sends and receives that return when they are done.
#![allow(unsafe_code)]

use ringbell_typecache::RawBuffer;

use crate::base::{COLLECTIVE_CONTEXT, Envelope, Mode, Pattern, Result, Status};
use crate::endpoint::Endpoint;
use crate::memory::BufferRef;
use crate::protocol::Request;

/// Kept apart from the contexts of communicators, which count up from 0.
pub(crate) const PLAIN: u64 = !COLLECTIVE_CONTEXT;

impl Endpoint {
    /// Sends bytes to a rank, and returns once `data` can be reused. A tag is not negative.
    pub fn send(&self, data: &[u8], rank: usize, tag: i32) -> Result<()> {
        let buffer = RawBuffer::contiguous(data.as_ptr().cast_mut(), data.len());
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.send_raw(&buffer, Envelope::untyped(PLAIN, rank, tag), Mode::Standard) }
    }

    /// Receives the oldest message from that rank with that tag. `None` stands for any.
    pub fn recv(&self, buffer: &mut [u8], rank: Option<usize>, tag: Option<i32>) -> Result<Status> {
        let buffer = RawBuffer::contiguous(buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.recv_raw(&buffer, Pattern { context: PLAIN, rank, tag }) }
    }

    /// See [`Worker::start_send`](crate::Worker::start_send).
    ///
    /// # Safety
    /// The buffer can be read, and is not written, until the request is done.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn start_send(
        &self,
        buffer: &RawBuffer,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe { self.engine.lock().start_send(buffer, to, mode) }
    }

    /// See [`Worker::start_recv`](crate::Worker::start_recv).
    ///
    /// # Safety
    /// The buffer can be written, and is not otherwise used, until the request is done.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn start_recv(&self, buffer: &RawBuffer, from: Pattern) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe { self.engine.lock().start_recv(buffer, from) }
    }

    /// # Safety
    /// The buffer can be read, and is not written, during the call.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn send_raw(&self, buffer: &RawBuffer, to: Envelope, mode: Mode) -> Result<()> {
        // SAFETY: passed on to the caller; the request is done when this returns.
        let request = unsafe { self.lock().start_send(buffer, to, mode)? };
        if request.is_immediate() { Ok(()) } else { self.wait(request).map(drop) }
    }

    /// # Safety
    /// The buffer can be written, and is not otherwise used, during the call.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn recv_raw(&self, buffer: &RawBuffer, from: Pattern) -> Result<Status> {
        // SAFETY: passed on to the caller.
        let borrowed = unsafe { BufferRef::new(buffer) };
        let looks = self.wait_policy().looks();
        if let Some(status) = self.lock().receive_directly(borrowed, from, looks) {
            return Ok(status);
        }
        // SAFETY: passed on to the caller; the request is done when this returns.
        let request = unsafe { self.lock().start_recv(buffer, from)? };
        self.wait(request)
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Starts a persistent send or receive.
    ///
    /// # Safety
    /// As for [`Endpoint::start_send`] or [`Endpoint::start_recv`].
    #[inline(always)]
    pub unsafe fn start_transfer(&self, transfer: &super::Transfer) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe {
            match transfer {
                super::Transfer::Send(data, Some(to), mode) => self.start_send(data, *to, *mode),
                super::Transfer::Recv(buffer, Some(from)) => self.start_recv(buffer, *from),
                _ => Ok(Request::DONE),
            }
        }
    }

    /// Posts a receive, then starts a send, and gives the send and the receive. `None` is the null
    /// rank. If the send fails, the receive is cancelled and goes to `on_send_error`, which must
    /// complete it: it may have matched a message already.
    ///
    /// # Safety
    /// As for [`Endpoint::start_send`] and [`Endpoint::start_recv`].
    #[inline(always)]
    pub unsafe fn start_send_recv(
        &self,
        (data, to): (&RawBuffer, Option<Envelope>),
        (buffer, from): (&RawBuffer, Option<Pattern>),
        on_send_error: impl FnOnce(Request, &crate::Error),
    ) -> Result<(Request, Request)> {
        // SAFETY: passed on to the caller, who cannot unwind while the receive is posted.
        let (send, receive) = self.with(|worker| unsafe {
            let receive = from.map_or(Ok(Request::DONE), |from| worker.start_recv(buffer, from))?;
            let posted = crate::memory::AbortOnUnwind;
            let send =
                to.map_or(Ok(Request::DONE), |to| worker.start_send(data, to, Mode::Standard));
            posted.disarm();
            Result::Ok((send.inspect_err(|_| _ = worker.cancel(&receive)), receive))
        })?;
        match send {
            Ok(send) => Ok((send, receive)),
            Err(error) => {
                on_send_error(receive, &error);
                Err(error)
            }
        }
    }
}
