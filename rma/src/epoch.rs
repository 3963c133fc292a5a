//! Which ranks this one may access now, and on what grounds.

use crate::{LockKind, Member, Window, enter};
use foldhash::HashMap;
use ringbell_collectives::{Error, Result};
use ringbell_transport::Request;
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

/// What the epochs mean for one target, so that an access need not consult them. A fence or a lock
/// on all ranks opens a gate on first use, and so costs what the ranks in use cost.
#[derive(Default)]
pub(crate) struct Gate(AtomicU8);

impl Gate {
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
        let gate = OPEN | (u8::from(self.mapped) * DIRECT) | (u8::from(locked) * LOCKED);
        self.gate.0.store(gate, Release);
    }
}

/// The kind of epoch in which this rank accesses others.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// None, or locks on single ranks.
    #[default]
    Single,
    Fence,
    Started,
    /// What each rank is locked with, if anything.
    LockAll(Option<LockKind>),
}

/// Nobody waits for another rank while it has these.
#[derive(Default)]
pub(crate) struct Epochs {
    pub kind: Kind,
    /// The ranks that a fence or a start has opened.
    pub opened: Vec<usize>,
    /// The locks that are held or, while the gate is closed, being taken or released.
    pub locks: HashMap<usize, Option<LockKind>>,
    /// While this rank has posted: the receives that say that its origins have completed.
    pub exposure: Option<Vec<Request>>,
}

#[cold]
pub(crate) fn wrong_epoch(cannot: &str, because: &str) -> Error {
    Error::Epoch(format!("cannot {cannot}: {because}"))
}

impl Epochs {
    /// Fails under a start or a lock on all. A fence after which nothing was accessed opened no epoch.
    pub fn check_may_lock(&self, action: &str) -> Result<()> {
        let because = match self.kind {
            Kind::Started => "an epoch that was started is open; complete it first",
            Kind::LockAll(_) => "all ranks are locked; unlock all first",
            Kind::Fence if !self.opened.is_empty() => "accesses follow the last fence; fence again",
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
        match self.exposure {
            Some(_) => Err(wrong_epoch(action, "this rank has posted; wait for its origins first")),
            None => Ok(()),
        }
    }

    /// Fails if any epoch but that of a fence is open.
    pub fn check_at_rest(&self, action: &str) -> Result<()> {
        if self.kind != Kind::Fence {
            self.check_no_access(action)?;
        }
        self.check_not_posted(action)
    }
}

impl Window {
    pub(crate) fn epochs(&self) -> MutexGuard<'_, Epochs> {
        enter(&self.epochs)
    }

    /// The member, if an epoch allows access to it.
    pub(crate) fn admit(&self, rank: usize) -> Result<&Member> {
        let member = self.member(rank)?;
        while !member.gate.is_open() {
            let mut epochs = self.epochs();
            match epochs.kind {
                _ if member.gate.is_open() => {}
                Kind::Fence => {
                    epochs.opened.push(rank);
                    member.open(false);
                }
                Kind::LockAll(_) if epochs.locks.contains_key(&rank) => {
                    drop(epochs);
                    // Another thread is taking the lock.
                    std::thread::sleep(std::time::Duration::from_micros(50));
                }
                Kind::LockAll(kind) => self.acquire(epochs, rank, kind)?,
                Kind::Single | Kind::Started => {
                    let because = "no epoch is open to it; lock it, fence, or start with it first";
                    return Err(wrong_epoch(&format!("access rank {rank}"), because));
                }
            }
        }
        Ok(member)
    }

    /// Ends the epoch of a fence or a start, once its accesses are complete at their targets.
    pub(crate) fn end_active_epoch(&self) -> Result<()> {
        let mut epochs = self.epochs();
        epochs.kind = Kind::Single;
        epochs.opened.drain(..).for_each(|rank| self.members[rank].gate.close());
        drop(epochs);
        self.settle_all(|line| line.issued)
    }
}
