//! The fast path of a blocking receive: with nothing else pending, it polls its source's ring, and
//! needs no request.

use super::Engine;
use crate::base::{Pattern, Status};
use crate::memory::BufferRef;

/// One receive in this many skips the fast path, since other peers may be waiting for us to drain
/// their rings.
const MOST_IN_A_ROW: usize = 256;

impl Engine {
    /// Receives the next frame from the source, if it comes within `polls` and is a whole message
    /// that `from` matches. Otherwise nothing has changed.
    #[inline(always)]
    pub(crate) fn try_fast_receive(
        &mut self,
        buffer: BufferRef,
        from: Pattern,
        polls: u32,
    ) -> Option<Status> {
        self.flush_deferred();
        let core = &mut self.core;
        let source = from.rank.filter(|&peer| peer < self.peers.len())?;
        self.fast_receives = (self.fast_receives + 1) % MOST_IN_A_ROW;
        if self.fast_receives == 0
            || self.closed.is_some()
            || core.timeline.is_some()
            || core.revoked.get(from.context, None).is_some()
            || core.requests.any_pending()
            || !core.unexpected.queue.is_empty()
        {
            return None;
        }
        let connection = &mut self.peers.channel(source)?.connection;
        if !connection.poll_for_frame(polls) {
            return None;
        }
        let frame = connection.rings.frame();
        let body = connection.rings.body(frame);
        let whole = connection.rings.eager_length(frame) == Some(body.len());
        if !whole
            || frame.context != from.context
            || from.tag.is_some_and(|tag| tag != frame.tag)
            || body.len() > buffer.len()
        {
            return None;
        }
        buffer.unpack(0, body);
        let status = Status::new(source, frame.tag, body.len()).signed(frame.signature);
        core.counters.messages_received += 1;
        core.counters.bytes_received += status.bytes as u64;
        connection.rings.release(frame);
        connection.return_credit(core.unexpected.congested(source));
        Some(status)
    }
}
