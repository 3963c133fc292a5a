//! The locks of one rank's part, as words in shared memory. The ranks of its machine take them
//! directly, and its service takes them for all other ranks. `device` explains the words by which
//! those ranks do without the service.

use crate::{LockKind, memory::Mapped};
use ringbell_collectives::Error;
use ringbell_transport::{self as transport, Worker};
use std::{
    mem::offset_of,
    sync::atomic::{
        AtomicU8, AtomicU64, AtomicUsize,
        Ordering::{Acquire, Relaxed, Release, SeqCst},
    },
    time::{Duration, Instant},
};

const LIVENESS_PERIOD: Duration = Duration::from_millis(100);

const ABSENT: u8 = 0;
const PRESENT: u8 = 1;
const WAITING: u8 = 2;

/// The modes of a part: the device may update its integers, that is being revoked, or it has been.
pub(crate) const OPEN: u64 = 0;
const CLOSING: u64 = 1;
const CLOSED: u64 = 2;

/// Keeps a value on cache lines of its own.
#[repr(C, align(128))]
struct Padded<T>(T);

/// A reader-writer ticket lock, which is granted in the order of the requests. The low half of a
/// count is of exclusive locks, and the high half of shared ones.
#[repr(C)]
struct Queue {
    requested: AtomicU64,
    released: AtomicU64,
    waiting: AtomicUsize,
    /// 0, or 1 + a rank that finished or died while it was queued. The queue is then stuck.
    blocked_by: AtomicUsize,
}

#[repr(C)]
pub(crate) struct Words {
    queue: Padded<Queue>,
    /// The update lock, for elements that have no atomic instruction: 0, or 1 + the holder's job
    /// rank.
    updater: Padded<AtomicUsize>,
    /// The number of the owner's threads that wait for a signal.
    listeners: Padded<AtomicUsize>,
    /// The [`weight`] of the locks that the device has taken. Only the device writes it.
    device_locks: Padded<AtomicU64>,
    /// The weight of the requests in `queue`, as one word that the device can read at once.
    queued_locks: Padded<AtomicU64>,
    mode: Padded<AtomicU64>,
}

/// Offsets from the start of the words.
impl Words {
    pub const DEVICE_LOCKS: usize = offset_of!(Words, device_locks);
    pub const QUEUED_LOCKS: usize = offset_of!(Words, queued_locks);
    pub const MODE: usize = offset_of!(Words, mode);
    pub const DEVICE_USERS: usize = size_of::<Words>();
}

/// The lock words of one part, in the block that the ranks of its machine map.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    pub words: Mapped<Words>,
    /// For each rank of the window: `ABSENT` from the lock's queue, `PRESENT` in it, or `WAITING`.
    pub presence: Mapped<[AtomicU8]>,
    /// For each rank of the window: not 0 once it may use the device.
    pub device_users: Mapped<[AtomicU8]>,
    /// Whether ranks of other machines can reach the words by the owner's device.
    pub has_device: bool,
    /// Whether even integers are updated under the update lock, which lets runs of them be vectorised.
    pub locks_every_update: bool,
}

/// A request that waits for the lock.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub rank: usize,
    kind: LockKind,
    ahead: u64,
}

pub(crate) fn weight(kind: LockKind) -> u64 {
    match kind {
        LockKind::Exclusive => 1,
        LockKind::Shared => 1 << 32,
    }
}

/// Whether a request conflicts with other locks of this total weight.
pub(crate) fn conflicts(kind: LockKind, others: u64) -> bool {
    match kind {
        LockKind::Exclusive => others != 0,
        LockKind::Shared => others as u32 != 0,
    }
}

impl Control {
    /// The length of the words, and of `device_users` and `presence` after them.
    pub fn bytes(ranks: usize) -> usize {
        (size_of::<Words>() + 2 * ranks).next_multiple_of(align_of::<Words>())
    }

    pub fn address(&self) -> usize {
        std::ptr::from_ref::<Words>(&self.words).expose_provenance()
    }

    fn queue(&self) -> &Queue {
        &self.words.queue.0
    }

    pub fn listeners(&self) -> &AtomicUsize {
        &self.words.listeners.0
    }

    /// Takes the lock, or else returns a ticket to [`claim`](Self::claim) it with.
    pub fn request(&self, rank: usize, kind: LockKind) -> Result<(), Ticket> {
        self.presence[rank].store(PRESENT, Relaxed);
        if self.has_device {
            self.words.queued_locks.0.fetch_add(weight(kind), SeqCst);
        }
        let ahead = self.queue().requested.fetch_add(weight(kind), SeqCst);
        let ticket = Ticket { rank, kind, ahead };
        if self.is_granted(ticket) {
            return Ok(());
        }
        self.presence[rank].store(WAITING, Relaxed);
        self.queue().waiting.fetch_add(1, SeqCst);
        Err(ticket)
    }

    fn is_granted(&self, ticket: Ticket) -> bool {
        self.is_next(ticket) && !conflicts(ticket.kind, self.device_locks())
    }

    fn device_locks(&self) -> u64 {
        if self.has_device { self.words.device_locks.0.load(SeqCst) } else { 0 }
    }

