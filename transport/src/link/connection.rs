//! Sending and receiving frames on a connection to one peer. `bulk.rs` has its zero-copy transfers.

use std::ops::Range;

use super::LinkKind;
use super::coalescing::Coalescing;
use super::rdma::RdmaLink;
use super::ring::{Head, Rings};
use super::shm::{SHORTEST_STREAMED, ShmLink};
use super::tcp::TcpLink;
use crate::base::{Counters, pause_point};
use crate::memory::BufferRef;

/// One read of a socket takes about as long as this many polls of a ring.
const POLLS_PER_SYSTEM_CALL: u32 = 8;

pub(super) enum Link {
    Shm(ShmLink),
    Rdma(Box<RdmaLink>),
    Tcp(Box<TcpLink>),
}

/// The lengths at which the protocol changes its method. They follow from a link's costs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    /// Longer messages go by rendezvous.
    pub(crate) eager: usize,
    /// The shortest and the longest fragment of a message, both powers of two.
    pub(crate) fragments: [usize; 2],
    /// Zero-copy needs a message of at least this length. Shorter ones are copied through the ring.
    pub(crate) zero_copy: usize,
    /// Zero-copy also needs a layout whose contiguous pieces are this long on average.
    pub(crate) piece: usize,
}

impl Thresholds {
    /// The fragment length for a message. Several fragments let sender and receiver copy at the
    /// same time, and long ones cost less for each byte.
    #[inline]
    pub(crate) fn fragment(&self, bytes: usize) -> usize {
        (bytes / 4).next_power_of_two().max(self.fragments[0]).min(self.fragments[1])
    }
}

/// An open link to one peer. Once it is dropped, the peer cannot touch our memory.
pub(crate) struct Connection {
    pub(crate) rings: Rings,
    pub(super) link: Link,
    pub(crate) thresholds: Thresholds,
    /// Set where each flush is a system call.
    pub(super) coalescing: Option<Coalescing>,
    /// The peer's [`Links::identity`](super::Links::identity).
    pub(crate) peer_identity: u32,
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

    /// Writes a frame with `body` bytes, which `fill` supplies. The peer may not see it before
    /// [`Self::flush`]. `congested` asks the peer to send no more eager messages.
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
            self.stage(bytes);
        }
    }

    /// Marks a frame as waiting for the next flush. Out of line, so that `shm` pays one branch.
    #[inline(never)]
    fn stage(&mut self, frame: Range<usize>) {
        match &mut self.link {
            Link::Shm(_) => {}
            Link::Rdma(link) => link.stage(frame),
            Link::Tcp(link) => link.stage(frame),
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
            Link::Shm(link) if part.len() >= SHORTEST_STREAMED => {
                let fill = |body: &mut [u8]| link.stores.fill(body, buffer, part.start);
                self.rings.push(head, congested, part.len(), fill);
            }
            _ => self.push(head, congested, part.len(), |body| buffer.pack(part.start, body)),
        }
    }

    /// Sends the frames that were pushed, and wakes the peer if it sleeps.
    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        pause_point();
        match &mut self.link {
            Link::Shm(link) => link.wake(),
            Link::Rdma(link) => link.flush(),
            Link::Tcp(link) => link.flush(),
        }
    }

    /// Wakes the peer after a change to its memory that came with no frame.
    #[inline]
    pub(crate) fn wake(&mut self) {
        match &mut self.link {
            Link::Shm(link) => link.wake(),
            Link::Rdma(link) => link.wake(),
            Link::Tcp(_) => {}
        }
    }

    /// Asks the peer to wake this endpoint with its next frame or credit.
    pub(crate) fn arm(&mut self) {
        if let Link::Rdma(link) = &mut self.link {
            link.arm();
        }
    }

    /// Whether frames reach the ring only through [`Self::fill`].
    pub(crate) fn is_stream(&self) -> bool {
        matches!(self.link, Link::Tcp(_))
    }

    /// Moves what a stream has received into the ring, and returns whether there was anything.
    pub(crate) fn fill(&mut self) -> bool {
        if let Link::Tcp(link) = &mut self.link { link.fill() } else { false }
    }

    /// Whether a frame arrives within about this many polls of the ring.
    #[inline(always)]
    pub(crate) fn poll_for_frame(&mut self, mut polls: u32) -> bool {
        while !self.rings.has_frame() {
            let Some(rest) = polls.checked_sub(1) else { return false };
            polls = rest;
            match &mut self.link {
                Link::Shm(_) => std::hint::spin_loop(),
                // Checking the doorbell's checksum already spaces these polls.
                Link::Rdma(_) => {}
                Link::Tcp(link) => {
                    link.fill();
                    polls = polls.saturating_sub(POLLS_PER_SYSTEM_CALL);
                }
            }
        }
        true
    }

    /// Returns credit if so much is owed that it should not wait for our next frame.
    #[inline(always)]
    pub(crate) fn return_credit(&mut self, congested: bool) {
        if self.rings.owes_credit() {
            self.send_credit(congested);
        }
    }

    /// Writes the peer's credit record. A link that is too busy leaves that to a later call.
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

    /// Takes completions, and fails once the link has.
    #[inline]
    pub(crate) fn check(&mut self) -> Result<(), String> {
        match &mut self.link {
            Link::Shm(_) => Ok(()),
            Link::Rdma(link) => link.check(),
            Link::Tcp(link) => link.check(),
        }
    }

    /// Whether every flushed frame is known to have arrived. If not, call it again: it posts what
    /// is needed to get a completion.
    pub(crate) fn confirm_delivery(&mut self, congested: bool) -> bool {
        let link = match &self.link {
            Link::Shm(_) => return true,
            Link::Tcp(link) => return link.is_idle(),
            Link::Rdma(link) => link,
        };
        let idle = link.is_idle();
        // A credit write is signalled, and its completion covers the unsignalled writes before it.
        if link.has_unsignalled() {
            self.send_credit(congested);
        }
        idle
    }

    pub(crate) fn link_name(&self) -> &'static str {
        match &self.link {
            Link::Shm(_) => LinkKind::Shm,
            Link::Rdma(_) => LinkKind::Verbs,
            Link::Tcp(_) => LinkKind::Tcp,
        }
        .name()
    }

    pub(crate) fn counters(&self) -> Counters {
        match &self.link {
            Link::Shm(_) | Link::Tcp(_) => Counters::default(),
            Link::Rdma(link) => link.counters,
        }
    }
}
