//! The receiver's side of a rendezvous.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use super::Rts;
use crate::base::pause_point;
use crate::link::ring::{Head, Kind, Params};
use crate::link::{BulkMethod, Direction, Exposed, RemoteBuffer, Started, Transfer};
use crate::memory::mark_defined;
use crate::protocol::Core;
use crate::protocol::channel::{Channel, Completes};

/// Where a copy is split, so that the two sides share no cache line, and seldom a page.
const SPLIT_ALIGNMENT: usize = 4096;

/// A range of a message, with our request and the sender's.
#[derive(Clone)]
struct Part {
    receive: u32,
    send: u32,
    range: Range<usize>,
}

impl Part {
    fn with(&self, range: Range<usize>) -> Self {
        Self { range, ..*self }
    }
}

/// What a CTS has asked for.
struct Grant {
    /// The bytes that have not arrived yet.
    part: Part,
    /// Set if the sender may write them straight into the buffer, with the grant's whole length.
    exposed: Option<(Exposed, usize)>,
}

#[derive(Default)]
pub(in crate::protocol) struct Inbound {
    grants: Slab<Grant>,
    /// The total length of the grants that are exposed.
    exposed_bytes: usize,
    /// Matched messages, or their tails, that wait for a grant because enough is exposed already.
    waiting: VecDeque<Part>,
    /// Messages that the link is reading, each with the number of its transfer.
    reading: VecDeque<(Part, u64)>,
}

impl Inbound {
    #[inline]
    pub(in crate::protocol) fn is_reading(&self) -> bool {
        !self.reading.is_empty()
    }

    /// The bytes that a grant still lacks, and whether it is exposed.
    pub(in crate::protocol) fn missing(&self, grant: u32) -> Option<(usize, bool)> {
        self.grants.get(grant as usize).map(|it| (it.part.range.len(), it.exposed.is_some()))
    }

    /// Stores the body of a `Data` frame.
    pub(super) fn unpack(&self, core: &mut Core, grant: u32, bytes: &[u8]) {
        let part = &self.grants[grant as usize].part;
        core.requests[part.receive].buffer.get().unpack(part.range.start, bytes);
    }

    /// Frees a grant, and with it its registration.
    fn remove(&mut self, grant: u32) {
        self.exposed_bytes -= self.grants.remove(grant as usize).exposed.map_or(0, |(_, len)| len);
    }
}

impl Channel {
    /// Starts the transfer of a message whose RTS a receive has just matched.
    pub(in crate::protocol) fn start_rendezvous(
        &mut self,
        core: &mut Core,
        receive: u32,
        rts: Rts,
    ) {
        let (entry, thresholds) = (&core.requests[receive], self.connection.thresholds);
        let (bytes, wanted) = (entry.bytes, entry.bytes.min(entry.buffer.len()));
        let suits = wanted >= thresholds.zero_copy
            && entry.buffer.for_zero_copy(thresholds.piece).is_some();
        let part = Part { receive, send: rts.send, range: 0..wanted };
        if wanted < bytes || bytes == 0 {
            self.send_ack(core, &part.with(wanted..bytes));
        }
        let source = rts.source.filter(|_| suits);
        match source.as_ref().map(|source| (self.connection.bulk_method(source), source)) {
            _ if wanted == 0 => {}
            Some((BulkMethod::ReceiverReads, source)) => match self.read(core, &part, source) {
                Started::Posted { number, .. } => self.inbound.reading.push_back((part, number)),
                started => self.report_read(core, part, started),
            },
            Some((BulkMethod::SenderWrites, _)) => {
                self.inbound.waiting.push_back(part);
                self.grant_waiting(core);
            }
            Some((BulkMethod::BothCopy, source)) => self.copy_together(core, &part, source),
            Some((BulkMethod::Ring, _)) | None => self.send_cts(core, part, None, &[]),
        }
    }

    /// Advances the reads, and returns whether anything happened.
    pub(in crate::protocol) fn poll_inbound(&mut self, core: &mut Core) -> bool {
        let (mut busy, completed) = self.connection.poll_transfers();
        while let Some((part, _)) =
            self.inbound.reading.pop_front_if(|(_, number)| *number <= completed)
        {
            self.send_ack(core, &part);
            busy = true;
        }
        busy
    }

    fn send_ack(&mut self, core: &mut Core, part: &Part) {
        let bytes = part.range.len();
        let head = Head::new(Kind::Ack, Params { send: part.send, bytes, ..Params::default() });
        self.send_control(core, head, &[], Some(Completes { request: part.receive, bytes }));
    }

