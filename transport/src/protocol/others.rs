//! The peers that are not members: how they arrive, what they may cost, and how they are closed and
//! forgotten. None of this touches any other peer.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::watch;

use super::channel::{Channel, Fault};
use super::peers::Peer;
use super::requests::Stage;
use super::unexpected::{MOST_UNMATCHED, Payload};
use super::{Core, Engine};
use crate::base::{Error, Result};
use crate::connect::{CloseReason, Lease, Origin, OriginEvent, Secret};
use crate::link::ring::SLOT;

/// What has come of an [`Origin`].
struct Arrivals {
    _wanted: watch::Sender<()>,
    addresses: Option<Vec<SocketAddr>>,
    error: Option<Error>,
    /// Those that nobody has taken yet.
    peers: VecDeque<Arc<Lease>>,
}

#[derive(Default)]
pub(super) struct Origins {
    by_number: HashMap<u64, Arrivals>,
    count: u64,
}

/// Arriving.
impl Engine {
    /// Starts to listen at an address or to connect to it, and returns the number of that origin.
    pub(crate) fn open_origin(&mut self, listens: bool, address: &str, secret: Secret) -> u64 {
        self.origins.count += 1;
        let ((_wanted, wanted), number) = (watch::channel(()), self.origins.count);
        let (address, arrivals) = (
            address.trim().into(),
            Arrivals { _wanted, addresses: None, error: None, peers: VecDeque::new() },
        );
        if let Some(control) = &self.control {
            self.origins.by_number.insert(number, arrivals);
            control.open(Origin { number, listens, address, secret, wanted });
        }
        number
    }

    /// Wants no more peers of it, and returns those that nobody has taken.
    pub(crate) fn close_origin(&mut self, origin: u64) -> VecDeque<Arc<Lease>> {
        let Some(arrivals) = self.origins.by_number.remove(&origin) else { return VecDeque::new() };
        if arrivals.addresses.is_some() {
            self.wake_all();
        }
        arrivals.peers
    }

    fn arrivals(&mut self, origin: u64) -> Result<&mut Arrivals> {
        self.validate(None, None)?;
        let arrivals = self.origins.by_number.get_mut(&origin);
        let arrivals = arrivals.ok_or(Error::Connection("the node no longer listens".into()))?;
        arrivals.error.clone().map_or(Ok(arrivals), Err)
    }

    /// None until the origin listens.
    pub(crate) fn listens_at(&mut self, origin: u64) -> Result<Option<Vec<SocketAddr>>> {
        Ok(self.arrivals(origin)?.addresses.clone())
    }

    pub(crate) fn take_peer(&mut self, origin: u64) -> Result<Option<Arc<Lease>>> {
        Ok(self.arrivals(origin)?.peers.pop_front())
    }

    pub(super) fn on_origin_event(&mut self, origin: u64, event: OriginEvent) {
        if let OriginEvent::Peer(lease, ..) = &event {
            self.grow_to(lease.id + 1);
            // However the id's last peer went, nothing of it may reach this one.
            self.forget(lease.id);
        }
        let Some(arrivals) = self.origins.by_number.get_mut(&origin) else { return };
        match event {
            OriginEvent::Listening(addresses) => arrivals.addresses = Some(addresses),
            OriginEvent::Failed(error) => arrivals.error = Some(error),
            OriginEvent::Peer(lease, connection, guard) => {
                let peer = lease.id;
                lease.link.get_or_init(|| connection.link_name());
                arrivals.peers.push_back(lease);
                let mut channel = Channel::new(peer, *connection, Some(guard));
                channel.outbound.unmatched_limit =
                    self.core.book.job.is_none().then_some(MOST_UNMATCHED);
                self.peers.replace(peer, Peer::Open(channel));
                self.peers.activate(peer);
            }
        }
        self.wake_all();
    }

    /// Has every task and waiting thread look again.
    fn wake_all(&mut self) {
        self.core.requests.ready.wake_all();
        self.progressed = true;
        self.wake_own_threads();
    }
}

/// Limits. A peer's unexpected messages are bounded by its credits' flag, and by the number of its
/// sends that may wait for a receive. So every frame can be taken, and none blocks those behind it.
impl Channel {
    /// Queues a send if too many wait for their receives already, and returns whether it did.
    #[inline]
    pub(super) fn holds_back(&mut self, send: u32) -> bool {
        let holds = !self.held_back.is_empty() || self.outbound.is_at_limit();
        if holds {
            self.held_back.push_back(send);
            self.is_gated = true;
        }
        holds
    }

