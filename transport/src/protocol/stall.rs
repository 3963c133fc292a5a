//! What a rank does once a wait has gone on for long with nothing happening, and what it tells the
//! collectives above it so that they can find out that the ranks disagree.

use std::time::Instant;

use super::Worker;
use super::channel::Channel;
use crate::base::{COLLECTIVE_CONTEXT, Envelope, Result, notify};
use crate::link::ring::{Head, Kind, Note};

/// What the crate above knows of the contexts in which it sends.
pub trait Contexts: Send + Sync {
    /// The words for a context in a hang report.
    fn describe(&self, context: u64) -> String;

    /// Called once, when the rank has finished and knows of no failure. `unmatched` are collective
    /// messages that it never received, by sender. `unread` are those that it sent, by receiver, to
    /// ranks that had finished.
    fn check_at_finish(&self, unmatched: &[Envelope], unread: &[Envelope]) -> Result<()>;
}

impl Channel {
    /// Call it when a message has been pushed.
    #[inline(always)]
    pub(super) fn note_sent(&mut self, to: Envelope) {
        if to.context & COLLECTIVE_CONTEXT != 0 {
            self.last_collective = Some((to, self.connection.rings.written()));
        }
    }

    /// For a peer that has finished: a collective message that it has not seen.
    pub(super) fn take_unread(&mut self) -> Option<Envelope> {
        let (to, position) = self.last_collective.take()?;
        (!self.connection.rings.peer_has_read(position)).then_some(to)
    }
}

impl Worker {
    /// Until the next progress pass, [`Worker::is_stalled`] holds. Every task gets to see that.
    #[cold]
    pub(crate) fn on_stall(&mut self) {
        self.fetch_held_back();
        self.stalled = true;
        self.core.requests.tasks.wake_all();
        self.stirred |= self.advance_ready_tasks();
    }

    /// Whether a thread has long been waiting with nothing happening.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// For each pass while the bound is exceeded. A sender may be blocked by it, while this rank waits
    /// for what that sender would do next.
    #[cold]
    pub(super) fn watch_congestion(&mut self, now: Instant) {
        let held = self.core.unexpected.held();
        if self.closed.is_none()
            && let Some(raises) = self.core.unexpected.raise_limit_if_stuck(now)
        {
            if raises == 1 {
                notify(&format!(
                    "rank {} is blocked with {} KiB of unexpected messages, and raises its bound on \
                     them: receive sooner, or set RINGBELL_UNEXPECTED_LIMIT higher",
                    self.core.rank,
                    held >> 10
                ));
            }
            self.fetch_held_back();
        }
    }

    fn fetch_held_back(&mut self) {
        if !self.core.unexpected.congested() && self.closed.is_none() {
            for message in self.core.unexpected.held_back() {
                if !self.core.unexpected.congested() {
                    self.buffer_unexpected(message);
                    self.stirred = true;
                }
            }
        }
    }

    /// Tells a peer, once, that this rank is blocked on it in a collective.
    pub fn report_blocked(&mut self, on: Envelope) {
        if let Some(channel) = self.peers.warm(on.rank)
            && channel.reported_blocked.replace((on.context, on.tag)) != Some((on.context, on.tag))
        {
            channel.notify(
                &mut self.core,
                Head::of_message(Kind::Blocked, on, Note::default()),
                &[],
                None,
            );
        }
    }

    /// The last collective in which each peer was blocked on this rank.
    pub fn blocked_peers(&self) -> impl Iterator<Item = Envelope> {
        self.peers.channels().filter_map(|channel| channel.peer_blocked)
    }

    /// The collective messages that no receive has matched, by sender.
    pub fn unmatched_collectives(&self) -> impl Iterator<Item = Envelope> {
        let all =
            self.core.unexpected.all().filter(|(context, _)| context & COLLECTIVE_CONTEXT != 0);
        all.map(|(context, it)| Envelope {
            context,
            rank: it.source,
            tag: it.tag,
            signature: it.signature,
        })
    }
}
