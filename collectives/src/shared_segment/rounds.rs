//! How the ranks of a shared segment publish data in rounds, and wait for one another.

use super::{
    Driver, Members, Stop,
    call_log::CallLog,
    driver::Poll,
    layout::{DEPTH, Layout},
    reduce::{Intent, prefetch},
};
use crate::{Error, Result, digest::Digest, execute::Route, history::SEQUENCES, lock};
use ringbell_transport::{Envelope, Worker, pause_point};
use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{
    AtomicU64,
    Ordering::{Acquire, Relaxed, Release, SeqCst},
};

/// Polls of a peer's counter before the wait loop takes over: a few microseconds' worth.
const SPINS: usize = 128;
/// Polls of a resumed exchange before it asks for wake-ups, which cost all ranks time.
const QUIET_POLLS: u32 = 64;
/// A rank that never has to wait long must still make progress on its messages.
const ROUNDS_PER_PROGRESS: u64 = 16;

pub(super) struct Rounds {
    pub layout: Layout,
    pub log: Arc<CallLog>,
    members: Members,
    job_ranks: Vec<usize>,
    rank: usize,
    /// Ranks outnumber cores, so none spins and any may be asleep.
    oversubscribed: bool,
    round: u64,
    /// The current call, as a header shows it: its digest, and below that the hash of earlier calls
    /// plus the length of a block. By it a reader recognizes data of another call.
    call: u64,
    bytes: usize,
    tag: i32,
    /// The round in which this rank last published in each of its slots.
    published: [u64; DEPTH],
    /// All peers are known to have finished this round.
    finished: u64,
    /// How far this round has come, so that an exchange can resume in it.
    has_begun: bool,
    peers_read: usize,
    /// The polls in this round that found a peer not ready, and the job rank of the last such peer.
    failed_polls: Cell<u32>,
    pub awaited: Cell<usize>,
    /// This rank counts among the segment's sleepers, until the round ends.
    is_sleeper: Cell<bool>,
}

