//! Messages that wait with their sender until a receive has matched them.
//!
//! The sender announces; the receiver then accounts for every byte. It either reports it `Ack`
//! (read from the sender's memory, or cut off), or grants a *window* for it. The sender fills a
//! window by a direct write and a `Fin`, or else by `Data` frames: whatever fails in setting up
//! a direct copy, on either side, the ring is the way out.

mod inbound;
mod outbound;

pub(super) use inbound::Inbound;
pub(super) use outbound::Outbound;

use super::Core;
use super::channel::{Channel, Fault};
use super::unexpected::Payload;
use crate::base::{Envelope, Status};
use crate::link::ring::{Frame, Kind, Note};
use crate::link::{Link, RemoteBuffer};
use crate::protocol::matching::Key;

/// A send of the peer's that waits for us.
pub(super) struct Rts {
    send: u32,
    /// Its buffer, if that suits a direct copy.
    source: Option<RemoteBuffer>,
    /// Only our bound on unexpected messages kept it from being eager.
    pub(super) suits_eager: bool,
}

impl Channel {
    #[inline(never)]
    pub(super) fn take_rendezvous_frame(&mut self, core: &mut Core) -> Result<(), Fault> {
        let frame = self.connection.rings.frame();
        let (note, body) = (self.connection.rings.note(frame), self.connection.rings.body(frame));
        let (body_len, place) = (body.len(), self.validate(core, frame, &note)?);
        if frame.kind == Kind::Data {
            self.inbound.store(core, note.window, body);
        }
        let cause = (frame.kind == Kind::Failure).then(|| String::from_utf8_lossy(body).into());
        self.connection.rings.release(frame);
        match frame.kind {
            Kind::Rts => self.take_announcement(core, frame, &note, place),
            Kind::Cts => self.take_grant(core, &note, place),
            Kind::Data => self.fill_window(core, note.window, Some(body_len)),
            Kind::Fin => self.fill_window(core, note.window, None),
            Kind::Ack => {
                core.requests.ask(note.send, note.bytes);
                core.requests.advance(note.send, note.bytes);
            }
            Kind::Goodbye => self.take_goodbye(core),
            Kind::Failure => self.take_failure(core, note.bytes, cause.unwrap_or_default()),
            Kind::Blocked => {
                let Frame { context, tag, signature, .. } = frame;
                self.peer_blocked = Some(Envelope { context, rank: self.peer, tag, signature });
            }
            Kind::Tiny | Kind::Eager | Kind::More | Kind::Corrupt => unreachable!("it was vetted"),
        }
        Ok(())
    }

    fn take_announcement(
        &mut self,
        core: &mut Core,
        frame: Frame,
        note: &Note,
        source: Option<RemoteBuffer>,
    ) {
        let announcement = Rts { send: note.send, source, suits_eager: note.key == 1 };
        let status = Status::new(self.peer, frame.tag, note.bytes).signed(frame.signature);
        core.note_arrival(frame.context, status);
        let envelope = Key::new(frame.context, Some(self.peer), Some(frame.tag));
        if let Some(receive) = core.posted.take(envelope) {
            core.matched(receive, status);
            self.accept(core, receive, announcement);
        } else {
            core.keep_unexpected(envelope, status, Payload::Rendezvous(Box::new(announcement)));
        }
    }

    /// Calls `then` with the description of a request's buffer, which is empty unless a direct
    /// copy would pay.
    fn describe<T>(
        &mut self,
        core: &mut Core,
        request: u32,
        then: impl FnOnce(&mut Self, &mut Core, &[u8]) -> T,
    ) -> T {
        let mut space = std::mem::take(&mut core.scratch);
        space.resize(self.connection.rings.theirs().max_body(), 0);
        let buffer = &core.requests[request].buffer;
        let direct = buffer
            .direct(self.connection.thresholds.piece)
            .filter(|_| buffer.len() >= self.connection.thresholds.direct);
        let place = direct.and_then(|buffer| {
            let block = core.links.holds.block_of(&buffer);
            if block.is_none()
                && buffer.as_contiguous().is_some()
                && matches!(self.connection.link, Link::Shm(_))
            {
                core.huge_pages.note(buffer.span(0..buffer.len()));
            }
            RemoteBuffer::encode(&buffer, block, &mut space)
        });
        let result = then(self, core, place.unwrap_or_default());
        core.scratch = space;
        result
    }
}
