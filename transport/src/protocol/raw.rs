//! Where callers vouch for their memory.
#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringbell_typecache::RawBuffer;

use super::{Message, Request, Worker};
use crate::base::{Envelope, Mode, Pattern, Result};
use crate::link::Direction;
use crate::memory::{BufferRef, Consumer, InFlightBuffer};

/// A buffer of the engine's own, and the owner that the engine keeps until its request is done.
pub(super) fn owned_buffer(len: usize) -> (InFlightBuffer, Box<dyn Send>) {
    let (mut bytes, mut buffer) = (vec![0; len], InFlightBuffer::default());
    let raw = RawBuffer::contiguous(bytes.as_mut_ptr(), len);
    // SAFETY: as said; and moving a vector leaves its bytes where they are.
    buffer.keep(unsafe { BufferRef::new(&raw) });
    (buffer, Box::new(bytes))
}

impl Worker {
    /// Starts a send.
    ///
    /// # Safety
    /// The buffer can be read, and is not written, until the request is done.
    #[inline(always)]
    pub unsafe fn start_send(
        &mut self,
        buffer: &RawBuffer,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: passed on to the caller.
        self.send(unsafe { BufferRef::new(buffer) }, to, mode)
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// The buffer can be written, and is not otherwise used, until the request is done.
    #[inline(always)]
    pub unsafe fn start_recv(&mut self, buffer: &RawBuffer, from: Pattern) -> Result<Request> {
        // SAFETY: passed on to the caller.
        self.receive(unsafe { BufferRef::new(buffer) }, from)
    }

    /// Starts a receive whose bytes go to `consumer`, straight out of the ring.
    ///
    /// # Safety
    /// The consumer is not otherwise used until the request is done, and any thread may call it.
    pub unsafe fn start_consume(
        &mut self,
        consumer: NonNull<dyn Consumer>,
        capacity: usize,
        from: Pattern,
    ) -> Result<Request> {
        let capacity = RawBuffer::contiguous(std::ptr::null_mut(), capacity);
        // SAFETY: passed on to the caller.
        self.receive(unsafe { BufferRef::consumer(&consumer, &capacity) }, from)
    }

    /// Starts the receive of a message that [`Worker::claim`] found.
    ///
    /// # Safety
    /// As for [`Worker::start_recv`].
    pub unsafe fn start_recv_claimed(&mut self, buffer: &RawBuffer, message: Message) -> Request {
        // SAFETY: passed on to the caller.
        self.receive_unexpected(unsafe { BufferRef::new(buffer) }, message.id)
    }

    /// Gives up a receive, done or not. If it has matched a message, that goes back to the
    /// unexpected queue, ahead of all that came after it. One that was cut short fails its next
    /// receive with the same error. `owner` is dropped once the buffer is no longer needed.
    ///
    /// # Safety
    /// `buffer` is that of the receive, and has not been written since. Unless the request is done,
    /// `owner` keeps it valid and otherwise unused.
    pub unsafe fn requeue_receive(
        &mut self,
        receive: Request,
        buffer: &RawBuffer,
        owner: Option<Box<dyn Send>>,
    ) {
        // SAFETY: passed on to the caller.
        let buffer = unsafe { BufferRef::new(buffer) };
        self.abandon_receive(receive, buffer, owner.unwrap_or_else(|| Box::new(())));
    }

    /// Reads the memory of a rank on this machine. False if that is denied, or the rank is gone.
    ///
    /// # Safety
    /// `out` can be written for `len` bytes.
    pub unsafe fn read_peer(
        &mut self,
        peer: usize,
        address: usize,
        out: *mut u8,
        len: usize,
    ) -> bool {
        let ours = RawBuffer::contiguous(out, len);
        // SAFETY: passed on to the caller; the copy is over when this returns.
        let ours = unsafe { BufferRef::new(&ours) };
        self.copy_run(peer, Direction::FromPeer, ours, address)
    }

    /// Writes the memory of a rank on this machine. False if that is denied, or the rank is gone.
    ///
    /// # Safety
    /// `data` can be read for `len` bytes, and the peer has asked for them at `address`.
    pub unsafe fn write_peer(
        &mut self,
        peer: usize,
        address: usize,
        data: *const u8,
        len: usize,
    ) -> bool {
        let ours = RawBuffer::contiguous(data.cast_mut(), len);
        // SAFETY: passed on to the caller; the copy is over when this returns.
        let ours = unsafe { BufferRef::new(&ours) };
        self.copy_run(peer, Direction::ToPeer, ours, address)
    }
}
