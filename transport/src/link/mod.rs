//! Links: the small things under the protocol that get bytes into a peer's memory.

#[cfg(any(test, feature = "fuzzing"))]
#[cfg_attr(not(test), allow(dead_code, reason = "the fuzzer uses a part"))]
pub(crate) mod model;
mod nic;
mod open;
mod peer_blocks;
mod rdma;
mod remote;
#[cfg(any(test, feature = "fuzzing"))]
pub(crate) mod rig;
pub(crate) mod ring;
mod shm;
mod stores;
mod tcp;

pub(crate) use open::{Attachment, ConnectInfo, Links, LocalSide, Neighbour};
pub(crate) use rdma::{BulkWrite, RdmaLink};
pub(crate) use remote::RemoteBuffer;
pub(crate) use shm::ShmLink;
pub(crate) use tcp::{TcpLink, unacknowledged};
pub use {rdma::Started, shm::Direction};

use std::ops::Range;

use crate::base::{Counters, pause_point};
use crate::link::ring::{Head, Rings};
use crate::memory::BufferRef;

pub(crate) enum Link {
    Shm(ShmLink),
    Rdma(Box<RdmaLink>),
    Tcp(Box<TcpLink>),
}

impl Link {
    /// Notes a frame that the link has to send. Out of line, so that `shm` pays one branch.
    #[inline(never)]
    fn stage(&mut self, frame: Range<usize>) {
        match self {
            Self::Shm(_) => {}
            Self::Rdma(link) => link.stage(frame),
            Self::Tcp(link) => link.stage(frame),
        }
    }
}

/// The sizes at which the protocol changes its way, which follow from a link's costs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// Longer messages wait for their receive.
    pub(crate) eager: usize,
    /// The least and the most into which a message is cut, both powers of two.
    pub(crate) fragments: [usize; 2],
    /// Shorter messages go through the ring even after a rendezvous.
    pub(crate) direct: usize,
    /// So do layouts whose pieces are shorter than this, on average.
    pub(crate) piece: usize,
}

impl Thresholds {
    /// The body of a message's frames. Several let the two ranks work at once; long ones cost less.
    #[inline]
    pub(crate) fn fragment(&self, bytes: usize) -> usize {
        (bytes / 4).next_power_of_two().max(self.fragments[0]).min(self.fragments[1])
    }
}

/// Frames to and from one peer. Once it is dropped, the peer cannot touch our memory.
pub(crate) struct Connection {
    pub(crate) rings: Rings,
    pub(crate) link: Link,
    pub(crate) thresholds: Thresholds,
}

impl Connection {
    /// Whether frames of this many slots in all can be pushed and flushed now.
    #[inline(always)]
    pub(crate) fn has_room(&mut self, slots: usize) -> bool {
        self.rings.has_room(slots)
            && match &mut self.link {
                Link::Shm(_) | Link::Tcp(_) => true,
                Link::Rdma(link) => link.has_room(slots),
            }
    }

    #[inline(always)]
    pub(crate) fn push(
        &mut self,
        head: &Head,
        congested: bool,
        body: usize,
        fill: impl FnOnce(&mut [u8]),
    ) {
        let bytes = self.rings.push(head, congested, body, fill);
        if !matches!(self.link, Link::Shm(_)) {
            self.link.stage(bytes);
        }
    }

    /// Pushes a frame whose body is a part of a message.
    #[inline(always)]
    pub(crate) fn push_part(
        &mut self,
        head: &Head,
        congested: bool,
        buffer: BufferRef,
        part: Range<usize>,
    ) {
        match &mut self.link {
            Link::Shm(link) if part.len() >= stores::SHORTEST_STREAMED => {
                let fill = |body: &mut [u8]| link.stores.fill(body, buffer, part.start);
                self.rings.push(head, congested, part.len(), fill);
            }
            _ => self.push(head, congested, part.len(), |body| buffer.pack(part.start, body)),
        }
    }

    /// Sees to it that the peer notices what was pushed.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        pause_point();
        match &mut self.link {
            Link::Shm(link) => link.wake(),
            Link::Rdma(link) => link.flush(),
            Link::Tcp(link) => link.flush(),
        }
    }

    /// Brings what a stream has received into the ring, and returns whether there was anything.
    pub(crate) fn fill(&mut self) -> bool {
        if let Link::Tcp(link) = &mut self.link { link.fill() } else { false }
    }

    #[inline(always)]
    pub(crate) fn return_credit(&mut self, congested: bool) {
        if self.rings.owes_credit() {
            self.send_credit(congested);
        }
    }

    /// Tells the peer how far we have read, without a frame, unless the link is too busy.
    #[inline(never)]
    fn send_credit(&mut self, congested: bool) {
        match &mut self.link {
            Link::Shm(link) => {
                self.rings.write_credit_record(congested);
                link.wake();
            }
            Link::Rdma(link) => link.post_credit(|| self.rings.write_credit_record(congested)),
            Link::Tcp(link) => {
                self.rings.write_credit_record(congested);
                link.send_credit();
            }
        }
    }

    /// Looks for completions and faults.
    #[inline]
    pub(crate) fn check(&mut self) -> Result<(), String> {
        match &mut self.link {
            Link::Shm(_) => Ok(()),
            Link::Rdma(link) => link.check(),
            Link::Tcp(link) => link.check(),
        }
    }

    /// Whether all that was flushed is known to have arrived. If not, it will be in time.
    pub(crate) fn confirm(&mut self, congested: bool) -> bool {
        let link = match &self.link {
            Link::Shm(_) => return true,
            Link::Tcp(link) => return link.is_idle(),
            Link::Rdma(link) => link,
        };
        let idle = link.is_idle();
        if link.has_unsignalled() {
            self.send_credit(congested);
        }
        idle
    }

    pub(crate) fn counters(&self) -> Counters {
        match &self.link {
            Link::Shm(_) | Link::Tcp(_) => Counters::default(),
            Link::Rdma(link) => link.counters,
        }
    }
}
