//! RDMA writes, reads and atomics on users' buffers: rendezvous payloads, and access to windows.
//!
//! Transfers are numbered from 1 and complete in order. Each is cut into chunks, which take the
//! lanes in turn. A chunk's local side is in the buffer's cached registration, or in one made for
//! the chunk if the buffer is long, or else copied through the bounce buffer. A message that would
//! need that copy is refused, since the ring does it as well.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use ringbell_typecache::RawBuffer;

use super::bounce::Bounce;
use super::{FRAME_WRITES, RdmaLink, SCRATCH};
use crate::base::Counters;
use crate::link::ring::SLOT;
use crate::link::{Direction, Started, Transfer};
use crate::memory::{BufferRef, InFlightBuffer, Region, RemoteKey, mark_defined, runs};
use crate::verbs::{Access, Atomic, Opcode};

/// The longest chunk that is copied, with the smallest ring and with a full one. A put of one such
/// chunk is always copied, which frees its buffer at once.
const BOUNCED_CHUNK: [usize; 2] = [2 << 10, 16 << 10];
/// With no cached registration, two copies through a full ring cost less than two registrations up to
/// about this length.
const LONGEST_UNREGISTERED: usize = 512 << 10;
/// A shorter transfer gains less from a second lane than a work request costs.
const SHORTEST_STRIPE: usize = 32 << 10;
const MOST_CHUNKS_REGISTERED: usize = 8;

struct Pending {
    opcode: Opcode,
    is_message: bool,
    local: InFlightBuffer,
    /// The cached registration of all of `local`.
    cached: Option<Arc<Region>>,
    /// Without one: whether it pays to register each chunk.
    registers: bool,
    remote: RawBuffer,
    key: RemoteKey,
    /// The bytes that are in no chunk yet.
    rest: Range<usize>,
    stripe: usize,
}

/// Where the device finds our side of a chunk.
enum Local {
    Registered(Arc<Region>),
    /// At this position of the bounce buffer.
    Bounced(usize),
}

struct Chunk {
    /// The number of its transfer.
    transfer: u64,
    local: Local,
    range: Range<usize>,
    unposted: Range<usize>,
    /// Once a part is posted: the id of its lane, and its last work request there so far.
    last: Option<(u8, u64)>,
}

#[derive(Default)]
pub(super) struct Transfers {
    completed: u64,
    pending: VecDeque<Pending>,
    /// How many of `pending` are wholly cut into chunks.
    cut: usize,
    chunks: VecDeque<Chunk>,
    /// How many of the first `chunks` are known to be wholly posted.
    posted: usize,
    /// Counts the chunks that have got a lane.
    turn: usize,
    bounce: Option<Bounce>,
}

impl Transfers {
    pub(super) fn repeat_chunks_of(&mut self, lane: u8) {
        for chunk in &mut self.chunks {
            if chunk.last.take_if(|(id, _)| *id == lane).is_some() {
                chunk.unposted = chunk.range.clone();
            }
        }
        self.posted = 0;
    }
}

/// How the local buffer has to be registered.
fn access(opcode: Opcode) -> Access {
    if opcode.reads() { Access::Receive } else { Access::Send }
}

impl RdmaLink {
    fn bounced_chunk(&self) -> usize {
        (self.shape.slots * SLOT / 4).clamp(BOUNCED_CHUNK[0], BOUNCED_CHUNK[1])
    }

    /// Whether a buffer with no cached registration is worth one. A small ring is slow sooner.
    fn pays_to_register(&self, buffer: BufferRef) -> bool {
        buffer.len() >= (2 * self.shape.slots * SLOT).min(LONGEST_UNREGISTERED)
    }

    /// The most of a message that one grant should cover.
    pub(in crate::link) fn chunk(&self) -> usize {
        self.cache.chunk()
    }

    /// A registration that lets the peer reach this part of a buffer, if that pays.
    pub(in crate::link) fn register(
        &mut self,
        buffer: BufferRef,
        range: Range<usize>,
        access: Access,
    ) -> Option<Arc<Region>> {
        let cached = self.cache.cached(buffer, access, &mut self.counters);
        if cached.is_some() || !self.pays_to_register(buffer) {
            return cached;
        }
        self.cache.register_once(buffer, range, access, &mut self.counters)
    }

    /// Whether [`Self::start_atomic`] may succeed.
    pub(in crate::link) fn has_atomics(&self) -> bool {
        self.remote.has_atomics && self.lanes[0].nic.has_atomics()
    }

