//! Puts and gets: RDMA writes to and reads from a peer's window, of which the peer knows nothing.
//!
//! They are numbered from 1 and complete in order. Each is cut into chunks. A long chunk in long
//! pieces is registered where it lies; any other is copied through a small registered ring.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::RdmaLink;
use crate::link::Direction;
use crate::memory::{BufferRef, InFlightBuffer, Mapping, Region, mark_defined, runs};
use crate::verbs::Access;

/// Up to this length, copying costs less than registering.
const BOUNCED_CHUNK: usize = 16 << 10;
const BOUNCE_RING: usize = 4 * BOUNCED_CHUNK;
const MOST_PINNED_CHUNKS: usize = 8;

/// How a put or a get has begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    /// The link cannot do it, and the peer has to be asked.
    Refused,
    /// It is complete.
    Done,
    /// It is complete once [`Worker::advance_transfers`](crate::Worker::advance_transfers) says so.
    Posted {
        /// Its place among all transfers to that peer.
        number: u64,
        /// False if the bytes of a put have been copied already.
        uses_buffer: bool,
    },
}

struct Transfer {
    direction: Direction,
    ours: InFlightBuffer,
    /// Whether `ours` is worth registering.
    pins: bool,
    theirs: RawBuffer,
    key: u32,
    /// The bytes that are in no chunk yet.
    rest: Range<usize>,
}

/// Where the device finds our side of a chunk.
enum Local {
    Pinned(Arc<Region>),
    /// At this position of the ring.
    Bounced(usize),
}

struct Chunk {
    local: Local,
    range: Range<usize>,
    unposted: Range<usize>,
    /// Its last work request so far.
    last: u64,
}

struct Bounce {
    /// Dropped first.
    region: Region,
    mapping: Mapping,
    /// Positions count bytes from the start, and never wrap.
    used: Range<usize>,
}

impl Bounce {
    fn reserve(&mut self, bytes: usize) -> Option<usize> {
        let mut start = self.used.end.next_multiple_of(align_of::<u128>());
        if start % BOUNCE_RING + bytes > BOUNCE_RING {
            start = start.next_multiple_of(BOUNCE_RING);
        }
        (start + bytes <= self.used.start + BOUNCE_RING).then(|| {
            self.used.end = start + bytes;
            start
        })
    }

    fn at(&self, position: usize) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(position % BOUNCE_RING)
    }

    /// A chunk that the device is not using.
    fn bytes(&mut self, position: usize, len: usize) -> &mut [u8] {
        // SAFETY: `reserve` gave out only runs that lie within the mapping.
        unsafe { std::slice::from_raw_parts_mut(self.at(position), len) }
    }
}

#[derive(Default)]
pub(super) struct Transfers {
    completed: u64,
    pending: VecDeque<Transfer>,
    /// How many of those are all in chunks.
    cut: usize,
    /// Each with the number of its transfer. Only the last can have bytes to post.
    chunks: VecDeque<(u64, Chunk)>,
    /// The work requests of the reads in flight. A device takes few, and one too many would hold up
    /// the frames behind it.
    reads: VecDeque<u64>,
    bounce: Option<Bounce>,
}

impl RdmaLink {
    /// `theirs` lies in the window that has this key, and both sides have `bytes`, which is not 0.
    /// Pieces of `ours` are registered if they have `long_piece` bytes on average.
    pub(crate) fn start_transfer(
        &mut self,
        direction: Direction,
        ours: BufferRef,
        (theirs, key): (&RawBuffer, u32),
        bytes: usize,
        long_piece: usize,
    ) -> Started {
        if self.transfers.bounce.is_none() {
            self.transfers.bounce = self.make_bounce();
            if self.transfers.bounce.is_none() {
                return Started::Refused;
            }
        }
        let mut transfer = Transfer {
            direction,
            ours: InFlightBuffer::default(),
            pins: ours.gathers(long_piece),
            theirs: theirs.clone(),
            key,
            rest: 0..bytes,
        };
        transfer.ours.keep(ours);
        self.transfers.pending.push_back(transfer);
        let number = self.transfers.completed + self.transfers.pending.len() as u64;
        self.advance_transfers();
        let all_cut = self.transfers.cut == self.transfers.pending.len();
        let copied = direction == Direction::ToPeer && bytes <= BOUNCED_CHUNK && all_cut;
        Started::Posted { number, uses_buffer: !copied }
    }

    fn make_bounce(&self) -> Option<Bounce> {
        let mapping = Mapping::private(BOUNCE_RING).ok()?;
        // SAFETY: `Bounce` drops the region before the mapping.
        let region = unsafe { self.pins.register(mapping.span(), Access::Target, 4) }?;
        Some(Bounce { region, mapping, used: 0..0 })
    }

    /// The number of the last transfer that is complete.
    pub(crate) fn completed_transfers(&self) -> u64 {
        self.transfers.completed
    }

