//! How a target takes its part's integers away from the device (see `device`). It sends `REVOKE` to
//! each user, who answers `REVOKED` once its atomics are complete.
//!
//! These messages are not commands. A service holds up its commands while it revokes, and two
//! services may revoke each other's permission at once.

use crate::{
    client::Client,
    control::Control,
    message::{self, REVOKE, REVOKED, Receive},
};
use ringbell_collectives::Group;
use ringbell_transport::{Envelope, Worker};

pub(crate) struct Revocations {
    context: u64,
    /// Once this rank has begun to revoke: the answers that are still to come.
    awaited: Option<Vec<Receive>>,
    /// The job ranks that await this rank's answer.
    owed: Vec<usize>,
}

impl Revocations {
    pub fn new(context: u64) -> Revocations {
        Revocations { context, awaited: None, owed: Vec::new() }
    }

    /// Revokes the permissions for this rank's part, and returns whether that is done.
    pub fn revoke(&mut self, control: &Control, group: &Group, worker: &mut Worker) -> bool {
        if !control.admits_device() {
            return true;
        }
        // A user that is gone has no connection left, and so no atomic under way.
        let ask = |rank| {
            let envelope = |tag| Some(Envelope::untyped(self.context, group.job_rank(rank)?, tag));
            message::send(worker, &mut Vec::new(), envelope(REVOKE)?).ok()?;
            Receive::post(worker, Vec::new(), envelope(REVOKED)?).ok()
        };
        let awaited =
            self.awaited.get_or_insert_with(|| control.begin_closing().filter_map(ask).collect());
        while let Some(answer) = awaited.pop_if(|answer| answer.test(worker)) {
            drop(answer.finish(worker));
        }
        if awaited.is_empty() {
            control.finish_closing();
        }
        awaited.is_empty()
    }

    /// Gives up the permissions that other ranks have revoked.
    pub fn answer(&mut self, client: &mut Client, worker: &mut Worker) {
        while let Some(request) = worker.claim_from_any(self.context, REVOKE) {
            let peer = request.status().source;
            Receive::claimed(worker, Vec::new(), request).abandon(worker);
            client.target(peer).revoked = true;
            self.owed.push(peer);
        }
        self.owed.retain(|&peer| {
            let target = client.target(peer);
            let is_complete = target.has_reached(target.atomics());
            if is_complete {
                let to = Envelope::untyped(self.context, peer, REVOKED);
                // A target that is gone needs no answer.
                let _ = message::send(worker, &mut Vec::new(), to);
            }
            !is_complete
        });
    }

    pub fn abandon(&mut self, worker: &mut Worker) {
        self.awaited.take().into_iter().flatten().for_each(|answer| answer.abandon(worker));
    }
}
