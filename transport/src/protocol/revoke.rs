//! Revoked contexts: their pending and later operations fail, and their messages are discarded.
//!
//! No connection closes. A transfer that has been matched runs to its end. The receiver of an RTS
//! that has not been matched acknowledges it without reading, and only that frees the send's buffer.

use std::ops::RangeInclusive;

use foldhash::HashMap;

use super::channel::Queued;
use super::failure::Announcement;
use super::matching::Key;
use super::peers::Peer;
use super::requests::{Entry, Stage};
use super::{Core, Engine};
use crate::base::{COLLECTIVE_CONTEXT, Error, Result, Revocation};
use crate::memory::InFlightBuffer;

/// With this, a revocation fits a control message.
const LONGEST_CAUSE: usize = 2000;

#[derive(Default)]
pub(super) struct Revoked {
    by_context: HashMap<u64, Vec<(RangeInclusive<i32>, Error)>>,
    /// The tags of late messages, by context. No send or receive looks here, only an unexpected message.
    late: HashMap<u64, RangeInclusive<i32>>,
    /// Some ranks may never have received messages that a correct program sent them.
    pub(super) has_ended_calls: bool,
    /// The unexpected queue may hold a message that is to be discarded.
    pub(super) has_arrivals: bool,
    /// Those from other jobs, between their frame and the end of that poll.
    pub(super) foreign: Vec<Revocation>,
}

impl Revoked {
    /// The error for an operation with this tag, or with any.
    #[inline(always)]
    pub(super) fn get(&self, context: u64, tag: Option<i32>) -> Option<&Error> {
        if self.by_context.is_empty() { None } else { self.look_up(context, tag) }
    }

    #[inline(never)]
    fn look_up(&self, context: u64, tag: Option<i32>) -> Option<&Error> {
        let mut newest_first = self.by_context.get(&context)?.iter().rev();
        newest_first.find(|(tags, _)| tag.is_none_or(|tag| tags.contains(&tag))).map(|it| &it.1)
    }

    /// Whether such a message is revoked or late.
    #[inline(always)]
    pub(super) fn discards(&self, context: u64, tag: Option<i32>) -> bool {
        self.get(context, tag).is_some() || !self.late.is_empty() && self.is_late(context, tag)
    }

    #[inline(never)]
    fn is_late(&self, context: u64, tag: Option<i32>) -> bool {
        self.late.get(&context).zip(tag).is_some_and(|(tags, tag)| tags.contains(&tag))
    }

    #[inline(always)]
    pub(super) fn check(&self, context: u64, tag: Option<i32>) -> Result<()> {
        self.get(context, tag).map_or(Ok(()), |error| Err(error.clone()))
    }
}

impl Core {
    /// Whether a receive only discards a message of a revoked context.
    pub(super) fn is_discarding(&self, receive: u32) -> bool {
        let Entry { context, tag, ref buffer, .. } = self.requests[receive];
        buffer.len() == 0 && self.revoked.discards(context, tag)
    }

    /// The ACK of a discarded message can overtake the revocation, and its send must not succeed. A
    /// collective's may: the call fails later, with the revocation's own error.
    pub(super) fn note_discarded(&mut self, send: u32, peer: usize) {
        let Entry { context, tag, .. } = self.requests[send];
        if context & COLLECTIVE_CONTEXT == 0 && self.revoked.get(context, tag).is_none() {
            let cause = format!("rank {peer} has discarded this message because of the revocation");
            self.requests.fail_when_done(send, Error::Revoked(cause));
        }
    }
}

impl Engine {
    #[inline(always)]
    pub(crate) fn check_not_revoked(&self, context: u64, tag: i32) -> Result<()> {
        self.core.revoked.check(context, Some(tag))
    }

    /// Revokes here, with `error`, and has the other members told unless they have been.
    pub(crate) fn revoke(&mut self, mut revocation: Revocation, error: &Error) {
        revocation.cause.truncate(revocation.cause.floor_char_boundary(LONGEST_CAUSE));
        if self.revoke_here(&revocation, error) {
            self.revoke_in_other_jobs(&revocation);
            self.announce(Announcement::Revoked(revocation));
        }
    }

    /// Returns whether any of it is new.
    pub(crate) fn revoke_here(&mut self, revocation: &Revocation, error: &Error) -> bool {
        let (first, last, mut is_new) = (revocation.first_tag, revocation.last_tag, false);
        for &context in &revocation.contexts {
            if [first, last].iter().any(|&tag| self.check_not_revoked(context, tag).is_ok()) {
                self.close_tags(context, first..=last, error.clone());
                is_new = true;
            }
        }
        if is_new {
            self.core.revoked.has_ended_calls = true;
            self.core.requests.ready.wake_all();
            self.progressed = true;
            self.wake_own_threads();
        }
        is_new
    }

    /// Makes `tags` those of a context's late messages.
    pub(crate) fn discard_messages(&mut self, context: u64, tags: RangeInclusive<i32>) {
        self.core.revoked.late.insert(context, tags);
        self.discard_revoked();
    }

    /// Revokes `tags` of a context, on this endpoint only.
    fn close_tags(&mut self, context: u64, tags: RangeInclusive<i32>, error: Error) {
        let is_affected = |entry: &Entry| {
            entry.context == context
                && matches!(entry.stage, Stage::Posted | Stage::Sending(_))
                && entry.tag.is_none_or(|tag| tags.contains(&tag))
        };
        for request in self.core.requests.select(is_affected) {
            if self.core.requests[request].stage == Stage::Posted || self.unqueue_send(request) {
                self.core.fail(request, error.clone());
            } else {
                self.core.requests.fail_when_done(request, error.clone());
            }
        }
        self.core.revoked.by_context.entry(context).or_default().push((tags, error));
        self.discard_revoked();
    }

    /// Withdraws a send of which the peer knows nothing yet, and returns whether it was one.
    fn unqueue_send(&mut self, send: u32) -> bool {
        match self.core.requests[send].peer.map(|peer| self.peers.get(peer)) {
            Some(Peer::Connecting(sends)) => {
                sends.iter().position(|&it| it == send).map(|at| sends.remove(at)).is_some()
            }
            Some(Peer::Open(channel)) => {
                let is_it = |queued: &Queued| matches!(queued, Queued::Send(it) if *it == send);
                let at = channel.backlog.iter().position(is_it);
                at.and_then(|at| channel.backlog.remove(at)).is_some()
            }
            _ => false,
        }
    }

    /// Receives the unexpected messages of revoked contexts into a buffer of no bytes.
    #[cold]
    pub(super) fn discard_revoked(&mut self) {
        let core = &mut self.core;
        core.revoked.has_arrivals = false;
        // After our goodbye, the senders take their buffers back by themselves.
        if self.closed.is_some() {
            return;
        }
        let revoked = core.unexpected.all().filter_map(|(context, message)| {
            let key = Key::new(context, Some(message.source), Some(message.tag));
            core.revoked.discards(context, Some(message.tag)).then_some(key)
        });
        for key in Vec::from_iter(revoked) {
            if let Some(message) = self.core.unexpected.queue.find(key, true) {
                let (nothing, owner) = InFlightBuffer::owned(0);
                let receive = self.receive_unexpected(nothing.get(), message);
                self.core.requests.detach(receive, owner);
            }
        }
    }
}
