//! The sender's side of a rendezvous.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;

use crate::base::{Envelope, pause_point};
use crate::link::ring::{Head, Kind, Params, slots_for};
use crate::link::{Direction, RemoteBuffer, Started, Transfer};
use crate::memory::Region;
use crate::protocol::Core;
use crate::protocol::channel::{Channel, Completes};

/// A range of a send that a CTS has asked for.
struct Granted {
    send: u32,
    /// The receiver's number for it.
    grant: u32,
    range: Range<usize>,
}

#[derive(Default)]
pub(in crate::protocol) struct Outbound {
    /// Grants that are being filled with `Data` frames.
    through_ring: VecDeque<Granted>,
    /// Grants that the link is writing, each with the number of its transfer.
    writing: VecDeque<(Granted, u64)>,
    /// The send buffers that the peer may read, by request.
    offered: HashMap<u32, Arc<Region>>,
}

impl Outbound {
    #[inline]
    pub(in crate::protocol) fn is_empty(&self) -> bool {
        self.through_ring.is_empty() && self.writing.is_empty()
    }

    /// For a peer that has finished, and so reads nothing more.
    pub(in crate::protocol) fn withdraw_offers(&mut self) {
        self.offered.clear();
    }

    /// A CTS or an ACK has covered so many bytes of a send. After the last, the peer reads no more.
    fn note_covered(&mut self, core: &mut Core, send: u32, bytes: usize) {
        if core.requests.grant(send, bytes) && !self.offered.is_empty() {
            self.offered.remove(&send);
        }
    }
}

impl Channel {
    /// Pushes the RTS of a send. False if the ring has no room.
    pub(in crate::protocol) fn push_rts(
        &mut self,
        core: &mut Core,
        send: u32,
        to: Envelope,
        suits_eager: bool,
    ) -> bool {
        let (bytes, key) = (core.requests[send].bytes, suits_eager.into());
        let head =
            Head::of_message(Kind::Rts, to, Params { bytes, key, send, ..Params::default() });
        let pushed = self.with_description(core, send, |channel, core, description| {
            if !channel.connection.has_room(slots_for(description.len())) {
                return false;
            }
            if !description.is_empty()
                && let Some(region) = channel.connection.offer(core.requests[send].buffer.get())
            {
                RemoteBuffer::set_key(description, region.remote_key());
                channel.outbound.offered.insert(send, region);
            }
            channel.push_control(core, &head, description, &None)
        });
        if pushed {
            core.requests.begin_rendezvous(send);
            self.note_sent(to);
        }
        pushed
    }

    /// Starts to fill a grant. `target` is the receive buffer, if the receiver has exposed it.
    pub(super) fn take_cts(
        &mut self,
        core: &mut Core,
        params: &Params,
        target: Option<RemoteBuffer>,
    ) {
        let Params { start, bytes, key, send, grant } = *params;
        pause_point();
        if target.is_some() && !self.connection.claim_grant(key) {
            return;
        }
        self.outbound.note_covered(core, send, bytes);
        let granted = Granted { send, grant, range: start..start + bytes };
        let started = target.as_ref().map_or(Started::Refused, |remote| {
            self.connection.start_transfer(Transfer {
                direction: Direction::ToPeer,
                local: core.requests[send].buffer.get(),
                remote,
                range: granted.range.clone(),
                key: Some(key),
                is_message: true,
            })
        });
        match started {
            Started::Done => self.send_fin(core, &granted),
            Started::Posted { number, .. } => self.outbound.writing.push_back((granted, number)),
            Started::Refused => self.outbound.through_ring.push_back(granted),
        }
    }

    pub(super) fn take_ack(&mut self, core: &mut Core, params: &Params) {
        self.outbound.note_covered(core, params.send, params.bytes);
        core.requests.advance(params.send, params.bytes);
    }

    fn send_fin(&mut self, core: &mut Core, granted: &Granted) {
        pause_point();
        let head = Head::new(Kind::Fin, Params { grant: granted.grant, ..Params::default() });
        let completes = Completes { request: granted.send, bytes: granted.range.len() };
        self.send_control(core, head, &[], Some(completes));
    }

    /// Advances the grants, and returns whether anything happened.
    pub(in crate::protocol) fn poll_outbound(&mut self, core: &mut Core) -> bool {
        let (mut busy, completed) = self.connection.poll_transfers();
        // RDMA writes may arrive out of order, so a FIN waits for the completion of its data.
        while let Some((granted, _)) =
            self.outbound.writing.pop_front_if(|(_, number)| *number <= completed)
        {
            self.send_fin(core, &granted);
            busy = true;
        }
        busy | self.push_data(core)
    }

    /// Packs granted bytes into `Data` frames, and returns whether it pushed any.
    fn push_data(&mut self, core: &mut Core) -> bool {
        // Bounded, or a receiver that keeps pace would keep us from polling our own rings.
        let mut allowance = self.connection.rings.theirs().slots / 4;
        let mut pushed = false;
        while let Some(Granted { send, grant, range }) = self.outbound.through_ring.front_mut() {
            let len = range.len().min(self.connection.thresholds.fragment(range.end));
            if allowance == 0
                || !self.backlog.is_empty()
                || !self.connection.has_room(slots_for(len))
            {
                break;
            }
            let head = Head::new(Kind::Data, Params { grant: *grant, ..Params::default() });
            let buffer = core.requests[*send].buffer.get();
            let part = range.start..range.start + len;
            self.connection.push_part(&head, core.unexpected.congested(), buffer, part);
            self.connection.flush();
            core.counters.packed_bytes += len as u64;
            core.requests.advance(*send, len);
            range.start += len;
            if range.start == range.end {
                self.outbound.through_ring.pop_front();
            }
            (allowance, pushed) = (allowance.saturating_sub(slots_for(len)), true);
        }
        pushed
    }
}
