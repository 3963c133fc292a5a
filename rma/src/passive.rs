//! Epochs of which the target knows nothing: locks, and the flushes within them.

use crate::{
    LockKind, Member, Window,
    control::{Control, Ticket, Watch, gone_with_lock},
    epoch::{Epochs, Kind, wrong_epoch},
    line::{Line, Mark},
};
use ringbell_collectives::Result;
use std::sync::{
    MutexGuard,
    atomic::{Ordering::SeqCst, fence},
};

impl Window {
    /// Opens a rank until `unlock`. With no kind, the caller knows that no other lock conflicts.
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

    pub(crate) fn acquire(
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
                .or_else(|ticket| self.await_turn(member, control, ticket)),
            (Some(kind), None) => (self.delegate_lock(member, kind, true))
                .and_then(|()| self.settle(member, |line| line.issued)),
        };
        match acquired {
            Ok(()) => member.open(true),
            Err(_) => drop(self.epochs().locks.remove(&rank)),
        }
        acquired
    }

    fn await_turn(&self, target: &Member, control: &Control, ticket: Ticket) -> Result<()> {
        let mut watch = Watch::default();
        self.endpoint().wait_until(|worker| {
            if let Some(outcome) = control.claim(ticket) {
                return Some(outcome.map_err(|rank| gone_with_lock(rank, worker)));
            }
            worker.name_wait(|| "a window's lock");
            worker.name_awaited(control.holders().map(|rank| self.members[rank].job_rank));
            if watch.is_due() {
                // The target's service watches the ranks of other machines.
                if let Err(error) = worker.check(target.job_rank) {
                    return Some(Err(error.into()));
                }
                // Of those here, each that waits watches those up to the next that waits.
                let size = self.members.len();
                for rank in (1..size).map(|step| (ticket.rank + step) % size) {
                    if self.members[rank].control.is_some() {
                        control.check_on(rank, self.members[rank].job_rank, worker);
                        if control.is_waiting(rank) {
                            break;
                        }
                    }
                }
            }
            None
        })
    }

    /// Gives back a lock whose accesses are complete.
    fn relinquish(&self, member: &Member, kind: Option<LockKind>) -> Result<()> {
        match (kind, &member.control) {
            (None, _) => fence(SeqCst),
            (Some(kind), None) => self.delegate_lock(member, kind, false)?,
            (Some(kind), Some(control)) => {
                for waiter in control.release(self.communicator.rank(), kind) {
                    let waiter = &self.members[waiter];
                    let sleeper = if waiter.control.is_some() { waiter } else { member };
                    self.endpoint().lock().rouse(sleeper.job_rank);
                }
            }
        }
        Ok(())
    }

    /// Completes the accesses to a rank, and gives back its lock.
    pub fn unlock(&self, rank: usize) -> Result<()> {
        let member = self.member(rank)?;
        let kind = {
            let epochs = self.epochs();
            let held = epochs.kind == Kind::Single && member.gate.is_locked();
            let Some(&kind) = epochs.locks.get(&rank).filter(|_| held) else {
                let because = "it has no lock of its own; lock it first";
                return Err(wrong_epoch(&format!("unlock rank {rank}"), because));
            };
            member.gate.close();
            kind
        };
        let completed = self.settle(member, |line| line.issued);
        let released = self.relinquish(member, kind);
        self.epochs().locks.remove(&rank);
        completed.and(released).and(self.poll(Some(member)))
    }

    /// Takes a shared lock on every rank, unless the caller knows that no other lock conflicts.
    /// All take them in one order, or two of them and two waiting writers could deadlock.
    pub fn lock_all(&self, check: bool) -> Result<()> {
        {
            let mut epochs = self.epochs();
            epochs.check_no_access("lock all ranks")?;
            epochs.kind = Kind::LockAll(check.then_some(LockKind::Shared));
        }
        let ranks = if check { self.members.len() } else { 0 };
        let locked = (0..ranks).try_for_each(|rank| self.admit(rank).map(drop));
        locked.inspect_err(|_| drop(self.unlock_all()))
    }

    pub fn unlock_all(&self) -> Result<()> {
        let locks = {
            let mut epochs = self.epochs();
            if !matches!(epochs.kind, Kind::LockAll(_)) {
                return Err(wrong_epoch("unlock all ranks", "they are not locked; lock all first"));
            }
            epochs.kind = Kind::Single;
            std::mem::take(&mut epochs.locks)
        };
        locks.keys().for_each(|&rank| self.members[rank].gate.close());
        let mut outcome = self.settle_all(|line| line.issued);
        for (rank, kind) in locks {
            outcome = outcome.and(self.relinquish(&self.members[rank], kind));
        }
        outcome.and(self.poll(None))
    }

    /// Completes the accesses to a rank so far, at their target.
    #[inline]
    pub fn flush(&self, rank: usize) -> Result<()> {
        if self.try_flush(rank) { Ok(()) } else { self.flush_one(rank, |line| line.issued) }
    }

    /// Like `release`, under a lock.
    #[inline]
    pub fn flush_local(&self, rank: usize) -> Result<()> {
        if self.try_flush(rank) { Ok(()) } else { self.flush_one(rank, |line| line.lent) }
    }

    pub fn flush_all(&self) -> Result<()> {
        self.flush_each(|line| line.issued)
    }

    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_each(|line| line.lent)
    }

    fn flush_one(&self, rank: usize, mark: fn(&Line) -> Mark) -> Result<()> {
        let member = self.member(rank)?;
        if !member.gate.is_locked() && !matches!(self.epochs().kind, Kind::LockAll(_)) {
            let because = "it is not locked; flush between a lock and its unlock";
            return Err(wrong_epoch(&format!("flush rank {rank}"), because));
        }
        self.settle(member, mark)?;
        fence(SeqCst);
        self.poll(Some(member))
    }

    fn flush_each(&self, mark: fn(&Line) -> Mark) -> Result<()> {
        {
            let epochs = self.epochs();
            if epochs.locks.is_empty() && !matches!(epochs.kind, Kind::LockAll(_)) {
                let because = "no rank is locked; flush between a lock and its unlock";
                return Err(wrong_epoch("flush", because));
            }
        }
        self.settle_all(mark)?;
        fence(SeqCst);
        self.poll(None)
    }

    /// Orders this rank's own loads and stores with the accesses to its part.
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        self.poll(None)
    }

    /// Memory outlives its rank, so a program that spins on it would never learn of a death. Every so
    /// often this fails if the target is gone, or if any rank of the window is known to be dead.
    #[inline]
    pub(crate) fn poll(&self, target: Option<&Member>) -> Result<()> {
        if self.count_poll() { Ok(()) } else { self.look_for_deaths(target) }
    }

    #[cold]
    fn look_for_deaths(&self, target: Option<&Member>) -> Result<()> {
        self.look_around();
        let mut worker = self.endpoint().lock();
        target.map_or(Ok(()), |target| worker.check(target.job_rank))?;
        self.check_no_deaths(&worker)
    }
}
