//! A blocking receive that needs no request: with nothing else to do, it watches its one ring.

use super::Worker;
use crate::base::{Pattern, Status};
use crate::link::Link;
use crate::memory::BufferRef;

/// Others may be waiting for us to drain their rings, so every so often a receive goes the long way.
const SHORTCUTS_IN_A_ROW: usize = 256;
const LOOKS_PER_SYSTEM_CALL: u32 = 8;

impl Worker {
    /// Takes the next frame from the source, if one comes within so many looks and is just the
    /// whole message that `from` asks for.
    #[inline(always)]
    pub(crate) fn receive_directly(
        &mut self,
        buffer: BufferRef,
        from: Pattern,
        mut looks: u32,
    ) -> Option<Status> {
        self.flush_held();
        let core = &mut self.core;
        let source = from.rank.filter(|&rank| rank < self.peers.len())?;
        self.shortcuts = (self.shortcuts + 1) % SHORTCUTS_IN_A_ROW;
        if self.shortcuts == 0
            || self.closed.is_some()
            || core.timeline.is_some()
            || core.requests.any_pending()
            || !core.unexpected.queue.is_empty()
        {
            return None;
        }
        let connection = &mut self.peers.channel(source)?.connection;
        while !connection.rings.has_frame() {
            looks = looks.checked_sub(1)?;
            // An emulated processor, as under a software device, pays dearly for a pause.
            if matches!(connection.link, Link::Shm(_)) {
                std::hint::spin_loop();
            } else if let Link::Tcp(link) = &mut connection.link {
                link.fill();
                looks = looks.saturating_sub(LOOKS_PER_SYSTEM_CALL);
            }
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
        connection.return_credit(core.unexpected.congested());
        Some(status)
    }
}
