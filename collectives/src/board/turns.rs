//! The layout of the board, and how ranks post to it and wait for one another.

use super::opening::Region;
use crate::{Error, Result, choice::Summary};
use ringbell_transport::Endpoint;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

/// The most that one post holds.
pub(super) const POST_BYTES: usize = 128 << 10;
/// The posts by which a rank can run ahead of its slowest reader.
const DEPTH: usize = 4;
const LINE: usize = 64;
/// Processors fetch cache lines in pairs.
const LINE_PAIR: usize = 2 * LINE;
/// An odd number of pairs, so that the slots' first lines fall in different cache sets.
const SLOT: usize = POST_BYTES + LINE_PAIR;

/// The start of a slot. A short post follows in the same cache line.
#[repr(C)]
struct Header {
    turn: AtomicU64,
    call: AtomicU64,
}

const BYTES_BITS: u32 = 44;

pub(super) struct Turns {
    /// A line pair for each rank's last finished turn, and then the slots.
    region: Region,
    job_ranks: Vec<usize>,
    rank: usize,
    turn: u64,
    /// Sums up the current call, so that a reader can tell a post that is not meant for it.
    call: u64,
    /// The turns of this rank's last posts, by slot.
    posted: [u64; DEPTH],
    /// All peers are known to have finished this turn.
    finished: u64,
}

impl Turns {
    pub fn region_bytes(size: usize) -> usize {
        size * (LINE_PAIR + DEPTH * SLOT)
    }

    /// `region` has `region_bytes` and is zeroed.
    pub fn new(region: Region, job_ranks: Vec<usize>, rank: usize) -> Turns {
        Turns {
            region,
            job_ranks,
            rank,
            turn: 1,
            call: 0,
            posted: [0; DEPTH],
            finished: 0,
        }
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.job_ranks.len()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn job_rank(&self, rank: usize) -> usize {
        self.job_ranks[rank]
    }

    /// The other ranks, starting with the next, so that not all turn to the same one first.
    #[inline]
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank + 1..self.size()).chain(0..self.rank)
    }

    /// Two ranks have two slots, which they swap at each turn. So a rank posts to the lines that it
    /// has just read, which are in its own cache: that saves one of the two crossings of a post.
    #[inline]
    pub fn is_pair(&self) -> bool {
        self.size() == 2
    }

    #[inline]
    fn slot(&self, rank: usize) -> usize {
        match self.is_pair() {
            true => (rank + self.turn as usize) % 2,
            false => rank * DEPTH + self.turn as usize % DEPTH,
        }
    }

    #[inline]
    fn slot_start(&self, rank: usize) -> *mut u8 {
        self.region
            .start()
            .wrapping_add(self.size() * LINE_PAIR + self.slot(rank) * SLOT)
    }

    #[inline]
    fn header(&self, rank: usize) -> &Header {
        // SAFETY: within the region and aligned; all ranks use these bytes only as a header.
        unsafe { &*self.slot_start(rank).cast() }
    }

    #[inline]
    fn last_finished(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: as for a header.
        unsafe { &*self.region.start().add(rank * LINE_PAIR).cast() }
    }

    /// Where a rank's post of this turn is, if it has `bytes`.
    #[inline]
    pub fn post_of(&self, rank: usize, bytes: usize) -> *mut u8 {
        let is_short = size_of::<Header>() + bytes <= LINE;
        self.slot_start(rank).wrapping_add(if is_short {
            size_of::<Header>()
        } else {
            LINE_PAIR
        })
    }

    #[inline]
    pub fn announce(&mut self, call: &Summary, bytes: usize) {
        let kind = (call.root as u64) << 4 | call.operation as u64;
        self.call = kind << BYTES_BITS | bytes as u64;
    }

    /// Posts `bytes`, at most [`POST_BYTES`], which `write` puts in place.
    #[inline]
    pub fn post(
        &mut self,
        endpoint: &Endpoint,
        bytes: usize,
        write: impl FnOnce(*mut u8),
    ) -> Result<()> {
        let last = std::mem::replace(&mut self.posted[self.slot(self.rank) % DEPTH], self.turn);
        if last > self.finished {
            self.wait_for_readers(endpoint, last)?;
        }
        write(self.post_of(self.rank, bytes));
        let header = self.header(self.rank);
        header.call.store(self.call, Relaxed);
        header.turn.store(self.turn, Release);
        self.wake_peers(endpoint);
        Ok(())
    }

    fn wait_for_readers(&mut self, endpoint: &Endpoint, turn: u64) -> Result<()> {
        let mut slowest = u64::MAX;
        for peer in self.peers() {
            slowest = slowest.min(self.wait(endpoint, peer, self.last_finished(peer), turn)?);
        }
        self.finished = slowest;
        Ok(())
    }

    /// Waits for a peer's post of this turn.
    #[inline]
    pub fn wait_for(&mut self, endpoint: &Endpoint, peer: usize) -> Result<()> {
        let header = self.header(peer);
        let turn = self.wait(endpoint, peer, &header.turn, self.turn)?;
        let call = header.call.load(Relaxed);
        if turn != self.turn || call != self.call {
            return Err(self.disagreement(peer, call));
        }
        if self.is_pair() {
            self.heard_from_all();
        }
        Ok(())
    }

    pub fn wait_for_all(&mut self, endpoint: &Endpoint) -> Result<()> {
        self.peers()
            .try_for_each(|peer| self.wait_for(endpoint, peer))?;
        self.heard_from_all();
        Ok(())
    }

    /// A peer that has posted in this turn has finished the one before.
    #[inline]
    pub fn heard_from_all(&mut self) {
        self.finished = self.turn - 1;
    }

    /// Returns the counter once it has reached `turn`.
    #[inline]
    fn wait(
        &self,
        endpoint: &Endpoint,
        peer: usize,
        counter: &AtomicU64,
        turn: u64,
    ) -> Result<u64> {
        let reached = || Some(counter.load(Acquire)).filter(|&value| value >= turn);
        if let Some(value) = reached() {
            return Ok(value);
        }
        let peer = self.job_ranks[peer];
        endpoint.wait_until(|engine| {
            // A peer may have posted and then left.
            let gone = || {
                engine
                    .check(peer)
                    .err()
                    .map(|error| reached().ok_or(error.into()))
            };
            reached().map(Ok).or_else(gone)
        })
    }

    /// Ends the turn: this rank reads its posts no more.
    #[inline]
    pub fn finish(&mut self, endpoint: &Endpoint) {
        self.last_finished(self.rank).store(self.turn, Release);
        self.turn += 1;
        self.wake_peers(endpoint);
    }

    #[inline]
    fn wake_peers(&self, endpoint: &Endpoint) {
        let mut engine = endpoint.lock();
        for peer in self.peers() {
            engine.wake(self.job_ranks[peer]);
        }
    }

    #[cold]
    fn disagreement(&self, peer: usize, call: u64) -> Error {
        let [theirs, mine] = [call, self.call].map(|call| call % (1 << BYTES_BITS));
        match (call ^ self.call) >> BYTES_BITS {
            0 if theirs != mine => Error::disagreement(format_args!(
                "rank {peer} sent {theirs} bytes where {mine} were due"
            )),
            _ => Error::disagreement(format_args!(
                "rank {peer} is in another collective, or has another root"
            )),
        }
    }

    #[cold]
    pub fn give_up(&self, endpoint: &Endpoint, error: &Error) {
        let (mut engine, reason) = (endpoint.lock(), format!("a collective failed: {error}"));
        for peer in self.peers() {
            engine.sever(self.job_ranks[peer], &reason);
        }
    }
}