    /// Opens a grant. With no `exposed` and no `description`, its bytes come through the ring.
    fn send_cts(
        &mut self,
        core: &mut Core,
        part: Part,
        exposed: Option<Exposed>,
        description: &[u8],
    ) {
        let (start, bytes, send) = (part.range.start, part.range.len(), part.send);
        let key = exposed.as_ref().map_or(0, |exposed| exposed.key);
        self.inbound.exposed_bytes += exposed.as_ref().map_or(0, |_| bytes);
        let exposed = exposed.map(|it| (it, bytes));
        let grant = self.inbound.grants.insert(Grant { part, exposed }) as u32;
        let head = Head::new(Kind::Cts, Params { start, bytes, key, send, grant });
        self.send_control(core, head, description, None);
    }

    /// Exposes as much of the start of `part` as the link takes at once, and sends a CTS for it.
    /// Returns the grant, its key and its end; or None, with nothing sent, if zero-copy is impossible.
    fn grant_zero_copy(&mut self, core: &mut Core, part: &Part) -> Option<(u32, u64, usize)> {
        self.with_description(core, part.receive, |channel, core, description| {
            let buffer = core.requests[part.receive]
                .buffer
                .for_zero_copy(0)
                .filter(|_| !description.is_empty())?;
            let grant = channel.inbound.grants.vacant_key() as u32;
            let exposed = channel.connection.expose(grant, buffer, part.range.clone())?;
            let (key, end) = (exposed.key, exposed.end);
            if let Some(region) = &exposed.region {
                RemoteBuffer::set_key(description, region.remote_key());
            }
            channel.send_cts(core, part.with(part.range.start..end), Some(exposed), description);
            Some((grant, key, end))
        })
    }

    /// Grants the waiting messages chunk by chunk, until enough is exposed.
    fn grant_waiting(&mut self, core: &mut Core) {
        while self.inbound.exposed_bytes < self.connection.most_exposed()
            && let Some(part) = self.inbound.waiting.pop_front()
        {
            match self.grant_zero_copy(core, &part) {
                Some((.., end)) if end < part.range.end => {
                    self.inbound.waiting.push_front(part.with(end..part.range.end))
                }
                Some(_) => {}
                None => self.send_cts(core, part, None, &[]),
            }
        }
    }

    /// Grants the sender half of the copy, and reads the other half. If the sender has not claimed
    /// its grant by then, it may be computing, so we read that half too.
    fn copy_together(&mut self, core: &mut Core, part: &Part, source: &RemoteBuffer) {
        let middle = part.range.end / 2 / SPLIT_ALIGNMENT * SPLIT_ALIGNMENT;
        let (mut ours, mut theirs) = (part.with(0..middle), part.with(middle..part.range.end));
        // Whichever way a buffer travels, the same core copies the same half, and may have it cached.
        if core.own_id > self.peer {
            std::mem::swap(&mut ours, &mut theirs);
        }
        let granted = self.grant_zero_copy(core, &theirs);
        pause_point();
        let read_ours = self.read(core, &ours, source);
        pause_point();
        // Before any ACK: once the sender has them all, it may finish, which zeroes its claim.
        let reads_theirs = granted.is_none_or(|(grant, key, _)| {
            self.connection.withdraw_grant(key).then(|| self.inbound.remove(grant)).is_some()
        });
        self.report_read(core, ours, read_ours);
        pause_point();
        if reads_theirs {
            let read_theirs = self.read(core, &theirs, source);
            self.report_read(core, theirs, read_theirs);
        }
    }

    fn read(&mut self, core: &Core, part: &Part, remote: &RemoteBuffer) -> Started {
        let (direction, local) = (Direction::FromPeer, core.requests[part.receive].buffer.get());
        let range = part.range.clone();
        let read = Transfer { direction, local, remote, range, key: None, is_message: true };
        self.connection.start_transfer(read)
    }

    /// Sends an ACK for a part that we have read, or else a CTS to get it through the ring.
    fn report_read(&mut self, core: &mut Core, part: Part, read: Started) {
        match read {
            Started::Done => self.send_ack(core, &part),
            _ => self.send_cts(core, part, None, &[]),
        }
    }

    /// Counts the bytes of a `Data` frame as received or, for a FIN, all that the grant lacked.
    pub(super) fn fill_grant(&mut self, core: &mut Core, grant: u32, bytes: Option<usize>) {
        let part = &mut self.inbound.grants[grant as usize].part;
        if bytes.is_none() {
            mark_defined(&core.requests[part.receive].buffer.get(), part.range.clone());
        }
        let (receive, bytes) = (part.receive, bytes.unwrap_or(part.range.len()));
        part.range.start += bytes;
        self.connection.close_grant(grant);
        if part.range.is_empty() {
            self.inbound.remove(grant);
            self.grant_waiting(core);
        }
        core.requests.advance(receive, bytes);
    }
}
