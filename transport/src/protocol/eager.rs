//! Eager messages, which are copied into the ring without waiting for a receive.
//!
//! One that is longer than a fragment takes several frames in a row, so that the receiver unpacks
//! one while the sender packs the next.

use super::Core;
use super::channel::Channel;
use super::unexpected::Payload;
use crate::base::{Envelope, Mode, Status};
use crate::link::ring::{Head, Kind, Params, SLOT, TINY};
use crate::memory::BufferRef;
use crate::protocol::matching::Key;

impl Channel {
    #[inline]
    pub(super) fn goes_eagerly(&self, bytes: usize, mode: Mode) -> bool {
        self.suits_eager(bytes, mode) && !self.connection.rings.peer_congested()
    }

    /// Whether the message would be eager, were the peer not congested.
    #[inline]
    pub(super) fn suits_eager(&self, bytes: usize, mode: Mode) -> bool {
        bytes <= self.connection.thresholds.eager && mode == Mode::Standard
    }

    /// Pushes all of a message, or nothing.
    #[inline(always)]
    pub(super) fn push_eager(&mut self, buffer: BufferRef, to: Envelope, congested: bool) -> bool {
        if buffer.len() > TINY {
            return self.push_fragments(buffer, to, congested);
        }
        let fits = self.connection.has_room(1);
        if fits {
            let head = Head::of_message(Kind::Tiny, to, Params::default());
            self.connection.push(
                &head,
                congested,
                buffer.len(),
                #[inline(always)]
                |out| buffer.pack(0, out),
            );
            self.note_sent(to);
        }
        fits
    }

    fn push_fragments(&mut self, buffer: BufferRef, to: Envelope, congested: bool) -> bool {
        let (bytes, fragment) = (buffer.len(), self.connection.thresholds.fragment(buffer.len()));
        let frames = if bytes <= fragment { 1 } else { bytes.div_ceil(fragment) };
        if !self.connection.has_room(frames + bytes.div_ceil(SLOT)) {
            return false;
        }
        let mut head = Head::of_message(Kind::Eager, to, Params { bytes, ..Params::default() });
        for at in (0..frames).map(|frame| frame * fragment) {
            self.connection.push_part(&head, congested, buffer, at..bytes.min(at + fragment));
            head.kind = Kind::More;
        }
        self.note_sent(to);
        true
    }
}

#[derive(Clone, Copy)]
enum Destination {
    Receive(u32),
    UnexpectedMessage(u32),
}

/// The eager message whose frames are coming in.
#[derive(Default)]
pub(super) struct Arriving {
    into: Option<Destination>,
    at: usize,
    bytes: usize,
}

impl Arriving {
    #[inline]
    pub(super) fn expects_more(&self) -> bool {
        self.into.is_some()
    }

    /// How many of its bytes have yet to come.
    pub(super) fn missing(&self) -> Option<usize> {
        self.into.map(|_| self.bytes - self.at)
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, core: &mut Core, context: u64, status: Status, body: &[u8]) {
        core.note_arrival(context, status);
        let envelope = Key::new(context, Some(status.source), Some(status.tag));
        let into = match core.posted.take(envelope) {
            Some(receive) if core.requests.deliver(receive, status, body) => {
                core.counters.messages_received += 1;
                core.counters.bytes_received += body.len() as u64;
                return;
            }
            Some(receive) => {
                core.matched(receive, status).unpack(0, body);
                core.requests.advance(receive, body.len());
                Destination::Receive(receive)
            }
            None => Destination::UnexpectedMessage(keep_unexpected(core, envelope, status, body)),
        };
        if body.len() < status.bytes {
            *self = Self { into: Some(into), at: body.len(), bytes: status.bytes };
        }
    }

    pub(super) fn extend(&mut self, core: &mut Core, body: &[u8]) {
        match self.into.expect("a message has begun") {
            Destination::Receive(receive) => {
                core.requests[receive].buffer.get().unpack(self.at, body);
                core.requests.advance(receive, body.len());
            }
            Destination::UnexpectedMessage(message) => core.unexpected.append(message, body),
        }
        self.at += body.len();
        if self.at == self.bytes {
            self.into = None;
        }
    }

    /// A receive has matched the unexpected message, with as much as there was of it.
    pub(super) fn redirect(&mut self, receive: u32) {
        self.into = Some(Destination::Receive(receive));
    }
}

#[inline(never)]
fn keep_unexpected(core: &mut Core, envelope: Key, status: Status, body: &[u8]) -> u32 {
    let mut bytes = core.unexpected.buffer(status.bytes);
    bytes.extend_from_slice(body);
    core.keep_unexpected(envelope, status, Payload::Bytes(bytes))
}
