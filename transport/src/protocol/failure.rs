//! The first failure among the members, which every later error about a lost peer names.
//!
//! One failure causes others: a survivor gives up a collective, finishes or exits. So a member tells
//! the others of the first failure that it knows of, before any of its own calls returns an error.
//! The failure of a peer that is not a member affects only the requests that name it.

use super::channel::Channel;
use super::{Core, Engine};
use crate::base::{COLLECTIVE_CONTEXT, Error};
use crate::connect::CloseReason;
use crate::link::ring::{Head, Kind, Params};

#[derive(Clone)]
pub(super) struct FirstFailure {
    rank: usize,
    /// It names the host.
    cause: String,
}

impl Core {
    fn with_host(&self, peer: usize, cause: &str) -> String {
        format!("{cause} (host {})", self.book.host_name(peer))
    }

    /// The error of a call that depends on a peer that is gone. `is_consequence`: the peer has
    /// finished, or has reported a failure, so its going is not the root cause.
    #[cold]
    pub(super) fn lost(&self, rank: usize, cause: &str, is_consequence: bool) -> Error {
        if !self.book.is_member(rank) {
            let address = self.book.host_name(rank);
            return Error::Connection(format!("the connection to {address} is lost: {cause}"));
        }
        let cause = match &self.first_failure {
            Some(first) if first.rank == self.own_id => {
                format!("this rank failed first, since {}", first.cause)
            }
            Some(first) if first.rank == rank || is_consequence => {
                return Error::Peer { rank: first.rank, cause: first.cause.clone() };
            }
            Some(FirstFailure { rank: first, .. }) => {
                let (cause, host) = (self.with_host(rank, cause), self.book.host_name(*first));
                format!("{cause}, after rank {first} on {host} had failed")
            }
            None => self.with_host(rank, cause),
        };
        Error::Peer { rank, cause }
    }

    /// The error of a request in this context, whose peer has finished.
    #[cold]
    pub(super) fn finished(&self, peer: usize, context: u64) -> Error {
        if !self.book.is_member(peer) {
            return Error::Disconnected(self.book.host_name(peer));
        }
        let cause = match context & COLLECTIVE_CONTEXT {
            0 => "it has finished or exited, so a send and its receive do not pair up",
            _ => {
                "it has finished or exited, so the ranks disagree on the collectives that they call"
            }
        };
        self.lost(peer, cause, true)
    }
}

impl Channel {
    pub(super) fn take_failure(&mut self, core: &mut Core, rank: usize, cause: String) {
        self.peer_knows_failure = true;
        if core.first_failure.is_none() && rank != core.own_id {
            (core.first_failure, core.failure_is_unsent) =
                (Some(FirstFailure { rank, cause }), true);
        }
    }

    pub(super) fn report_failure(&mut self, core: &mut Core) {
        if let Some(FirstFailure { rank, cause }) = core.first_failure.clone()
            && core.book.is_member(self.peer)
        {
            let head = Head::new(Kind::Failure, Params { bytes: rank, ..Params::default() });
            let len = cause.floor_char_boundary(self.connection.rings.theirs().max_body());
            self.send_control(core, head, &cause.as_bytes()[..len], None);
        }
    }
}

impl Engine {
    /// Returns the error for the requests that depend on the peer. `by_us`: we have aborted the
    /// connection, so the peer is not the root cause.
    pub(super) fn on_peer_failed(&mut self, peer: usize, cause: &str, by_us: bool) -> Error {
        tracing::warn!(rank = peer, cause, "peer lost");
        if !self.core.book.is_member(peer) {
            return self.core.lost(peer, cause, false);
        }
        self.note_failure(peer, self.core.with_host(peer, cause));
        let error =
            if by_us { self.core.lost(peer, cause, true) } else { self.error_about(peer, cause) };
        self.first_lost.get_or_insert_with(|| error.clone());
        error
    }

    fn error_about(&mut self, peer: usize, cause: &str) -> Error {
        let is_consequence = self.peers.channel(peer).is_some_and(|it| it.peer_knows_failure);
        self.core.lost(peer, cause, is_consequence)
    }

    fn note_failure(&mut self, rank: usize, cause: String) {
        self.core.failure_is_unsent |= self.core.first_failure.is_none();
        self.core.first_failure.get_or_insert(FirstFailure { rank, cause });
        self.send_failure_if_unsent();
    }

    #[inline]
    pub(super) fn send_failure_if_unsent(&mut self) {
        if self.core.failure_is_unsent {
            self.report_failure_to_all();
        }
    }

    #[cold]
    fn report_failure_to_all(&mut self) {
        self.core.failure_is_unsent = false;
        for peer in self.peers.open.clone() {
            if let Some(channel) = self.peers.activate(peer) {
                channel.report_failure(&mut self.core);
            }
        }
    }

    pub(crate) fn knows_failure(&self) -> bool {
        self.core.first_failure.is_some()
    }

    pub(crate) fn failure_among(&self, mut members: impl Iterator<Item = usize>) -> Option<Error> {
        self.first_lost.as_ref()?;
        self.closed.as_ref().or_else(|| members.find_map(|peer| self.peers.death(peer))).cloned()
    }

    pub(crate) fn lost(&mut self, peer: usize, cause: &str) -> Error {
        self.take_last_frames(peer);
        self.send_failure_if_unsent();
        self.error_about(peer, cause)
    }

    pub(crate) fn abort_connection(&mut self, peer: usize, reason: &str) {
        let own_id = self.core.own_id;
        if peer == own_id {
            return;
        }
        if self.core.book.is_member(peer) {
            self.note_failure(own_id, self.core.with_host(own_id, reason));
        }
        // The peer learns of it only through a connection.
        self.connect(peer);
        self.close_channel(peer, CloseReason::Failed(reason.into()), true);
    }

    pub(crate) fn abort_collective(
        &mut self,
        peers: impl IntoIterator<Item = usize>,
        error: &Error,
    ) {
        let (own_id, reason) = (self.core.own_id, format!("it gave up a collective: {error}"));
        match error.clone() {
            Error::Peer { rank, cause } => self.note_failure(rank, cause),
            _ => self.note_failure(own_id, self.core.with_host(own_id, &reason)),
        }
        // A peer that has finished waits for nobody, and would take the abort for a death.
        for peer in peers {
            if !self.peers.has_finished(peer) {
                self.abort_connection(peer, &reason);
            }
        }
    }
}
