//! One poll of the peers: the protocol's part of a progress pass.

use super::Engine;
use crate::connect::CloseReason;

/// How often idle channels are taken off the active list.
const POLLS_PER_REVIEW: usize = 1024;

impl Engine {
    /// Polls the active channels, and one of the others in every `period` calls, which is a power of
    /// two. Returns whether anything happened.
    #[inline]
    pub(crate) fn poll(&mut self, period: usize) -> bool {
        if self.core.unexpected.may_fetch() {
            self.fetch_throttled();
        }
        let mut busy = self.take_events() | std::mem::take(&mut self.progressed);
        self.no_senders = false;
        self.flush_deferred();
        self.core.links.poll_completions();
        if !self.peers.streams.is_empty() {
            busy |= self.read_streams();
        }
        let mut next = 0;
        // A channel that fails leaves the list. The one that is then skipped is polled next time.
        while let Some(&peer) = self.peers.active.get(next) {
            busy |= self.poll_channel(peer);
            next += 1;
        }
        self.peers.polls = self.peers.polls.wrapping_add(1);
        let (polls, open) = (self.peers.polls, self.peers.open.len());
        if self.peers.active.len() < open && polls & (period - 1) == 0 {
            busy |= self.poll_inactive((polls >> period.ilog2()) % open);
        }
        if polls.is_multiple_of(POLLS_PER_REVIEW) {
            self.review_channels();
        }
        self.send_failure_if_unsent();
        if self.core.revoked.has_arrivals {
            self.discard_revoked();
        }
        busy
    }

    /// Polls every channel that is not active. The next [`Self::poll`] reports the result.
    pub(crate) fn poll_all_inactive(&mut self) {
        if self.peers.active.len() < self.peers.open.len() {
            self.core.links.poll_completions();
            for index in 0..self.peers.open.len() {
                self.progressed |= self.poll_inactive(index);
            }
        }
    }

    /// Has every link wake a sleeper when something arrives. Poll once more before sleeping.
    pub(crate) fn arm(&mut self) {
        if self.core.links.arm() {
            self.core.links.poll_completions();
            self.peers.for_each_channel(|channel| channel.connection.arm());
        }
    }

    /// Makes the next poll report that something has happened.
    #[inline]
    pub(crate) fn mark_progress(&mut self) {
        self.progressed = true;
    }

    #[inline(always)]
    pub(super) fn poll_channel(&mut self, peer: usize) -> bool {
        if !self.core.book.is_member(peer) {
            return self.poll_other(peer);
        }
        let Some(channel) = self.peers.channel(peer) else {
            return false;
        };
        channel.poll(&mut self.core).unwrap_or_else(|fault| {
            self.on_closed(peer, CloseReason::Failed(fault));
            true
        })
    }

    /// `index` is into the list of open channels.
    #[inline(never)]
    fn poll_inactive(&mut self, index: usize) -> bool {
        let Some(&peer) = self.peers.open.get(index) else {
            return false;
        };
        let busy = !self.peers.is_active(peer) && self.poll_channel(peer);
        if busy {
            self.peers.activate(peer);
        }
        busy
    }

    fn read_streams(&mut self) -> bool {
        let peers = &mut self.peers;
        let only = if let [only] = peers.streams[..] { Some(only) } else { None };
        self.core.links.poll_streams(only, |peer| {
            // A socket is watched from before the event about it has been handled.
            let channel = (peer < peers.len()).then(|| peers.channel(peer)).flatten();
            channel.is_some_and(|it| it.connection.fill()) && peers.activate(peer).is_some()
        })
    }

    #[cold]
    fn review_channels(&mut self) {
        self.peers.deactivate_idle(|peer| self.core.requests.any_pending_with(peer));
        self.peers.for_each_channel(|channel| channel.connection.unmap_freed());
    }
}
