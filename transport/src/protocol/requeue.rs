//! Abandoning a receive without losing its message, which goes back to the unexpected queue.

use super::requests::{Requests, Stage};
use super::unexpected::{Payload, UnexpectedMessage};
use super::{Core, Engine, Request};
use crate::base::Error;
use crate::memory::{BufferRef, InFlightBuffer};

/// A receive that was abandoned while its message was arriving, or after truncating it.
pub(super) struct Abandoned {
    pub(super) receive: u32,
    buffer: InFlightBuffer,
    owner: Box<dyn Send>,
}

impl Abandoned {
    /// For a message that nobody will receive.
    pub(super) fn discard(self, requests: &mut Requests) {
        requests.detach(Request(self.receive), self.owner);
    }

    /// Passes the result, now that there is one, to the receive that has matched the message since.
    pub(super) fn hand_over(self, requests: &mut Requests, to: u32) {
        match requests.take_id(self.receive) {
            // The loss of the sender has failed both.
            _ if requests[to].is_done() => {}
            Ok(status) => {
                requests[to].buffer.get().copy_from(self.buffer.get(), status.bytes);
                requests.advance(to, status.bytes);
            }
            Err(error) => requests.fail(to, error),
        }
        requests.released_owners.push(self.owner);
    }
}

impl Core {
    /// Takes a message out of the counters, since its next receive counts it again.
    fn uncount_receive(&mut self, bytes: usize) {
        self.counters.messages_received -= 1;
        self.counters.bytes_received -= bytes as u64;
    }
}

impl Engine {
    /// Fetches the payload of an unexpected message from its sender. It keeps its queue position.
    pub(super) fn buffer_unexpected(&mut self, message: u32) {
        let unexpected = &mut self.core.unexpected;
        let (buffer, owner) = InFlightBuffer::owned(unexpected.status(message).bytes);
        let waiting = unexpected.replace_payload(message, Payload::Bytes(Vec::new()));
        let waiting = unexpected.insert(waiting);
        let Request(receive) = self.receive_unexpected(buffer.get(), waiting);
        self.core.uncount_receive(buffer.len());
        let abandoned = Box::new(Abandoned { receive, buffer, owner });
        self.core.unexpected.replace_payload(message, Payload::Requeued(abandoned));
    }

    pub(crate) fn abandon_receive(
        &mut self,
        request: Request,
        buffer: BufferRef,
        owner: Box<dyn Send>,
    ) {
        self.cancel(&request);
        if request.is_immediate() {
            return self.core.requests.detach(request, owner);
        }
        let core = &mut self.core;
        let entry = &core.requests[request.0];
        let (context, status, arrival) = (entry.context, entry.status(), entry.arrival);
        let payload = match (entry.stage, entry.result()) {
            (Stage::Done, Ok(_)) => {
                let mut bytes = core.unexpected.buffer(status.bytes);
                bytes.resize(status.bytes, 0);
                buffer.pack(0, &mut bytes);
                core.requests.detach(request, owner);
                Payload::Bytes(bytes)
            }
            // Otherwise a loop of timeouts would chain up one buffer for each try.
            (Stage::Receiving, _) if let Some(first) = core.requests.stop_forwarding(request.0) => {
                core.requests.complete(request.0, Stage::Cancelled);
                core.requests.detach(request, owner);
                Payload::Requeued(first)
            }
            (Stage::Receiving, _) | (Stage::Done, Err(Error::Truncated { .. })) => {
                let abandoned = Abandoned { receive: request.0, buffer: buffer.into(), owner };
                Payload::Requeued(Box::new(abandoned))
            }
            _ => return self.core.requests.detach(request, owner),
        };
        core.uncount_receive(status.bytes.min(buffer.len()));
        let message =
            core.unexpected.insert(UnexpectedMessage { context, status, payload, arrival });
        self.requeue(message);
    }

    fn requeue(&mut self, message: u32) {
        let envelope = self.core.unexpected.envelope(message);
        match self.core.posted.take(envelope) {
            Some(receive) => self.match_unexpected(receive, message),
            None => {
                self.core.unexpected.requeue(message);
                let source = self.core.unexpected.status(message).source;
                self.core.requests.ready.on_message(envelope.context(), source);
            }
        }
        self.wake_own_threads();
    }
}