    /// `old` gets the word's old value, unless it is empty.
    pub(in crate::link) fn start_atomic(
        &mut self,
        atomic: Atomic,
        old: BufferRef,
        address: usize,
        key: RemoteKey,
    ) -> Started {
        if !self.has_atomics() || !address.is_multiple_of(8) || !self.has_bounce() {
            return Started::Refused;
        }
        let number = self.enqueue(Pending {
            opcode: Opcode::Atomic(atomic),
            is_message: false,
            local: old.into(),
            cached: None,
            registers: false,
            remote: RawBuffer::contiguous(address as *mut u8, 8),
            key,
            rest: 0..8,
            stripe: 8,
        });
        Started::Posted { number, uses_buffer: !old.is_empty() }
    }

    /// Local pieces are registered if they have `long_piece` bytes on average.
    pub(in crate::link) fn start_transfer(
        &mut self,
        transfer: Transfer,
        key: RemoteKey,
        long_piece: usize,
    ) -> Started {
        let Transfer { direction, local, remote, range, is_message, .. } = transfer;
        let opcode = if direction == Direction::ToPeer { Opcode::Write } else { Opcode::Read };
        let is_short = !is_message && range.len() <= self.bounced_chunk();
        let gathers = !is_short && local.gathers(long_piece);
        let look_up = || self.cache.cached(local, access(opcode), &mut self.counters);
        let cached = gathers.then(look_up).flatten();
        let registers = gathers && self.pays_to_register(local);
        // A registration may fail later, and then only the bounce buffer is left.
        if cached.is_none() && (is_message && !registers || !self.has_bounce()) {
            return Started::Refused;
        }
        let share = range.len().div_ceil(self.lanes.len()).next_multiple_of(SHORTEST_STRIPE);
        let number = self.enqueue(Pending {
            opcode,
            is_message,
            local: local.into(),
            cached,
            registers,
            remote: remote.buffer.clone(),
            key,
            rest: range,
            stripe: share.min(self.cache.chunk()),
        });
        let all_cut = self.transfers.cut == self.transfers.pending.len();
        Started::Posted { number, uses_buffer: !(is_short && !opcode.reads() && all_cut) }
    }

    fn has_bounce(&mut self) -> bool {
        if self.transfers.bounce.is_none() {
            self.transfers.bounce = Bounce::new(&self.cache, 4 * self.bounced_chunk());
        }
        self.transfers.bounce.is_some()
    }

    fn enqueue(&mut self, transfer: Pending) -> u64 {
        if !self.transfers.pending.is_empty() {
            self.poll_completions();
            self.retire_chunks();
        }
        self.transfers.pending.push_back(transfer);
        self.post_chunks();
        self.transfers.completed + self.transfers.pending.len() as u64
    }

    /// See [`Connection::poll_transfers`](crate::link::Connection::poll_transfers).
    pub(in crate::link) fn poll_transfers(&mut self) -> (bool, u64) {
        if self.transfers.pending.is_empty() {
            return (false, self.transfers.completed);
        }
        let before = self.counters.work_requests;
        self.poll_completions();
        let retired = self.retire_chunks();
        self.post_chunks();
        (retired || self.counters.work_requests > before, self.transfers.completed)
    }

    /// Releases the chunks whose work requests have completed, and returns whether there were any.
    fn retire_chunks(&mut self) -> bool {
        let (lanes, transfers) = (&self.lanes, &mut self.transfers);
        let before = transfers.chunks.len();
        let is_complete = |(id, last)| lanes.iter().any(|it| it.id == id && last <= it.completed);
        let is_over = |it: &mut Chunk| it.unposted.is_empty() && it.last.is_some_and(is_complete);
        while let Some(Chunk { local, range, .. }) = transfers.chunks.pop_front_if(is_over) {
            transfers.posted = transfers.posted.saturating_sub(1);
            let transfer = &transfers.pending[0];
            let (buffer, reads) = (transfer.local.get(), transfer.opcode.reads());
            match (local, &mut transfers.bounce) {
                (Local::Bounced(position), Some(bounce)) => {
                    if reads {
                        buffer.unpack(range.start, bounce.bytes(position, range.len()));
                    }
                    bounce.release(position + range.len());
                }
                _ if reads => mark_defined(&buffer, range.clone()),
                _ => {}
            }
            if range.end == transfer.rest.end {
                transfers.pending.pop_front();
                transfers.cut -= 1;
                transfers.completed += 1;
            }
        }
        transfers.chunks.len() < before
    }

    fn post_chunks(&mut self) {
        while (self.transfers.posted < self.transfers.chunks.len() || self.cut_chunk().is_some())
            && self.post_next_chunk()
        {
            self.transfers.posted += 1;
        }
    }

