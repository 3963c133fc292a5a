//! The layout of the board, and how ranks post to it and wait for one another.

use super::{
    fold::{Intent, LINE, prefetch},
    log::CallLog,
    opening::Region,
};
use crate::{
    Error, Result,
    algorithm::Operation,
    digest::Digest,
    enter,
    history::{History, Record},
};
use ringbell_transport::{Endpoint, Envelope, Worker, pause_point};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};

/// The most that one post holds.
pub(super) const POST_BYTES: usize = 128 << 10;
/// The posts by which a rank can run ahead of its slowest reader.
const DEPTH: usize = 4;
/// Looks at a peer's counter before the engine takes over the waiting: a few microseconds' worth.
const SPINS: usize = 128;
/// A rank that never has to wait long must still move its messages on.
const TURNS_PER_PROGRESS: u64 = 16;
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

pub(super) struct Turns {
    /// A line pair for each rank's last finished turn, one for the count of dozers, the slots and the log,
    /// which keeps all of it mapped.
    start: *mut u8,
    pub log: Arc<CallLog>,
    history: Arc<History>,
    job_ranks: Vec<usize>,
    rank: usize,
    /// Ranks outnumber cores, so none spins and any may be asleep.
    oversubscribed: bool,
    turn: u64,
    /// The current call's digest, and below it the sum of the hash of earlier calls and the length of a block. So a
    /// reader can tell a post that is not meant for it.
    call: u64,
    bytes: usize,
    operation: Operation,
    /// The turns of this rank's last posts, by slot.
    posted: [u64; DEPTH],
    /// All peers are known to have finished this turn.
    finished: u64,
}

impl Turns {
    fn log_offset(size: usize) -> usize {
        (size + 1) * LINE_PAIR + size * DEPTH * SLOT
    }

    pub fn region_bytes(size: usize) -> usize {
        Self::log_offset(size) + CallLog::bytes(size)
    }

