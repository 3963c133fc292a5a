//! What a frame must satisfy before the protocol acts on it.
//!
//! Nothing here changes any state, and a frame that fails stays in the ring. So nothing behind it
//! is ever taken.

use super::channel::{Channel, Fault, Queued};
use super::{Action, Core};
use crate::base::is_shared;
use crate::link::RemoteBuffer;
use crate::link::ring::{Frame, Kind, Params, SLOT};

#[cold]
pub(super) fn corrupt(kind: Kind, flaw: &str) -> Fault {
    format!("it sent a corrupt frame ({kind:?}: {flaw})")
}

fn require(is_valid: bool, kind: Kind, flaw: &str) -> Result<(), Fault> {
    if is_valid { Ok(()) } else { Err(corrupt(kind, flaw)) }
}

/// Only the last part of a message may end inside a slot: a reduction relies on that.
fn fits(part: usize, missing: usize) -> bool {
    part == missing || part < missing && part.is_multiple_of(SLOT)
}

impl Channel {
    /// The first of several frames of an eager message.
    #[inline(never)]
    pub(super) fn validate_start(&self, body: usize, bytes: usize) -> Result<(), Fault> {
        require(!self.arriving.expects_more(), Kind::Eager, "the last message is unfinished")?;
        let possible = bytes <= self.connection.rings.ours().slots * SLOT && fits(body, bytes);
        require(possible, Kind::Eager, "its length is impossible")
    }

    pub(super) fn validate_more(&self, body: usize) -> Result<(), Fault> {
        let expected = self.arriving.missing().is_some_and(|missing| fits(body, missing));
        require(expected, Kind::More, "no message lacks these bytes")
    }

    /// Any other frame. Returns the buffer that it describes.
    pub(super) fn validate(
        &self,
        core: &Core,
        frame: Frame,
        params: &Params,
    ) -> Result<Option<RemoteBuffer>, Fault> {
        let (kind, body) = (frame.kind, self.connection.rings.body(frame));
        let buffer = match kind {
            Kind::Rts | Kind::Cts => RemoteBuffer::decode(body)?,
            _ => None,
        };
        let covers = |end: usize| buffer.as_ref().is_none_or(|buffer| buffer.covers(end));
        let send = || core.requests.rendezvous_send(params.send, self.peer);
        let grant = || self.inbound.missing(params.grant);
        let (is_valid, flaw) = match kind {
            Kind::Rts => (covers(params.bytes), "the buffer is shorter than the message"),
            Kind::Cts => {
                let end = params.start.saturating_add(params.bytes);
                let has =
                    |(bytes, ungranted)| (1..=ungranted).contains(&params.bytes) && end <= bytes;
                (send().is_some_and(has) && covers(end), "no send has these bytes")
            }
            Kind::Ack => {
                let has = |(bytes, ungranted)| {
                    params.bytes <= ungranted && (params.bytes > 0 || bytes == 0)
                };
                (send().is_some_and(has), "no send has these bytes")
            }
            Kind::Data => (
                grant().is_some_and(|(missing, _)| fits(body.len(), missing)),
                "no grant lacks these bytes",
            ),
            Kind::Read => (
                self.outbound
                    .unclaimed(params.grant)
                    .is_some_and(|rest| (1..=rest).contains(&params.bytes)),
                "no grant lacks these bytes",
            ),
            Kind::Fin => (grant().is_some_and(|(_, is_exposed)| is_exposed), "no grant awaits it"),
            Kind::Goodbye => {
                (!self.owes_bytes(), "it has asked for bytes that it does not have yet")
            }
            Kind::Failure => (
                [self.peer, params.bytes].iter().all(|&it| core.book.is_member(it)),
                "there is no such rank",
            ),
            Kind::Revoke => (
                core.book.job.is_some()
                    && !core.book.is_member(self.peer)
                    && is_shared(frame.context),
                "no context of another job has that id",
            ),
            Kind::Layout | Kind::Access if self.peer_finished => (false, "it has said goodbye"),
            Kind::Layout | Kind::Access => (
                Action::from_params(params).is_some() && self.remote.target.has_credits(body.len()),
                "its action is unknown, or too many are under way",
            ),
            Kind::Reply => (self.remote.initiator.awaits_reply(), "no access awaits it"),
            Kind::Blocked | Kind::Withdraw | Kind::Detach => (true, ""),
            _ => (false, "its kind, length or tag is impossible"),
        };
        require(is_valid, kind, flaw).map(|()| buffer)
    }

    /// Whether a CTS of the peer's has not been fully served.
    fn owes_bytes(&self) -> bool {
        let is_fin = |queued: &Queued| matches!(queued, Queued::Control { head, .. } if head.kind == Kind::Fin);
        !self.outbound.is_empty() || self.backlog.iter().any(is_fin)
    }
}
