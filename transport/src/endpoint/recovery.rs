//! The methods of [`Worker`] by which the ranks of a job go on after a failure.

use std::ops::RangeInclusive;

use crate::base::{Error, Result, Revocation};
use crate::progress::Worker;
use crate::protocol::Request;

impl Worker {
    /// The ranks that are known to have failed, in the order in which this rank learned of them.
    pub fn failed_ranks(&self) -> &[usize] {
        self.engine.failed_members()
    }

    /// Takes a rank for dead, because the others have agreed on that.
    pub fn declare_failed(&mut self, rank: usize, cause: &str) {
        self.engine.declare_failed(rank, cause);
    }

    /// Fails every pending and later operation in the contexts: on all ranks, or on this one alone.
    pub fn revoke(&mut self, contexts: &[u64], cause: String, on_all_ranks: bool) {
        let revocation = Revocation {
            contexts: contexts.into(),
            first_tag: 0,
            last_tag: i32::MAX,
            lost: None,
            is_foreign: false,
            cause,
        };
        let error = revocation.error();
        match on_all_ranks {
            true => self.engine.revoke(revocation, &error),
            false => _ = self.engine.revoke_here(&revocation, &error),
        }
    }

    /// Makes sure that no rank waits for a collective that has failed here with `error`, or for a later
    /// one: every rank's operations in the context fail, if they have one of these tags.
    pub fn fail_collective(&mut self, context: u64, tags: RangeInclusive<i32>, error: &Error) {
        self.engine.fail_collective(context, tags, error);
    }

    /// Fails if operations with this context and tag have been revoked.
    #[inline(always)]
    pub fn check_not_revoked(&self, context: u64, tag: i32) -> Result<()> {
        self.engine.check_not_revoked(context, tag)
    }

    /// Discards the messages with these tags from now on, in place of those that the last call named.
    pub fn discard_messages(&mut self, context: u64, tags: RangeInclusive<i32>) {
        self.engine.discard_messages(context, tags);
    }

    /// For a failed collective whose transfer with `peer` has stalled. If the job is ending, this
    /// aborts the connection. If it goes on, the transfer ends with the peer's next call.
    pub fn stop_waiting_for(&mut self, peer: usize) {
        self.engine.stop_waiting_for(peer);
    }

    /// From now on a failure leaves wildcard receives posted, with an [interruption](Self::interruption).
    pub fn keep_wildcards_posted(&mut self) {
        self.engine.keep_wildcards_posted();
    }

    /// The failure that makes a wildcard receive unmatchable, until it is acknowledged.
    #[inline]
    pub fn interruption(&self, request: &Request) -> Option<&Error> {
        self.engine.interruption(request)
    }

    /// A request that has failed with this error.
    pub fn failed_request(&mut self, error: Error) -> Request {
        let [request, own] = self.engine.requests_mut().begin_task();
        self.engine.requests_mut().end_task(own, Err(error));
        request
    }
}
