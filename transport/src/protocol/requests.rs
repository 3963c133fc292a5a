//! The sends and receives that are under way.
//!
//! Entries are filled in and read where they lie: see [`BufferRef`] for what moving one would cost.

use super::requeue::Abandoned;
use super::tasks::{TaskId, Tasks};
use crate::base::{Error, Mode, Result, Status};
use crate::memory::{BufferRef, InFlightBuffer};
use crate::progress::WakerSlot;
use crate::protocol::matching::Key;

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

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Stage {
    /// A receive that no message has matched.
    Posted,
    Receiving,
    Sending(Mode),
    Task,
    Cancelled,
    /// Also the stage of an unused entry.
    #[default]
    Done,
}

/// What is let go when a request is done.
enum OnComplete {
    /// Nobody will ask for the result. This must live as long as the buffer is lent.
    Owner(Box<dyn Send>),
    /// A future will.
    WakerSlot { _set: WakerSlot },
    /// A task will.
    Task(TaskId),
    /// The receive was given up, and this other one has matched its message since.
    Forward(u32, Box<Abandoned>),
}

#[derive(Default)]
pub(super) struct Entry {
    pub(super) buffer: InFlightBuffer,
    pub(super) stage: Stage,
    pub(super) context: u64,
    /// None for a task, and for a wildcard until it is matched.
    pub(super) peer: Option<usize>,
    pub(super) tag: Option<i32>,
    pub(super) signature: u32,
    /// Of a receive's message: see [`Requests::arrivals`].
    pub(super) arrival: u64,
    /// The length of the message.
    pub(super) bytes: usize,
    /// The part of it that is not yet accounted for.
    missing: usize,
    /// Of an announced send: the part that its receiver has neither asked for nor taken.
    unasked: Option<usize>,
    error: Option<Box<Error>>,
    heir: Option<OnComplete>,
}

impl Entry {
    #[inline]
    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Cancelled)
    }

    /// Whether a future waits for it.
    pub(super) fn has_alarm(&self) -> bool {
        matches!(self.heir, Some(OnComplete::WakerSlot { .. }))
    }

    #[inline]
    pub(super) fn pattern(&self) -> Key {
        Key::new(self.context, self.peer, self.tag)
    }

    /// Once it is done.
    #[inline(always)]
    pub(super) fn result(&self) -> Result<Status> {
        match &self.error {
            Some(error) => Err(Error::clone(error)),
            None if self.stage == Stage::Cancelled => {
                Ok(Status { cancelled: true, ..Status::default() })
            }
            None => Ok(self.status()),
        }
    }

    #[inline(always)]
    pub(super) fn status(&self) -> Status {
        Status::new(self.peer.unwrap_or(0), self.tag.unwrap_or(0), self.bytes)
            .signed(self.signature)
    }
}

pub(super) struct Requests {
    entries: Vec<Entry>,
    unused: Vec<u32>,
    /// How many entries are not done: in all, and by the rank that they name.
    pending: usize,
    pending_with: Vec<u32>,
    /// Their destructors are users' code, which must not run in the middle of ours.
    pub(super) released_owners: Vec<Box<dyn Send>>,
    /// A future has been polled, so an executor may be waiting for any turn to end.
    pub(super) hurried: bool,
    /// Counts the messages that have come, so that a requeued one finds its place again.
    pub(super) arrivals: u64,
    pub(super) tasks: Tasks,
}

impl Requests {
    pub(super) fn new(ranks: usize) -> Self {
        Self {
            entries: Vec::new(),
            unused: Vec::new(),
            pending: 0,
            pending_with: vec![0; ranks],
            released_owners: Vec::new(),
            hurried: false,
            arrivals: 0,
            tasks: Tasks::default(),
        }
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        stage: Stage,
        context: u64,
        peer: Option<usize>,
        tag: Option<i32>,
        buffer: Option<BufferRef>,
    ) -> u32 {
        self.pending += 1;
        if let Some(peer) = peer {
            self.pending_with[peer] += 1;
        }
        let id = self.unused.pop().unwrap_or_else(|| self.grow());
        let entry = &mut self[id];
        (entry.stage, entry.context, entry.peer, entry.tag) = (stage, context, peer, tag);
        if let Some(buffer) = buffer {
            entry.buffer.keep(buffer);
        }
        entry.bytes = buffer.map_or(0, |buffer| buffer.len());
        entry.missing = entry.bytes;
        id
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(Entry::default());
        (self.entries.len() - 1) as u32
    }

