//! What ranks of other jobs have beyond the peers of `others.rs`: revocations reach them, and their
//! connections close once nothing uses them.

use std::sync::Arc;

use super::Engine;
use crate::base::{Envelope, Revocation, is_shared};
use crate::connect::{Control, Lease};
use crate::link::ring::{Frame, Head, Kind, Params};

/// What a `Revoke` frame says.
pub(super) fn revocation(frame: Frame, params: &Params, cause: &str) -> Revocation {
    Revocation {
        contexts: vec![frame.context],
        first_tag: frame.tag,
        last_tag: params.send as i32,
        lost: None,
        is_foreign: params.key == 1,
        cause: format!("in another job, {cause}"),
    }
}

impl Engine {
    /// For a job of one rank, which has had no use for a service thread.
    pub(crate) fn set_control(&mut self, control: Control) {
        self.control = Some(control);
    }

    /// Nobody forwards it: all ranks of a communicator that are of different jobs are connected.
    pub(super) fn revoke_in_other_jobs(&mut self, revocation: &Revocation) {
        let Revocation { contexts, first_tag, last_tag, lost, is_foreign, cause } = revocation;
        let key = (lost.is_some() || *is_foreign).into();
        let params = Params { send: *last_tag as u32, key, ..Params::default() };
        for peer in self.peers.open.clone() {
            if !self.core.book.is_member(peer)
                && let Some(channel) = self.peers.activate(peer)
            {
                let len = cause.floor_char_boundary(channel.connection.rings.theirs().max_body());
                for &context in contexts.iter().filter(|&&context| is_shared(context)) {
                    let to = Envelope::untyped(context, peer, *first_tag);
                    let head = Head::of_message(Kind::Revoke, to, params);
                    channel.send_control(&mut self.core, head, &cause.as_bytes()[..len], None);
                }
            }
        }
    }

    pub(super) fn apply_foreign_revocations(&mut self) {
        while let Some(revocation) = self.core.revoked.foreign.pop() {
            self.revoke_here(&revocation, &revocation.error());
        }
    }

    pub(super) fn release(&mut self, lease: Arc<Lease>) {
        let peer = lease.id;
        self.released.insert(peer, lease);
        self.close_if_released(peer);
    }

    /// Takes the next step in closing such a connection, and forgets the peer after the last.
    pub(super) fn close_if_released(&mut self, peer: usize) {
        if self.released.contains_key(&peer) && self.try_to_close(peer) {
            self.forget(peer);
            self.released.remove(&peer);
        }
    }
}
