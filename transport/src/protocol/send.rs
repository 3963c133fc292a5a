//! Starting a send.

use super::peers::Peer;
use super::requests::{Entry, Stage};
use super::unexpected::Payload;
use super::{Core, Engine, Request};
use crate::base::{COLLECTIVE_CONTEXT, Envelope, Mode, Result, Status, notify};
use crate::memory::BufferRef;
use crate::protocol::matching::Key;

/// A longer message to the endpoint itself waits for its receive, and is then copied once.
const LONGEST_COPY_TO_SELF: usize = 64 << 10;
/// The longest send that other MPI libraries complete without a receive.
const LONGEST_UNRECEIVED: usize = 64 << 10;

impl Core {
    /// Whether a send to a rank that has finished succeeds, with its message dropped.
    #[cold]
    fn drops_send(&mut self, context: u64, rank: usize, bytes: usize, mode: Mode) -> bool {
        let drops = self.warned_of_unreceived.is_some()
            && self.first_failure.is_none()
            && self.book.is_member(rank)
            && context & COLLECTIVE_CONTEXT == 0
            && mode == Mode::Standard
            && bytes <= LONGEST_UNRECEIVED;
        if drops && self.warned_of_unreceived.replace(true) == Some(false) {
            notify(&format!(
                "rank {} sent a message to rank {rank}, which has finished: it is dropped, as later ones will be",
                self.own_id
            ));
        }
        drops
    }

    /// Ends a request whose peer has finished.
    pub(super) fn end_for_finished_peer(&mut self, request: u32, peer: usize) {
        let Entry { stage, context, bytes, .. } = self.requests[request];
        match stage {
            Stage::Sending(mode) if self.drops_send(context, peer, bytes, mode) => {
                self.requests.drop_send(request)
            }
            _ => self.fail(request, self.finished(peer, context)),
        }
    }
}

impl Engine {
    pub(crate) fn allow_unreceived_sends(&mut self) {
        self.core.warned_of_unreceived = Some(false);
    }

    /// The longest eager message to a peer. It is 0 unless the connection is open.
    #[cfg(feature = "tokio")]
    pub(crate) fn eager_limit(&mut self, peer: usize) -> usize {
        self.peers.channel(peer).map_or(0, |channel| channel.connection.thresholds.eager)
    }

    /// Starts a send. An eager message that fits the ring is done at once, and needs no request.
    #[inline(always)]
    pub(crate) fn send(&mut self, buffer: BufferRef, to: Envelope, mode: Mode) -> Result<Request> {
        self.validate(Some(to.rank), Some(to.tag))?;
        self.check_not_revoked(to.context, to.tag)?;
        let (has_events, bytes, core) = (self.has_events(), buffer.len(), &mut self.core);
        core.counters.messages_sent += 1;
        core.counters.bytes_sent += bytes as u64;
        if let Some(timeline) = &core.timeline {
            timeline.send(to.context, to.rank, to.tag, bytes);
        }
        if !has_events
            && let Some(channel) = self.peers.channel(to.rank)
            && channel.backlog.is_empty()
            && !(channel.peer_finished | channel.is_gated)
            && channel.goes_eagerly(bytes, mode)
            && channel.push_eager(buffer, to, core.unexpected.congested(to.rank))
        {
            core.counters.packed_bytes += bytes as u64;
            match channel.connection.coalesces() {
                false => channel.connection.flush(),
                true => self.flush_or_defer(to.rank, bytes),
            }
            return Ok(Request::DONE);
        }
        self.send_with_request(buffer, to, mode)
    }

    #[inline(never)]
    fn send_with_request(
        &mut self,
        buffer: BufferRef,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        self.take_events();
        let checked = self.check(to.context, to.rank);
        // After the events, one of which may be a revocation.
        self.check_not_revoked(to.context, to.tag)?;
        if let Err(error) = checked {
            let has_finished = self.closed.is_none() && self.peers.has_finished(to.rank);
            let dropped =
                has_finished && self.core.drops_send(to.context, to.rank, buffer.len(), mode);
            return if dropped { Ok(Request::DONE) } else { Err(error) };
        }
        let (core, stage) = (&mut self.core, Stage::Sending(mode));
        let send =
            core.requests.insert(stage, to.context, Some(to.rank), Some(to.tag), Some(buffer));
        core.requests[send].signature = to.signature;
        if let Some(channel) = self.peers.activate(to.rank) {
            channel.start_send(core, send);
        } else if let Peer::Connecting(sends) = self.peers.get(to.rank) {
            sends.push(send);
        } else {
            // After `check`, only the endpoint itself is neither open nor connecting.
            self.send_to_self(send, to, mode);
        }
        self.wake_own_threads();
        Ok(Request(send))
    }

    /// Flushes the eager message that was just pushed, now or together with the next ones.
    #[inline(never)]
    fn flush_or_defer(&mut self, peer: usize, bytes: usize) {
        let activity = self.activity();
        let Some(channel) = self.peers.channel(peer) else { return };
        match &self.control {
            None => channel.connection.flush(),
            Some(control) if channel.connection.flush_or_defer(activity, bytes) => {
                control.timer().start();
                if !self.deferred.contains(&peer) {
                    self.deferred.push(peer);
                }
            }
            Some(_) => self.flush_deferred(),
        }
    }

    #[inline(always)]
    pub(crate) fn flush_deferred(&mut self) {
        if !self.deferred.is_empty() {
            self.flush_each_deferred();
        }
    }

    #[cold]
    fn flush_each_deferred(&mut self) {
        for peer in self.deferred.drain(..) {
            if let Some(channel) = self.peers.channel(peer) {
                channel.connection.flush_deferred();
            }
        }
        self.control.iter().for_each(|control| control.timer().stop());
    }

    fn send_to_self(&mut self, send: u32, to: Envelope, mode: Mode) {
        let core = &mut self.core;
        let envelope = Key::new(to.context, Some(to.rank), Some(to.tag));
        let status = Status::new(to.rank, to.tag, core.requests[send].bytes).signed(to.signature);
        let suits_eager = mode == Mode::Standard && status.bytes <= LONGEST_COPY_TO_SELF;
        core.note_arrival(to.context, status);
        if let Some(receive) = core.posted.take(envelope) {
            core.matched(receive, status);
            self.copy_to_self(send, receive);
        } else if suits_eager && !core.unexpected.congested(to.rank) {
            let mut bytes = core.unexpected.buffer(status.bytes);
            bytes.resize(status.bytes, 0);
            core.requests[send].buffer.get().pack(0, &mut bytes);
            core.requests.advance(send, status.bytes);
            core.keep_unexpected(envelope, status, Payload::Bytes(bytes));
        } else {
            core.keep_unexpected(envelope, status, Payload::Own { send, suits_eager });
        }
    }

    pub(super) fn copy_to_self(&mut self, send: u32, receive: u32) {
        let requests = &mut self.core.requests;
        let bytes = requests[send].bytes;
        requests[receive].buffer.get().copy_from(requests[send].buffer.get(), bytes);
        requests.advance(send, bytes);
        requests.advance(receive, bytes);
        self.wake_own_threads();
    }
}
