//! Sends records. A record is always accepted: what the socket has no room for is copied, and
//! is sent by the I/O thread, so it arrives however long the application then computes.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, Mutex};

use ringbell_typecache::Piece;
use rustix::net::{SendFlags, Shutdown, sendmsg, shutdown};

use super::{Gather, Label, Sockets};
use crate::base::lock;
use crate::memory::{BufferRef, Mapping};

pub(super) struct Outbox {
    socket: OwnedFd,
    spill: Mutex<Spill>,
}

#[derive(Default)]
struct Spill {
    /// At most a ring of frames, which credits bound, and one record of a long message.
    bytes: VecDeque<u8>,
    failure: Option<String>,
}

impl Outbox {
    pub(super) fn new(socket: OwnedFd) -> Arc<Self> {
        Arc::new(Self { socket, spill: Mutex::default() })
    }

    pub(super) fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Whether the socket has taken everything so far.
    pub(super) fn is_clear(&self) -> bool {
        let spill = lock(&self.spill);
        spill.bytes.is_empty() && spill.failure.is_none()
    }

    pub(super) fn failure(&self) -> Option<String> {
        lock(&self.spill).failure.clone()
    }

    /// Closing would not do: a forked child may have the socket too.
    pub(super) fn shut(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }

    /// Sends bytes of the staging ring to the same offset in the peer's.
    pub(super) fn send_ring(
        self: &Arc<Self>,
        staging: &Mapping,
        bytes: Range<usize>,
        sockets: &Sockets,
    ) {
        assert!(bytes.end <= staging.len());
        let piece = Piece { address: staging.span().start + bytes.start, len: bytes.len() };
        // SAFETY: within the mapping, which only its link writes.
        unsafe { self.send(bytes.start as u32, std::iter::once(piece), sockets) };
    }

    /// Sends the start of a part of a message, and returns how much that was.
    pub(super) fn send_bulk(
        self: &Arc<Self>,
        buffer: BufferRef,
        part: Range<usize>,
        target: u32,
        sockets: &Sockets,
    ) -> usize {
        assert!(part.end <= buffer.len());
        // SAFETY: within the buffer, which is valid for its transfer.
        unsafe { self.send(target, buffer.pieces(part), sockets) }
    }

    /// Makes a record of the first pieces, and returns its length.
    ///
    /// # Safety
    /// The pieces can be read.
    unsafe fn send(
        self: &Arc<Self>,
        target: u32,
        pieces: impl Iterator<Item = Piece>,
        sockets: &Sockets,
    ) -> usize {
        let (mut label, mut list) = (Label { target, len: 0 }, Gather::new());
        let label = &raw mut label;
        list.push(Piece { address: label as usize, len: size_of::<Label>() });
        list.extend(pieces);
        let len = list.bytes - size_of::<Label>();
        // SAFETY: `label` is on the stack. An `IoSlice` is an `iovec`, and so many are filled in.
        let slices = unsafe {
            (*label).len = len as u32;
            std::slice::from_raw_parts(list.as_mut_ptr().cast::<IoSlice>(), list.count)
        };
        let mut spill = lock(&self.spill);
        let was_clear = spill.bytes.is_empty();
        let mut sent = if was_clear { self.write(slices, &mut spill.failure) } else { 0 };
        if sent < list.bytes && spill.failure.is_none() {
            for slice in slices {
                spill.bytes.extend(&slice[sent.min(slice.len())..]);
                sent = sent.saturating_sub(slice.len());
            }
            if was_clear && let Err(error) = sockets.drain_later(self) {
                self.fail(&error, &mut spill.failure);
            }
        }
        len
    }

    /// Sends the bytes in `spill`. `done` is called when none is left, before more can be added.
    pub(super) fn drain(&self, done: impl FnOnce()) {
        let spill = &mut *lock(&self.spill);
        let (front, back) = spill.bytes.as_slices();
        let sent = self.write(&[front, back].map(IoSlice::new), &mut spill.failure);
        spill.bytes.drain(..sent);
        if spill.bytes.is_empty() || spill.failure.is_some() {
            spill.bytes = VecDeque::new();
            done();
        }
    }

    fn write(&self, slices: &[IoSlice], failure: &mut Option<String>) -> usize {
        let sent = sendmsg(&self.socket, slices, &mut Default::default(), SendFlags::NOSIGNAL);
        sent.map_err(io::Error::from).unwrap_or_else(|error| {
            if error.kind() != ErrorKind::WouldBlock {
                self.fail(&error, failure);
            }
            0
        })
    }

    /// The reading side reports it, after all that has come.
    fn fail(&self, error: &io::Error, failure: &mut Option<String>) {
        failure.get_or_insert_with(|| error.to_string());
        self.shut();
    }
}

/// How many of the bytes that a TCP socket took have not reached the peer's kernel.
pub(crate) fn unacknowledged(socket: BorrowedFd) -> usize {
    let mut bytes: libc::c_int = 0;
    // SAFETY: the request stores one `int`.
    unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) };
    bytes as usize
}
