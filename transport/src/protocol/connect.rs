//! The life of a connection. It is opened in the background on first use, while its sends queue.
//! It ends when the peer finishes or fails. `others.rs` adds what is different outside a job.

use super::Engine;
use super::channel::{Channel, Queued};
use super::peers::Peer;
use super::requests::Stage;
use crate::base::{Result, pause_point};
use crate::connect::{CloseReason, Control, ControlGuard, Event};
use crate::link::Connection;

impl Engine {
    pub(crate) fn control(&self) -> Option<&Control> {
        self.control.as_ref()
    }

    /// Makes room for the ids below `len`.
    pub(super) fn grow_to(&mut self, len: usize) {
        if len > self.peers.len() {
            self.peers.grow_to(len, self.core.book.members);
            self.core.requests.grow_to(len);
        }
    }

    /// Starts to connect, unless that has been done before.
    #[inline]
    pub(super) fn connect(&mut self, peer: usize) {
        if matches!(self.peers.get(peer), Peer::Unopened) && peer != self.core.own_id {
            self.start_connecting(peer);
        }
    }

    #[cold]
    fn start_connecting(&mut self, peer: usize) {
        // The peer may have connected to us meanwhile.
        self.take_events();
        if let (Peer::Unopened, Some(control), None) =
            (self.peers.get(peer), &self.control, &self.closed)
        {
            control.connect(peer);
            self.peers.replace(peer, Peer::Connecting(Vec::new()));
            self.peers.connecting.insert(peer);
            pause_point();
        }
    }

    /// Starts to connect, and fails if the peer has finished or died. `context` is for the error.
    pub(crate) fn check(&mut self, context: u64, peer: usize) -> Result<()> {
        self.validate(Some(peer), None)?;
        self.connect(peer);
        // An event may have closed the engine.
        self.validate(None, None)?;
        match self.peers.death(peer) {
            Some(error) => Err(error.clone()),
            None if self.peers.has_finished(peer) => Err(self.core.finished(peer, context)),
            None => Ok(()),
        }
    }

    pub(crate) fn is_connecting(&mut self, peer: usize) -> bool {
        matches!(self.peers.get(peer), Peer::Connecting(_))
    }

    #[inline]
    pub(super) fn has_events(&self) -> bool {
        self.control.as_ref().is_some_and(Control::has_events)
    }

    /// Handles the service thread's events, and returns whether there were any.
    #[inline]
    pub(super) fn take_events(&mut self) -> bool {
        let any = self.has_events();
        if any {
            self.handle_events(|_| true);
        }
        any
    }

    /// Sends what the application left queued, or on a rail that has failed since. This runs none of the
    /// user's code, so the service thread may call it.
    pub(crate) fn flush_queued(&mut self) {
        self.handle_events(|event| matches!(event, Event::Opened(..)));
        self.flush_deferred();
        if self.core.links.can_fail_over() {
            self.core.links.poll_completions();
            // A failure stays, for the application's next poll.
            self.peers.for_each_channel(|channel| _ = channel.connection.check());
        }
    }

    #[cold]
    fn handle_events(&mut self, pick: fn(&Event) -> bool) {
        let events = self.control.as_ref().map(|control| control.take_events(pick));
        for event in events.unwrap_or_default() {
            if let Event::Opened(peer, ..) | Event::Closed(peer, _) | Event::Died(peer, _) = &event
            {
                self.peers.connecting.remove(peer);
            }
            match event {
                // A `Fatal` before it has closed everything.
                _ if self.control.is_none() => {}
                Event::Opened(peer, connection, guard) => {
                    self.on_opened(peer, *connection, Some(guard))
                }
                Event::Closed(peer, reason) => {
                    self.on_closed(peer, reason);
                    self.apply_foreign_revocations();
                    self.close_if_released(peer);
                }
                Event::Released(lease) => self.release(lease),
                Event::Died(peer, cause) => self.on_died(peer, cause),
                Event::Origin(origin, event) => self.on_origin_event(origin, event),
                Event::Revoked(it) => _ = self.revoke_here(&it, &it.error()),
                Event::Fatal(cause) => self.abandon(&cause),
            }
        }
    }

