//! The sends and receives that are under way.

use slab::Slab;

use crate::envelope::{Mode, Status};
use crate::error::{Error, Result};
use crate::matching::Key;
use crate::memory::Lent;

/// An operation that was started. It must go to `take` or `detach` in the end.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Request(pub(super) u32);

impl Request {
    /// A send that was complete at once.
    pub const DONE: Self = Self(u32::MAX);

    /// Whether this is [`Request::DONE`].
    #[inline]
    pub fn is_immediate(&self) -> bool {
        *self == Self::DONE
    }
}

pub(super) enum Stage {
    /// A receive that no message has matched.
    Posted(Key),
    Receiving,
    Sending {
        context: u32,
        mode: Mode,
    },
    Task,
    Done(Result<Status>),
}

pub(super) struct Entry {
    pub(super) buffer: Lent,
    pub(super) stage: Stage,
    /// None for a task, and for a wildcard until it is matched.
    pub(super) peer: Option<usize>,
    pub(super) tag: i32,
    /// The length of the message.
    pub(super) bytes: usize,
    /// The part of it that is not yet accounted for.
    missing: usize,
    /// Set once nobody will ask for the result: what must live as long as the buffer is lent.
    detached: Option<Box<dyn Send>>,
}

pub(super) struct Requests {
    entries: Slab<Entry>,
    /// By rank: how many unfinished entries name it.
    pending: Vec<u32>,
    /// Their destructors are users' code, which must not run in the middle of ours.
    pub(super) released_owners: Vec<Box<dyn Send>>,
}

impl Requests {
    pub(super) fn new(ranks: usize) -> Self {
        Self {
            entries: Slab::new(),
            pending: vec![0; ranks],
            released_owners: Vec::new(),
        }
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        buffer: Lent,
        stage: Stage,
        peer: Option<usize>,
        tag: i32,
    ) -> u32 {
        if let Some(peer) = peer {
            self.pending[peer] += 1;
        }
        let bytes = buffer.len();
        self.entries.insert(Entry {
            buffer,
            stage,
            peer,
            tag,
            bytes,
            missing: bytes,
            detached: None,
        }) as u32
    }

    pub(super) fn involve(&self, peer: usize) -> bool {
        self.pending[peer] > 0
    }

    /// The entries that are not done and that `pick` chooses.
    pub(super) fn select(&self, pick: impl Fn(&Entry) -> bool) -> Vec<u32> {
        let chosen = self
            .entries
            .iter()
            .filter(|(_, entry)| !matches!(entry.stage, Stage::Done(_)) && pick(entry));
        chosen.map(|(id, _)| id as u32).collect()
    }

    /// Gives a receive its message.
    #[inline]
    pub(super) fn matched(&mut self, id: u32, message: Status) -> &mut Entry {
        let entry = &mut self.entries[id as usize];
        if entry.peer.replace(message.source).is_none() {
            self.pending[message.source] += 1;
        }
        (entry.stage, entry.tag) = (Stage::Receiving, message.tag);
        (entry.bytes, entry.missing) = (message.bytes, message.bytes);
        entry
    }

    /// Accounts for bytes of the message, and completes the request with the last of them.
    #[inline(always)]
    pub(super) fn advance(&mut self, id: u32, bytes: usize) {
        let entry = &mut self.entries[id as usize];
        entry.missing -= bytes;
        if entry.missing == 0 {
            let (sender, capacity) = (entry.peer.unwrap_or_default(), entry.buffer.len());
            let Entry { tag, bytes, .. } = *entry;
            if bytes <= capacity {
                self.complete(id, Ok(Status::new(sender, tag, bytes)));
            } else {
                self.complete(
                    id,
                    Err(Error::Truncated {
                        sender,
                        tag,
                        bytes,
                        capacity,
                    }),
                );
            }
        }
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, id: u32, result: Result<Status>) {
        let entry = &mut self.entries[id as usize];
        if let Some(peer) = entry.peer {
            self.pending[peer] -= 1;
        }
        entry.stage = Stage::Done(result);
        if entry.detached.is_some() {
            self.release(id);
        }
    }

    #[cold]
    fn release(&mut self, id: u32) {
        self.released_owners
            .extend(self.entries.remove(id as usize).detached);
    }

    pub(super) fn detach(&mut self, id: u32, owner: Box<dyn Send>) {
        self[id].detached = Some(owner);
        if self.result(id).is_some() {
            self.release(id);
        }
    }

    #[inline]
    pub(super) fn result(&self, id: u32) -> Option<&Result<Status>> {
        match &self[id].stage {
            Stage::Done(result) => Some(result),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn take(&mut self, id: u32) -> Result<Status> {
        assert!(
            self.result(id).is_some(),
            "a request was taken before it was done"
        );
        match self.entries.remove(id as usize).stage {
            Stage::Done(result) => result,
            _ => unreachable!(),
        }
    }

    pub(super) fn copy(&mut self, send: u32, receive: u32) {
        let (send, receive) = self
            .entries
            .get2_mut(send as usize, receive as usize)
            .expect("both are pending");
        receive.buffer.copy_from(&send.buffer);
    }
}

impl std::ops::Index<u32> for Requests {
    type Output = Entry;

    #[inline]
    fn index(&self, id: u32) -> &Entry {
        &self.entries[id as usize]
    }
}

impl std::ops::IndexMut<u32> for Requests {
    #[inline]
    fn index_mut(&mut self, id: u32) -> &mut Entry {
        &mut self.entries[id as usize]
    }
}
