//! Passive-target epochs: locks, and the flushes within them.

use crate::{
    LockKind, Member, Window,
    control::{Control, LivenessTimer, Ticket, abandoned_lock_error},
    epoch::{Epochs, Kind, wrong_epoch},
    lock,
    target_state::{Mark, TargetState},
};
use ringbell_collectives::Result;
use std::sync::{
    MutexGuard,
    atomic::{
        Ordering::{Relaxed, SeqCst},
        fence,
    },
};

impl Window {
    /// Locks a target until `unlock`. With no kind, the caller knows that no other lock conflicts.
    pub fn lock(&self, rank: usize, kind: Option<LockKind>) -> Result<()> {
        self.member(rank)?;
        let mut epochs = self.epochs();
        epochs.check_may_lock("lock")?;
        if epochs.locks.contains_key(&rank) {
            return Err(wrong_epoch(&format!("lock rank {rank}"), "it is locked; unlock it first"));
        }
        epochs.kind = Kind::Single;
        self.acquire(epochs, rank, kind)
    }

    fn acquire(
        &self,
        mut epochs: MutexGuard<Epochs>,
        rank: usize,
        kind: Option<LockKind>,
    ) -> Result<()> {
        epochs.locks.insert(rank, kind);
        drop(epochs);
        let member = &self.members[rank];
        let acquired = match (kind, &member.control) {
            (None, _) => Ok(()),
            (Some(kind), Some(control)) => control
                .request(self.communicator.rank(), kind)
                .or_else(|ticket| self.await_grant(member, control, ticket)),
            (Some(kind), None) => self.acquire_remote(member, kind),
        };
        match acquired {
            Ok(()) => member.open(true),
            Err(_) => drop(self.epochs().locks.remove(&rank)),
        }
        acquired
    }

    fn acquire_remote(&self, member: &Member, kind: LockKind) -> Result<()> {
        if self.lock_by_device(member, kind)? {
            return Ok(());
        }
        self.delegate_lock(member, kind, true)?;
        self.await_completion(member, |target| target.issued)
    }

    fn await_grant(&self, target: &Member, control: &Control, ticket: Ticket) -> Result<()> {
        let mut timer = LivenessTimer::default();
        self.endpoint().wait_until(|worker| {
            if let Some(outcome) = control.claim(ticket) {
                return Some(
                    outcome
                        .map_err(|rank| abandoned_lock_error(self.members[rank].job_rank, worker)),
                );
            }
            if control.is_next(ticket) {
                // A release by the device wakes nobody.
                worker.poll_again();
            }
            worker.name_wait(|| "a window's lock");
            worker.name_awaited(control.holders().map(|rank| self.members[rank].job_rank));
            if timer.is_due() {
                // The target's service checks on the queued ranks of other machines.
                if let Err(error) = worker.check(target.job_rank) {
                    return Some(Err(error.into()));
                }
                let size = self.members.len();
                for rank in (0..size).filter(|&rank| control.may_hold_by_device(rank)) {
                    control.check_alive(rank, self.members[rank].job_rank, worker);
                }
                // The waiters on this machine share the checks: each takes the local ranks up to
                // the next waiter.
                for rank in (1..size).map(|step| (ticket.rank + step) % size) {
                    if self.members[rank].control.is_some() {
                        control.check_alive(rank, self.members[rank].job_rank, worker);
                        if control.is_waiting(rank) {
                            break;
                        }
                    }
                }
            }
            None
        })
    }

    /// Releases a lock whose accesses are complete.
    fn release_lock(&self, member: &Member, kind: Option<LockKind>) -> Result<()> {
        match (kind, &member.control) {
            (None, _) => fence(SeqCst),
            (Some(kind), None) if member.locked_by_device.swap(false, Relaxed) => {
                self.unlock_by_device(member, kind)?;
            }
            (Some(kind), None) => self.delegate_lock(member, kind, false)?,
            (Some(kind), Some(control)) => {
                for waiter in control.release(self.communicator.rank(), kind) {
                    let waiter = &self.members[waiter];
                    // For a waiter on another machine, the target's service holds the ticket.
                    let sleeper = if waiter.control.is_some() { waiter } else { member };
                    self.endpoint().with(|worker| worker.wake(sleeper.job_rank));
                }
            }
        }
        Ok(())
    }

