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

/// A claim waits for the stores before it, so each is for several frames.
const FRAMES_PER_CLAIM: usize = 4;

/// A range of a send that a CTS has asked for.
struct Granted {
    send: u32,
    /// The receiver's number for it.
    grant: u32,
    range: Range<usize>,
    /// If the grant is contended: the position of the message's first byte.
    position: Option<u64>,
}

#[derive(Default)]
pub(in crate::protocol) struct Outbound {
    /// Grants that are being filled with `Data` frames.
    through_ring: VecDeque<Granted>,
    /// Grants that the link is writing, each with the number of its transfer.
    writing: VecDeque<(Granted, u64)>,
    /// The send buffers that the peer may read, by request.
    offered: HashMap<u32, Arc<Region>>,
    /// How many sends have an RTS that the peer has not wholly answered, and the limit on those.
    unmatched: usize,
    pub(in crate::protocol) unmatched_limit: Option<usize>,
}

impl Outbound {
    #[inline]
    pub(in crate::protocol) fn is_empty(&self) -> bool {
        self.through_ring.is_empty() && self.writing.is_empty()
    }

    pub(in crate::protocol) fn is_at_limit(&self) -> bool {
        Some(self.unmatched) == self.unmatched_limit
    }

    fn contended(&self, grant: u32) -> Option<usize> {
        self.through_ring.iter().position(|it| it.grant == grant && it.position.is_some())
    }

    /// The bytes of a contended grant that nobody is known to have claimed.
    pub(in crate::protocol) fn unclaimed(&self, grant: u32) -> Option<usize> {
        self.contended(grant).map(|index| self.through_ring[index].range.len())
    }

    /// Counts the next bytes of a grant in `through_ring` as sent.
    fn advance(&mut self, core: &mut Core, index: usize, bytes: usize) {
        let Granted { send, range, .. } = &mut self.through_ring[index];
        range.start += bytes;
        core.requests.advance(*send, bytes);
        if range.start == range.end {
            self.through_ring.remove(index);
        }
    }

    pub(super) fn take_read(&mut self, core: &mut Core, params: &Params) {
        self.advance(core, self.contended(params.grant).expect("it is valid"), params.bytes);
    }

    /// For a peer that has finished, and so reads nothing more.
    pub(in crate::protocol) fn withdraw_offers(&mut self) {
        self.offered.clear();
    }

    /// A CTS or an ACK has covered so many bytes of a send. After the last, the peer reads no more.
    fn note_covered(&mut self, core: &mut Core, send: u32, bytes: usize) {
        let is_last = core.requests.grant(send, bytes);
        self.unmatched -= usize::from(is_last);
        if is_last && !self.offered.is_empty() {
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
            self.outbound.unmatched += 1;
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
        self.outbound.note_covered(core, send, bytes);
        let position = (target.is_none() && key != 0).then(|| key.wrapping_sub(start as u64));
        let granted = Granted { send, grant, range: start..start + bytes, position };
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
        if params.key == 1 {
            core.note_discarded(params.send, self.peer);
        }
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
        while allowance > 0
            && self.backlog.is_empty()
            && let Some(Granted { send, grant, range, position }) =
                self.outbound.through_ring.front()
        {
            let (start, fragment) = (range.start, self.connection.thresholds.fragment(range.end));
            let slots = slots_for(fragment.min(range.len()));
            let most = if position.is_some() { FRAMES_PER_CLAIM } else { 1 };
            let Some(frames) = (1..=most).rfind(|frames| self.connection.has_room(frames * slots))
            else {
                break;
            };
            let len = range.len().min(frames * fragment);
            // If the receiver has come first, its `Read` follows.
            if position.is_some_and(|it| !self.connection.claim(it.wrapping_add(start as u64), len))
            {
                break;
            }
            let head = Head::new(Kind::Data, Params { grant: *grant, ..Params::default() });
            for at in (start..start + len).step_by(fragment) {
                let (buffer, part) =
                    (core.requests[*send].buffer.get(), at..(start + len).min(at + fragment));
                self.connection.push_part(
                    &head,
                    core.unexpected.congested(self.peer),
                    buffer,
                    part,
                );
                self.connection.flush();
            }
            core.counters.packed_bytes += len as u64;
            self.outbound.advance(core, 0, len);
            (allowance, pushed) = (allowance.saturating_sub(frames * slots), true);
        }
        pushed
    }
}
