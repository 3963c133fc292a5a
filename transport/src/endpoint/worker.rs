//! The public methods of [`Worker`]: what a task, or the condition of a wait, may do.

use std::sync::Arc;

use crate::base::{Envelope, Error, Pattern, Result, Status};
use crate::progress::{Contexts, Worker};
use crate::protocol::{Item, Message, Request, TaskId};

/// Requests.
impl Worker {
    /// Whether the request has a result. To block on it, ask [`Self::test`].
    #[inline]
    pub fn is_done(&self, request: &Request) -> bool {
        self.engine.requests().is_done(request)
    }

    /// Whether this is a receive that can never be matched, because its source has finished. That
    /// is no error yet: correct programs cancel such receives.
    #[inline]
    pub fn is_unmatchable(&self, request: &Request) -> bool {
        self.engine.is_unmatchable(request)
    }

    /// [`Self::is_done`] for a caller that cannot go on without the request: an unmatchable one fails.
    #[inline]
    pub fn test(&mut self, request: &Request) -> bool {
        self.engine.test(request)
    }

    /// The result, once the request is done.
    #[inline]
    pub fn peek(&self, request: &Request) -> Option<Result<Status>> {
        self.engine.requests().peek(request)
    }

    /// Frees a request, which must be done.
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Result<Status> {
        self.engine.requests_mut().take(request)
    }

    /// Like [`Self::take`], but a truncated message is no error: its status shows its length.
    #[inline(always)]
    pub fn take_truncated(&mut self, request: Request) -> Result<Status> {
        self.engine.requests_mut().take_truncated(request)
    }

    /// Takes the request if it has succeeded, which is quicker than asking first.
    #[inline(always)]
    pub fn take_success(&mut self, request: &mut Option<Request>) -> Option<Status> {
        self.engine.requests_mut().take_success(request)
    }

    /// Whether a send in this context is not done, or a receive that has its message.
    pub fn has_transfers(&self, context: u64) -> bool {
        let mut pending = self.engine.pending();
        pending.any(|(item, it)| it.context == context && !matches!(item, Item::Receive(None)))
    }

    /// Withdraws a receive that no message has matched, and returns whether it was one.
    pub fn cancel(&mut self, request: &Request) -> bool {
        self.engine.cancel(request)
    }

    /// Lets a request complete by itself. `owner` is dropped once the buffer is no longer needed.
    pub fn detach(&mut self, request: Request, owner: Option<Box<dyn Send>>) {
        self.engine.requests_mut().detach(request, owner.unwrap_or_else(|| Box::new(())));
        self.engine.requests_mut().drop_released_owners();
    }

    /// The oldest unexpected message that `from` matches.
    pub fn probe(&mut self, from: Pattern) -> Result<Option<Status>> {
        Ok(self.find_message(from, false)?.map(|message| message.status()))
    }

    /// Like [`Self::probe`], but no other receive can match the message afterwards.
    pub fn claim(&mut self, from: Pattern) -> Result<Option<Message>> {
        self.find_message(from, true)
    }

    fn find_message(&mut self, from: Pattern, claim: bool) -> Result<Option<Message>> {
        let found = self.engine.probe(from, claim)?;
        if found.is_none() {
            self.note_probe(from);
        }
        Ok(found)
    }

    /// Like [`Self::claim`] from any peer, for a server that waits for none of them. So a death is no
    /// error, and a hang report does not mention it.
    pub fn claim_from_any(&mut self, context: u64, tag: i32) -> Option<Message> {
        self.engine.claim_from_any(context, tag)
    }

    /// Whether a device would move a message of this length from the peer. Then it is better received
    /// into a buffer than by a [`Consumer`](crate::Consumer).
    pub fn offloads(&mut self, peer: usize, bytes: usize) -> bool {
        self.engine.offloads(peer, bytes)
    }

    /// Has short sends to peers that have finished succeed, with one warning, as MPI programs expect.
    pub fn allow_unreceived_sends(&mut self) {
        self.engine.allow_unreceived_sends();
    }
}

/// Peers and their failures.
impl Worker {
    /// Fails if the peer is known to have finished or died. It starts to connect, so that this is known
    /// in time, and a hang report names the peer as awaited.
    pub fn check(&mut self, peer: usize) -> Result<()> {
        self.check_in(0, peer)
    }

    /// [`Self::check`], with an error that fits a message in this context.
    pub fn check_in(&mut self, context: u64, peer: usize) -> Result<()> {
        self.note_wait(|wait| wait.add_peer(peer));
        self.engine.check(context, peer)
    }

    /// Like [`Self::check`], and returns whether the connection is open yet.
    pub fn is_connected(&mut self, peer: usize) -> Result<bool> {
        self.check(peer).map(|()| !self.engine.is_connecting(peer))
    }

