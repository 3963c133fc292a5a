//! Starting, probing for and cancelling a receive.

use super::requests::{Entry, Stage};
use super::unexpected::{Payload, UnexpectedMessage};
use super::{Request, Worker};
use crate::base::{Error, Pattern, Result, Status};
use crate::memory::{AbortOnUnwind, BufferRef};
use crate::protocol::matching::Key;

/// A message that a probe has matched, and that no other receive can take.
#[derive(Debug)]
#[must_use]
pub struct Message {
    pub(super) id: u32,
    status: Status,
}

impl Message {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn receive(&mut self, buffer: BufferRef, from: Pattern) -> Result<Request> {
        if !self.can_post_at_once(from)
            && let Some(message) = self.find_unexpected(from.context, from.rank, from.tag, true)?
        {
            return Ok(self.receive_unexpected(buffer, message));
        }
        let pattern = Key::new(from.context, from.rank, from.tag);
        let receive = self.core.requests.insert(
            Stage::Posted,
            from.context,
            from.rank,
            from.tag,
            Some(buffer),
        );
        self.core.posted.push(pattern, receive);
        Ok(Request(receive))
    }

    /// Whether `find_unexpected` would have nothing to find, to do or to refuse.
    #[inline(always)]
    fn can_post_at_once(&self, from: Pattern) -> bool {
        self.core.unexpected.queue.is_empty()
            && self.closed.is_none()
            && from.tag.is_none_or(|tag| tag >= 0)
            && from.rank.map_or(self.casualty.is_none(), |rank| self.peers.is_hot(rank))
    }

    /// Finds a message that has come, or else makes sure that one can. The pattern comes in parts,
    /// which stay in registers.
    #[inline(never)]
    fn find_unexpected(
        &mut self,
        context: u64,
        rank: Option<usize>,
        tag: Option<i32>,
        remove: bool,
    ) -> Result<Option<u32>> {
        self.validate(rank, tag)?;
        if let Some(rank) = rank {
            self.open(rank);
            self.peers.warm(rank);
        }
        let found = self.core.unexpected.queue.find(Key::new(context, rank, tag), remove);
        if found.is_none()
            && let Some(casualty) = &self.casualty
            && let Some(error) =
                self.closed.as_ref().or(rank.map_or(Some(casualty), |rank| self.peers.death(rank)))
        {
            return Err(error.clone());
        }
        Ok(found)
    }

    #[inline(never)]
    pub(super) fn receive_unexpected(&mut self, buffer: BufferRef, message: u32) -> Request {
        let lending = AbortOnUnwind;
        let receive = self.core.requests.insert(Stage::Receiving, 0, None, None, Some(buffer));
        self.match_unexpected(receive, message);
        lending.disarm();
        Request(receive)
    }

    /// Gives a receive a message that has left the unexpected queue.
    #[inline(always)]
    pub(super) fn match_unexpected(&mut self, receive: u32, message: u32) {
        let core = &mut self.core;
        let UnexpectedMessage { context, status, payload, arrival } =
            core.unexpected.remove(message);
        core.matched(receive, status);
        let entry = &mut core.requests[receive];
        (entry.context, entry.arrival) = (context, arrival);
        match (payload, self.peers.warm(status.source)) {
            (Payload::Bytes(bytes), channel)
                if bytes.len() == status.bytes || channel.is_some() =>
            {
                entry.buffer.get().unpack(0, &bytes);
                core.requests.advance(receive, bytes.len());
                if let Some(channel) = channel.filter(|_| bytes.len() < status.bytes) {
                    channel.arriving.redirect(receive);
                }
                core.unexpected.recycle(bytes);
            }
            // After our goodbye, the sender has taken its buffer back.
            (Payload::Rendezvous(announcement), Some(channel)) if self.closed.is_none() => {
                channel.accept(core, receive, *announcement);
                self.wake_own_threads();
            }
            (Payload::Own { send, .. }, _) if self.closed.is_none() => {
                self.copy_to_self(send, receive)
            }
            (Payload::Requeued(abandoned), _) => core.requests.forward(abandoned, receive),
            _ => {
                let error = self
                    .check_in(context, status.source)
                    .expect_err("the rest of the message is lost");
                self.core.fail(receive, error);
            }
        }
    }

    fn probe_unexpected(&mut self, from: Pattern, remove: bool) -> Result<Option<u32>> {
        match self.find_unexpected(from.context, from.rank, from.tag, remove)? {
            None if self.deserted => Err(self.desertion()),
            None => {
                self.waits.note_probe(from);
                self.core.requests.tasks.await_message(from.context);
                Ok(None)
            }
            found => Ok(found),
        }
    }

    /// The oldest message that has come and that `from` takes.
    pub fn probe(&mut self, from: Pattern) -> Result<Option<Status>> {
        Ok(self.probe_unexpected(from, false)?.map(|id| self.core.unexpected.status(id)))
    }

    /// Like [`Worker::probe`], but sets the message aside.
    pub fn claim(&mut self, from: Pattern) -> Result<Option<Message>> {
        Ok(self
            .probe_unexpected(from, true)?
            .map(|id| Message { id, status: self.core.unexpected.status(id) }))
    }

    /// Like [`Worker::claim`], from any rank, for one who serves them all and waits for none. So a
    /// death is no error, and a hang report does not mention it.
    pub fn claim_from_any(&mut self, context: u64, tag: i32) -> Option<Message> {
        if self.closed.is_some() {
            return None;
        }
        let Some(id) = self.core.unexpected.queue.find(Key::new(context, None, Some(tag)), true)
        else {
            self.core.requests.tasks.await_message(context);
            return None;
        };
        Some(Message { id, status: self.core.unexpected.status(id) })
    }

    #[inline]
    fn is_posted(&self, request: &Request) -> bool {
        !request.is_immediate() && self.core.requests[request.0].stage == Stage::Posted
    }

    /// Withdraws a receive that no message has matched, and returns whether it was one.
    pub fn cancel(&mut self, request: &Request) -> bool {
        let posted = self.is_posted(request);
        if posted {
            self.core.unpost(request.0);
            self.core.requests.complete(request.0, Stage::Cancelled);
            self.wake_own_threads();
        }
        posted
    }

    /// Whether this is a receive that can never be matched, because its source has finished. That
    /// is no error yet: correct programs cancel such receives.
    #[inline]
    pub fn is_unmatchable(&self, request: &Request) -> bool {
        let source = || self.core.requests[request.0].peer;
        self.is_posted(request)
            && source().map_or(self.deserted, |rank| self.peers.has_finished(rank))
    }

    /// [`Worker::is_done`] for a caller that cannot go on without the request: a forsaken one fails.
    #[inline]
    pub fn test(&mut self, request: &Request) -> bool {
        if self.is_unmatchable(request) {
            self.give_up(request.0);
        }
        let done = self.is_done(request);
        if !done {
            self.core.requests.wake_task_when_done(request.0);
        }
        done
    }

    #[cold]
    pub(super) fn give_up(&mut self, receive: u32) {
        let Entry { peer, context, .. } = self.core.requests[receive];
        let error = peer.map_or_else(|| self.desertion(), |rank| self.core.finished(rank, context));
        self.core.fail(receive, error);
    }

    fn desertion(&self) -> Error {
        let rank = (self.core.rank + 1) % self.peers.len();
        self.core.lost(
            rank,
            "it has finished, as have all the others, so no message can come",
            true,
        )
    }
}