    pub(super) fn on_opened(
        &mut self,
        peer: usize,
        connection: Connection,
        guard: Option<ControlGuard>,
    ) {
        tracing::debug!(rank = peer, thresholds = ?connection.thresholds, "channel open");
        let mut channel = Channel::new(peer, connection, guard);
        // Also if we have aborted the connection meanwhile: the peer should learn why.
        channel.report_failure(&mut self.core);
        if self.peers.is_gone(peer) {
            return;
        }
        // `Engine::wake` could not reach the peer until now.
        channel.connection.wake();
        if let Peer::Connecting(sends) = self.peers.get(peer) {
            channel.backlog.extend(sends.drain(..).map(Queued::Send));
            channel.send_backlog(&mut self.core);
            self.core.requests.ready.wake_all();
            self.progressed = true;
            self.wake_own_threads();
        }
        self.peers.replace(peer, Peer::Open(channel));
        self.peers.activate(peer);
    }

    /// Closes a channel, after taking what the peer sent before it went.
    #[cold]
    pub(super) fn on_closed(&mut self, peer: usize, mut reason: CloseReason) {
        if self.take_last_frames(peer) {
            reason = CloseReason::Finished;
        }
        pause_point();
        self.close_channel(peer, reason, false);
    }

    /// Like [`Self::on_closed`], but also for a peer that seemed to have finished.
    pub(super) fn on_died(&mut self, peer: usize, cause: String) {
        self.take_last_frames(peer);
        if matches!(self.peers.get(peer), Peer::Finished) {
            self.peers.replace(peer, Peer::Unopened);
        }
        self.close_channel(peer, CloseReason::Failed(cause), false);
    }

    /// Takes every frame that has arrived, and returns whether the peer has said goodbye.
    pub(super) fn take_last_frames(&mut self, peer: usize) -> bool {
        let Some(channel) = self.peers.channel(peer) else {
            return false;
        };
        loop {
            while channel.connection.rings.has_frame()
                && !channel.is_overrun(&self.core)
                && channel.take_frame(&mut self.core).is_ok()
            {}
            if channel.is_overrun(&self.core) || !channel.connection.fill() {
                return channel.peer_finished;
            }
        }
    }

    /// Drops the channel, if there is one, and only then ends the requests that depend on the peer.
    pub(super) fn close_channel(&mut self, peer: usize, reason: CloseReason, by_us: bool) {
        let is_member = self.core.book.is_member(peer);
        let is_rank = is_member || self.core.book.job.is_some();
        if self.peers.is_gone(peer) {
            return;
        }
        self.send_failure_if_unsent();
        let death = match reason {
            CloseReason::Finished => None,
            CloseReason::Failed(cause) => Some(self.on_peer_failed(peer, &cause, by_us)),
        };
        let state = death.clone().map_or(Peer::Finished, |error| Peer::Dead(error.into()));
        if let Peer::Open(mut channel) = self.peers.replace(peer, state) {
            // Any other peer that we close on reads the rest later.
            self.core.unread.extend(channel.take_unread().filter(|_| is_member));
            self.core.counters.add(&channel.connection.counters());
            channel.end_accesses(&mut self.core);
            self.closing.drop_channel(channel);
        } else if by_us {
            self.core.links.revoke_access(peer);
        }
        // At the end of a job every peer leaves, and few of them leave a request behind.
        if death.is_some() || self.core.requests.any_pending_with(peer) {
            let affected = self.core.requests.select(|entry| match entry.stage {
                Stage::Posted if entry.peer.is_none() => {
                    death.is_some() && is_rank && self.fails_wildcards_at_once(entry.context)
                }
                Stage::Posted => death.is_some() && entry.peer == Some(peer),
                _ => entry.peer == Some(peer),
            });
            for request in affected {
                match &death {
                    Some(error) => self.core.fail(request, error.clone()),
                    None => self.core.end_for_finished_peer(request, peer),
                }
            }
            self.core.requests.wake_futures(|entry| entry.peer == Some(peer));
        }
        self.core.requests.ready.wake_all();
        self.wake_own_threads();
    }
}