    /// Cuts the next chunk, and registers or copies it. None if there is none, or no room for it.
    fn cut_chunk(&mut self) -> Option<()> {
        let (bounced_chunk, transfers) = (self.bounced_chunk(), &mut self.transfers);
        let transfer = transfers.pending.get_mut(transfers.cut)?;
        let (buffer, rest) = (transfer.local.get(), transfer.rest.clone());
        let first = |bytes: usize| rest.start..rest.end.min(rest.start + bytes);

        let (mut range, mut region) = (first(transfer.stripe), transfer.cached.clone());
        if region.is_none() && transfer.registers {
            if transfers.chunks.len() >= MOST_CHUNKS_REGISTERED {
                return None;
            }
            let access = access(transfer.opcode);
            region = self.cache.register_once(buffer, range.clone(), access, &mut self.counters);
        }
        let local = if let Some(region) = region {
            Local::Registered(region)
        } else {
            range = first(bounced_chunk);
            let bounce = transfers.bounce.as_mut()?;
            let position = bounce.reserve(range.len())?;
            if !transfer.opcode.reads() {
                buffer.pack(range.start, bounce.bytes(position, range.len()));
            }
            Local::Bounced(position)
        };

        transfer.rest.start = range.end;
        let number = transfers.completed + transfers.cut as u64 + 1;
        transfers.cut += usize::from(transfer.rest.is_empty());
        let unposted = range.clone();
        transfers.chunks.push_back(Chunk { transfer: number, local, range, unposted, last: None });
        Some(())
    }

    /// Posts as much of the next chunk as its lane takes, and returns whether that was all.
    fn post_next_chunk(&mut self) -> bool {
        self.flush();
        let Transfers { completed, pending, chunks, posted, turn, bounce, .. } =
            &mut self.transfers;
        let chunk = &mut chunks[*posted];
        if chunk.unposted.is_empty() {
            return true;
        }
        let transfer = &pending[(chunk.transfer - *completed - 1) as usize];
        let begun = chunk.last.and_then(|(id, _)| self.lanes.iter().position(|it| it.id == id));
        let index = begun.unwrap_or(*turn % self.lanes.len());
        let (lane, reads) = (&mut self.lanes[index], transfer.opcode.reads());
        let fences = self.remote.needs_fence && !reads;

        // Wait until half the send queue is free, so that each post is a long chain. Some entries are
        // left for frames.
        let mut room = lane.free_entries().saturating_sub(FRAME_WRITES + usize::from(fences));
        if reads {
            room = room.min(lane.free_reads());
        }
        let is_blocked = room == 0 || fences && lane.free_reads() == 0 || self.needs_replay;
        if is_blocked || lane.free_entries() < lane.limits.depth / 2 || lane.failure().is_some() {
            return false;
        }

        let (buffer, copy) = (transfer.local.get(), RawBuffer::contiguous);
        let (local, region): (&RawBuffer, &Region) = match (&chunk.local, &bounce) {
            (Local::Registered(region), _) => (&buffer, region),
            (Local::Bounced(position), Some(bounce)) => {
                // Shifted, so that the chunk has the same offsets here as in the transfer.
                let start = bounce.at(*position).wrapping_sub(chunk.range.start);
                (&copy(start, chunk.range.end), &bounce.region)
            }
            (Local::Bounced(_), None) => unreachable!("the chunk was reserved there"),
        };
        let runs = runs(local, &transfer.remote, chunk.unposted.clone());
        let keys = [region.keys.local_keys[lane.rail], transfer.key.0[lane.their_rail]];
        let before = lane.posted;
        chunk.unposted.start += lane.add_runs(transfer.opcode, runs, keys, room);
        *transfer.counter(&mut self.counters) += lane.posted - before;
        *turn += usize::from(begun.is_none());
        let all = chunk.unposted.is_empty();
        let fences = fences && all;
        chunk.last = Some((lane.id, lane.posted + u64::from(fences)));

        if fences {
            self.add_staging(index, Opcode::Read, SCRATCH..SCRATCH + 1);
        }
        self.post_signalled(index);
        all
    }
}

impl Pending {
    fn counter<'a>(&self, counters: &'a mut Counters) -> &'a mut u64 {
        match self.opcode {
            _ if self.is_message => &mut counters.data_work_requests,
            Opcode::Read => &mut counters.remote_reads,
            Opcode::Atomic(_) => &mut counters.remote_atomics,
            Opcode::Write | Opcode::WriteWithImmediate => &mut counters.remote_writes,
        }
    }
}
