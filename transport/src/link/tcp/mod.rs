//! The link over a TCP connection. It does what an RDMA write does, in order: the stream is a
//! series of records, each of which goes to a target in the peer's ring or in a receive's buffer.
//!
//! Credits and grants reserve that target before a record is sent, so each side can always read all
//! that has come, and two sides that both send cannot block each other.

mod inbox;
mod outbox;
mod sockets;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use ringbell_typecache::Piece;

use crate::link::ring::{CREDIT, SLOT};
use crate::link::{Started, Transfer};
use crate::memory::{BufferRef, InFlightBuffer, Mapping};
use inbox::Inbox;
use outbox::Outbox;
pub(crate) use outbox::unacknowledged;
pub(crate) use sockets::Sockets;

/// What the socket does not take of a record is copied, so records are not too long.
const LONGEST_BULK: usize = 256 << 10;
const PIECES_PER_CALL: usize = 256;
/// The most records that one poll sends, so that a busy peer does not delay the others.
const RECORDS_PER_POLL: usize = 8;
/// When the connection ends, the control plane has this long to say whether the peer finished.
const GRACE: Duration = Duration::from_secs(2);

/// Goes before each record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Label {
    /// An offset in the ring, or [`GRANT`] plus the number of a grant.
    target: u32,
    len: u32,
}

const GRANT: u32 = 1 << 31;

pub(crate) struct TcpLink {
    inbox: Inbox,
    outbox: Arc<Outbox>,
    sockets: Arc<Sockets>,
    staging: Mapping,
    /// Bytes of `staging` that are yet to be sent.
    staged: Range<usize>,
    /// The writes that are not wholly sent, each with its grant and its unsent bytes.
    writes: VecDeque<(InFlightBuffer, u32, Range<usize>)>,
    /// How many writes are complete.
    written: u64,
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
        Ok(Self {
            inbox,
            outbox,
            sockets,
            staging,
            staged: 0..0,
            writes: VecDeque::new(),
            written: 0,
            ended: None,
        })
    }

    /// Marks a frame in `staging` as waiting to be sent. Consecutive frames share a record.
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

    /// Queues a write into one of the peer's grants.
    pub(super) fn start_write(&mut self, transfer: Transfer, grant: u32) -> Started {
        self.writes.push_back((transfer.local.into(), grant, transfer.range));
        Started::Posted { number: self.written + self.writes.len() as u64, uses_buffer: true }
    }

    /// Sends queued writes while the socket takes them. A stream keeps its order, so a write is
    /// complete as soon as it is sent.
    pub(super) fn poll_writes(&mut self) -> (bool, u64) {
        self.flush();
        let mut records = 0;
        while records < RECORDS_PER_POLL
            && let Some((buffer, grant, unsent)) = self.writes.front_mut()
            && self.outbox.is_clear()
        {
            let record = unsent.start..unsent.end.min(unsent.start + LONGEST_BULK);
            unsent.start +=
                self.outbox.send_bulk(buffer.get(), record, GRANT | *grant, &self.sockets);
            records += 1;
            if unsent.start == unsent.end {
                self.writes.pop_front();
                self.written += 1;
            }
        }
        (records > 0, self.written)
    }

    /// Lets the peer fill this part of a buffer, until [`Self::close_grant`].
    pub(crate) fn open_grant(&mut self, grant: u32, buffer: BufferRef, range: Range<usize>) {
        self.inbox.open_grant(grant, buffer, range);
    }

    pub(crate) fn close_grant(&mut self, grant: u32) {
        self.inbox.close_grant(grant);
    }

    /// Moves received bytes to their targets, and returns whether there were any.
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