impl Rounds {
    pub fn new(layout: Layout, members: Members) -> Rounds {
        let (job_ranks, rank) = (Vec::from_iter(members.job_ranks()), members.own);
        let log = Arc::new(CallLog { layout: layout.clone(), rank, ranks: members.ranks.clone() });
        if !members.persistent {
            *lock(&members.history.log) = Arc::downgrade(&log);
        }
        Rounds {
            layout,
            log,
            awaited: Cell::new(job_ranks[0]),
            job_ranks,
            rank,
            oversubscribed: members.oversubscribed,
            members,
            round: 1,
            call: 0,
            bytes: 0,
            tag: 0,
            published: [0; DEPTH],
            finished: 0,
            has_begun: false,
            peers_read: 0,
            failed_polls: Cell::new(0),
            is_sleeper: Cell::new(false),
        }
    }

    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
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
        self.peers_after(0)
    }

    /// The [`Self::peers`] for which [`Self::note_read`] has yet to be called in this round.
    #[inline]
    pub fn unread_peers(&self) -> impl Iterator<Item = usize> + use<> {
        self.peers_after(self.peers_read)
    }

    #[inline]
    fn peers_after(&self, skipped: usize) -> impl Iterator<Item = usize> + use<> {
        let size = self.size();
        (self.rank + 1 + skipped..self.rank + size)
            .map(move |peer| if peer < size { peer } else { peer - size })
    }

    #[inline]
    pub fn note_read(&mut self) {
        self.peers_read += 1;
    }

    /// Whether this is asked for the first time in this round.
    #[inline]
    pub fn first_time(&mut self) -> bool {
        !std::mem::replace(&mut self.has_begun, true)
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

    /// Starts an exchange, whose blocks are `bytes` long.
    #[inline]
    pub fn begin_call(&mut self, route: Route, bytes: usize) {
        let record = route.record();
        let sum = (self.log.add_to_hash(record) ^ record.sequence()).wrapping_add(bytes as u32);
        self.bytes = bytes;
        self.call = u64::from(record.digest().0) << 32 | u64::from(sum);
        self.tag = route.tag;
    }

    /// Publishes `bytes`, at most `PAYLOAD_BYTES`, which `write` stores in the slot. It does nothing
    /// if this rank has published in this round.
    #[inline(always)]
    pub fn publish<D: Driver>(
        &mut self,
        driver: &mut D,
        bytes: usize,
        write: impl FnOnce(*mut u8),
    ) -> Poll {
        let slot = self.slot(self.rank) % DEPTH;
        let last = self.published[slot];
        if last > self.finished {
            if last == self.round {
                return Ok(());
            }
            self.wait_for_readers(driver, last)?;
        }
        self.published[slot] = self.round;
        write(self.payload(self.rank, bytes));
        let header = self.layout.header(self.slot(self.rank));
        header.call.store(self.call, Relaxed);
        pause_point();
        header.round.store(self.round, Release);
        pause_point();
        self.wake_peers(driver);
        Ok(())
    }

    fn wait_for_readers<D: Driver>(&mut self, driver: &mut D, round: u64) -> Poll {
        let mut slowest = u64::MAX;
        for peer in self.peers() {
            slowest =
                slowest.min(self.wait(driver, peer, self.layout.last_finished(peer), round)?);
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
    pub fn wait_for<D: Driver>(&mut self, driver: &mut D, peer: usize) -> Poll {
        let header = self.layout.header(self.slot(peer));
        let round = self.wait(driver, peer, &header.round, self.round)?;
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
    pub fn wait_for_all<D: Driver>(&mut self, driver: &mut D) -> Poll {
        for peer in self.peers() {
            self.wait_for(driver, peer)?;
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
    fn wait<D: Driver>(
        &self,
        driver: &mut D,
        peer: usize,
        counter: &AtomicU64,
        round: u64,
    ) -> Poll<u64> {
        for _ in 0..if D::BLOCKS && !self.oversubscribed { SPINS } else { 1 } {
            let value = counter.load(Acquire);
            if value >= round {
                return Ok(value);
            }
            if D::BLOCKS {
                std::hint::spin_loop();
            }
        }
        self.wait_with_progress(driver, peer, counter, round)
    }

    #[inline(never)]
    fn wait_with_progress<D: Driver>(
        &self,
        driver: &mut D,
        peer: usize,
        counter: &AtomicU64,
        round: u64,
    ) -> Poll<u64> {
        self.failed_polls.set(self.failed_polls.get().saturating_add(1));
        self.awaited.set(self.job_ranks[peer]);
        if !self.oversubscribed
            && (D::BLOCKS || self.failed_polls.get() > QUIET_POLLS)
            && !self.is_sleeper.replace(true)
        {
            self.layout.sleepers().fetch_add(1, SeqCst);
        }
        let gets_wake_ups = self.oversubscribed || self.is_sleeper.get();
        let reached = || Some(counter.load(Acquire)).filter(|&value| value >= round);
        let result = driver.wait(|worker| {
            worker.name_wait(|| self.digest().operation().name());
            // The peer is checked before its counter, since it may publish and then finish.
            let alive = worker.check_in(self.members.history.context, self.job_ranks[peer]);
            let gone = self.check_not_revoked(worker).and(alive).err();
            let failed = || gone.map(Error::from).or_else(|| self.stalled(worker, peer));
            let result = reached().map(Ok).or_else(|| failed().map(Err));
            // A wake-up starts a progress pass, but makes no task ready.
            if result.is_none() && (!gets_wake_ups || worker.current_task().is_some()) {
                worker.poll_again();
            }
            result
        });
        Ok(result.ok_or(Stop::Pending)??)
    }

    /// Ends the round, which lets the peers reuse the slots that this rank has read.
    #[inline(always)]
    pub fn finish<D: Driver>(&mut self, driver: &mut D) {
        pause_point();
        self.layout.last_finished(self.rank).store(self.round, Release);
        pause_point();
        self.round += 1;
        (self.has_begun, self.peers_read) = (false, 0);
        self.failed_polls.set(0);
        if self.is_sleeper.take() {
            self.layout.sleepers().fetch_sub(1, Relaxed);
        }
        self.wake_peers(driver);
        if self.round.is_multiple_of(ROUNDS_PER_PROGRESS) {
            driver.with_worker(|worker| _ = worker.current_task().is_none() && worker.progress());
        }
        if !D::BLOCKS {
            driver.with_worker(Worker::mark_progress);
        }
    }

    /// Between two rounds, keeps a long exchange from holding the endpoint's lock throughout.
    #[inline(always)]
    pub fn yield_at_times<D: Driver>(&self, driver: &mut D) -> Poll {
        // One part of the data may take two rounds.
        if D::BLOCKS || self.round % ROUNDS_PER_PROGRESS > 1 {
            return Ok(());
        }
        driver.with_worker(Worker::poll_again);
        Err(Stop::Pending)
    }

    #[inline(always)]
    fn wake_peers<D: Driver>(&self, driver: &mut D) {
        if self.oversubscribed || self.layout.sleepers().load(Relaxed) > 0 {
            self.wake_each_peer(driver);
        }
    }

    #[inline(never)]
    fn wake_each_peer<D: Driver>(&self, driver: &mut D) {
        driver.with_worker(|worker| self.peers().for_each(|it| worker.wake(self.job_ranks[it])));
    }

    fn check_not_revoked(&self, worker: &Worker) -> ringbell_transport::Result<()> {
        worker.check_not_revoked(self.members.history.context, self.tag)
    }

    /// Why the current call cannot complete, if that is known.
    pub fn failure(&self, worker: &Worker) -> Option<Error> {
        let revoked = self.check_not_revoked(worker).err();
        revoked.or_else(|| worker.failure_among(self.job_ranks.iter().copied())).map(Error::from)
    }

    fn digest(&self) -> Digest {
        Digest((self.call >> 32) as u32)
    }

    /// If the wait has stalled, reports it to the peer and looks for a disagreement behind it.
    fn stalled(&self, worker: &mut Worker, peer: usize) -> Option<Error> {
        if !worker.is_stalled() {
            return None;
        }
        let (history, rank) = (&self.members.history, self.job_ranks[peer]);
        let (context, tag, signature) = (history.context, self.tag, self.digest().0);
        worker.report_blocked(Envelope { context, rank, tag, signature });
        history.find_disagreement(worker, None)
    }

    #[inline]
    pub fn check_length(&self, peer: usize, sent: usize, due: usize) -> Result<()> {
        if sent == due {
            return Ok(());
        }
        Err(Error::wrong_length(self.members.ranks[peer], sent, self.members.history.rank, due))
    }

    /// Examines a header that differs from this rank's. The calls may still be compatible.
    #[cold]
    fn check_header(&self, peer: usize, round: u64, call: u64) -> Result<()> {
        let [mine, theirs] = [self.call, call].map(|call| Digest((call >> 32) as u32));
        let surplus = call.wrapping_sub(self.call) as i32;
        if round == self.round && surplus == 0 && mine.matches(theirs) {
            return Ok(());
        }
        let (history, peer) = (&self.members.history, self.members.ranks[peer]);
        let (sequence, due) = (self.tag as u32 % SEQUENCES, self.bytes);
        let logged = self.log.compare(history, |_, _| true);
        Err(match (logged, due.checked_add_signed(surplus as isize)) {
            (Some((at, _)), Some(sent))
                if at == sequence && sent != due && mine.is_like(theirs) =>
            {
                Error::wrong_length(peer, sent, history.rank, due)
            }
            (Some((_, error)), _) => error,
            _ if !mine.matches(theirs) => history.disagreement(sequence, Some(mine), peer, theirs),
            _ => Error::earlier_calls(history.rank, peer),
        })
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        let Members { history, persistent, .. } = &self.members;
        if !persistent {
            *lock(&history.found) = self.log.close(history);
        }
    }
}