    /// Changes whenever a peer has finished or died, so that a task need not check on each.
    pub fn membership_version(&self) -> u64 {
        self.engine.requests().ready.broadcasts
    }

    /// Whether any rank is known to have died, given up a collective or revoked a context.
    pub fn knows_failure(&self) -> bool {
        self.engine.knows_failure()
    }

    /// The error about one of these ranks that is known to have died. It connects to none.
    pub fn failure_among(&self, ranks: impl Iterator<Item = usize>) -> Option<Error> {
        self.engine.failure_among(ranks)
    }

    /// The error for a peer that the caller has found to be out of reach.
    pub fn lost(&mut self, peer: usize, cause: &str) -> Error {
        self.engine.lost(peer, cause)
    }

    /// Fails the connection on both sides. On return the peer cannot touch this endpoint's memory.
    /// In a job that is to keep going, this rank leaves it as if it had died.
    pub fn abort_connection(&mut self, peer: usize, reason: &str) {
        self.engine.abort_connection(peer, reason);
    }
}

/// Remote access. Its calls that take buffers are in `raw.rs`.
impl Worker {
    /// Advances the posted transfers with a peer, and returns the number of the last complete one.
    /// After an error the others have failed, and their buffers are free.
    pub fn advance_transfers(&mut self, peer: usize) -> Result<u64> {
        self.engine.poll_transfers(peer)
    }

    /// Whether a connected peer's device does atomics for this endpoint. For the endpoint's own id:
    /// whether its device may do them for any peer.
    pub fn has_atomics(&mut self, peer: usize) -> bool {
        self.engine.has_atomics(peer)
    }

    /// Whether [`Self::read_peer`] and [`Self::write_peer`] have worked with this peer so far.
    pub fn can_copy(&mut self, peer: usize) -> bool {
        self.engine.copies_by_kernel(peer)
    }

    /// Wakes a peer, or this endpoint's other threads, after a store to shared memory or a complete
    /// transfer that they wait for. It costs one load, unless they sleep.
    #[inline]
    pub fn wake(&mut self, peer: usize) {
        self.engine.wake(peer);
    }
}

/// Tasks.
impl Worker {
    /// The task whose `advance` is running.
    pub fn current_task(&self) -> Option<TaskId> {
        self.engine.requests().ready.current
    }

    /// Has the next progress pass advance a task.
    pub fn wake_task(&mut self, id: TaskId) {
        self.queue_task(id);
        self.engine.wake_own_threads();
    }

    /// [`Self::wake_task`] for work that can wait: it wakes no thread.
    pub fn queue_task(&mut self, id: TaskId) {
        self.ready().wake(id);
    }

    /// For a task, or the condition of a wait, that waits for something other than a request, such as a
    /// word in shared memory. No event may tell of that, so sleeps are kept short.
    pub fn poll_again(&mut self) {
        self.needs_timer = true;
        if let Some(id) = self.current_task() {
            self.ready().wake_in_next_pass(id);
        }
    }

    /// Says that a task has done something, so that the next progress pass follows at once.
    pub fn mark_progress(&mut self) {
        self.engine.mark_progress();
    }
}

/// Diagnostics.
impl Worker {
    /// Sets the callbacks that describe and check contexts.
    pub fn set_contexts(&mut self, contexts: Arc<dyn Contexts>) {
        self.contexts = Some(contexts.clone());
        let unacknowledged = move |context, failed: &_| contexts.unacknowledged(context, failed);
        self.engine.set_unacknowledged(Box::new(unacknowledged));
    }

    /// For a wait's condition: what the hang report calls the wait.
    #[inline(always)]
    pub fn name_wait(&mut self, operation: impl FnOnce() -> &'static str) {
        self.note_wait(|wait| wait.operation = Some(operation()));
    }

    /// For a wait's condition: the ranks that it awaits, in place of those that it has [checked](Self::check).
    #[inline]
    pub fn name_awaited(&mut self, ranks: impl Iterator<Item = usize>) {
        self.note_wait(|wait| {
            wait.peers.clear();
            wait.peers.extend(ranks);
        });
    }

    /// Whether a thread has long been waiting with nothing happening.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    /// Tells a peer, once, that this rank is blocked on it in a collective.
    pub fn report_blocked(&mut self, on: Envelope) {
        self.engine.report_blocked(on);
    }

    /// The last collective in which each peer was blocked on this rank.
    pub fn blocked_peers(&self) -> impl Iterator<Item = Envelope> {
        self.engine.blocked_peers()
    }

    /// The collective messages that no receive has matched, by sender.
    pub fn unmatched_collectives(&self) -> impl Iterator<Item = Envelope> {
        self.engine.unmatched_collectives()
    }
}