    #[inline]
    pub(super) fn any_pending(&self) -> bool {
        self.pending > 0
    }

    pub(super) fn involve(&self, peer: usize) -> bool {
        self.pending_with[peer] > 0
    }

    /// The entries that are not done and that `pick` chooses.
    pub(super) fn select(&self, pick: impl Fn(&Entry) -> bool) -> Vec<u32> {
        let chosen = (0..).zip(&self.entries).filter(|(_, entry)| !entry.is_done() && pick(entry));
        chosen.map(|(id, _)| id).collect()
    }

    /// From now on the receiver accounts for the bytes of this send.
    pub(super) fn announce(&mut self, send: u32) {
        self[send].unasked = Some(self[send].bytes);
    }

    /// The length and the unasked part of a send that `peer` names, if it has any say over that.
    pub(super) fn announced(&self, send: u32, peer: usize) -> Option<(usize, usize)> {
        let entry = self.entries.get(send as usize).filter(|entry| entry.peer == Some(peer))?;
        Some((entry.bytes, entry.unasked?))
    }

    /// The receiver has asked for bytes of an announced send, or taken them.
    pub(super) fn ask(&mut self, send: u32, bytes: usize) {
        let unasked = &mut self[send].unasked;
        *unasked = unasked.map(|unasked| unasked - bytes).filter(|&rest| rest > 0);
    }

    /// Gives a receive its message.
    #[inline(always)]
    pub(super) fn matched(&mut self, id: u32, message: Status) -> &Entry {
        let entry = &mut self.entries[id as usize];
        if entry.peer.replace(message.source).is_none() {
            self.pending_with[message.source] += 1;
        }
        (entry.stage, entry.tag, entry.signature) =
            (Stage::Receiving, Some(message.tag), message.signature);
        (entry.bytes, entry.missing, entry.arrival) = (message.bytes, message.bytes, self.arrivals);
        entry
    }

    /// Matches, fills and completes a receive in one step, if `body` is all of a message that fits.
    #[inline(always)]
    pub(super) fn deliver(&mut self, id: u32, message: Status, body: &[u8]) -> bool {
        let entry = &mut self.entries[id as usize];
        if body.len() != message.bytes || body.len() > entry.buffer.len() || entry.heir.is_some() {
            return false;
        }
        self.pending -= 1;
        match entry.peer {
            Some(peer) => self.pending_with[peer] -= 1,
            None => entry.peer = Some(message.source),
        }
        (entry.stage, entry.tag, entry.bytes) = (Stage::Done, Some(message.tag), body.len());
        (entry.signature, entry.arrival) = (message.signature, self.arrivals);
        entry.buffer.get().unpack(0, body);
        entry.buffer = InFlightBuffer::default();
        true
    }

    /// Accounts for bytes of the message, and completes the request with the last of them.
    #[inline(always)]
    pub(super) fn advance(&mut self, id: u32, bytes: usize) {
        let entry = &mut self[id];
        entry.missing -= bytes;
        match entry.missing {
            0 if entry.bytes <= entry.buffer.len() => self.complete(id, Stage::Done),
            0 => self.fail_as_truncated(id),
            _ => {}
        }
    }

    #[cold]
    fn fail_as_truncated(&mut self, id: u32) {
        let Entry { peer, tag, bytes, ref buffer, .. } = self[id];
        let (sender, tag, capacity) = (peer.unwrap_or(0), tag.unwrap_or(0), buffer.len());
        self.fail(id, Error::Truncated { sender, tag, bytes, capacity });
    }

