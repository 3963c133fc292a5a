//! How the ranks of a shared segment publish data in rounds, and wait for one another.

use super::{
    call_log::CallLog,
    layout::{DEPTH, Layout},
    reduce::{Intent, prefetch},
};
use crate::{
    Error, Result,
    algorithm::Operation,
    digest::Digest,
    history::{History, Record},
    lock,
};
use ringbell_transport::{Endpoint, Envelope, Worker, pause_point};
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};

/// Polls of a peer's counter before the wait loop takes over: a few microseconds' worth.
const SPINS: usize = 128;
/// A rank that never has to wait long must still make progress on its messages.
const ROUNDS_PER_PROGRESS: u64 = 16;

pub(super) struct Rounds {
    layout: Layout,
    pub log: Arc<CallLog>,
    history: Arc<History>,
    job_ranks: Vec<usize>,
    rank: usize,
    /// Ranks outnumber cores, so none spins and any may be asleep.
    oversubscribed: bool,
    round: u64,
    /// The current call, as a header shows it: its digest, and below that the hash of earlier calls
    /// plus the length of a block. By it a reader recognizes data of another call.
    call: u64,
    bytes: usize,
    operation: Operation,
    /// The round in which this rank last published in each of its slots.
    published: [u64; DEPTH],
    /// All peers are known to have finished this round.
    finished: u64,
}