    /// `region` has `region_bytes` and is zeroed.
    pub fn new(region: Region, history: Arc<History>, oversubscribed: bool) -> Turns {
        let (job_ranks, rank) = (Vec::from_iter(history.group.job_ranks()), history.rank);
        let start = region.start();
        let log = CallLog::new(region, Self::log_offset(job_ranks.len()), rank);
        *enter(&history.log) = Arc::downgrade(&log);
        Turns {
            start,
            log,
            history,
            job_ranks,
            rank,
            oversubscribed,
            turn: 1,
            call: 0,
            bytes: 0,
            operation: Operation::Barrier,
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
        let size = self.size();
        (self.rank + 1..self.rank + size)
            .map(move |peer| if peer < size { peer } else { peer - size })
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
        self.start.wrapping_add((self.size() + 1) * LINE_PAIR + self.slot(rank) * SLOT)
    }

    #[inline]
    fn header(&self, rank: usize) -> &Header {
        // SAFETY: within the region and aligned; all ranks use these bytes only as a header.
        unsafe { &*self.slot_start(rank).cast() }
    }

    #[inline]
    fn last_finished(&self, rank: usize) -> &AtomicU64 {
        // SAFETY: as for a header.
        unsafe { &*self.start.add(rank * LINE_PAIR).cast() }
    }

    /// The ranks that have stopped spinning, and may need to be woken.
    #[inline]
    fn dozers(&self) -> &AtomicU64 {
        // SAFETY: as for a header.
        unsafe { &*self.start.add(self.size() * LINE_PAIR).cast() }
    }

    /// Where a rank's post of this turn is, if it has `bytes`.
    #[inline]
    pub fn post_of(&self, rank: usize, bytes: usize) -> *mut u8 {
        let is_short = size_of::<Header>() + bytes <= LINE;
        self.slot_start(rank).wrapping_add(if is_short { size_of::<Header>() } else { LINE_PAIR })
    }

    #[inline]
    pub fn announce(&mut self, operation: Operation, record: Record, bytes: usize) {
        let sum = (self.log.add_to_hash(record) ^ record.sequence()).wrapping_add(bytes as u32);
        self.bytes = bytes;
        self.call = u64::from(record.digest().0) << 32 | u64::from(sum);
        self.operation = operation;
    }

    /// Posts `bytes`, at most [`POST_BYTES`], which `write` puts in place.
    #[inline(always)]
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
        pause_point();
        header.turn.store(self.turn, Release);
        pause_point();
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

    /// Asks for all peers' headers at once, so that many ranks cost little more than one.
    #[inline]
    pub fn prefetch_posts(&self) {
        if !self.is_pair() {
            for peer in self.peers() {
                prefetch(self.slot_start(peer), 0..LINE, Intent::Read);
            }
        }
    }

    /// Waits for a peer's post of this turn.
    #[inline(always)]
    pub fn wait_for(&mut self, endpoint: &Endpoint, peer: usize) -> Result<()> {
        let header = self.header(peer);
        let turn = self.wait(endpoint, peer, &header.turn, self.turn)?;
        pause_point();
        let call = header.call.load(Relaxed);
        if turn != self.turn || call != self.call {
            self.check_post(peer, turn, call)?;
        }
        if self.is_pair() {
            self.heard_from_all();
        }
        Ok(())
    }

    #[inline(always)]
    pub fn wait_for_all(&mut self, endpoint: &Endpoint) -> Result<()> {
        for peer in self.peers() {
            self.wait_for(endpoint, peer)?;
        }
        self.heard_from_all();
        Ok(())
    }

    /// A peer that has posted in this turn has finished the one before.
    #[inline]
    pub fn heard_from_all(&mut self) {
        self.finished = self.turn - 1;
    }

    /// Returns the counter once it has reached `turn`.
    #[inline(always)]
    fn wait(
        &self,
        endpoint: &Endpoint,
        peer: usize,
        counter: &AtomicU64,
        turn: u64,
    ) -> Result<u64> {
        for _ in 0..if self.oversubscribed { 1 } else { SPINS } {
            let value = counter.load(Acquire);
            if value >= turn {
                return Ok(value);
            }
            std::hint::spin_loop();
        }
        self.doze(endpoint, peer, counter, turn)
    }

    #[inline(never)]
    fn doze(
        &self,
        endpoint: &Endpoint,
        peer: usize,
        counter: &AtomicU64,
        turn: u64,
    ) -> Result<u64> {
        let reached = || Some(counter.load(Acquire)).filter(|&value| value >= turn);
        let dozers = Some(self.dozers()).filter(|_| !self.oversubscribed);
        dozers.map(|dozers| dozers.fetch_add(1, SeqCst));
        let result = endpoint.wait_until(|worker| {
            worker.name_wait(|| self.operation.name());
            // In this order, since a peer may have posted and then left.
            let gone = worker.check_in(self.history.context, self.job_ranks[peer]).err();
            let failed = || gone.map(Error::from).or_else(|| self.stalled(worker, peer));
            reached().map(Ok).or_else(|| failed().map(Err))
        });
        dozers.map(|dozers| dozers.fetch_sub(1, Relaxed));
        result
    }

    /// Ends the turn: this rank reads its posts no more.
    #[inline(always)]
    pub fn finish(&mut self, endpoint: &Endpoint) {
        pause_point();
        self.last_finished(self.rank).store(self.turn, Release);
        pause_point();
        self.turn += 1;
        self.wake_peers(endpoint);
        if self.turn.is_multiple_of(TURNS_PER_PROGRESS) {
            endpoint.lock().progress();
        }
    }

    #[inline(always)]
    fn wake_peers(&self, endpoint: &Endpoint) {
        if self.oversubscribed || self.dozers().load(Relaxed) > 0 {
            self.wake_each_peer(endpoint);
        }
    }

    #[inline(never)]
    fn wake_each_peer(&self, endpoint: &Endpoint) {
        let mut worker = endpoint.lock();
        for peer in self.peers() {
            worker.wake(self.job_ranks[peer]);
        }
    }

    fn stalled(&self, worker: &mut Worker, peer: usize) -> Option<Error> {
        if !worker.is_stalled() {
            return None;
        }
        let (context, tag) = (self.history.context, self.history.sequence() as i32);
        let signature = (self.call >> 32) as u32;
        worker.report_blocked(Envelope { context, rank: self.job_ranks[peer], tag, signature });
        self.history.find_disagreement(worker, None)
    }

    /// For a post that is not to the bit what this rank's would be.
    #[cold]
    fn check_post(&self, peer: usize, turn: u64, call: u64) -> Result<()> {
        let [mine, theirs] = [self.call, call].map(|call| Digest((call >> 32) as u32));
        let surplus = call.wrapping_sub(self.call) as i32;
        if turn == self.turn && surplus == 0 && mine.matches(theirs) {
            return Ok(());
        }
        let (sequence, due) = (self.history.sequence(), self.bytes);
        let logged = self.log.compare(&self.history, |_, _| true);
        Err(match (logged, due.checked_add_signed(surplus as isize)) {
            (Some((at, _)), Some(sent))
                if at == sequence && sent != due && mine.is_like(theirs) =>
            {
                Error::wrong_length(peer, sent, self.rank, due)
            }
            (Some((_, error)), _) => error,
            _ if !mine.matches(theirs) => {
                self.history.disagreement(sequence, Some(mine), peer, theirs)
            }
            _ => Error::earlier_calls(self.rank, peer),
        })
    }

    /// Returns the error, or the disagreement behind it.
    #[cold]
    pub fn give_up(&self, endpoint: &Endpoint, error: Error) -> Error {
        let peers = self.peers().map(|peer| self.job_ranks[peer]);
        self.history.abort(&mut endpoint.lock(), peers, error)
    }
}

impl Drop for Turns {
    fn drop(&mut self) {
        *enter(&self.history.found) = self.log.close(&self.history);
    }
}
