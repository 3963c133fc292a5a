//! Tagged messages between peers.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringbell_typecache::RawBuffer;

use super::operation::{Outcome, Steps};
use super::{Failed, Operation, Peer};
use crate::base::{COLLECTIVE_CONTEXT, Envelope, Error, Mode, Pattern, Status};
use crate::progress::{Progress, Worker};
use crate::protocol::Request;

/// The context of [`Peer::send`].
pub(super) const MESSAGES: u64 = !COLLECTIVE_CONTEXT - 2;

/// A buffer that stays where it is while a request uses it. Moving a `Box` would assert that nobody
/// else points into it.
pub(super) struct Owned<B>(NonNull<B>);

// SAFETY: it owns its `B`, as a `Box` does.
unsafe impl<B: Send> Send for Owned<B> {}

impl<B> Owned<B> {
    /// The bytes stay valid for reading until the result is dropped or unwrapped.
    pub(super) fn readable(buffer: B) -> (Self, RawBuffer)
    where
        B: AsRef<[u8]>,
    {
        let owned = Self(NonNull::from(Box::leak(Box::new(buffer))));
        // SAFETY: nothing else uses the allocation.
        let bytes = unsafe { owned.0.as_ref() }.as_ref();
        (owned, RawBuffer::contiguous(bytes.as_ptr().cast_mut(), bytes.len()))
    }

    /// The bytes stay valid for writing until the result is dropped or unwrapped.
    pub(super) fn writable(buffer: B) -> (Self, RawBuffer)
    where
        B: AsMut<[u8]>,
    {
        let mut owned = Self(NonNull::from(Box::leak(Box::new(buffer))));
        // SAFETY: nothing else uses the allocation.
        let bytes = unsafe { owned.0.as_mut() }.as_mut();
        (owned, RawBuffer::contiguous(bytes.as_mut_ptr(), bytes.len()))
    }

    pub(super) fn into_inner(self) -> B {
        // SAFETY: the pointer came from a `Box`, and `drop` does not run.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl<B> Drop for Owned<B> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a `Box`.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

impl Peer {
    /// Sends a message, and returns `data` once it is no longer needed. The tag must not be
    /// negative. The message is sent even if the operation is dropped or times out.
    pub fn send<B: AsRef<[u8]> + Send + 'static>(&self, tag: i32, data: B) -> Operation<B, B> {
        self.send_in(MESSAGES, tag, data)
    }

    pub(super) fn send_in<B: AsRef<[u8]> + Send + 'static>(
        &self,
        context: u64,
        tag: i32,
        data: B,
    ) -> Operation<B, B> {
        let ((data, bytes), to) =
            (Owned::readable(data), Envelope::untyped(context, self.id(), tag));
        // SAFETY: `Sending` keeps the data until the request is done, or leaves it with the worker.
        match unsafe { self.endpoint().start_send(&bytes, to, Mode::Standard) } {
            Ok(Request::DONE) => Operation::done(Ok(data.into_inner())),
            Ok(request) => Operation::with_peer(self, Box::new(Sending(Some((request, data))))),
            Err(error) => Operation::done(Err(Failed { error, buffer: Some(data.into_inner()) })),
        }
    }

    /// Receives the oldest message with this tag into `buffer`. The tag `None` matches any message.
    ///
    /// If the operation is dropped or times out, the message is left for the next receive. A
    /// message that does not fit is an [`Error::TooLong`]: the buffer then holds its start, and the
    /// rest is discarded.
    pub fn recv_into<B: AsMut<[u8]> + Send + 'static>(
        &self,
        tag: impl Into<Option<i32>>,
        buffer: B,
    ) -> Operation<(B, Status), B> {
        self.recv_in(MESSAGES, tag.into(), buffer)
    }

    pub(super) fn recv_in<B: AsMut<[u8]> + Send + 'static>(
        &self,
        context: u64,
        tag: Option<i32>,
        buffer: B,
    ) -> Operation<(B, Status), B> {
        let (buffer, bytes) = Owned::writable(buffer);
        let from = Pattern { context, rank: Some(self.id()), tag };
        // SAFETY: `Receiving` keeps the buffer until the request is done, or leaves it with the worker.
        match unsafe { self.endpoint().start_recv(&bytes, from) } {
            Ok(it) => Operation::with_peer(self, Box::new(Receiving(Some((it, buffer)), bytes))),
            Err(error) => Operation::done(Err(Failed { error, buffer: Some(buffer.into_inner()) })),
        }
    }

    /// Receives the oldest message with this tag into a new `Vec`. The tag `None` matches any
    /// message.
    ///
    /// A message of more than `limit` bytes is an [`Error::TooLong`], and is left for the next
    /// receive. The message is also left if the operation is dropped or times out.
    ///
    /// Unlike [`Self::recv_into`], this operation matches a message only while you await it or wait
    /// for it. Two sides therefore deadlock if each calls `recv` and then first waits for a long
    /// send. In that case use `recv_into`, or await the send and the receive together.
    pub fn recv(&self, tag: impl Into<Option<i32>>, limit: usize) -> Operation<(Vec<u8>, Status)> {
        let from = Pattern { context: MESSAGES, rank: Some(self.id()), tag: tag.into() };
        Operation::with_peer(self, Box::new(Probing { from, limit, matched: None }))
    }
}

