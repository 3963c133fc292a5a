//! Closing a connection, and noticing that it has ended.

use std::sync::Arc;
use std::time::Instant;

use super::operation::{Outcome, Steps};
use super::{Operation, Peer};
use crate::base::Result;
use crate::connect::Lease;
use crate::endpoint::Endpoint;
use crate::progress::{Progress, Task, Worker};

const TOO_SLOW: &str = "it did not receive the last messages within RINGBELL_PEER_TIMEOUT";

impl Peer {
    /// Closes the connection once the peer has all that was sent. Pending receives and later sends
    /// fail with [`Error::Disconnected`](crate::Error::Disconnected).
    ///
    /// A long message stays with its sender until the peer receives it. If that takes longer than
    /// `RINGBELL_PEER_TIMEOUT`, the connection is aborted. Closing continues even if the operation
    /// is dropped or times out.
    pub fn close(&self) -> Operation<()> {
        begin_to_close(self.endpoint(), self.lease().clone(), false);
        Operation::with_peer(self, Box::new(End { peer: self.id(), is_begun_enough: false }))
    }

    /// Ends the connection now. Pending operations fail on both sides, and messages may be lost.
    pub fn abort(&self) {
        self.endpoint().with(|worker| worker.engine.abort_other(self.id(), "this side aborted it"));
    }

    /// Completes when either side closes the connection, and fails if the connection is lost or
    /// aborted. Messages that have arrived can still be received.
    pub fn closed(&self) -> Operation<()> {
        Operation::with_peer(self, Box::new(End { peer: self.id(), is_begun_enough: true }))
    }
}

struct End {
    peer: usize,
    is_begun_enough: bool,
}

impl Steps<(), ()> for End {
    fn advance(&mut self, worker: &mut Worker) -> Option<Outcome<(), ()>> {
        Some(worker.engine.end_of(self.peer, self.is_begun_enough)?.map_err(Into::into))
    }

    fn abandon(self: Box<Self>, _: &mut Worker, _: &Progress) -> Option<()> {
        None
    }
}

/// Closes a connection in the background. `is_last`: no handle is left, so the peer is then forgotten.
pub(super) fn begin_to_close(endpoint: &Endpoint, lease: Arc<Lease>, is_last: bool) {
    let deadline = Instant::now() + endpoint.settings().peer_timeout;
    endpoint.with(|worker| {
        let task = worker.spawn(Box::new(Closing { lease, deadline, is_last }));
        // Without a thread, the application's next calls make the progress.
        let guard = (!worker.is_done(&task)).then(|| endpoint.keep_progressing());
        worker.detach(task, Some(Box::new(guard)));
    });
}

/// Aborts and forgets a peer that never had a handle.
pub(super) fn discard(worker: &mut Worker, lease: Arc<Lease>) {
    worker.engine.abort_other(lease.id, "nobody took it");
    worker.engine.forget(lease.id);
}

struct Closing {
    lease: Arc<Lease>,
    deadline: Instant,
    is_last: bool,
}

impl Task for Closing {
    fn advance(&mut self, worker: &mut Worker) -> Option<Result<()>> {
        let (peer, engine) = (self.lease.id, &mut worker.engine);
        if !engine.try_to_close(peer) {
            if Instant::now() < self.deadline {
                // No event tells that a socket's bytes have been acknowledged.
                worker.poll_again();
                return None;
            }
            engine.abort_other(peer, TOO_SLOW);
        }
        if self.is_last {
            engine.forget(peer);
        }
        Some(Ok(()))
    }
}
