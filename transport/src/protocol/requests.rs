//! The table of requests: sends, receives and tasks that are under way.
//!
//! Entries are filled in and read in place: see [`BufferRef`] for what moving one would cost.

use std::panic::{AssertUnwindSafe, catch_unwind};

use super::matching::Key;
use super::requeue::Abandoned;
use super::{ReadyQueue, TaskId};
use crate::base::{Error, Mode, Result, Status};
use crate::memory::{BufferRef, InFlightBuffer};

/// An operation that was started. It must go to `take` or `detach` in the end.
#[derive(Debug, PartialEq, Eq)]
#[must_use]
pub struct Request(pub(super) u32);

impl Request {
    /// An operation that was complete at once, such as an eager send. It has no entry in the table.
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
    /// A read, a write or an atomic on a peer's region.
    Accessing,
    Task,
    Cancelled,
    /// Also the stage of an unused entry.
    #[default]
    Done,
}

/// What happens when a request is done.
enum OnComplete {
    /// The request is detached, and is freed. This owner of its buffer is then dropped.
    Owner(Box<dyn Send>),
    /// This is dropped, which wakes the future that awaits the request.
    Future { _wakes_on_drop: Box<dyn Send> },
    /// The task is woken.
    Task(TaskId),
    /// The receive was abandoned. Its message is copied to this other one, which has matched it since.
    Forward(u32, Box<Abandoned>),
}

#[derive(Default)]
pub(crate) struct Entry {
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
    /// How many of those bytes have not been transferred yet.
    missing: usize,
    /// Of a rendezvous send: the bytes that no CTS or ACK has covered yet.
    ungranted: Option<usize>,
    error: Option<Box<Error>>,
    on_complete: Option<OnComplete>,
}

impl Entry {
    #[inline]
    pub(super) fn is_done(&self) -> bool {
        matches!(self.stage, Stage::Done | Stage::Cancelled)
    }

    /// Whether a future waits for it.
    pub(super) fn has_future(&self) -> bool {
        matches!(self.on_complete, Some(OnComplete::Future { .. }))
    }

    #[inline]
    pub(super) fn pattern(&self) -> Key {
        Key::new(self.context, self.peer, self.tag)
    }

