//! Starting a send.

use super::channel::Queued;
use super::early::Payload;
use super::requests::Stage;
use super::{Engine, Request};
use crate::envelope::{Envelope, Mode, Status};
use crate::error::Result;
use crate::link::Link;
use crate::matching::Key;
use crate::memory::Borrowed;

/// A longer message to this very rank waits for its receive, and is then copied once.
const LONGEST_COPY_TO_SELF: usize = 64 << 10;

impl Engine {
    #[inline(always)]
    pub(super) fn send(&mut self, buffer: Borrowed, to: Envelope, mode: Mode) -> Result<Request> {
        self.validate(Some(to.rank), Some(to.tag))?;
        let (has_events, bytes, core) = (self.has_events(), buffer.len(), &mut self.core);
        core.counters.messages_sent += 1;
        core.counters.bytes_sent += bytes as u64;
        if let Some(timeline) = &core.timeline {
            timeline.send(to.context, to.rank, to.tag, bytes);
        }
        if !has_events
            && let Some(channel) = self.peers.channel(to.rank)
            && channel.backlog.is_empty()
            && !channel.peer_finished
            && channel.goes_eagerly(bytes, mode)
            && channel.push_eager(buffer, to, core.early.congested())
        {
            core.counters.packed_bytes += bytes as u64;
            match &channel.wire.link {
                Link::Shm(link) => link.wake(),
                _ => self.flush_soon(to.rank, bytes),
            }
            return Ok(Request::DONE);
        }
        self.send_with_request(buffer, to, mode)
    }

    #[inline(never)]
    fn send_with_request(&mut self, buffer: Borrowed, to: Envelope, mode: Mode) -> Result<Request> {
        self.take_events();
        self.check(to.rank)?;
        let core = &mut self.core;
        let send = core.requests.insert(
            Stage::Sending(mode),
            to.context,
            Some(to.rank),
            Some(to.tag),
            Some(buffer),
        );
        core.requests[send].signature = to.signature;
        match self.peers.warm(to.rank) {
            Some(channel) => {
                if channel.backlog.is_empty() && channel.push_send(core, send) {
                    channel.wire.flush();
                } else {
                    channel.queue(core, Queued::Send(send));
                }
                self.wake_own_threads();
            }
            None => self.send_to_self(send, to, mode),
        }
        Ok(Request(send))
    }

    fn send_to_self(&mut self, send: u32, to: Envelope, mode: Mode) {
        let core = &mut self.core;
        let envelope = Key::new(to.context, Some(to.rank), Some(to.tag));
        let status = Status::new(to.rank, to.tag, core.requests[send].bytes).signed(to.signature);
        core.note_arrival(to.context, status);
        if let Some(receive) = core.posted.take(envelope) {
            core.matched(receive, status);
            self.copy_to_self(send, receive);
        } else if mode == Mode::Standard
            && status.bytes <= LONGEST_COPY_TO_SELF
            && !core.early.congested()
        {
            let mut bytes = core.early.buffer(status.bytes);
            bytes.resize(status.bytes, 0);
            core.requests[send].buffer.get().pack(0, &mut bytes);
            core.requests.advance(send, status.bytes);
            core.keep_unexpected(envelope, status, Payload::Bytes(bytes));
        } else {
            core.keep_unexpected(envelope, status, Payload::Own(send));
        }
        self.wake_own_threads();
    }

    pub(super) fn copy_to_self(&mut self, send: u32, receive: u32) {
        let requests = &mut self.core.requests;
        let bytes = requests[send].bytes;
        requests[receive].buffer.get().copy_from(requests[send].buffer.get(), bytes);
        requests.advance(send, bytes);
        requests.advance(receive, bytes);
        self.wake_own_threads();
    }
}
