//! What the engine does about a wait in which nothing has happened for long.

use std::time::Instant;

use super::Engine;
use super::channel::Channel;
use super::peers::Peer;
use crate::base::{COLLECTIVE_CONTEXT, Envelope, notify};
use crate::link::ring::{Head, Kind, Params};

impl Channel {
    /// Called when the first frame of a message has been pushed.
    #[inline(always)]
    pub(super) fn note_sent(&mut self, to: Envelope) {
        if to.context & COLLECTIVE_CONTEXT != 0 {
            self.last_collective = Some((to, self.connection.rings.written()));
        }
    }

    /// For a peer that has finished: our last collective message, if the peer never read it.
    pub(super) fn take_unread(&mut self) -> Option<Envelope> {
        let (to, position) = self.last_collective.take()?;
        (!self.connection.rings.peer_has_read(position)).then_some(to)
    }
}

impl Engine {
    /// Whether the unexpected queue is over its limit.
    #[inline(always)]
    pub(crate) fn is_congested(&self) -> bool {
        self.core.unexpected.is_over_limit()
    }

    /// Called after each poll while [`Self::is_congested`]. The limit may be blocking a sender while
    /// we wait for what that sender would do next, so it is raised in time.
    #[cold]
    pub(crate) fn watch_congestion(&mut self, now: Instant) {
        let bytes = self.core.unexpected.bytes;
        if self.closed.is_none()
            && let Some(raises) = self.core.unexpected.raise_limit_if_stuck(now)
        {
            if raises == 1 {
                notify(&format!(
                    "rank {} is blocked with {} KiB of unexpected messages, and raises its bound on \
                     them: receive sooner, or set RINGBELL_UNEXPECTED_LIMIT higher",
                    self.core.own_id,
                    bytes >> 10
                ));
            }
            self.fetch_throttled();
        }
    }

    /// Buffers, up to the limit, the messages that would have been eager but for congestion.
    /// Every poll does so, since a sender learns late that the congestion has ended.
    #[cold]
    pub(super) fn fetch_throttled(&mut self) {
        while self.closed.is_none()
            && let Some(message) = self.core.unexpected.next_to_fetch()
        {
            self.buffer_unexpected(message);
            self.progressed = true;
        }
    }

    /// Whether there were other peers, and all have gone. If that is not known yet, connects to
    /// some of them to find out: twice as many each time, since one live member is enough to say
    /// no.
    #[cold]
    pub(crate) fn is_last_member(&mut self) -> bool {
        let (own_id, members) = (self.core.own_id, self.core.book.members);
        // A node has no wildcard receives.
        if members == 1 && (self.peers.len() == 1 || self.core.book.job.is_none())
            || !self.peers.connecting.is_empty()
            || self.peers.channels().any(|it| !it.peer_finished)
        {
            return false;
        }
        let others = (1..members).map(|step| (own_id + step) % members);
        let unknown: Vec<_> =
            others.filter(|&peer| matches!(self.peers.get(peer), Peer::Unopened)).collect();
        unknown.iter().take(members - unknown.len()).for_each(|&peer| self.connect(peer));
        unknown.is_empty()
    }

    /// Until the next poll, wildcard receives and probes fail.
    pub(crate) fn fail_wildcards(&mut self) {
        self.no_senders = true;
    }

    pub(crate) fn report_blocked(&mut self, on: Envelope) {
        if let Some(channel) = self.peers.activate(on.rank)
            && channel.reported_blocked.replace((on.context, on.tag)) != Some((on.context, on.tag))
        {
            let head = Head::of_message(Kind::Blocked, on, Params::default());
            channel.send_control(&mut self.core, head, &[], None);
        }
    }

    pub(crate) fn blocked_peers(&self) -> impl Iterator<Item = Envelope> {
        self.peers.channels().filter_map(|channel| channel.peer_blocked)
    }

    pub(crate) fn unmatched_collectives(&self) -> impl Iterator<Item = Envelope> {
        let all =
            self.core.unexpected.all().filter(|(context, _)| context & COLLECTIVE_CONTEXT != 0);
        all.map(|(context, it)| Envelope {
            signature: it.signature,
            ..Envelope::untyped(context, it.source, it.tag)
        })
    }
}