/// Takes a request that is done, and its buffer.
pub(super) fn take<B>(
    started: &mut Option<(Request, Owned<B>)>,
    worker: &mut Worker,
) -> Option<Outcome<(B, Status), B>> {
    let (request, buffer) = started.take_if(|(request, _)| worker.test(request))?;
    Some(match (worker.take(request), buffer.into_inner()) {
        (Ok(status), buffer) => Ok((buffer, status)),
        (Err(Error::Truncated { tag, bytes, capacity: limit, .. }), buffer) => {
            Err(Failed { error: Error::TooLong { tag, bytes, limit }, buffer: Some(buffer) })
        }
        (Err(error), buffer) => Err(Failed { error, buffer: Some(buffer) }),
    })
}

struct Sending<B>(Option<(Request, Owned<B>)>);

impl<B: Send + 'static> Steps<B, B> for Sending<B> {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<B, B>> {
        Some(take(&mut self.0, worker)?.map(|(data, _)| data))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<B> {
        let (request, data) = self.0?;
        // The send must not depend on a later call.
        worker.detach(request, Some(Box::new((progress.dropped_unlocked(data), progress.guard()))));
        None
    }
}

struct Receiving<B>(Option<(Request, Owned<B>)>, RawBuffer);

// SAFETY: the raw buffer only describes the owned one.
unsafe impl<B: Send> Send for Receiving<B> {}

impl<B: Send + 'static> Steps<(B, Status), B> for Receiving<B> {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<(B, Status), B>> {
        take(&mut self.0, worker)
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<B> {
        let (request, buffer) = self.0?;
        if worker.cancel(&request) {
            worker.detach(request, None);
            return Some(buffer.into_inner());
        }
        // SAFETY: it is the buffer of the receive, and goes along.
        unsafe {
            worker.requeue_receive(request, &self.1, Some(progress.dropped_unlocked(buffer)))
        };
        None
    }
}

/// A receive that makes its buffer once it knows the length.
struct Probing {
    from: Pattern,
    limit: usize,
    matched: Option<Receiving<Vec<u8>>>,
}

impl Probing {
    fn try_to_match(&self, worker: &mut Worker) -> Result<Option<Receiving<Vec<u8>>>, Error> {
        let Some(Status { tag, bytes, .. }) = worker.probe(self.from)? else {
            return self.from.rank.map_or(Ok(()), |peer| worker.check(peer)).map(|()| None);
        };
        if bytes > self.limit {
            return Err(Error::TooLong { tag, bytes, limit: self.limit });
        }
        let buffer = bytemuck::try_zeroed_vec(bytes)
            .map_err(|()| Error::Resource(format!("no memory for a message of {bytes} bytes")))?;
        let (buffer, raw) = Owned::writable(buffer);
        // SAFETY: `Receiving` keeps the buffer until the request is done, or leaves it with the worker.
        let request = unsafe { worker.start_recv(&raw, self.from) }?;
        Ok(Some(Receiving(Some((request, buffer)), raw)))
    }
}

impl Steps<(Vec<u8>, Status), ()> for Probing {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<(Vec<u8>, Status), ()>> {
        if self.matched.is_none() {
            match self.try_to_match(worker) {
                Ok(matched) => self.matched = matched,
                Err(error) => return Some(Err(error.into())),
            }
        }
        Some(self.matched.as_mut()?.advance(worker)?.map_err(|failed| failed.error.into()))
    }

    fn abandon(self: Box<Self>, worker: &mut Worker, progress: &Progress) -> Option<()> {
        Box::new(self.matched?).abandon(worker, progress);
        None
    }
}
