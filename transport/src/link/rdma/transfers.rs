//! RDMA writes and reads of users' buffers: rendezvous payloads, puts and gets.
//!
//! Transfers are numbered from 1 and complete in order. Each is cut into chunks. A long chunk whose
//! contiguous pieces are long is registered; any other is copied through a registered bounce
//! buffer. A rendezvous grant is always one chunk. If that cannot be registered, the transfer is
//! refused, and the protocol sends the bytes through the ring.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::{Queue, RdmaLink, with_queue};
use crate::base::Counters;
use crate::link::{Direction, Started, Transfer};
use crate::memory::{InFlightBuffer, Mapping, Region, mark_defined, runs};
use crate::verbs::Access;

/// Up to this length, copying costs less than registering.
const BOUNCED_CHUNK: usize = 16 << 10;
const BOUNCE_RING: usize = 4 * BOUNCED_CHUNK;
const MOST_PINNED_CHUNKS: usize = 8;

struct Pending {
    direction: Direction,
    local: InFlightBuffer,
    /// Whether the pieces of `local` are long enough to be worth registering.
    gathers: bool,
    /// Of a rendezvous grant: the registration of all of it.
    message_region: Option<Arc<Region>>,
    remote: RawBuffer,
    key: u32,
    /// The bytes that are in no chunk yet.
    rest: Range<usize>,
}

/// Where the device finds our side of a chunk.
enum Local {
    Pinned(Arc<Region>),
    /// At this position of the bounce buffer.
    Bounced(usize),
}

struct Chunk {
    local: Local,
    range: Range<usize>,
    unposted: Range<usize>,
    /// Its last work request so far.
    last: u64,
}

/// A ring of registered memory for chunks that are copied.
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
    pending: VecDeque<Pending>,
    /// How many of `pending` are wholly cut into chunks.
    cut: usize,
    /// Each with the number of its transfer. Only the last can have bytes to post.
    chunks: VecDeque<(u64, Chunk)>,
    /// The ids of the RDMA reads in flight. A device allows only a few, and one more would delay
    /// the frames that are posted after it.
    reads: VecDeque<u64>,
    bounce: Option<Bounce>,
}

/// How the local buffer has to be registered.
fn access(direction: Direction) -> Access {
    if direction == Direction::ToPeer { Access::Source } else { Access::Target }
}

impl RdmaLink {
    /// `key` is the rkey. Local pieces are registered if they have `long_piece` bytes on average.
    pub(in crate::link) fn start_transfer(
        &mut self,
        transfer: Transfer,
        key: u32,
        long_piece: usize,
    ) -> Started {
        let Transfer { direction, local, remote, range, is_message, .. } = transfer;
        let mut message_region = None;
        if is_message {
            message_region =
                self.cache.pin(local, range.clone(), access(direction), &mut self.counters);
        } else if self.transfers.bounce.is_none() {
            self.transfers.bounce = self.make_bounce();
        }
        if message_region.is_none() && (is_message || self.transfers.bounce.is_none()) {
            return Started::Refused;
        }
        let is_short_put =
            !is_message && direction == Direction::ToPeer && range.len() <= BOUNCED_CHUNK;
        let (gathers, remote) = (local.gathers(long_piece), remote.buffer.clone());
        let local = InFlightBuffer::from(local);
        let pending =
            Pending { direction, local, gathers, message_region, remote, key, rest: range };
        self.transfers.pending.push_back(pending);
        let number = self.transfers.completed + self.transfers.pending.len() as u64;
        self.poll_transfers();
        let all_cut = self.transfers.cut == self.transfers.pending.len();
        Started::Posted { number, uses_buffer: !(is_short_put && all_cut) }
    }

    fn make_bounce(&self) -> Option<Bounce> {
        let mapping = Mapping::private(BOUNCE_RING).ok()?;
        // SAFETY: `Bounce` drops the region before the mapping.
        let region = unsafe { self.cache.register(mapping.span(), Access::Target, 4) }?;
        Some(Bounce { region, mapping, used: 0..0 })
    }