    /// Completes a send whose message nobody will take.
    pub(super) fn drop_send(&mut self, id: u32) {
        self[id].unasked = None;
        self.complete(id, Stage::Done);
    }

    pub(super) fn fail(&mut self, id: u32, error: Error) {
        (self[id].error, self[id].unasked) = (Some(Box::new(error)), None);
        self.complete(id, Stage::Done);
    }

    #[inline(always)]
    pub(super) fn complete(&mut self, id: u32, stage: Stage) {
        let entry = &mut self.entries[id as usize];
        self.pending -= 1;
        if let Some(peer) = entry.peer {
            self.pending_with[peer] -= 1;
        }
        entry.stage = stage;
        entry.buffer = InFlightBuffer::default();
        if entry.heir.is_some() {
            self.release(id);
        }
    }

    #[inline(never)]
    fn release(&mut self, id: u32) {
        match self[id].heir.take() {
            Some(OnComplete::Owner(owner)) => {
                self.released_owners.push(owner);
                self.free(id);
            }
            Some(OnComplete::Task(task)) => self.tasks.wake(task),
            Some(OnComplete::Forward(receive, abandoned)) => abandoned.hand_over(self, receive),
            Some(OnComplete::WakerSlot { .. }) | None => {}
        }
    }

    /// The current task, if there is one, waits for this request, which is not done.
    #[inline]
    pub(super) fn wake_task_when_done(&mut self, id: u32) {
        if let Some(task) = self.tasks.current
            && let Some(OnComplete::Task(other)) = self[id].heir.replace(OnComplete::Task(task))
            && other != task
        {
            self.tasks.poll_again(other);
        }
    }

    /// Completes `receive` with the message of an abandoned one, as soon as that has it.
    pub(super) fn forward(&mut self, abandoned: Box<Abandoned>, receive: u32) {
        let first = abandoned.receive;
        self[first].heir = Some(OnComplete::Forward(receive, abandoned));
        if self[first].is_done() {
            self.release(first);
        }
    }

    /// Undoes [`Self::forward`], if `receive` still waits for an abandoned one.
    pub(super) fn stop_forwarding(&mut self, receive: u32) -> Option<Box<Abandoned>> {
        let feeds =
            |heir: &mut OnComplete| matches!(heir, OnComplete::Forward(to, _) if *to == receive);
        match self.entries.iter_mut().find_map(|entry| entry.heir.take_if(feeds)) {
            Some(OnComplete::Forward(_, abandoned)) => Some(abandoned),
            _ => None,
        }
    }

    pub(super) fn set_alarm(&mut self, id: u32, _set: WakerSlot) {
        self[id].heir = Some(OnComplete::WakerSlot { _set });
    }

    /// Sets off the alarms of the entries that `pick` chooses, although they are not done.
    pub(super) fn alert(&mut self, pick: impl Fn(&Entry) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| entry.has_alarm() && pick(entry)) {
            entry.heir = None;
        }
    }

    pub(super) fn detach(&mut self, id: u32, owner: Box<dyn Send>) {
        self[id].heir = Some(OnComplete::Owner(owner));
        if self[id].is_done() {
            self.release(id);
        }
    }

    #[inline(always)]
    pub(super) fn take(&mut self, id: u32) -> Result<Status> {
        assert!(self[id].is_done(), "a request was taken before it was done");
        self.unused.push(id);
        match self[id].error.take() {
            None => self[id].result(),
            Some(error) => Err(*error),
        }
    }

    /// Frees a request if it is done, and neither failed nor was cancelled.
    #[inline(always)]
    pub(super) fn take_success(&mut self, id: u32) -> Option<Status> {
        let entry = &self[id];
        if entry.stage != Stage::Done || entry.error.is_some() {
            return None;
        }
        let status = entry.status();
        self.unused.push(id);
        Some(status)
    }

    fn free(&mut self, id: u32) {
        let _ = self.take(id);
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
