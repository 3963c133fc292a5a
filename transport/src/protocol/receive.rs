//! Starting, probing for and cancelling a receive.

use super::requests::{Entry, Stage};
use super::unexpected::{Payload, UnexpectedMessage};
use super::{Engine, Request};
use crate::base::{Error, Pattern, Result, Status};
use crate::memory::{AbortOnUnwind, BufferRef};
use crate::protocol::matching::Key;

/// A message that a probe has matched, and that no other receive can take.
#[derive(Debug)]
#[must_use]
pub struct Message {
    id: u32,
    status: Status,
}

impl Message {
    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }
}

impl Engine {
    #[inline(always)]
    pub(crate) fn receive(&mut self, buffer: BufferRef, from: Pattern) -> Result<Request> {
        let Pattern { context, rank, tag } = from;
        if !self.can_post_at_once(from)
            && let Some(message) = self.find_unexpected(context, rank, tag, true)?
        {
            return Ok(self.receive_unexpected(buffer, message));
        }
        if rank.is_none()
            && let Some(error) = self.wildcard_failure(context)
            && !self.failures.wildcards_stay_posted
        {
            return Err(error.clone());
        }
        let pattern = Key::new(context, rank, tag);
        let receive = self.core.requests.insert(Stage::Posted, context, rank, tag, Some(buffer));
        self.core.posted.push(pattern, receive);
        Ok(Request(receive))
    }

    /// Whether `find_unexpected` would have nothing to find, to do or to refuse.
    #[inline(always)]
    fn can_post_at_once(&self, from: Pattern) -> bool {
        self.core.unexpected.queue.is_empty()
            && self.closed.is_none()
            && from.tag.is_none_or(|tag| tag >= 0)
            && from.rank.is_none_or(|rank| self.peers.is_active(rank))
            && self.core.revoked.get(from.context, None).is_none()
    }

    /// Finds an unexpected message. If there is none, makes sure that one can come, by connecting to
    /// the source. The pattern comes in parts, which stay in registers.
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
            self.connect(rank);
            self.peers.activate(rank);
        }
        self.core.revoked.check(context, tag)?;
        let found = self.core.unexpected.queue.find(Key::new(context, rank, tag), remove);
        let lost = || rank.and_then(|rank| self.peers.death(rank));
        if found.is_none()
            && let Some(error) = self.closed.as_ref().or_else(lost)
        {
            return Err(error.clone());
        }
        Ok(found)
    }

    pub(crate) fn receive_claimed(&mut self, buffer: BufferRef, message: Message) -> Request {
        self.receive_unexpected(buffer, message.id)
    }

    #[inline(never)]
    pub(super) fn receive_unexpected(&mut self, buffer: BufferRef, message: u32) -> Request {
        let guard = AbortOnUnwind;
        let receive = self.core.requests.insert(Stage::Receiving, 0, None, None, Some(buffer));
        self.match_unexpected(receive, message);
        guard.disarm();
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
        match (payload, self.peers.activate(status.source)) {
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
            (Payload::Rendezvous(rts), Some(channel))
                if self.closed.is_none() && !channel.is_closing =>
            {
                channel.start_rendezvous(core, receive, *rts);
                self.wake_own_threads();
            }
            (Payload::Own { send, .. }, _) if self.closed.is_none() => {
                self.copy_to_self(send, receive)
            }
            (Payload::Requeued(abandoned), _) => core.requests.forward(abandoned, receive),
            _ => {
                let lost = self.check(context, status.source);
                self.core.fail(receive, lost.expect_err("the rest of the message is lost"));
            }
        }
    }

    /// Finds the oldest unexpected message that `from` matches. With `claim`, no other receive can
    /// match it afterwards.
    pub(crate) fn probe(&mut self, from: Pattern, claim: bool) -> Result<Option<Message>> {
        match self.find_unexpected(from.context, from.rank, from.tag, claim)? {
            None if let (None, Some(error)) = (from.rank, self.wildcard_failure(from.context)) => {
                Err(error.clone())
            }
            None if self.no_senders => Err(self.no_senders_error()),
            found => Ok(self.found(from.context, from.rank, found)),
        }
    }

    pub(crate) fn claim_from_any(&mut self, context: u64, tag: i32) -> Option<Message> {
        if self.closed.is_some() {
            return None;
        }
        let found = self.core.unexpected.queue.find(Key::new(context, None, Some(tag)), true);
        self.found(context, None, found)
    }

    fn found(&mut self, context: u64, source: Option<usize>, id: Option<u32>) -> Option<Message> {
        if id.is_none() {
            self.core.requests.ready.await_message(context, source);
        }
        id.map(|id| Message { id, status: self.core.unexpected.status(id) })
    }

    #[inline]
    fn is_posted(&self, request: &Request) -> bool {
        !request.is_immediate() && self.core.requests[request.0].stage == Stage::Posted
    }

    pub(crate) fn cancel(&mut self, request: &Request) -> bool {
        let posted = self.is_posted(request);
        if posted {
            self.core.unpost(request.0);
            self.core.requests.complete(request.0, Stage::Cancelled);
            self.wake_own_threads();
        }
        posted
    }

    #[inline]
    pub(crate) fn is_unmatchable(&self, request: &Request) -> bool {
        let source = || self.core.requests[request.0].peer;
        let is_hopeless = || self.no_senders || self.interruption(request).is_some();
        self.is_posted(request)
            && source().map_or_else(is_hopeless, |peer| self.peers.has_finished(peer))
    }

    /// For a wildcard receive that has stayed posted: the failure that is not acknowledged.
    #[inline]
    pub(crate) fn interruption(&self, request: &Request) -> Option<&Error> {
        let is_posted = self.failures.wildcards_stay_posted && self.is_posted(request);
        let entry = is_posted.then(|| &self.core.requests[request.0])?;
        entry.peer.is_none().then(|| self.wildcard_failure(entry.context))?
    }

    /// Whether the request is done, after failing it if it is unmatchable.
    #[inline]
    pub(crate) fn test(&mut self, request: &Request) -> bool {
        if self.is_unmatchable(request) {
            self.fail_unmatchable(request.0);
        }
        let done = self.core.requests.is_done(request);
        if !done {
            self.core.requests.wake_task_when_done(request.0);
        }
        done
    }

    #[cold]
    fn fail_unmatchable(&mut self, receive: u32) {
        let Entry { peer, context, .. } = self.core.requests[receive];
        let error = match (peer, self.wildcard_failure(context)) {
            (Some(peer), _) => self.core.finished(peer, context),
            (None, failure) => failure.cloned().unwrap_or_else(|| self.no_senders_error()),
        };
        self.core.fail(receive, error);
    }

    fn no_senders_error(&self) -> Error {
        let next = (self.core.own_id + 1) % self.core.book.members;
        if next == self.core.own_id {
            return Error::Connection(
                "all connected jobs have finished, so no message can come".into(),
            );
        }
        let cause = "it has finished, as have all the others, so no message can come";
        self.core.lost(next, cause, true)
    }
}
