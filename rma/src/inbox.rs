//! Inboxes: where an origin leaves the last batch of an epoch, for the target to apply in its own
//! fence or wait. That takes no message, no system call and no other thread.
//!
//! Only windows over the program's memory on one machine have them. There the origin has checked all
//! that can fail, and every rank can see whether a target has applied its inbox.
//!
//! A rank may leave a fence while a target still applies that fence's inbox. So fences use two inboxes
//! in turn, and any other access first waits until the target's previous one is empty.

use crate::{
    Member, Window,
    command::{self, Command},
    lock,
    memory::{load_bytes, store_bytes},
};
use ringbell_collectives::{Error, Result};
use std::sync::atomic::{
    AtomicU8, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};

const CAPACITY: usize = (32 << 10) - 3 * size_of::<AtomicUsize>();

/// The batches of one epoch, end to end.
#[repr(C, align(128))]
pub(crate) struct Inbox {
    /// The bytes that origins have reserved, those that they have written, and those applied.
    len: AtomicUsize,
    written: AtomicUsize,
    applied: AtomicUsize,
    bytes: [AtomicU8; CAPACITY],
}

/// Those of one rank, in its machine's block: two for fences, and [`EXPOSURE`].
pub(crate) type Inboxes = [Inbox; 3];

/// The index of the inbox for the epoch between a post and its wait.
pub(crate) const EXPOSURE: usize = 2;

impl Inbox {
    /// Appends a batch, and returns whether it fits.
    pub fn push(&self, batch: &[u8]) -> bool {
        // A guess, since a load would fetch the cache line once more.
        let mut start = 0;
        while let Some(room) = self.bytes.get(start..start + batch.len()) {
            match self.len.compare_exchange(start, start + batch.len(), Relaxed, Relaxed) {
                Ok(_) => {
                    store_bytes(batch, room);
                    self.written.fetch_add(batch.len(), Release);
                    return true;
                }
                Err(len) => start = len,
            }
        }
        false
    }
}

impl Window {
    /// The index of the inbox that the next fence applies.
    pub(crate) fn fence_inbox(&self) -> usize {
        self.fences.load(Relaxed) % 2
    }

    /// Whether the member has applied all that it was left before the last fence.
    pub(crate) fn has_applied_last_fence(&self, member: &Member) -> bool {
        member.inboxes.is_none_or(|inboxes| inboxes[1 - self.fence_inbox()].len.load(Acquire) == 0)
    }

    /// Applies and empties one of this rank's inboxes. All its origins have ended their epochs.
    pub(crate) fn apply_inbox(&self, index: usize) -> Result<()> {
        let Some(inbox) = self.own().inboxes.as_ref().map(|inboxes| &inboxes[index]) else {
            return Ok(());
        };
        if inbox.len.load(Relaxed) == 0 {
            return Ok(());
        }
        let mut copy = lock(&self.inbox_copy);
        let applied = self.apply_written(inbox, &mut copy);
        inbox.written.store(0, Relaxed);
        inbox.applied.store(0, Relaxed);
        inbox.len.store(0, Release);
        applied
    }

    /// Applies what origins have left so far, for a wait that cannot count on the end of the epoch.
    pub(crate) fn apply_inboxes_early(&self) -> Result<()> {
        let Some(inboxes) = &self.own().inboxes else { return Ok(()) };
        let mut copy = lock(&self.inbox_copy);
        let indices = [self.fence_inbox(), EXPOSURE];
        indices.iter().try_for_each(|&index| self.apply_written(&inboxes[index], &mut copy))
    }

    /// Applies the new batches, unless an origin is still writing one.
    fn apply_written(&self, inbox: &Inbox, copy: &mut Vec<u8>) -> Result<()> {
        let (start, end) = (inbox.applied.load(Relaxed), inbox.written.load(Acquire));
        if start == end || end != inbox.len.load(Relaxed) {
            return Ok(());
        }
        inbox.applied.store(end, Relaxed);
        // Commands are checked in a copy, which no other process can change.
        let copied = inbox.bytes.get(start..end).map(|batches| load_bytes(batches, copy));
        copied.and_then(|()| self.apply_batches(copy)).ok_or_else(|| {
            let remedy = "look for a stray write in the ranks of this machine";
            Error::Buffer(format!("the accesses to a window were damaged on their way: {remedy}"))
        })
    }

    /// Returns `None` at the first command that no origin would have written.
    fn apply_batches(&self, mut batches: &[u8]) -> Option<()> {
        let own = self.own();
        let updater = (own.control.as_ref()?, own.job_rank);
        while !batches.is_empty() {
            let (Command::Access(command), rest) = command::read(batches)? else { return None };
            let (effect, pieces) = (command.effect, command.pieces());
            self.common.exposed.write(effect, pieces, command.operand, updater).then_some(())?;
            batches = rest;
        }
        Some(())
    }
}
