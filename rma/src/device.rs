//! Locks and atomics that the target's device does, with no work for the target's processor.
//!
//! A device and a processor that update one word lose each other's updates. So only one of the two
//! writes each of a part's lock words, and only one at a time updates the part's integers.
//!
//! **Joining.** An origin first sets its byte among the part's `device_users`, and then reads the
//! part's `mode`. The byte tells the target whose permission to revoke, and whose death to check for.
//!
//! **Locks.** `device_locks` counts the locks that were taken by the device, and `queued_locks` those
//! in the part's ticket lock. As in Dekker's algorithm, each side adds to its own count and then reads
//! the other, so of two conflicting requests at least one sees the other. An origin that sees a
//! conflict in either count subtracts its share, and joins the ticket lock by a command. A ticket
//! that is next waits until `device_locks` shows no conflict. So nothing is retried, and no request
//! passes a ticket that it conflicts with.
//!
//! **Atomics.** An origin that has read an open `mode` may use the device until that is revoked.
//! Before a processor first updates an integer of the part, the target's service closes the mode for
//! good, and waits until each user's atomics are complete (`revocation`). Neither kind of update pays
//! for the other afterwards. Loads need no revocation, and neither do other element types: MPI makes
//! updates atomic only among those of one type.
//!
//! **Order.** An atomic waits for the origin's earlier commands, and its earlier atomics on that word.
//! An update by command waits for the earlier atomics.

use crate::{
    LockKind, Member, Window,
    access::Access,
    control::{self, conflicts, weight},
    lock,
    target_state::{Mark, TargetState},
};
use ringbell_collectives::Result;
use ringbell_transport::RemoteKey;
use std::sync::atomic::Ordering::Relaxed;

/// The lock words of a part on another machine, whose device does atomics on them.
#[derive(Clone, Copy)]
pub(crate) struct RemoteWords {
    pub address: usize,
    pub key: RemoteKey,
}

/// An access to [`RemoteWords`].
#[derive(Clone, Copy)]
pub(crate) enum WordAccess {
    /// Sets this rank's byte of `device_users`.
    Join,
    ReadMode,
    /// Adds to `device_locks`, and fetches its old value.
    AddLocks(u64),
    ReadQueuedLocks,
}

impl Window {
    fn with_target<T>(&self, member: &Member, visit: impl FnOnce(&mut TargetState) -> T) -> T {
        visit(lock(&self.common.client).target(member.job_rank))
    }

    /// Returns whether this rank can use the member's device. The first call joins its users.
    fn join(&self, member: &Member) -> Result<bool> {
        if member.words.is_none() {
            return Ok(false);
        }
        if let Some(joined) = self.with_target(member, |target| target.joined) {
            return Ok(joined);
        }
        let (own, peer) = (self.own().job_rank, member.job_rank);
        let has_atomics = self.endpoint().wait_until(|worker| match worker.is_connected(peer) {
            Ok(false) => None,
            open => Some(open.map(|_| worker.has_atomics(own) && worker.has_atomics(peer))),
        })?;
        let mut mode = None;
        if has_atomics && self.access_words(member, [WordAccess::Join])? != [None] {
            [mode] = self.access_words(member, [WordAccess::ReadMode])?;
        }
        self.with_target(member, |target| {
            target.revoked |= mode != Some(control::OPEN);
            Ok(*target.joined.insert(mode.is_some()))
        })
    }

    /// Takes a lock in one round trip. Returns false if it has to be asked for by a command.
    pub(crate) fn lock_by_device(&self, member: &Member, kind: LockKind) -> Result<bool> {
        if !self.join(member)? {
            return Ok(false);
        }
        // This rank's last lock may still be in the queue, and would count as a conflict.
        self.await_completion(member, |target| Mark { transfers: 0, ..target.issued })?;
        let request = [WordAccess::AddLocks(weight(kind)), WordAccess::ReadQueuedLocks];
        let counts = self.access_words(member, request)?;
        let granted = counts.iter().all(|count| count.is_some_and(|it| !conflicts(kind, it)));
        if granted {
            member.locked_by_device.store(true, Relaxed);
        } else if counts[0].is_some() {
            self.unlock_by_device(member, kind)?;
        }
        Ok(granted)
    }

    /// Does not wait: nothing that this rank does next depends on the release.
    pub(crate) fn unlock_by_device(&self, member: &Member, kind: LockKind) -> Result<()> {
        self.add_to_locks(member, weight(kind).wrapping_neg())
    }

    /// Starts an update as an atomic of the member's device. Returns false if it needs a command.
    pub(crate) fn update_by_device(&self, member: &Member, access: &Access) -> Result<bool> {
        let Some(atomic) = member.key.and_then(|key| access.as_atomic(key)) else {
            return Ok(false);
        };
        if !self.join(member)? || self.with_target(member, |target| target.revoked) {
            return Ok(false);
        }
        self.await_completion(member, |target| target.before_atomic(atomic.address()))?;
        self.with_room(member, |client, worker| {
            let target = client.activate(member.job_rank);
            if target.revoked {
                return Some(Ok(false));
            }
            let started = atomic.start(member, worker);
            Some(started.map(|started| target.add_atomic(started, atomic.address())))
        })
    }

    /// Sends an update as commands, after this rank's earlier atomics.
    pub(crate) fn update_by_command(&self, member: &Member, access: &Access) -> Result<()> {
        if member.words.is_some() {
            // The command is about to close the mode.
            self.with_target(member, |target| target.revoked |= access.effect().updates_words());
            self.await_completion(member, TargetState::atomics)?;
        }
        self.delegate(member, access)
    }

    /// Returns once no device updates a mapped part any more.
    pub(crate) fn exclude_device(&self, member: &Member) -> Result<()> {
        let control = member.control.expect("a mapped part is on this machine");
        if control.admits_device() {
            self.request_revocation(member)?;
        }
        if !control.locks_every_update {
            member.allow_plain_atomics();
        }
        Ok(())
    }
}
