//! Zero-copy transfers between two users' buffers.
//!
//! Rendezvous messages, puts and gets all go through [`Connection::start_transfer`].

use std::io;
use std::ops::Range;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::connection::Link;
use super::{Connection, RemoteBuffer};
use crate::memory::{BufferRef, Mapping, MemoryHandle, Region, RemoteKey};
use crate::verbs::{Access, Atomic};

/// How many chunks are granted to a peer at once. A FIN queues behind the writes of later grants,
/// so with fewer chunks the link would idle.
const EXPOSED_CHUNKS: usize = 8;
/// A read takes a work request for each piece of its source, and a write gathers many in one. So a
/// send buffer is offered for reading only if its pieces are this long on average.
const SHORTEST_READ_PIECE: usize = 64 << 10;
/// The kernel pins each piece of a copy, so shorter ones are better packed by their owner.
const SHORTEST_KERNEL_PIECE: usize = 2 << 10;

/// Which way bytes are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// A read, or get.
    FromPeer,
    /// A write, or put.
    ToPeer,
}

/// How a transfer has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// The link cannot do it, so the bytes have to go in messages.
    Refused,
    /// It is complete.
    Done,
    /// It is in flight. The transfers with one peer complete in order.
    Posted {
        /// Its position among them, from 1.
        number: u64,
        /// False if the bytes of a put have been copied already, so that the buffer is free.
        uses_buffer: bool,
    },
}

/// A copy of the same range of packed bytes between a local and a remote buffer.
pub(crate) struct Transfer<'a> {
    pub(crate) direction: Direction,
    pub(crate) local: BufferRef<'a>,
    pub(crate) remote: &'a RemoteBuffer,
    /// Not empty.
    pub(crate) range: Range<usize>,
    /// From the peer's [`Exposed`].
    pub(crate) key: Option<u64>,
    /// True for a part of a rendezvous message, and false for a put or a get.
    pub(crate) is_message: bool,
}

/// How the payload of a rendezvous can get to the receiver.
pub(crate) enum BulkMethod {
    /// In frames, but the receiver reads what a sender that computes leaves unsent. Programs send what
    /// they have just written, and for that two pipelined copies beat one by the kernel.
    Contended,
    /// The receiver reads the send buffer, and needs nothing more of the sender.
    ReceiverReads,
    /// The sender writes into the receiver's buffer.
    SenderWrites,
    /// Only in frames.
    Ring,
}

/// The part of a receive buffer that the peer may write while this lives: a prefix of the range
/// that was passed to [`Connection::expose`].
pub(crate) struct Exposed {
    /// Where the exposed part ends.
    pub(crate) end: usize,
    /// The link's number for the grant.
    pub(crate) key: u64,
    /// On RDMA. Its key goes into the buffer's description.
    pub(crate) region: Option<Arc<Region>>,
}

impl Connection {
    /// The best method for a message whose send buffer is `source`.
    pub(crate) fn bulk_method(&self, source: &RemoteBuffer) -> BulkMethod {
        match &self.link {
            Link::Shm(link) if link.reaches(source) => BulkMethod::Contended,
            Link::Shm(_) => BulkMethod::Ring,
            Link::Rdma(_) if source.key.is_some() => BulkMethod::ReceiverReads,
            Link::Rdma(_) | Link::Tcp(_) => BulkMethod::SenderWrites,
        }
    }

    /// Lets the peer read a send buffer while the result lives. None where reading needs no
    /// registration, or does not pay.
    pub(crate) fn offer(&mut self, buffer: BufferRef) -> Option<Arc<Region>> {
        match &mut self.link {
            Link::Rdma(link) if buffer.gathers(SHORTEST_READ_PIECE) => {
                link.register(buffer, 0..buffer.len(), Access::Send)
            }
            _ => None,
        }
    }

    /// Whether a device would move a message of this length, which through the ring costs each side's
    /// processor a copy and a checksum.
    pub(crate) fn offloads(&self, bytes: usize) -> bool {
        matches!(self.link, Link::Rdma(_)) && bytes > 2 * self.thresholds.eager
    }

    /// How many bytes of messages should be exposed to the peer at a time.
    pub(crate) fn most_exposed(&self) -> usize {
        match &self.link {
            Link::Rdma(link) => EXPOSED_CHUNKS * link.chunk(),
            _ => usize::MAX,
        }
    }

    /// Lets the peer write the start of `range`, until [`Self::close_grant`]. On RDMA that is
    /// one chunk, so that registering the next overlaps the writes. None if it is not registered.
    pub(crate) fn expose(
        &mut self,
        grant: u32,
        buffer: BufferRef,
        range: Range<usize>,
    ) -> Option<Exposed> {
        let (end, key, region) = match &mut self.link {
            Link::Shm(_) => return None,
            Link::Rdma(link) => {
                let end = range.end.min(range.start + link.chunk());
                (end, 0, Some(link.register(buffer, range.start..end, Access::Grant)?))
            }
            Link::Tcp(link) => {
                link.open_grant(grant, buffer, range.clone());
                (range.end, grant.into(), None)
            }
        };
        Some(Exposed { end, key, region })
    }