    fn send_held_back(&mut self, core: &mut Core) -> bool {
        let mut sent = false;
        while let Some(&send) = self.held_back.front()
            && !self.outbound.is_at_limit()
            && self.push_send_now(core, send)
        {
            self.held_back.pop_front();
            sent = true;
        }
        if sent {
            self.connection.flush();
            self.is_gated = self.is_closing || !self.held_back.is_empty();
        }
        sent
    }

    /// A rank of another job is not held to these limits: it may start any number of sends.
    pub(super) fn is_overrun(&self, core: &Core) -> bool {
        core.book.job.is_none()
            && core.unexpected.is_overrun_by(self.peer, self.connection.rings.ours().slots * SLOT)
    }

    fn poll_within_limits(&mut self, core: &mut Core) -> std::result::Result<bool, Fault> {
        let busy = self.poll(core)? | self.send_held_back(core);
        match self.is_overrun(core) {
            true => Err("it sent more than its credits allow".into()),
            false => Ok(busy),
        }
    }
}

/// Polling and closing.
impl Engine {
    #[inline(never)]
    pub(super) fn poll_other(&mut self, peer: usize) -> bool {
        let Some(channel) = self.peers.channel(peer) else { return false };
        let is_closing = channel.is_closing;
        let busy = channel.poll_within_limits(&mut self.core).unwrap_or_else(|fault| {
            self.on_closed(peer, CloseReason::Failed(fault));
            true
        });
        if is_closing {
            self.close_if_released(peer);
        }
        if busy {
            self.apply_foreign_revocations();
        }
        busy
    }

    /// Refuses further operations with the peer, and closes the connection once the peer has all that
    /// was sent. Call it again until it returns true.
    pub(crate) fn try_to_close(&mut self, peer: usize) -> bool {
        let Some(channel) = self.peers.activate(peer) else { return true };
        channel.is_gated = true;
        let (is_first, core) = (!std::mem::replace(&mut channel.is_closing, true), &mut self.core);
        let pending = match core.requests.any_pending_with(peer) {
            true => core.requests.select(|entry| entry.peer == Some(peer)),
            false => Vec::new(),
        };
        // A served access may end only by the goodbye, so that does not wait for one.
        let mut is_quiet = channel.backlog.is_empty()
            && channel.held_back.is_empty()
            && !channel.remote.initiator.has_transfers();
        for request in pending {
            match core.requests[request].stage {
                Stage::Posted => core.fail(request, core.finished(peer, 0)),
                Stage::Receiving => is_quiet = false,
                _ => {}
            }
        }
        if is_quiet {
            channel.say_goodbye(core);
            if channel.backlog.is_empty()
                && !core.requests.any_pending_with(peer)
                && channel.connection.confirm_delivery(core.unexpected.congested(peer))
            {
                self.close_channel(peer, CloseReason::Finished, true);
            }
        }
        if is_first {
            self.wake_all();
        }
        self.peers.is_gone(peer)
    }

    /// Closes the connection without waiting for the peer to have our messages.
    pub(crate) fn abort_other(&mut self, peer: usize, reason: &str) {
        self.close_channel(peer, CloseReason::Failed(reason.into()), true);
    }

    /// None while the connection is open. With `is_begun_enough`, also once either side has begun
    /// to close it.
    pub(crate) fn end_of(&self, peer: usize, is_begun_enough: bool) -> Option<Result<()>> {
        match self.peers.death(peer) {
            Some(error) => Some(Err(error.clone())),
            None if is_begun_enough => self.peers.has_finished(peer).then_some(Ok(())),
            None => self.peers.is_gone(peer).then_some(Ok(())),
        }
    }

    #[cfg(test)]
    pub(crate) fn unexpected_bytes_of(&self, peer: usize) -> usize {
        self.core.unexpected.bytes_of(peer)
    }

    /// Frees all that is left of a peer that is gone, so that its id can serve another.
    pub(crate) fn forget(&mut self, peer: usize) {
        let core = &mut self.core;
        for message in core.unexpected.remove_all_from(peer) {
            if let Payload::Requeued(abandoned) = message.payload {
                abandoned.discard(&mut core.requests);
            }
        }
        if core.requests.any_pending_with(peer) {
            for request in core.requests.select(|entry| entry.peer == Some(peer)) {
                core.fail(request, core.finished(peer, 0));
            }
        }
        core.unread.retain(|message| message.rank != peer);
        self.failures.forget(peer);
        self.peers.replace(peer, Peer::Finished);
    }
}
