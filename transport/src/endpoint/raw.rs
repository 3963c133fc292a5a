//! The calls that take raw buffers. Here the caller guarantees that its memory is valid, so that
//! the protocol can be safe code.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

use ringbell_typecache::RawBuffer;

use super::{Endpoint, MemoryRegion, Persistent};
use crate::base::{COLLECTIVE_CONTEXT, Envelope, Error, Mode, Pattern, Result, Status};
use crate::link::{Direction, RemoteBuffer, Started, Transfer};
use crate::memory::{AbortOnUnwind, BufferRef, Consumer, PinGuard, RemoteKey};
use crate::progress::Worker;
use crate::protocol::{Message, Request};
use crate::verbs::{Access, Atomic};

/// The context of [`Endpoint::send`]. Those of communicators count up from 0.
pub(super) const PLAIN: u64 = !COLLECTIVE_CONTEXT;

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
        self.engine.send(unsafe { BufferRef::new(buffer) }, to, mode)
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// The buffer can be written, and is not otherwise used, until the request is done.
    #[inline(always)]
    pub unsafe fn start_recv(&mut self, buffer: &RawBuffer, from: Pattern) -> Result<Request> {
        // SAFETY: passed on to the caller.
        self.engine.receive(unsafe { BufferRef::new(buffer) }, from)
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
        self.engine.receive(unsafe { BufferRef::consumer(&consumer, &capacity) }, from)
    }

    /// Starts the receive of a message that [`Self::claim`] found.
    ///
    /// # Safety
    /// As for [`Self::start_recv`].
    pub unsafe fn start_recv_claimed(&mut self, buffer: &RawBuffer, message: Message) -> Request {
        // SAFETY: passed on to the caller.
        self.engine.receive_claimed(unsafe { BufferRef::new(buffer) }, message)
    }

    /// Abandons a receive, done or not. If it has matched a message, that goes back to the
    /// unexpected queue, ahead of all that came after it. One that was truncated fails its next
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
        self.engine.abandon_receive(receive, buffer, owner.unwrap_or_else(|| Box::new(())));
        self.engine.requests_mut().drop_released_owners();
    }

    /// Starts to copy the first `bytes`, which are not 0, between a buffer and a peer's memory. RDMA
    /// needs the key of the peer's [`MemoryRegion`]. It is refused until the connection is open.
    ///
    /// # Safety
    /// The peer has opened `theirs` to this endpoint. `ours` can be read, or written for a get, until
    /// the transfer is complete or has failed.
    pub unsafe fn start_transfer(
        &mut self,
        peer: usize,
        direction: Direction,
        ours: &RawBuffer,
        theirs: &RawBuffer,
        bytes: usize,
        key: Option<RemoteKey>,
    ) -> Result<Started> {
        assert!(0 < bytes && bytes <= ours.len().min(theirs.len()));
        self.check(peer)?;
        // SAFETY: passed on to the caller.
        let (local, remote) =
            (unsafe { BufferRef::new(ours) }, &RemoteBuffer::unmapped(theirs.clone(), key));
        let (range, key) = (0..bytes, None);
        let transfer = Transfer { direction, local, remote, range, key, is_message: false };
        Ok(self.engine.start_transfer(peer, transfer))
    }

    /// Starts an atomic by the peer's device, on the word at `address` in the [`MemoryRegion`] with
    /// that key. It is numbered, and completes, among the transfers. It is refused if the word is not
    /// aligned, without [`Self::has_atomics`], and if no memory can be registered for its result.
    ///
    /// Such atomics are atomic with each other, but not with a processor's. Wait for one before
    /// starting a write or an atomic that must follow it. A read follows it by itself if this endpoint
    /// has atomics too, since the two then share one queue pair.
    ///
    /// # Safety
    /// The peer has opened the word to this endpoint. `old` gets the word's old value, so it is either
    /// null or can be written, at any alignment, until the atomic is complete or has failed.
    pub unsafe fn start_atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        address: usize,
        key: RemoteKey,
        old: *mut u64,
    ) -> Result<Started> {
        self.check(peer)?;
        let old = RawBuffer::contiguous(old.cast(), if old.is_null() { 0 } else { 8 });
        // SAFETY: passed on to the caller.
        Ok(self.engine.start_atomic(peer, atomic, unsafe { BufferRef::new(&old) }, (address, key)))
    }

    /// Reads the memory of a connected peer on this machine. False if that is denied, or it is gone.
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
        // SAFETY: passed on to the caller.
        unsafe { self.copy_now(peer, Direction::FromPeer, &ours, address) }
    }

    /// Writes the memory of a connected peer on this machine. False if that is denied, or it is gone.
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
        // SAFETY: passed on to the caller.
        unsafe { self.copy_now(peer, Direction::ToPeer, &ours, address) }
    }

    /// # Safety
    /// `ours` is valid during the call. With no key, a transfer is done at once or refused.
    unsafe fn copy_now(
        &mut self,
        peer: usize,
        direction: Direction,
        ours: &RawBuffer,
        address: usize,
    ) -> bool {
        let theirs = RawBuffer::contiguous(address as *mut u8, ours.len());
        let (remote, range) = (&RemoteBuffer::unmapped(theirs, None), 0..ours.len());
        // SAFETY: passed on to the caller.
        let local = unsafe { BufferRef::new(ours) };
        self.engine.mark_progress();
        let transfer = Transfer { direction, local, remote, range, key: None, is_message: false };
        self.engine.start_transfer(peer, transfer) == Started::Done
    }
}

