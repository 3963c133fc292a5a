//! The words through which the ranks of a machine, and the service on behalf of all others, take
//! turns at one rank's part of a window.

use crate::LockKind;
use ringbell_collectives::Error;
use ringbell_transport::{self as transport, Worker};
use std::{
    sync::atomic::{
        AtomicU8, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    time::{Duration, Instant},
};

const WATCH_EVERY: Duration = Duration::from_millis(100);

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const WAITING: u8 = 2;

#[repr(C, align(128))]
struct Line<T>(T);

/// A ticket lock for readers and writers: all are served in the order in which they came. The low
/// half of a count is of exclusive locks, and the high half of shared ones.
#[repr(C)]
struct Queue {
    requested: AtomicU64,
    released: AtomicU64,
    waiting: AtomicUsize,
    /// One more than a rank that went while it was in the queue, which then never moves again.
    blocked_by: AtomicUsize,
}

#[repr(C)]
struct Words {
    queue: Line<Queue>,
    /// One more than the rank of the job that is updating elements which have no atomic operation.
    updater: Line<AtomicUsize>,
    /// The owner's threads that wait for a signal.
    listeners: Line<AtomicUsize>,
}

/// [`Words`], and then for each rank of the window whether it is in the queue.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    words: *const Words,
    ranks: usize,
}

// SAFETY: it points to atomics only.
unsafe impl Send for Control {}
// SAFETY: as above.
unsafe impl Sync for Control {}

/// A place in the queue for a lock.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub rank: usize,
    kind: LockKind,
    ahead: u64,
}

fn weight(kind: LockKind) -> u64 {
    match kind {
        LockKind::Exclusive => 1,
        LockKind::Shared => 1 << 32,
    }
}

impl Control {
    pub fn bytes(ranks: usize) -> usize {
        (size_of::<Words>() + ranks).next_multiple_of(align_of::<Words>())
    }

    /// # Safety
    /// So many [`bytes`](Self::bytes) are aligned, were zeroed, serve nothing else, and stay mapped
    /// while the result is used.
    pub unsafe fn new(start: *mut u8, ranks: usize) -> Control {
        Control { words: start.cast(), ranks }
    }

    fn words(&self) -> &Words {
        // SAFETY: the promise of `new`.
        unsafe { &*self.words }
    }

    fn queue(&self) -> &Queue {
        &self.words().queue.0
    }

    fn presence(&self) -> &[AtomicU8] {
        // SAFETY: the promise of `new`.
        unsafe { std::slice::from_raw_parts(self.words.add(1).cast(), self.ranks) }
    }

    pub fn listeners(&self) -> &AtomicUsize {
        &self.words().listeners.0
    }

    /// Takes the lock, or else a ticket to [`claim`](Self::claim) it with.
    pub fn request(&self, rank: usize, kind: LockKind) -> Result<(), Ticket> {
        self.presence()[rank].store(PRESENT, Relaxed);
        let ahead = self.queue().requested.fetch_add(weight(kind), SeqCst);
        let ticket = Ticket { rank, kind, ahead };
        if self.is_turn_of(ticket) {
            return Ok(());
        }
        self.presence()[rank].store(WAITING, Relaxed);
        self.queue().waiting.fetch_add(1, SeqCst);
        Err(ticket)
    }

    fn is_turn_of(&self, ticket: Ticket) -> bool {
        let released = self.queue().released.load(SeqCst);
        match ticket.kind {
            LockKind::Exclusive => released == ticket.ahead,
            LockKind::Shared => released as u32 == ticket.ahead as u32,
        }
    }

    /// None while the ticket has to wait. The error is the rank that blocks the queue for good.
    pub fn claim(&self, ticket: Ticket) -> Option<Result<(), usize>> {
        let outcome = if self.is_turn_of(ticket) {
            Ok(())
        } else {
            Err(self.queue().blocked_by.load(Relaxed).checked_sub(1)?)
        };
        self.presence()[ticket.rank].store(PRESENT, Relaxed);
        self.queue().waiting.fetch_sub(1, Relaxed);
        Some(outcome)
    }

    /// Returns the ranks that wait for the lock, which should be woken.
    pub fn release(&self, rank: usize, kind: LockKind) -> impl Iterator<Item = usize> {
        self.queue().released.fetch_add(weight(kind), SeqCst);
        self.presence()[rank].store(ABSENT, Release);
        let ranks = if self.queue().waiting.load(SeqCst) > 0 { self.ranks } else { 0 };
        (0..ranks).filter(|&rank| self.is_waiting(rank))
    }

    pub fn holders(&self) -> impl Iterator<Item = usize> {
        (0..self.ranks).filter(|&rank| self.presence()[rank].load(Relaxed) == PRESENT)
    }

    pub fn is_waiting(&self, rank: usize) -> bool {
        self.presence()[rank].load(Relaxed) == WAITING
    }

    /// Fails all who wait, now or later, if this rank is in the queue and gone.
    pub fn check_on(&self, rank: usize, job_rank: usize, worker: &mut Worker) {
        let present = || self.presence()[rank].load(Acquire) != ABSENT;
        // It may release the lock and finish between the first two.
        if present() && worker.check(job_rank).is_err() && present() {
            self.queue().blocked_by.store(job_rank + 1, Relaxed);
        }
    }

    /// The right to update elements that have no atomic operation, or else the rank that has it.
    /// Nobody waits for anything while it has that.
    pub fn try_update(&self, job_rank: usize) -> Result<Updating<'_>, usize> {
        let updater = &self.words().updater.0;
        match updater.load(Relaxed) {
            0 => updater.compare_exchange(0, job_rank + 1, Acquire, Relaxed),
            other => Err(other),
        }
        .map(|_| Updating(updater))
        .map_err(|other| other - 1)
    }

    /// Whether a rank that had the right to update will never give it back.
    pub fn has_lost(&self, updater: usize, worker: &mut Worker) -> bool {
        worker.check(updater).is_err() && self.words().updater.0.load(Acquire) == updater + 1
    }
}

pub(crate) struct Updating<'a>(&'a AtomicUsize);

impl Drop for Updating<'_> {
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

/// The error of a wait for a lock that this rank of the job took with it.
pub(crate) fn gone_with_lock(rank: usize, worker: &mut Worker) -> Error {
    match worker.check(rank) {
        Err(closed @ transport::Error::Closed(_)) => closed,
        _ => worker.lost(rank, "it went while it held or awaited a lock on a window"),
    }
    .into()
}

/// Says when a wait should next make sure that those it waits for are still there. That may open a
/// channel to each, so short waits never do.
#[derive(Default)]
pub(crate) struct Watch(Option<Instant>);

impl Watch {
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now - *self.0.get_or_insert(now) >= WATCH_EVERY;
        if due {
            self.0 = Some(now);
        }
        due
    }
}
