//! The first failure, which every later error about a lost peer names.
//!
//! One failure causes others: a survivor gives up a collective, finishes or exits. So a rank tells
//! its peers of the first failure that it knows of, before any of its own calls can return an error.

use super::channel::Channel;
use super::{Core, Worker};
use crate::base::Error;
use crate::connect::Departure;
use crate::link::ring::{Head, Kind, Note};

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) rank: usize,
    /// It names the host.
    cause: String,
}

impl Core {
    fn failure(&self, rank: usize, cause: &str) -> Failure {
        Failure { rank, cause: format!("{cause} (host {})", self.links.placement.host(rank)) }
    }

    /// The error of a call that depends on a peer that is gone. `is_consequence`: the peer has
    /// finished, or has told of a failure, so that its own going is no news.
    #[cold]
    pub(super) fn lost(&self, rank: usize, cause: &str, is_consequence: bool) -> Error {
        let Failure { rank, cause } = match &self.first_failure {
            Some(first) if first.rank == self.rank => {
                Failure { rank, cause: format!("this rank failed first, since {}", first.cause) }
            }
            Some(first) if first.rank == rank || is_consequence => first.clone(),
            Some(first) => {
                let (host, first) = (self.links.placement.host(first.rank), first.rank);
                let cause = self.failure(rank, cause).cause;
                Failure { rank, cause: format!("{cause}, after rank {first} on {host} had failed") }
            }
            None => self.failure(rank, cause),
        };
        Error::Peer { rank, cause }
    }

    /// The error of a request in this context, whose peer has finished.
    #[cold]
    pub(super) fn finished(&self, rank: usize, context: u64) -> Error {
        let cause = match context & crate::COLLECTIVE_CONTEXT {
            0 => "it has finished or exited, so a send and its receive do not pair up",
            _ => {
                "it has finished or exited, so the ranks disagree on the collectives that they call"
            }
        };
        self.lost(rank, cause, true)
    }
}

impl Channel {
    pub(super) fn take_failure(&mut self, core: &mut Core, rank: usize, cause: String) {
        self.peer_knows_failure = true;
        if core.first_failure.is_none() && rank != core.rank {
            (core.first_failure, core.failure_is_news) = (Some(Failure { rank, cause }), true);
        }
    }

    pub(super) fn report_failure(&mut self, core: &mut Core) {
        if let Some(Failure { rank, cause }) = core.first_failure.clone() {
            let head = Head::new(Kind::Failure, Note { bytes: rank, ..Note::default() });
            let len = cause.floor_char_boundary(self.connection.rings.theirs().max_body());
            self.notify(core, head, &cause.as_bytes()[..len], None);
        }
    }
}

impl Worker {
    pub(super) fn on_peer_failed(&mut self, rank: usize, cause: &str) {
        self.note_failure(self.core.failure(rank, cause));
    }

    fn note_failure(&mut self, failure: Failure) {
        self.core.failure_is_news |= self.core.first_failure.is_none();
        self.core.first_failure.get_or_insert(failure);
        self.spread_failure();
    }

    #[inline]
    pub(super) fn spread_failure(&mut self) {
        if self.core.failure_is_news {
            self.report_failure_to_all();
        }
    }

    #[cold]
    fn report_failure_to_all(&mut self) {
        self.core.failure_is_news = false;
        for rank in self.peers.open.clone() {
            if let Some(channel) = self.peers.warm(rank) {
                channel.report_failure(&mut self.core);
            }
        }
    }

    /// Whether any rank is known to have died, or to have given up.
    pub fn knows_failure(&self) -> bool {
        self.core.first_failure.is_some()
    }

    /// The error for a peer that the caller has found to be out of reach.
    pub fn lost(&mut self, peer: usize, cause: &str) -> Error {
        self.take_last_frames(peer);
        self.spread_failure();
        let is_consequence = self.peers.channel(peer).is_some_and(|it| it.peer_knows_failure);
        self.core.lost(peer, cause, is_consequence)
    }

    /// Fails the channel on both sides. On return the peer cannot touch this rank's memory.
    pub fn abort_connection(&mut self, peer: usize, reason: &str) {
        if peer != self.core.rank {
            self.on_peer_failed(self.core.rank, reason);
            // Only a peer with a channel hears of it.
            self.open(peer);
            if let Some(channel) = self.peers.channel(peer) {
                channel.peer_knows_failure = true;
            }
            self.close_channel(peer, Departure::Died(reason.into()));
        }
    }

    /// Makes sure that none of `peers` waits for a collective that has failed here with `error`.
    /// One that has finished waits for nobody, and would take a hang-up for a death.
    pub fn abort_collective(&mut self, peers: impl IntoIterator<Item = usize>, error: &Error) {
        let reason = format!("it gave up a collective: {error}");
        self.note_failure(match error.clone() {
            Error::Peer { rank, cause } => Failure { rank, cause },
            _ => self.core.failure(self.core.rank, &reason),
        });
        for peer in peers {
            if !self.peers.has_finished(peer) {
                self.abort_connection(peer, &reason);
            }
        }
    }
}