    /// Whether the ticket waits for nothing but locks that the device has taken.
    pub fn is_next(&self, ticket: Ticket) -> bool {
        let released = self.queue().released.load(SeqCst);
        match ticket.kind {
            LockKind::Exclusive => released == ticket.ahead,
            LockKind::Shared => released as u32 == ticket.ahead as u32,
        }
    }

    /// Takes the lock if the ticket is next. The error is the rank that the queue is stuck on.
    pub fn claim(&self, ticket: Ticket) -> Option<Result<(), usize>> {
        let outcome = if self.is_granted(ticket) {
            Ok(())
        } else {
            Err(self.queue().blocked_by.load(Relaxed).checked_sub(1)?)
        };
        self.presence[ticket.rank].store(PRESENT, Relaxed);
        self.queue().waiting.fetch_sub(1, Relaxed);
        Some(outcome)
    }

    /// Releases the lock, and returns the ranks that wait for it, for the caller to wake.
    pub fn release(&self, rank: usize, kind: LockKind) -> impl Iterator<Item = usize> {
        self.queue().released.fetch_add(weight(kind), SeqCst);
        if self.has_device {
            self.words.queued_locks.0.fetch_sub(weight(kind), SeqCst);
        }
        self.presence[rank].store(ABSENT, Release);
        let ranks = if self.queue().waiting.load(SeqCst) > 0 { self.presence.len() } else { 0 };
        (0..ranks).filter(|&rank| self.is_waiting(rank))
    }

    pub fn holders(&self) -> impl Iterator<Item = usize> {
        (0..self.presence.len()).filter(|&rank| match self.presence[rank].load(Relaxed) {
            ABSENT => self.may_hold_by_device(rank),
            presence => presence == PRESENT,
        })
    }

    /// The device only counts its locks, so any of its users may be a holder.
    pub fn may_hold_by_device(&self, rank: usize) -> bool {
        self.device_locks() != 0 && self.is_device_user(rank)
    }

    fn is_device_user(&self, rank: usize) -> bool {
        self.device_users[rank].load(SeqCst) != 0
    }

    /// Whether the device may still update the part's integers.
    pub fn admits_device(&self) -> bool {
        self.has_device && self.words.mode.0.load(Acquire) != CLOSED
    }

    /// Gives no more ranks permission for atomics, and returns all that may have it.
    pub fn begin_closing(&self) -> impl Iterator<Item = usize> {
        self.words.mode.0.store(CLOSING, SeqCst);
        (0..self.device_users.len()).filter(|&rank| self.is_device_user(rank))
    }

    pub fn finish_closing(&self) {
        self.words.mode.0.store(CLOSED, Release);
    }

    pub fn is_waiting(&self, rank: usize) -> bool {
        self.presence[rank].load(Relaxed) == WAITING
    }

    /// Marks the queue as stuck if this rank is in it or may hold the lock, and has finished or died.
    pub fn check_alive(&self, rank: usize, job_rank: usize, worker: &mut Worker) {
        let present =
            || self.presence[rank].load(Acquire) != ABSENT || self.may_hold_by_device(rank);
        // The rank may release the lock and finish between the first two tests.
        if present() && worker.check(job_rank).is_err() && present() {
            self.queue().blocked_by.store(rank + 1, Relaxed);
        }
    }

    /// Takes the update lock, or else returns its holder. A holder never waits for anything.
    pub fn try_lock_updates(&self, job_rank: usize) -> Result<UpdateGuard<'_>, usize> {
        let updater = &self.words.updater.0;
        match updater.load(Relaxed) {
            0 => updater.compare_exchange(0, job_rank + 1, Acquire, Relaxed),
            other => Err(other),
        }
        .map(|_| UpdateGuard(updater))
        .map_err(|other| other - 1)
    }

    /// Whether `updater` has finished or died with the update lock.
    pub fn is_abandoned_by(&self, updater: usize, worker: &mut Worker) -> bool {
        worker.check(updater).is_err() && self.words.updater.0.load(Acquire) == updater + 1
    }
}

pub(crate) struct UpdateGuard<'a>(&'a AtomicUsize);

impl Drop for UpdateGuard<'_> {
    fn drop(&mut self) {
        self.0.store(0, Release);
    }
}

/// The error for a lock that this job rank will never release.
pub(crate) fn abandoned_lock_error(rank: usize, worker: &mut Worker) -> Error {
    match worker.check(rank) {
        Err(closed @ transport::Error::Closed(_)) => closed,
        _ => worker.lost(rank, "it ended while it held or awaited a lock on a window"),
    }
    .into()
}

/// Says when a wait should next check that the ranks it waits for are alive. The check may connect
/// to each of them, so short waits skip it.
#[derive(Default)]
pub(crate) struct LivenessTimer(Option<Instant>);

impl LivenessTimer {
    pub fn is_due(&mut self) -> bool {
        let now = Instant::now();
        let due = now - *self.0.get_or_insert(now) >= LIVENESS_PERIOD;
        if due {
            self.0 = Some(now);
        }
        due
    }
}
