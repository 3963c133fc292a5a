//! The members that have failed, and what errors say of them.
//!
//! Where a death ends the job, one failure causes others: a survivor gives up a collective, finishes
//! or exits. So a member tells the others of the first failure that it knows of, before any of its
//! own calls returns an error, and every later error about a lost peer names that one.
//!
//! In a job that is to keep going, each error names the rank that it is about. The survivors must
//! agree on who is left, so a member that one of them has lost is dead to all.
//!
//! The failure of a peer that is not a member affects only the requests that name it. If it is a
//! rank of another job, it also fails the wildcard receives of its communicators, until it is forgotten.

use std::ops::RangeInclusive;

use super::channel::Channel;
use super::{Core, Engine};
use crate::base::{COLLECTIVE_CONTEXT, Error, Revocation};
use crate::connect::CloseReason;
use crate::link::ring::{Head, Kind, Params};

#[derive(Clone)]
pub(super) struct FirstFailure {
    rank: usize,
    /// It names the host.
    cause: String,
}

/// What all other members must learn, also those that have no channel to this one.
pub(crate) enum Announcement {
    Died(usize, String),
    Revoked(Revocation),
}

/// Given a context and the failed members, picks one that fails the context's wildcard receives.
type Unacknowledged = Box<dyn Fn(u64, &[usize]) -> Option<usize> + Send>;

#[derive(Default)]
pub(super) struct Failures {
    /// In the order in which this endpoint learned of them. Ranks of other jobs count too.
    members: Vec<usize>,
    /// Without it, any failure fails every wildcard receive.
    unacknowledged: Option<Unacknowledged>,
    /// A failure makes a wildcard receive unmatchable until it is acknowledged, and does not end it.
    pub(super) wildcards_stay_posted: bool,
    announcer: Option<Box<dyn Fn(Announcement) + Send>>,
}

impl Failures {
    pub(super) fn forget(&mut self, peer: usize) {
        self.members.retain(|&failed| failed != peer);
    }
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
            self.failures.members.extend(self.core.book.job.map(|_| peer));
            return self.core.lost(peer, cause, false);
        }
        self.note_failure(peer, self.core.with_host(peer, cause));
        let error =
            if by_us { self.core.lost(peer, cause, true) } else { self.error_about(peer, cause) };
        self.failures.members.push(peer);
        if self.keeps_going() {
            self.announce(Announcement::Died(peer, cause.into()));
        } else {
            self.first_lost.get_or_insert_with(|| error.clone());
        }
        error
    }

    fn error_about(&mut self, peer: usize, cause: &str) -> Error {
        let is_consequence = self.peers.channel(peer).is_some_and(|it| it.peer_knows_failure);
        self.core.lost(peer, cause, is_consequence)
    }

    fn keeps_going(&self) -> bool {
        self.core.links.settings.keep_going
    }

    pub(crate) fn set_announcer(&mut self, announcer: Box<dyn Fn(Announcement) + Send>) {
        self.failures.announcer = Some(announcer);
    }

    pub(super) fn announce(&self, announcement: Announcement) {
        if let Some(announcer) = &self.failures.announcer {
            announcer(announcement);
        }
    }

    pub(crate) fn failed_members(&self) -> &[usize] {
        &self.failures.members
    }

    /// Takes the word of other members that this one has failed.
    pub(crate) fn declare_failed(&mut self, peer: usize, cause: &str) {
        if peer != self.core.own_id && self.closed.is_none() {
            self.on_died(peer, cause.into());
        }
    }

    pub(crate) fn set_unacknowledged(&mut self, unacknowledged: Unacknowledged) {
        self.failures.unacknowledged = Some(unacknowledged);
    }

    pub(crate) fn keep_wildcards_posted(&mut self) {
        self.failures.wildcards_stay_posted = true;
    }

    /// Why a wildcard receive in this context might wait for ever.
    #[inline(always)]
    pub(super) fn wildcard_failure(&self, context: u64) -> Option<&Error> {
        let Failures { members, unacknowledged, .. } = &self.failures;
        let &first = members.first()?;
        self.peers.death(unacknowledged.as_ref().map_or(Some(first), |it| it(context, members))?)
    }

    pub(super) fn fails_wildcards_at_once(&self, context: u64) -> bool {
        !self.failures.wildcards_stay_posted && self.wildcard_failure(context).is_some()
    }

    fn note_failure(&mut self, rank: usize, cause: String) {
        if self.keeps_going() {
            return;
        }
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
            || !self.failures.members.is_empty()
            || self.core.revoked.has_ended_calls
    }

    pub(crate) fn failure_among(&self, mut members: impl Iterator<Item = usize>) -> Option<Error> {
        if self.first_lost.is_none() && self.failures.members.is_empty() {
            return None;
        }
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
            if self.keeps_going() {
                // Two live ranks that took each other for dead could split the survivors.
                let is_live = !self.peers.is_gone(peer) && !self.peers.has_finished(peer);
                return if is_live {
                    self.abandon(reason)
                };
            }
            self.note_failure(own_id, self.core.with_host(own_id, reason));
        }
        // The peer learns of it only through a connection.
        self.connect(peer);
        self.close_channel(peer, CloseReason::Failed(reason.into()), true);
    }

    /// Revokes the collectives of a context from the one that has failed with `error`.
    pub(crate) fn fail_collective(
        &mut self,
        context: u64,
        tags: RangeInclusive<i32>,
        error: &Error,
    ) {
        let (own_id, reason) = (self.core.own_id, format!("gave up a collective: {error}"));
        let is_foreign = matches!(error, Error::Connection(_) | Error::Disconnected(_));
        let (lost, cause) = match error.clone() {
            Error::Revoked(_) => return,
            Error::Peer { rank, cause } => (Some(rank), cause),
            _ if is_foreign => (None, error.to_string()),
            _ if self.keeps_going() => (None, format!("rank {own_id} {reason}")),
            _ => (Some(own_id), self.core.with_host(own_id, &format!("it {reason}"))),
        };
        lost.inspect(|&rank| self.note_failure(rank, cause.clone()));
        let (first_tag, last_tag) = tags.into_inner();
        self.revoke(
            Revocation { contexts: vec![context], first_tag, last_tag, lost, is_foreign, cause },
            error,
        );
    }

    /// If the job is ending after a failure, ends a transfer for which the peer does not call.
    pub(crate) fn stop_waiting_for(&mut self, peer: usize) {
        // A peer that has finished would take the abort for a death.
        if self.core.first_failure.is_some() && !self.peers.has_finished(peer) {
            self.abort_connection(peer, "it gave up a collective");
        }
    }
}