    /// The result of a request that is done.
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

#[derive(Default)]
pub(crate) struct Requests {
    entries: Vec<Entry>,
    unused: Vec<u32>,
    /// How many entries are not done: in all, and by the peer that they name.
    pending: usize,
    pending_with: Vec<u32>,
    /// Owners of buffers that are free. Their destructors are users' code, so they run between steps.
    pub(super) released_owners: Vec<Box<dyn Send>>,
    /// Counts the messages that have arrived, so that a requeued one regains its position.
    pub(super) arrivals: u64,
    pub(crate) ready: ReadyQueue,
}

impl Requests {
    pub(super) fn grow_to(&mut self, peers: usize) {
        self.pending_with.resize(peers, 0);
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

    pub(super) fn any_pending_with(&self, peer: usize) -> bool {
        self.pending_with[peer] > 0
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter()
    }

    /// The entries that are not done and that `pick` chooses.
    pub(super) fn select(&self, pick: impl Fn(&Entry) -> bool) -> Vec<u32> {
        let chosen = (0..).zip(&self.entries).filter(|(_, entry)| !entry.is_done() && pick(entry));
        chosen.map(|(id, _)| id).collect()
    }

    /// The RTS of this send has been pushed.
    pub(super) fn begin_rendezvous(&mut self, send: u32) {
        self[send].ungranted = Some(self[send].bytes);
    }

    /// The length and the ungranted bytes of a send, if it is in a rendezvous with `peer`.
    pub(super) fn rendezvous_send(&self, send: u32, peer: usize) -> Option<(usize, usize)> {
        let entry = self.entries.get(send as usize).filter(|entry| entry.peer == Some(peer))?;
        Some((entry.bytes, entry.ungranted?))
    }

    /// A CTS or an ACK has covered so many bytes of a rendezvous send. Returns whether they were the
    /// last.
    pub(super) fn grant(&mut self, send: u32, bytes: usize) -> bool {
        let ungranted = &mut self[send].ungranted;
        *ungranted = ungranted.map(|ungranted| ungranted - bytes).filter(|&rest| rest > 0);
        ungranted.is_none()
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
        if body.len() != message.bytes
            || body.len() > entry.buffer.len()
            || entry.on_complete.is_some()
        {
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

    /// Counts bytes of the message as transferred, and completes the request with the last of them.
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
        self[id].ungranted = None;
        self.complete(id, Stage::Done);
    }

    pub(super) fn fail(&mut self, id: u32, error: Error) {
        (self[id].error, self[id].ungranted) = (Some(Box::new(error)), None);
        self.complete(id, Stage::Done);
    }

    /// Leaves a request to run to its end, and then to fail.
    pub(super) fn fail_when_done(&mut self, id: u32, error: Error) {
        self[id].error = Some(Box::new(error));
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
        if entry.on_complete.is_some() {
            self.release(id);
        }
    }

    #[inline(never)]
    fn release(&mut self, id: u32) {
        match self[id].on_complete.take() {
            Some(OnComplete::Owner(owner)) => {
                self.released_owners.push(owner);
                let _ = self.take_id(id);
            }
            Some(OnComplete::Task(task)) => self.ready.wake(task),
            Some(OnComplete::Forward(receive, abandoned)) => abandoned.hand_over(self, receive),
            Some(OnComplete::Future { .. }) | None => {}
        }
    }

    /// The current task, if there is one, waits for this request, which is not done.
    #[inline]
    pub(super) fn wake_task_when_done(&mut self, id: u32) {
        if let Some(task) = self.ready.current
            && let Some(OnComplete::Task(other)) =
                self[id].on_complete.replace(OnComplete::Task(task))
            && other != task
        {
            self.ready.wake_in_next_pass(other);
        }
    }

    /// Completes `receive` with the message of an abandoned one, as soon as that has it.
    pub(super) fn forward(&mut self, abandoned: Box<Abandoned>, receive: u32) {
        let first = abandoned.receive;
        self[first].on_complete = Some(OnComplete::Forward(receive, abandoned));
        if self[first].is_done() {
            self.release(first);
        }
    }

    /// Undoes [`Self::forward`], if `receive` still waits for an abandoned one.
    pub(super) fn stop_forwarding(&mut self, receive: u32) -> Option<Box<Abandoned>> {
        let feeds = |on_complete: &mut OnComplete| matches!(on_complete, OnComplete::Forward(to, _) if *to == receive);
        match self.entries.iter_mut().find_map(|entry| entry.on_complete.take_if(feeds)) {
            Some(OnComplete::Forward(_, abandoned)) => Some(abandoned),
            _ => None,
        }
    }

    /// Wakes the futures of the entries that `pick` chooses, although those are not done.
    pub(crate) fn wake_futures(&mut self, pick: impl Fn(&Entry) -> bool) {
        for entry in self.entries.iter_mut().filter(|entry| entry.has_future() && pick(entry)) {
            entry.on_complete = None;
        }
    }

    #[inline(always)]
    pub(super) fn take_id(&mut self, id: u32) -> Result<Status> {
        assert!(self[id].is_done(), "a request was taken before it was done");
        self.unused.push(id);
        match self[id].error.take() {
            None => self[id].result(),
            Some(error) => Err(*error),
        }
    }
}

/// For higher layers. [`Worker`](crate::Worker) documents those that it exports.
impl Requests {
    #[inline]
    pub(crate) fn is_done(&self, request: &Request) -> bool {
        request.is_immediate() || self[request.0].is_done()
    }

    #[inline]
    pub(crate) fn peek(&self, request: &Request) -> Option<Result<Status>> {
        if request.is_immediate() {
            return Some(Ok(Status::default()));
        }
        self[request.0].is_done().then(|| self[request.0].result())
    }

    #[inline(always)]
    pub(crate) fn take(&mut self, request: Request) -> Result<Status> {
        if request.is_immediate() { Ok(Status::default()) } else { self.take_id(request.0) }
    }

    #[inline(always)]
    pub(crate) fn take_truncated(&mut self, request: Request) -> Result<Status> {
        let id = request.0;
        match self.take(request) {
            Err(Error::Truncated { .. }) => Ok(self[id].status()),
            result => result,
        }
    }

    #[inline(always)]
    pub(crate) fn take_success(&mut self, request: &mut Option<Request>) -> Option<Status> {
        let status = match *request.as_ref()? {
            Request::DONE => Status::default(),
            Request(id) if self[id].stage == Stage::Done && self[id].error.is_none() => {
                self.unused.push(id);
                self[id].status()
            }
            _ => return None,
        };
        *request = None;
        Some(status)
    }

    pub(crate) fn detach(&mut self, request: Request, owner: Box<dyn Send>) {
        if request.is_immediate() {
            return self.released_owners.push(owner);
        }
        self[request.0].on_complete = Some(OnComplete::Owner(owner));
        if self[request.0].is_done() {
            self.release(request.0);
        }
    }

    #[inline]
    pub(crate) fn drop_released_owners(&mut self) {
        while let Some(owner) = self.released_owners.pop() {
            // A panic must not unwind through a caller whose own buffer is still in flight.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(owner)));
        }
    }

    /// `_wakes_on_drop` is dropped when the request, which is not done, is done or may be unmatchable.
    pub(crate) fn set_future(&mut self, request: &Request, _wakes_on_drop: Box<dyn Send>) {
        self[request.0].on_complete = Some(OnComplete::Future { _wakes_on_drop });
    }

    pub(crate) fn has_future(&self) -> bool {
        self.entries.iter().any(Entry::has_future)
    }

    /// Returns the request of a new task twice: for the caller, and for [`Self::end_task`].
    pub(crate) fn begin_task(&mut self) -> [Request; 2] {
        [self.insert(Stage::Task, 0, None, None, None); 2].map(Request)
    }

    pub(crate) fn end_task(&mut self, request: Request, result: Result<()>) {
        match result {
            Ok(()) => self.complete(request.0, Stage::Done),
            Err(error) => self.fail(request.0, error),
        }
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