    /// Completes the accesses to a rank, and releases its lock.
    pub fn unlock(&self, rank: usize) -> Result<()> {
        let member = self.member(rank)?;
        let kind = {
            let epochs = self.epochs();
            let held = epochs.kind == Kind::Single && member.access.is_locked();
            let Some(&kind) = epochs.locks.get(&rank).filter(|_| held) else {
                let because = "it has no lock of its own; lock it first";
                return Err(wrong_epoch(&format!("unlock rank {rank}"), because));
            };
            member.access.close();
            kind
        };
        let completed = self.await_completion(member, |target| target.issued);
        let released = self.release_lock(member, kind);
        self.epochs().locks.remove(&rank);
        completed.and(released).and(self.poll(Some(member)))
    }

    /// Takes a shared lock on every rank, or without `check`, on none: the caller then knows that
    /// no lock conflicts. All origins lock in rank order, or two of them and two writers could
    /// deadlock.
    pub fn lock_all(&self, check: bool) -> Result<()> {
        let kind = check.then_some(LockKind::Shared);
        let _locking = check.then(|| lock(&self.locking_all));
        {
            let mut epochs = self.epochs();
            epochs.check_no_access("lock all ranks")?;
            epochs.kind = Kind::LockAll(kind);
        }
        let ranks = if check { self.members.len() } else { 0 };
        let locked = (0..ranks).try_for_each(|rank| self.acquire(self.epochs(), rank, kind));
        locked.inspect_err(|_| drop(self.unlock_all()))
    }

    /// Completes all accesses, and ends the epoch of `lock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        let locks = {
            let mut epochs = self.epochs();
            if !matches!(epochs.kind, Kind::LockAll(_)) {
                return Err(wrong_epoch("unlock all ranks", "they are not locked; lock all first"));
            }
            epochs.kind = Kind::Single;
            std::mem::take(&mut epochs.locks)
        };
        locks.keys().for_each(|&rank| self.members[rank].access.close());
        let mut outcome = self.await_all_completions(|target| target.issued);
        for (rank, kind) in locks {
            outcome = outcome.and(self.release_lock(&self.members[rank], kind));
        }
        outcome.and(self.poll(None))
    }

    /// Completes the accesses to a rank so far, at their target.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if self.try_flush(rank) { Ok(()) } else { self.flush_one(rank, |target| target.issued) }
    }

    /// Completes the accesses to a rank so far, at this rank: like `release`, under a lock.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        if self.try_flush(rank) {
            Ok(())
        } else {
            self.flush_one(rank, |target| target.with_buffers)
        }
    }

    /// Like `flush`, for every rank.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_each(|target| target.issued)
    }

    /// Like `flush_local`, for every rank.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_each(|target| target.with_buffers)
    }

    fn flush_one(&self, rank: usize, mark: fn(&TargetState) -> Mark) -> Result<()> {
        let member = self.member(rank)?;
        if !member.access.is_locked() && !matches!(self.epochs().kind, Kind::LockAll(_)) {
            let because = "it is not locked; flush between a lock and its unlock";
            return Err(wrong_epoch(&format!("flush rank {rank}"), because));
        }
        self.await_completion(member, mark)?;
        fence(SeqCst);
        self.poll(Some(member))
    }

    fn flush_each(&self, mark: fn(&TargetState) -> Mark) -> Result<()> {
        {
            let epochs = self.epochs();
            if epochs.locks.is_empty() && !matches!(epochs.kind, Kind::LockAll(_)) {
                let because = "no rank is locked; flush between a lock and its unlock";
                return Err(wrong_epoch("flush", because));
            }
        }
        self.await_all_completions(mark)?;
        fence(SeqCst);
        self.poll(None)
    }

    /// Orders this rank's own loads and stores with the accesses to its part.
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        self.poll(None)
    }

    /// Every 256th call makes progress, and fails if the target is gone or any rank of the window
    /// is known to be dead. Mapped memory outlives its rank, so a program that spins on it would
    /// otherwise never learn of a death.
    #[inline]
    pub(crate) fn poll(&self, target: Option<&Member>) -> Result<()> {
        if self.count_poll() { Ok(()) } else { self.check_liveness(target) }
    }

    #[cold]
    fn check_liveness(&self, target: Option<&Member>) -> Result<()> {
        self.make_progress();
        self.endpoint().with(|worker| {
            target.map_or(Ok(()), |target| worker.check(target.job_rank))?;
            self.check_no_deaths(worker)
        })
    }
}