impl Endpoint {
    /// Sends bytes to a rank, and returns once `data` can be reused. The tag must not be negative.
    pub fn send(&self, data: &[u8], rank: usize, tag: i32) -> Result<()> {
        let buffer = RawBuffer::contiguous(data.as_ptr().cast_mut(), data.len());
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.send_raw(&buffer, Envelope::untyped(PLAIN, rank, tag), Mode::Standard) }
    }

    /// Receives the oldest message from `rank` with `tag`. `None` matches any rank or any tag.
    pub fn recv(&self, buffer: &mut [u8], rank: Option<usize>, tag: Option<i32>) -> Result<Status> {
        let buffer = RawBuffer::contiguous(buffer.as_mut_ptr(), buffer.len());
        // SAFETY: the slice is borrowed for the whole call.
        unsafe { self.recv_raw(&buffer, Pattern { context: PLAIN, rank, tag }) }
    }
}

#[doc(hidden)]
impl Endpoint {
    /// # Safety
    /// As for [`Worker::start_send`].
    #[inline(always)]
    pub unsafe fn start_send(
        &self,
        buffer: &RawBuffer,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe { self.progress.worker.lock().start_send(buffer, to, mode) }
    }

    /// # Safety
    /// As for [`Worker::start_recv`].
    #[inline(always)]
    pub unsafe fn start_recv(&self, buffer: &RawBuffer, from: Pattern) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe { self.progress.worker.lock().start_recv(buffer, from) }
    }

    /// A blocking send.
    ///
    /// # Safety
    /// The buffer can be read, and is not written, during the call.
    #[inline(always)]
    pub unsafe fn send_raw(&self, buffer: &RawBuffer, to: Envelope, mode: Mode) -> Result<()> {
        // SAFETY: passed on to the caller; the request is done when this returns.
        let request = unsafe { self.start_send(buffer, to, mode)? };
        if request.is_immediate() { Ok(()) } else { self.wait(request).map(drop) }
    }

    /// A blocking receive.
    ///
    /// # Safety
    /// The buffer can be written, and is not otherwise used, during the call.
    #[inline(always)]
    pub unsafe fn recv_raw(&self, buffer: &RawBuffer, from: Pattern) -> Result<Status> {
        // SAFETY: passed on to the caller.
        let (target, polls) =
            (unsafe { BufferRef::new(buffer) }, self.progress.current_policy().fast_polls);
        if let Some(status) =
            self.progress.worker.lock().engine.try_fast_receive(target, from, polls)
        {
            return Ok(status);
        }
        // SAFETY: passed on to the caller; the request is done when this returns.
        self.wait(unsafe { self.start_recv(buffer, from)? })
    }

    /// Registers memory for peers to read and write. None if the span is empty, this endpoint uses
    /// no RDMA device, or the device refuses.
    ///
    /// # Safety
    /// The memory stays valid, and may be written at any time, until the result is dropped.
    pub unsafe fn expose(&self, span: Range<usize>) -> Option<MemoryRegion> {
        // SAFETY: passed on to the caller.
        unsafe { self.progress.links.registration_cache()?.expose(span, Access::Window) }
            .map(MemoryRegion)
    }

    /// Caches the buffer's registration for every transfer from or to its addresses.
    ///
    /// # Safety
    /// The same pages lie behind the buffer and its gaps until the result is dropped. Only their
    /// owner can promise that: a C program may free or remap a buffer between transfers.
    pub unsafe fn cache_registration(&self, buffer: &RawBuffer) -> PinGuard {
        self.progress.links.pinned.insert(buffer.span(0..buffer.len()), None)
    }

    /// Starts a persistent send or receive.
    ///
    /// # Safety
    /// As for [`Endpoint::start_send`] or [`Endpoint::start_recv`].
    #[inline(always)]
    pub unsafe fn start_persistent(&self, persistent: &Persistent) -> Result<Request> {
        // SAFETY: passed on to the caller.
        unsafe {
            match persistent {
                Persistent::Send(data, Some(to), mode) => self.start_send(data, *to, *mode),
                Persistent::Recv(buffer, Some(from)) => self.start_recv(buffer, *from),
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
        on_send_error: impl FnOnce(Request, &Error),
    ) -> Result<(Request, Request)> {
        // SAFETY: passed on to the caller, who cannot unwind while the receive is posted.
        let (send, receive) = self.with(|worker| unsafe {
            let receive = from.map_or(Ok(Request::DONE), |from| worker.start_recv(buffer, from))?;
            let posted = AbortOnUnwind;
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
