//! The open epochs, and which targets they let this rank access.

use crate::{LockKind, Member, Window, lock, message::Receive};
use foldhash::HashMap;
use ringbell_collectives::{Error, Result};
use std::sync::{
    MutexGuard,
    atomic::{
        AtomicU8,
        Ordering::{Acquire, Release},
    },
};

const OPEN: u8 = 1;
/// Open, and mapped.
const DIRECT: u8 = 2;
/// Open under a lock.
const LOCKED: u8 = 4;

/// Whether one target may be accessed, so that an access need not lock the epochs. A fence, or an
/// unchecked lock on all ranks, opens it on first use, and so costs nothing for unused targets.
#[derive(Default)]
pub(crate) struct AccessState(AtomicU8);

impl AccessState {
    pub fn is_open(&self) -> bool {
        self.0.load(Acquire) & OPEN != 0
    }

    #[inline(always)]
    pub fn is_direct(&self) -> bool {
        self.0.load(Acquire) & DIRECT != 0
    }

    pub fn is_locked(&self) -> bool {
        self.0.load(Acquire) & LOCKED != 0
    }

    #[inline(always)]
    pub fn is_direct_and_locked(&self) -> bool {
        self.0.load(Acquire) == OPEN | DIRECT | LOCKED
    }

    pub fn close(&self) {
        self.0.store(0, Release);
    }
}

impl Member {
    pub(crate) fn open(&self, locked: bool) {
        let access = OPEN | (u8::from(self.mapped) * DIRECT) | (u8::from(locked) * LOCKED);
        self.access.0.store(access, Release);
    }
}

/// The kind of this rank's access epoch.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// None, or locks on single ranks.
    #[default]
    Single,
    Fence,
    Started,
    /// Has the kind of lock on each rank, or `None` if the caller knows that no lock conflicts.
    LockAll(Option<LockKind>),
    /// A thread is in `fence`, `complete` or `close`. A new epoch would mix with its batches.
    Ending,
}

/// No thread waits for another rank while it has these locked.
#[derive(Default)]
pub(crate) struct Epochs {
    pub kind: Kind,
    /// The ranks that a fence or a start has opened.
    pub opened: Vec<usize>,
    /// The locks that are held or, while the target is not open, being taken or released.
    pub locks: HashMap<usize, Option<LockKind>>,
    /// During an exposure epoch: the receives of the origins' notifications that they have
    /// completed.
    pub exposure: Option<Vec<Receive>>,
    /// A thread in `wait` has taken `exposure`, and has yet to empty the inbox.
    pub is_waiting: bool,
}

#[cold]
pub(crate) fn wrong_epoch(cannot: &str, because: &str) -> Error {
    Error::Epoch(format!("cannot {cannot}: {because}"))
}

impl Epochs {
    /// Fails after `start` or `lock_all`, or after a fence that accesses have followed.
    pub fn check_may_lock(&self, action: &str) -> Result<()> {
        let because = match self.kind {
            Kind::Started => "an epoch that was started is open; complete it first",
            Kind::LockAll(_) => "all ranks are locked; unlock all first",
            Kind::Ending => "another thread is ending an epoch; let its call return first",
            Kind::Fence if !self.opened.is_empty() => {
                "accesses were made after the last fence; fence again to complete them"
            }
            Kind::Fence | Kind::Single => return Ok(()),
        };
        Err(wrong_epoch(action, because))
    }

    pub fn check_no_access(&self, action: &str) -> Result<()> {
        self.check_may_lock(action)?;
        match self.locks.keys().next() {
            Some(rank) => {
                Err(wrong_epoch(action, &format!("rank {rank} is locked; unlock it first")))
            }
            None => Ok(()),
        }
    }

    pub fn check_not_posted(&self, action: &str) -> Result<()> {
        let because = match self.exposure {
            Some(_) => "this rank has posted; wait for its origins first",
            None if self.is_waiting => "another thread is in wait; let its call return first",
            None => return Ok(()),
        };
        Err(wrong_epoch(action, because))
    }

    /// Fails if any epoch but that of a fence is open.
    pub fn check_only_fence_open(&self, action: &str) -> Result<()> {
        if self.kind != Kind::Fence {
            self.check_no_access(action)?;
        }
        self.check_not_posted(action)
    }
}

impl Window {
    pub(crate) fn epochs(&self) -> MutexGuard<'_, Epochs> {
        lock(&self.epochs)
    }

    /// The member, if an epoch allows access to it.
    pub(crate) fn admit(&self, rank: usize) -> Result<&Member> {
        let member = self.member(rank)?;
        while !member.access.is_open() {
            let mut epochs = self.epochs();
            match epochs.kind {
                _ if member.access.is_open() => {}
                Kind::Fence => {
                    epochs.opened.push(rank);
                    member.open(false);
                }
                Kind::LockAll(None) => {
                    epochs.locks.insert(rank, None);
                    member.open(true);
                }
                Kind::LockAll(Some(_)) => {
                    // Another thread is still in `lock_all`.
                    drop(epochs);
                    drop(lock(&self.locking_all));
                }
                Kind::Single | Kind::Started | Kind::Ending => {
                    let because = "no epoch is open to it; first lock that rank, call fence, or \
                         name the rank in start";
                    return Err(wrong_epoch(&format!("access rank {rank}"), because));
                }
            }
        }
        Ok(member)
    }

    /// Ends the epoch of a fence or a start, once each access is complete at its target or lies in
    /// the target's inbox with this index. No epoch can open until the caller sets the next kind.
    pub(crate) fn end_active_epoch<'a>(
        &'a self,
        mut epochs: MutexGuard<'a, Epochs>,
        inbox: usize,
    ) -> Result<()> {
        epochs.kind = Kind::Ending;
        epochs.opened.retain(|&rank| {
            self.members[rank].access.close();
            !self.members[rank].mapped
        });
        let mut delivered = Ok(());
        while let Some(rank) = epochs.opened.pop() {
            drop(epochs);
            delivered = delivered.and(self.deliver_batch(&self.members[rank], inbox));
            epochs = self.epochs();
        }
        drop(epochs);
        delivered.and(self.await_all_completions(|target| target.issued))
    }
}
