//! The receiver's side of a rendezvous.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use super::Rts;
use crate::link::ring::{Head, Kind, Params};
use crate::link::{BulkMethod, Direction, Exposed, RemoteBuffer, Started, Transfer};
use crate::memory::mark_defined;
use crate::protocol::Core;
use crate::protocol::channel::{Channel, Completes};

/// The first and the longest read of a contended grant. Each is twice the last, since a sender that
/// returns makes one needless, and each takes a slot in the ring of a sender that does not.
const READS: [usize; 2] = [256 << 10, 16 << 20];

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

    fn read<'a>(&self, core: &'a Core, remote: &'a RemoteBuffer) -> Transfer<'a> {
        let (direction, local) = (Direction::FromPeer, core.requests[self.receive].buffer.get());
        Transfer {
            direction,
            local,
            remote,
            range: self.range.clone(),
            key: None,
            is_message: true,
        }
    }
}

/// What a CTS has asked for.
struct Grant {
    /// The bytes that have not arrived yet.
    part: Part,
    /// Set if the sender may write them straight into the buffer, with the grant's whole length.
    exposed: Option<(Exposed, usize)>,
}

/// A grant whose bytes either side may claim.
struct Contended {
    grant: u32,
    source: RemoteBuffer,
    /// The position of the message's first byte.
    position: u64,
    next_read: usize,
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
    /// In the order of their positions.
    contended: VecDeque<Contended>,
}

impl Inbound {
    #[inline]
    pub(in crate::protocol) fn is_reading(&self) -> bool {
        !(self.reading.is_empty() && self.contended.is_empty())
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
        if let Some(index) = self.contended.iter().position(|it| it.grant == grant) {
            self.contended.remove(index);
        }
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
        match source.map(|source| (self.connection.bulk_method(&source), source)) {
            _ if wanted == 0 => {}
            Some((BulkMethod::ReceiverReads, source)) => {
                match self.connection.start_transfer(part.read(core, &source)) {
                    Started::Posted { number, .. } => {
                        self.inbound.reading.push_back((part, number))
                    }
                    Started::Done => self.send_ack(core, &part),
                    Started::Refused => self.send_cts(core, part, None, 0, &[]),
                }
            }
            Some((BulkMethod::SenderWrites, _)) => {
                self.inbound.waiting.push_back(part);
                self.grant_waiting(core);
            }
            Some((BulkMethod::Contended, source)) => {
                let position = self.connection.reserve_positions(wanted);
                let (grant, next_read) = (self.inbound.grants.vacant_key() as u32, READS[0]);
                self.inbound.contended.push_back(Contended { grant, source, position, next_read });
                self.send_cts(core, part, None, position, &[]);
            }
            Some((BulkMethod::Ring, _)) | None => self.send_cts(core, part, None, 0, &[]),
        }
    }

    /// Reads the next bytes of the first contended grant, if its sender is away.
    fn read_contended(&mut self, core: &mut Core) -> bool {
        let Some(first) = self.inbound.contended.front_mut() else { return false };
        let (grant, part) = (first.grant, &self.inbound.grants[first.grant as usize].part);
        let (start, bytes) = (part.range.start, part.range.len().min(first.next_read));
        let part = part.with(start..start + bytes);
        let read = part.read(core, &first.source);
        if !self.connection.read_if_away(read, first.position + start as u64) {
            return false;
        }
        first.next_read = (2 * first.next_read).min(READS[1]);
        let head = Head::new(Kind::Read, Params { grant, bytes, ..Params::default() });
        self.send_control(core, head, &[], Some(Completes { request: part.receive, bytes }));
        self.shorten_grant(core, grant, bytes);
        true
    }

    /// Advances the reads, and returns whether anything happened.
    pub(in crate::protocol) fn poll_inbound(&mut self, core: &mut Core) -> bool {
        let (mut busy, completed) = self.connection.poll_transfers();
        busy |= !self.connection.rings.has_frame() && self.read_contended(core);
        while let Some((part, _)) =
            self.inbound.reading.pop_front_if(|(_, number)| *number <= completed)
        {
            self.send_ack(core, &part);
            busy = true;
        }
        busy
    }

    fn send_ack(&mut self, core: &mut Core, part: &Part) {
        let (bytes, key) = (part.range.len(), core.is_discarding(part.receive).into());
        let head =
            Head::new(Kind::Ack, Params { send: part.send, bytes, key, ..Params::default() });
        self.send_control(core, head, &[], Some(Completes { request: part.receive, bytes }));
    }

    /// Opens a grant. With no `exposed` and no `description`, its bytes come through the ring.
    fn send_cts(
        &mut self,
        core: &mut Core,
        part: Part,
        exposed: Option<Exposed>,
        key: u64,
        description: &[u8],
    ) {
        let (start, bytes, send) = (part.range.start, part.range.len(), part.send);
        self.inbound.exposed_bytes += exposed.as_ref().map_or(0, |_| bytes);
        let exposed = exposed.map(|it| (it, bytes));
        let grant = self.inbound.grants.insert(Grant { part, exposed }) as u32;
        let head = Head::new(Kind::Cts, Params { start, bytes, key, send, grant });
        self.send_control(core, head, description, None);
    }

    /// Exposes as much of the start of `part` as the link takes at once, and sends a CTS for it.
    /// Returns its end; or None, with nothing sent, if zero-copy is impossible.
    fn grant_zero_copy(&mut self, core: &mut Core, part: &Part) -> Option<usize> {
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
            channel.send_cts(
                core,
                part.with(part.range.start..end),
                Some(exposed),
                key,
                description,
            );
            Some(end)
        })
    }

    /// Grants the waiting messages chunk by chunk, until enough is exposed.
    fn grant_waiting(&mut self, core: &mut Core) {
        while self.inbound.exposed_bytes < self.connection.most_exposed()
            && let Some(part) = self.inbound.waiting.pop_front()
        {
            match self.grant_zero_copy(core, &part) {
                Some(end) if end < part.range.end => {
                    self.inbound.waiting.push_front(part.with(end..part.range.end))
                }
                Some(_) => {}
                None => self.send_cts(core, part, None, 0, &[]),
            }
        }
    }

    /// Counts the bytes of a `Data` frame as received or, for a FIN, all that the grant lacked.
    pub(super) fn fill_grant(&mut self, core: &mut Core, grant: u32, bytes: Option<usize>) {
        let part = &self.inbound.grants[grant as usize].part;
        if bytes.is_none() {
            mark_defined(&core.requests[part.receive].buffer.get(), part.range.clone());
        }
        let (receive, bytes) = (part.receive, bytes.unwrap_or(part.range.len()));
        self.shorten_grant(core, grant, bytes);
        core.requests.advance(receive, bytes);
    }

    fn shorten_grant(&mut self, core: &mut Core, grant: u32, bytes: usize) {
        let part = &mut self.inbound.grants[grant as usize].part;
        part.range.start += bytes;
        self.connection.close_grant(grant);
        if part.range.is_empty() {
            self.inbound.remove(grant);
            self.grant_waiting(core);
        }
    }
}