    /// See [`Connection::poll_transfers`](crate::link::Connection::poll_transfers).
    pub(in crate::link) fn poll_transfers(&mut self) -> (bool, u64) {
        let posted = self.posted;
        self.poll_completions();
        let retired = self.retire_chunks();
        while self.failure.is_none() && self.post_last_chunk() && self.cut_chunk().is_some() {}
        (retired || self.posted > posted, self.transfers.completed)
    }

    /// Releases the chunks whose work requests have completed, and returns whether there were any.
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
                    transfer.local.get().unpack(range.start, bounce.bytes(position, range.len()));
                }
                bounce.used.start = position + range.len();
            }
            if transfer.direction == Direction::FromPeer {
                mark_defined(&transfer.local.get(), range.clone());
            }
            if range.end == transfer.rest.end {
                transfers.pending.pop_front();
                transfers.cut -= 1;
                transfers.completed += 1;
            }
        }
        transfers.chunks.len() < before
    }

    /// Cuts the next chunk, and registers or copies it. None if there is none, or no room for it.
    fn cut_chunk(&mut self) -> Option<()> {
        let transfers = &mut self.transfers;
        let transfer = transfers.pending.get_mut(transfers.cut)?;
        let (buffer, rest) = (transfer.local.get(), transfer.rest.clone());
        let first = |bytes: usize| rest.start..rest.end.min(rest.start + bytes);
        let is_put = transfer.direction == Direction::ToPeer;

        let (mut range, mut region) = (first(self.cache.chunk()), transfer.message_region.clone());
        if region.is_some() {
            range = rest.clone();
        } else if transfer.gathers && range.len() > BOUNCED_CHUNK {
            if transfers.chunks.len() >= MOST_PINNED_CHUNKS {
                return None;
            }
            let access = access(transfer.direction);
            region = self.cache.pin(buffer, range.clone(), access, &mut self.counters);
        }
        let local = if let Some(region) = region {
            Local::Pinned(region)
        } else {
            range = first(BOUNCED_CHUNK);
            let bounce = transfers.bounce.as_mut()?;
            let position = bounce.reserve(range.len())?;
            if is_put {
                buffer.pack(range.start, bounce.bytes(position, range.len()));
            }
            Local::Bounced(position)
        };

        transfer.rest.start = range.end;
        let number = transfers.completed + transfers.cut as u64 + 1;
        transfers.cut += usize::from(transfer.rest.is_empty());
        let chunk = Chunk { local, unposted: range.clone(), range, last: 0 };
        transfers.chunks.push_back((number, chunk));
        Some(())
    }

    /// Posts as much of the newest chunk as the send queue takes, and returns whether that was all.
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

        let buffer = transfer.local.get();
        let copy;
        let (local, region): (&RawBuffer, &Region) = match &chunk.local {
            Local::Pinned(region) => (&buffer, region),
            Local::Bounced(position) => {
                let bounced = bounce.as_ref().expect("it was made first");
                // Shifted, so that the chunk has the same offsets here as in the transfer.
                let start = bounced.at(*position).wrapping_sub(chunk.range.start);
                copy = RawBuffer::contiguous(start, chunk.range.end);
                (&copy, &bounced.region)
            }
        };
        let runs = runs(local, &transfer.remote, chunk.unposted.clone());
        let keys = [region.keys.local_key, transfer.key];
        if transfer.direction == Direction::ToPeer {
            chunk.unposted.start += self.chain(runs, keys, self.limits.max_sge, room);
            let short = chunk.range.len() <= self.limits.max_inline;
            self.requests.iter_mut().for_each(|write| write.inline = short);
            let Counters { data_work_requests, remote_writes, .. } = &mut self.counters;
            let is_message = transfer.message_region.is_some();
            *if is_message { data_work_requests } else { remote_writes } +=
                self.requests.len() as u64;
        } else {
            // Devices scatter a read over fewer pieces than they gather a write from; some over one.
            let room = room.min(with_queue!(&self.queue, queue => queue.max_reads()) - reads.len());
            chunk.unposted.start += self.chain(runs, keys, 1, room);
            self.requests.iter_mut().for_each(|request| request.is_read = true);
            reads.extend(self.requests.iter().map(|read| read.id));
            self.counters.remote_reads += self.requests.len() as u64;
        }
        self.post(true);
        chunk.last = self.posted;
        let all = chunk.unposted.is_empty();
        self.transfers = transfers;
        all
    }
}