impl Rounds {
    pub fn new(layout: Layout, history: Arc<History>, oversubscribed: bool) -> Rounds {
        let (job_ranks, rank) = (Vec::from_iter(history.group.job_ranks()), history.rank);
        let log = Arc::new(CallLog { layout: layout.clone(), rank });
        *lock(&history.log) = Arc::downgrade(&log);
        Rounds {
            layout,
            log,
            history,
            job_ranks,
            rank,
            oversubscribed,
            round: 1,
            call: 0,
            bytes: 0,
            operation: Operation::Barrier,
            published: [0; DEPTH],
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

    /// The other ranks, starting with the next, so that not all ranks read the same peer first.
    #[inline]
    pub fn peers(&self) -> impl Iterator<Item = usize> + use<> {
        let size = self.size();
        (self.rank + 1..self.rank + size)
            .map(move |peer| if peer < size { peer } else { peer - size })
    }

    /// Two ranks have two slots, which they swap in each round. So a rank publishes in the cache
    /// lines that it has just read and still holds, which halves their trips between the cores.
    #[inline]
    pub fn is_pair(&self) -> bool {
        self.size() == 2
    }

    #[inline]
    fn slot(&self, rank: usize) -> usize {
        match self.is_pair() {
            true => (rank + self.round as usize) % 2,
            false => rank * DEPTH + self.round as usize % DEPTH,
        }
    }

    /// Where the payload of a rank is in this round, if it is `bytes` long.
    #[inline]
    pub fn payload(&self, rank: usize, bytes: usize) -> *mut u8 {
        self.layout.payload(self.slot(rank), bytes)
    }

    /// Starts a call, whose blocks are `bytes` long.
    #[inline]
    pub fn begin_call(&mut self, operation: Operation, record: Record, bytes: usize) {
        let sum = (self.log.add_to_hash(record) ^ record.sequence()).wrapping_add(bytes as u32);
        self.bytes = bytes;
        self.call = u64::from(record.digest().0) << 32 | u64::from(sum);
        self.operation = operation;
    }

    /// Publishes `bytes`, at most `PAYLOAD_BYTES`, which `write` stores in the slot.
    #[inline(always)]
    pub fn publish(
        &mut self,
        endpoint: &Endpoint,
        bytes: usize,
        write: impl FnOnce(*mut u8),
    ) -> Result<()> {
        let last = std::mem::replace(&mut self.published[self.slot(self.rank) % DEPTH], self.round);
        if last > self.finished {
            self.wait_for_readers(endpoint, last)?;
        }
        write(self.payload(self.rank, bytes));
        let header = self.layout.header(self.slot(self.rank));
        header.call.store(self.call, Relaxed);
        pause_point();
        header.round.store(self.round, Release);
        pause_point();
        self.wake_peers(endpoint);
        Ok(())
    }

    fn wait_for_readers(&mut self, endpoint: &Endpoint, round: u64) -> Result<()> {
        let mut slowest = u64::MAX;
        for peer in self.peers() {
            slowest =
                slowest.min(self.wait(endpoint, peer, self.layout.last_finished(peer), round)?);
        }
        self.finished = slowest;
        Ok(())
    }

    /// Prefetches the headers of all peers at once, so that many ranks cost little more than one.
    #[inline]
    pub fn prefetch_headers(&self) {
        if !self.is_pair() {
            for peer in self.peers() {
                prefetch(self.payload(peer, 0), 0..1, Intent::Read);
            }
        }
    }

    /// Waits until a peer has published in this round.
    #[inline(always)]
    pub fn wait_for(&mut self, endpoint: &Endpoint, peer: usize) -> Result<()> {
        let header = self.layout.header(self.slot(peer));
        let round = self.wait(endpoint, peer, &header.round, self.round)?;
        pause_point();
        let call = header.call.load(Relaxed);
        if round != self.round || call != self.call {
            self.check_header(peer, round, call)?;
        }
        if self.is_pair() {
            self.note_all_published();
        }
        Ok(())
    }

    #[inline(always)]
    pub fn wait_for_all(&mut self, endpoint: &Endpoint) -> Result<()> {
        for peer in self.peers() {
            self.wait_for(endpoint, peer)?;
        }
        self.note_all_published();
        Ok(())
    }

    /// Notes that all peers have published in this round, and so have finished the one before.
    #[inline]
    pub fn note_all_published(&mut self) {
        self.finished = self.round - 1;
    }

    /// Returns a peer's counter once it has reached `round`.
    #[inline(always)]
    fn wait(
        &self,
        endpoint: &Endpoint,
        peer: usize,
        counter: &AtomicU64,
        round: u64,
    ) -> Result<u64> {
        for _ in 0..if self.oversubscribed { 1 } else { SPINS } {
            let value = counter.load(Acquire);
            if value >= round {
                return Ok(value);
            }
            std::hint::spin_loop();
        }
        self.wait_with_progress(endpoint, peer, counter, round)
    }

    #[inline(never)]
    fn wait_with_progress(
        &self,
        endpoint: &Endpoint,
        peer: usize,
        counter: &AtomicU64,
        round: u64,
    ) -> Result<u64> {
        let reached = || Some(counter.load(Acquire)).filter(|&value| value >= round);
        let sleepers = Some(self.layout.sleepers()).filter(|_| !self.oversubscribed);
        sleepers.map(|sleepers| sleepers.fetch_add(1, SeqCst));
        let result = endpoint.wait_until(|worker| {
            worker.name_wait(|| self.operation.name());
            // The peer is checked before its counter, since it may publish and then finish.
            let gone = worker.check_in(self.history.context, self.job_ranks[peer]).err();
            let failed = || gone.map(Error::from).or_else(|| self.stalled(worker, peer));
            reached().map(Ok).or_else(|| failed().map(Err))
        });
        sleepers.map(|sleepers| sleepers.fetch_sub(1, Relaxed));
        result
    }

    /// Ends the round, which lets the peers reuse the slots that this rank has read.
    #[inline(always)]
    pub fn finish(&mut self, endpoint: &Endpoint) {
        pause_point();
        self.layout.last_finished(self.rank).store(self.round, Release);
        pause_point();
        self.round += 1;
        self.wake_peers(endpoint);
        if self.round.is_multiple_of(ROUNDS_PER_PROGRESS) {
            endpoint.with(Worker::progress);
        }
    }

    #[inline(always)]
    fn wake_peers(&self, endpoint: &Endpoint) {
        if self.oversubscribed || self.layout.sleepers().load(Relaxed) > 0 {
            self.wake_each_peer(endpoint);
        }
    }

    #[inline(never)]
    fn wake_each_peer(&self, endpoint: &Endpoint) {
        endpoint.with(|worker| self.peers().for_each(|peer| worker.wake(self.job_ranks[peer])));
    }

    /// If the wait has stalled, reports it to the peer and looks for a disagreement behind it.
    fn stalled(&self, worker: &mut Worker, peer: usize) -> Option<Error> {
        if !worker.is_stalled() {
            return None;
        }
        let (context, tag) = (self.history.context, self.history.sequence() as i32);
        let signature = (self.call >> 32) as u32;
        worker.report_blocked(Envelope { context, rank: self.job_ranks[peer], tag, signature });
        self.history.find_disagreement(worker, None)
    }

    /// Examines a header that differs from this rank's. The calls may still be compatible.
    #[cold]
    fn check_header(&self, peer: usize, round: u64, call: u64) -> Result<()> {
        let [mine, theirs] = [self.call, call].map(|call| Digest((call >> 32) as u32));
        let surplus = call.wrapping_sub(self.call) as i32;
        if round == self.round && surplus == 0 && mine.matches(theirs) {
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

    /// Aborts the connections to all peers. Returns the error, or the disagreement behind it.
    #[cold]
    pub fn abort(&self, endpoint: &Endpoint, error: Error) -> Error {
        let peers = self.peers().map(|peer| self.job_ranks[peer]);
        endpoint.with(|worker| self.history.abort(worker, peers, error))
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        *lock(&self.history.found) = self.log.close(&self.history);
    }
}