    pub(crate) fn close_grant(&mut self, grant: u32) {
        if let Link::Tcp(link) = &mut self.link {
            link.close_grant(grant);
        }
    }

    /// For the receiver under [`BulkMethod::Contended`]: the position of a new grant's first byte.
    pub(crate) fn reserve_positions(&mut self, bytes: usize) -> u64 {
        if let Link::Shm(link) = &mut self.link { link.reserve_positions(bytes) } else { 0 }
    }

    /// For the sender, before it pushes bytes of a contended grant: false if the receiver has read them.
    pub(crate) fn claim(&self, position: u64, bytes: usize) -> bool {
        !matches!(&self.link, Link::Shm(link) if !link.claim(position, bytes))
    }

    /// For the receiver, which has all bytes before `position`: reads the next if the sender is away,
    /// and returns whether they count.
    pub(crate) fn read_if_away(&mut self, read: Transfer, position: u64) -> bool {
        let Link::Shm(link) = &mut self.link else { return false };
        link.reaches(read.remote)
            && link.sender_is_away(position)
            && link.read_and_claim(read, position)
    }

    /// The local buffer stays in use until the transfer is complete, or the connection is dropped.
    pub(crate) fn start_transfer(&mut self, transfer: Transfer) -> Started {
        match (&mut self.link, transfer.key) {
            (Link::Shm(link), _) => match link.copy(transfer) {
                true => Started::Done,
                false => Started::Refused,
            },
            (Link::Rdma(link), _) => transfer.remote.key.map_or(Started::Refused, |key| {
                link.start_transfer(transfer, key, self.thresholds.piece)
            }),
            (Link::Tcp(link), Some(key)) if transfer.is_message => {
                link.start_write(transfer, key as u32)
            }
            _ => Started::Refused,
        }
    }

    /// Whether to try [`Self::start_transfer`] on a peer's region, in place of asking the peer.
    ///
    /// On `shm` that is only for reads: a writer that was stopped in the middle of a copy would keep
    /// the owner from ever getting its memory back.
    pub(crate) fn reaches(
        &self,
        direction: Direction,
        ours: &RawBuffer,
        theirs: &RawBuffer,
    ) -> bool {
        match &self.link {
            Link::Shm(link) => {
                let gathers = [ours, theirs].iter().all(|it| it.gathers(SHORTEST_KERNEL_PIECE));
                direction == Direction::FromPeer && !link.denied && gathers
            }
            Link::Rdma(_) => true,
            Link::Tcp(_) => false,
        }
    }

    /// Whether a device makes the transfers. One with a stale key then fails the connection.
    pub(crate) fn needs_keys(&self) -> bool {
        matches!(self.link, Link::Rdma(_))
    }

    /// Whether the peer's device does atomics for us. That never changes.
    pub(crate) fn has_atomics(&self) -> bool {
        matches!(&self.link, Link::Rdma(link) if link.has_atomics())
    }

    /// Starts an atomic on a word of the peer's, as a transfer. `old` gets the word's old value, unless
    /// it is empty.
    pub(crate) fn start_atomic(
        &mut self,
        atomic: Atomic,
        old: BufferRef,
        address: usize,
        key: RemoteKey,
    ) -> Started {
        match &mut self.link {
            Link::Rdma(link) => link.start_atomic(atomic, old, address, key),
            Link::Shm(_) | Link::Tcp(_) => Started::Refused,
        }
    }

    /// Advances the posted transfers. Returns whether anything happened, and the number of the last
    /// complete one. A frame that is pushed afterwards arrives after the bytes of that transfer.
    pub(crate) fn poll_transfers(&mut self) -> (bool, u64) {
        match &mut self.link {
            Link::Shm(_) => (false, 0),
            Link::Rdma(link) => link.poll_transfers(),
            Link::Tcp(link) => link.poll_writes(),
        }
    }

    /// Whether the kernel copies to and from the peer's address space, which needs no key.
    pub(crate) fn copies_by_kernel(&self) -> bool {
        matches!(&self.link, Link::Shm(link) if !link.denied)
    }

    /// Maps a block of the peer's shared segment. None if the two share no memory.
    pub(crate) fn map(&self, block: MemoryHandle) -> Option<io::Result<Mapping>> {
        if let Link::Shm(link) = &self.link { Some(link.map(block)) } else { None }
    }

    /// Unmaps the blocks that the peer has freed.
    pub(crate) fn unmap_freed(&mut self) {
        if let Link::Shm(link) = &mut self.link {
            link.unmap_freed();
        }
    }
}
