//! Rendezvous: a long or synchronous message stays with its sender until a receive has matched it.
//!
//! ```text
//! sender                                     receiver
//! push_rts     ── RTS, with a key ────────►  take_rts, start_rendezvous
//!              ◄─────────── RDMA read ─────
//! take_ack     ◄── ACK, once that is done ─  poll_inbound
//! ```
//!
//! Where the receiver cannot read, or the sender's layout is better gathered, the sender writes:
//!
//! ```text
//! take_cts     ◄───────── CTS for a range ── send_cts, after exposing that range
//!              ── zero-copy write ────────►
//! send_fin     ── FIN, once that is complete ►  fill_grant
//! ```
//!
//! Each CTS opens a *grant*: a range of the message that the sender may now fill. If either side
//! cannot set up zero-copy, the sender fills the grant with `Data` frames through the ring, and sends
//! no FIN. Bytes that the receiver has read by itself, or has no room for, get an ACK and no grant.
//! Inside a machine a grant is *contended*: the sender claims its bytes and sends them as `Data`, but
//! while the sender is away the receiver reads the next ones, claims them, and says so with a `Read`.
//! Both requests are done once every byte has been covered in one of these ways.

mod inbound;
mod outbound;

pub(super) use inbound::Inbound;
pub(super) use outbound::Outbound;

use super::Core;
use super::channel::{Channel, Fault};
use super::foreign::revocation;
use super::matching::Key;
use super::unexpected::Payload;
use crate::base::{Envelope, Status};
use crate::link::RemoteBuffer;
use crate::link::ring::{Frame, Kind, Params};

/// An RTS that has arrived.
pub(super) struct Rts {
    /// The sender's request.
    send: u32,
    /// The sender's buffer, if that suits zero-copy.
    source: Option<RemoteBuffer>,
    /// Only our limit on unexpected messages kept the message from being eager.
    pub(super) suits_eager: bool,
}

impl Channel {
    /// Takes any frame that is not a part of an eager message.
    #[inline(never)]
    pub(super) fn take_control_frame(&mut self, core: &mut Core) -> Result<(), Fault> {
        let frame = self.connection.rings.frame();
        let (params, body) =
            (self.connection.rings.params(frame), self.connection.rings.body(frame));
        let (body_len, buffer) = (body.len(), self.validate(core, frame, &params)?);
        let mut remote_key = None;
        match frame.kind {
            Kind::Data => self.inbound.unpack(core, params.grant, body),
            Kind::Layout | Kind::Access => self.remote.target.extend_description(body),
            Kind::Reply => remote_key = bytemuck::try_pod_read_unaligned(body).ok(),
            _ => {}
        }
        let cause = matches!(frame.kind, Kind::Failure | Kind::Revoke)
            .then(|| String::from_utf8_lossy(body).into());
        self.connection.rings.release(frame);
        match frame.kind {
            Kind::Rts => self.take_rts(core, frame, &params, buffer),
            Kind::Cts => self.take_cts(core, &params, buffer),
            Kind::Data => self.fill_grant(core, params.grant, Some(body_len)),
            Kind::Fin => self.fill_grant(core, params.grant, None),
            Kind::Ack => self.take_ack(core, &params),
            Kind::Read => self.outbound.take_read(core, &params),
            Kind::Layout => {}
            Kind::Access => self.take_access(core, &params),
            Kind::Reply => self.take_reply(core, &params, remote_key),
            Kind::Withdraw => self.take_withdraw(params.key),
            Kind::Detach => self.remote.target.take_detach(params.key),
            Kind::Goodbye => self.take_goodbye(core),
            Kind::Failure => self.take_failure(core, params.bytes, cause.unwrap_or_default()),
            Kind::Revoke => {
                core.revoked.foreign.push(revocation(frame, &params, &cause.unwrap_or_default()))
            }
            Kind::Blocked => {
                let Frame { context, tag, signature, .. } = frame;
                self.peer_blocked = Some(Envelope { context, rank: self.peer, tag, signature });
            }
            Kind::Tiny | Kind::Eager | Kind::More | Kind::Corrupt => unreachable!("it is valid"),
        }
        Ok(())
    }

    fn take_rts(
        &mut self,
        core: &mut Core,
        frame: Frame,
        params: &Params,
        source: Option<RemoteBuffer>,
    ) {
        // The sender takes its buffer back on our goodbye.
        if self.is_closing {
            return;
        }
        // We will allocate a buffer for such a message unasked, so the sender's word is not enough.
        let longest_eager = self.connection.rings.ours().max_eager();
        let suits_eager = params.key == 1 && params.bytes <= longest_eager;
        let rts = Rts { send: params.send, source, suits_eager };
        let status = Status::new(self.peer, frame.tag, params.bytes).signed(frame.signature);
        core.note_arrival(frame.context, status);
        let envelope = Key::new(frame.context, Some(self.peer), Some(frame.tag));
        if let Some(receive) = core.posted.take(envelope) {
            core.matched(receive, status);
            self.start_rendezvous(core, receive, rts);
        } else {
            core.keep_unexpected(envelope, status, Payload::Rendezvous(Box::new(rts)));
        }
    }

    /// Calls `then` with the description of a request's buffer, for the body of an RTS or a CTS. It
    /// is empty if the buffer does not suit zero-copy, or its layout does not fit a frame.
    fn with_description<T>(
        &mut self,
        core: &mut Core,
        request: u32,
        then: impl FnOnce(&mut Self, &mut Core, &mut [u8]) -> T,
    ) -> T {
        let (mut space, thresholds) =
            (std::mem::take(&mut core.scratch), self.connection.thresholds);
        space.resize(self.connection.rings.theirs().max_body(), 0);
        let buffer = &core.requests[request].buffer;
        let suitable =
            buffer.for_zero_copy(thresholds.piece).filter(|_| buffer.len() >= thresholds.zero_copy);
        let description = suitable.and_then(|buffer| {
            RemoteBuffer::encode(&buffer, core.links.pinned.block_of(&buffer), &mut space)
        });
        let result = then(self, core, description.unwrap_or_default());
        core.scratch = space;
        result
    }
}