    /// Does what can be done without waiting, and returns whether that was anything.
    pub(crate) fn advance_transfers(&mut self) -> bool {
        let posted = self.posted;
        self.reap();
        let retired = self.retire_chunks();
        while self.fault.is_none() && self.post_last_chunk() && self.cut_chunk().is_some() {}
        retired || self.posted > posted
    }

    fn retire_chunks(&mut self) -> bool {
        let (completed, transfers) = (self.completed, &mut self.transfers);
        while transfers.reads.pop_front_if(|read| *read <= completed).is_some() {}
        let before = transfers.chunks.len();
        let is_over =
            |(_, chunk): &mut (u64, Chunk)| chunk.unposted.is_empty() && chunk.last <= completed;
        while let Some((_, Chunk { local, range, .. })) = transfers.chunks.pop_front_if(is_over) {
            let transfer = &transfers.pending[0];
            if let (Local::Bounced(position), Some(bounce)) = (local, &mut transfers.bounce) {
                if transfer.direction == Direction::FromPeer {
                    transfer.ours.get().unpack(range.start, bounce.bytes(position, range.len()));
                }
                bounce.used.start = position + range.len();
            }
            if transfer.direction == Direction::FromPeer {
                mark_defined(&transfer.ours.get(), range.clone());
            }
            if range.end == transfer.rest.end {
                transfers.pending.pop_front();
                transfers.cut -= 1;
                transfers.completed += 1;
            }
        }
        transfers.chunks.len() < before
    }

    /// None if there is nothing to cut, or no room.
    fn cut_chunk(&mut self) -> Option<()> {
        let transfers = &mut self.transfers;
        let transfer = transfers.pending.get_mut(transfers.cut)?;
        let (ours, rest) = (transfer.ours.get(), transfer.rest.clone());
        let first = |bytes: usize| rest.start..rest.end.min(rest.start + bytes);
        let is_put = transfer.direction == Direction::ToPeer;

        let (mut range, mut region) = (first(self.pins.chunk()), None);
        if transfer.pins && range.len() > BOUNCED_CHUNK {
            if transfers.chunks.len() >= MOST_PINNED_CHUNKS {
                return None;
            }
            let access = if is_put { Access::Source } else { Access::Target };
            region = self.pins.pin(ours, range.clone(), access, &mut self.counters);
        }
        let local = if let Some(region) = region {
            Local::Pinned(region)
        } else {
            range = first(BOUNCED_CHUNK);
            let bounce = transfers.bounce.as_mut()?;
            let position = bounce.reserve(range.len())?;
            if is_put {
                ours.pack(range.start, bounce.bytes(position, range.len()));
            }
            Local::Bounced(position)
        };

        transfer.rest.start = range.end;
        let number = transfers.completed + transfers.cut as u64 + 1;
        transfers.cut += usize::from(transfer.rest.is_empty());
        transfers
            .chunks
            .push_back((number, Chunk { local, unposted: range.clone(), range, last: 0 }));
        Some(())
    }

    /// Returns whether all of it is posted.
    fn post_last_chunk(&mut self) -> bool {
        if self.transfers.chunks.back().is_none_or(|(_, chunk)| chunk.unposted.is_empty()) {
            return true;
        }
        let Some(room) = self.room_for_chain() else {
            return false;
        };
        let mut transfers = std::mem::take(&mut self.transfers);
        let Transfers { completed, pending, chunks, reads, bounce, .. } = &mut transfers;
        let (number, chunk) = chunks.back_mut().expect("it has bytes to post");
        let transfer = &pending[(*number - *completed - 1) as usize];

        let (ours, bounced) = (transfer.ours.get(), bounce.as_ref().expect("it was made first"));
        let copy;
        let (local, region): (&RawBuffer, &Region) = match &chunk.local {
            Local::Pinned(region) => (&ours, region),
            Local::Bounced(position) => {
                // As if the bytes before this chunk lay before it.
                let start = bounced.at(*position).wrapping_sub(chunk.range.start);
                copy = RawBuffer::contiguous(start, chunk.range.end);
                (&copy, &bounced.region)
            }
        };
        let runs = runs(local, &transfer.theirs, chunk.unposted.clone());
        let keys = [region.keys.local_key, transfer.key];
        if transfer.direction == Direction::ToPeer {
            chunk.unposted.start += self.chain(runs, keys, self.limits.max_sge, room);
            let short = chunk.range.len() <= self.limits.max_inline;
            self.writes.iter_mut().for_each(|write| write.inline = short);
            self.counters.remote_writes += self.writes.len() as u64;
        } else {
            // Devices scatter a read over fewer pieces than they gather a write from; some over one.
            let room = room.min(self.queue.max_reads() - reads.len());
            chunk.unposted.start += self.chain(runs, keys, 1, room);
            reads.extend(self.writes.iter().map(|read| read.id));
            self.counters.remote_reads += self.writes.len() as u64;
        }
        self.post_as(transfer.direction, true);
        chunk.last = self.posted;
        let all = chunk.unposted.is_empty();
        self.transfers = transfers;
        all
    }
}
