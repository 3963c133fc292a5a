//! Sends and receives that own their bytes, so that the protocol of windows is safe code.
#![allow(unsafe_code)]

use ringbell_transport::{Consumer, Envelope, Message, Mode, Pattern, Request, Result, Worker};
use ringbell_typecache::RawBuffer;
use std::{
    mem::{self, ManuallyDrop},
    ptr::NonNull,
};

/// The tags on a window's context.
pub(crate) const COMMAND: i32 = 0;
pub(crate) const REPLY: i32 = 1;
pub(crate) const POSTED: i32 = 2;
pub(crate) const COMPLETED: i32 = 3;
pub(crate) const CLOSING: i32 = 4;
pub(crate) const REVOKE: i32 = 5;
pub(crate) const REVOKED: i32 = 6;
pub(crate) const OPERAND: i32 = 7;

fn raw(bytes: &mut Vec<u8>) -> RawBuffer {
    RawBuffer::contiguous(bytes.as_mut_ptr(), bytes.len())
}

fn pattern(from: Envelope) -> Pattern {
    Pattern { context: from.context, rank: Some(from.rank), tag: Some(from.tag) }
}

/// Sends a message without waiting for it. `bytes` is left empty, and keeps its capacity unless
/// the send is still under way.
pub(crate) fn send(worker: &mut Worker, bytes: &mut Vec<u8>, to: Envelope) -> Result<()> {
    // SAFETY: a send that does not complete at once takes the bytes over.
    let sent = unsafe { worker.start_send(&raw(bytes), to, Mode::Standard) }.map(|request| {
        if !request.is_immediate() {
            worker.detach(request, Some(Box::new(mem::take(bytes))));
        }
    });
    bytes.clear();
    sent
}

/// A receive under way. Dropping it leaks its bytes, which the transport may still write.
pub(crate) struct Receive {
    request: Request,
    bytes: ManuallyDrop<Vec<u8>>,
}

impl Receive {
    /// Posts a receive into `bytes`, for a message from that rank with that tag.
    pub fn post(worker: &mut Worker, mut bytes: Vec<u8>, from: Envelope) -> Result<Receive> {
        // SAFETY: the bytes are kept with the request, and out of reach until that is done.
        let request = unsafe { worker.start_recv(&raw(&mut bytes), pattern(from))? };
        Ok(Receive { request, bytes: ManuallyDrop::new(bytes) })
    }

    /// Starts to receive a message that was claimed, and resizes `bytes` to fit it.
    pub fn claimed(worker: &mut Worker, mut bytes: Vec<u8>, message: Message) -> Receive {
        bytes.resize(message.status().bytes, 0);
        // SAFETY: as in `post`.
        let request = unsafe { worker.start_recv_claimed(&raw(&mut bytes), message) };
        Receive { request, bytes: ManuallyDrop::new(bytes) }
    }

    pub fn test(&self, worker: &mut Worker) -> bool {
        worker.test(&self.request)
    }

    pub fn has_failed(&self, worker: &mut Worker) -> bool {
        matches!(worker.peek(&self.request), Some(Err(_)))
    }

    /// Returns the bytes and the outcome of a receive that is done.
    pub fn finish(self, worker: &mut Worker) -> (Vec<u8>, Result<()>) {
        assert!(worker.is_done(&self.request));
        (ManuallyDrop::into_inner(self.bytes), worker.take(self.request).map(drop))
    }

    /// Cancels the receive, or else leaves it to complete with nobody waiting.
    pub fn abandon(self, worker: &mut Worker) {
        worker.cancel(&self.request);
        worker.detach(self.request, Some(Box::new(ManuallyDrop::into_inner(self.bytes))));
    }
}

/// A box that may move while the transport holds a pointer into it.
struct Aliased<T>(NonNull<T>);

// SAFETY: it owns the value.
unsafe impl<T: Send> Send for Aliased<T> {}

impl<T> Drop for Aliased<T> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the transport is done with it.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// Like [`Receive`], but a consumer takes the bytes as they arrive.
pub(crate) struct Consume<T> {
    request: Request,
    consumer: ManuallyDrop<Aliased<T>>,
}

impl<T: Consumer + Send + 'static> Consume<T> {
    pub fn post(worker: &mut Worker, consumer: T, bytes: usize, from: Envelope) -> Result<Self> {
        let consumer = Aliased(NonNull::from(Box::leak(Box::new(consumer))));
        // SAFETY: the consumer is kept with the request, and out of reach until that is done.
        let request = unsafe { worker.start_consume(consumer.0, bytes, pattern(from))? };
        Ok(Consume { request, consumer: ManuallyDrop::new(consumer) })
    }

    pub fn test(&self, worker: &mut Worker) -> bool {
        worker.test(&self.request)
    }

    /// Frees a receive that is done. If it has succeeded, `inspect` gets the consumer.
    pub fn finish<R>(self, worker: &mut Worker, inspect: impl FnOnce(&T) -> R) -> Result<R> {
        assert!(worker.is_done(&self.request));
        let consumer = ManuallyDrop::into_inner(self.consumer);
        // SAFETY: the request is done.
        worker.take(self.request).map(|_| inspect(unsafe { consumer.0.as_ref() }))
    }

    /// As [`Receive::abandon`].
    pub fn abandon(self, worker: &mut Worker) {
        worker.cancel(&self.request);
        worker.detach(self.request, Some(Box::new(ManuallyDrop::into_inner(self.consumer))));
    }
}
