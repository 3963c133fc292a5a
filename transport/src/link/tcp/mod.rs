//! The link over a TCP connection. It does what an RDMA write does, in order: the stream is a
//! series of records, each of which goes to a place in the peer's ring or in a receive's buffer.
//!
//! Credits and grants reserve that place before a record is sent, so a rank can always read all
//! that has come, and two ranks that both send cannot block each other.

mod inbox;
mod outbox;
mod sockets;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::Piece;

use crate::link::ring::{CREDIT, SLOT};
use crate::memory::{BufferRef, Mapping};
pub(crate) use inbox::Inbox;
use outbox::Outbox;
pub(crate) use outbox::unacknowledged;
pub(crate) use sockets::Sockets;

/// What the socket does not take of a record is copied, so records are not too long.
const LONGEST_BULK: usize = 256 << 10;
const PIECES_PER_CALL: usize = 256;
/// One busy peer must not keep the others waiting.
const RECORDS_PER_TURN: usize = 8;
/// When the connection ends, the control plane has this long to say whether the peer finished.
const GRACE: Duration = Duration::from_secs(2);

/// Goes before each record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Label {
    /// An offset in the ring, or [`WINDOW`] plus the number of a window.
    place: u32,
    len: u32,
}

const WINDOW: u32 = 1 << 31;

pub(crate) struct TcpLink {
    inbox: Inbox,
    outbox: Arc<Outbox>,
    sockets: Arc<Sockets>,
    staging: Mapping,
    /// Bytes of `staging` that are yet to be sent.
    staged: Range<usize>,
    /// When nothing more could be read, and why.
    ended: Option<(Instant, String)>,
}

impl TcpLink {
    pub(super) fn new(
        peer: usize,
        socket: OwnedFd,
        sockets: Arc<Sockets>,
        inbound: Mapping,
        staging: Mapping,
    ) -> std::io::Result<Self> {
        sockets.add(&socket, peer)?;
        let (inbox, outbox) = (Inbox::new(inbound), Outbox::new(socket));
        Ok(Self { inbox, outbox, sockets, staging, staged: 0..0, ended: None })
    }

    /// Notes a frame in `staging`. Frames in a row share a record.
    pub(super) fn stage(&mut self, frame: Range<usize>) {
        if self.staged.end.next_multiple_of(SLOT) != frame.start {
            self.flush();
            self.staged.start = frame.start;
        }
        self.staged.end = frame.end;
    }

    #[inline(never)]
    pub(super) fn flush(&mut self) {
        let staged = std::mem::take(&mut self.staged);
        if !staged.is_empty() {
            self.send_staging(staged);
        }
    }

    pub(super) fn send_credit(&mut self) {
        self.send_staging(CREDIT);
    }

    fn send_staging(&self, bytes: Range<usize>) {
        self.outbox.send_ring(&self.staging, bytes, &self.sockets);
    }

    /// Sends the start of `range` into a window of the peer's, for as long as the socket takes it.
    /// Returns whether any went.
    pub(crate) fn write(
        &mut self,
        buffer: BufferRef,
        window: u32,
        range: &mut Range<usize>,
    ) -> bool {
        self.flush();
        let before = range.start;
        for _ in 0..RECORDS_PER_TURN {
            if range.start == range.end || !self.outbox.is_clear() {
                break;
            }
            let record = range.start..range.end.min(range.start + LONGEST_BULK);
            range.start += self.outbox.send_bulk(buffer, record, WINDOW | window, &self.sockets);
        }
        range.start > before
    }

    /// Lets the peer fill this part of a buffer, until [`Self::close_window`].
    pub(crate) fn open_window(&mut self, window: u32, buffer: BufferRef, range: Range<usize>) {
        self.inbox.open_window(window, buffer, range);
    }

    pub(crate) fn close_window(&mut self, window: u32) {
        self.inbox.close_window(window);
    }

    /// Moves what has come to its place, and returns whether there was anything.
    #[inline(never)]
    pub(crate) fn fill(&mut self) -> bool {
        if self.ended.is_some() {
            return false;
        }
        self.inbox.read(self.outbox.socket()).unwrap_or_else(|error| {
            self.sockets.remove(self.outbox.socket());
            let cause = self.outbox.failure().unwrap_or_else(|| error.to_string());
            self.ended = Some((Instant::now(), format!("the tcp connection broke: {cause}")));
            true
        })
    }

    #[inline(never)]
    pub(super) fn check(&self) -> Result<(), String> {
        match &self.ended {
            Some((since, cause)) if since.elapsed() > GRACE => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    /// Whether the peer's kernel has all that was sent. Closing sooner could lose the rest.
    pub(super) fn is_idle(&self) -> bool {
        self.staged.is_empty()
            && self.outbox.is_clear()
            && unacknowledged(self.outbox.socket()) == 0
    }
}

impl Drop for TcpLink {
    fn drop(&mut self) {
        self.sockets.remove(self.outbox.socket());
        self.outbox.shut();
    }
}

/// The pieces of memory for one system call.
struct Gather {
    entries: [std::mem::MaybeUninit<libc::iovec>; PIECES_PER_CALL],
    count: usize,
    bytes: usize,
}

impl Gather {
    fn new() -> Self {
        Self { entries: [std::mem::MaybeUninit::uninit(); PIECES_PER_CALL], count: 0, bytes: 0 }
    }

    fn push(&mut self, piece: Piece) {
        let entry = libc::iovec { iov_base: piece.address as *mut _, iov_len: piece.len };
        self.entries[self.count].write(entry);
        (self.count, self.bytes) = (self.count + 1, self.bytes + piece.len);
    }

    /// Adds as many as leave room for one more.
    fn extend(&mut self, pieces: impl Iterator<Item = Piece>) {
        pieces.take(PIECES_PER_CALL - 1 - self.count).for_each(|piece| self.push(piece));
    }

    fn as_mut_ptr(&mut self) -> *mut libc::iovec {
        self.entries.as_mut_ptr().cast()
    }
}
