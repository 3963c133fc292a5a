//! A channel is the protocol's state for one connected peer. It takes the peer's frames in order,
//! and queues ours while the peer's ring is full. `eager` and `rendezvous` give frames their meaning.

use std::collections::VecDeque;

use super::Core;
use super::eager::Arriving;
use super::remote::Remote;
use super::rendezvous::{Inbound, Outbound};
use super::requests::{Entry, Stage};
use crate::base::{Envelope, Status};
use crate::connect::ControlGuard;
use crate::link::Connection;
use crate::link::ring::{Head, Kind, Params, slots_for};

/// The most frames that one poll takes, so that a busy peer does not keep the others waiting.
const FRAMES_PER_POLL: usize = 256;

/// Why a channel has failed.
pub(super) type Fault = String;

/// Bytes of a request that count as transferred once a control frame has been pushed.
pub(super) struct Completes {
    pub(super) request: u32,
    pub(super) bytes: usize,
}

pub(super) enum Queued {
    Send(u32),
    Control { head: Head, body: Vec<u8>, completes: Option<Completes> },
}

pub(super) struct Channel {
    /// Dropped first: see [`Connection`].
    pub(super) connection: Connection,
    pub(super) peer: usize,
    /// The frames and sends that wait for room in the peer's ring, in order.
    pub(super) backlog: VecDeque<Queued>,
    pub(super) arriving: Arriving,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    pub(super) remote: Remote,
    pub(super) peer_finished: bool,
    /// The peer has sent a `Failure` frame.
    pub(super) peer_knows_failure: bool,
    /// From the peer's last `Blocked` frame.
    pub(super) peer_blocked: Option<Envelope>,
    /// The context and tag of our last `Blocked` frame.
    pub(super) reported_blocked: Option<(u64, i32)>,
    /// The last collective message to the peer, and the ring's position after it.
    pub(super) last_collective: Option<(Envelope, u64)>,
    said_goodbye: bool,
    /// The sends that wait for earlier ones to be matched, in order. These three are for `others.rs`.
    pub(super) held_back: VecDeque<u32>,
    /// We are closing this one connection.
    pub(super) is_closing: bool,
    /// It is closing or holds sends back, so no send may take the fast path.
    pub(super) is_gated: bool,
    /// It is in [`Peers::active`](super::peers::Peers::active).
    pub(super) active: bool,
    pub(super) used_lately: bool,
    /// Dropped after `connection`, so that the service thread still reports a death while that closes.
    pub(super) _guard: Option<ControlGuard>,
}

impl Channel {
    pub(super) fn new(
        peer: usize,
        connection: Connection,
        guard: Option<ControlGuard>,
    ) -> Box<Self> {
        Box::new(Self {
            connection,
            peer,
            backlog: VecDeque::new(),
            arriving: Arriving::default(),
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            remote: Remote::default(),
            peer_finished: false,
            peer_knows_failure: false,
            peer_blocked: None,
            reported_blocked: None,
            last_collective: None,
            said_goodbye: false,
            held_back: VecDeque::new(),
            is_closing: false,
            is_gated: false,
            active: false,
            used_lately: false,
            _guard: guard,
        })
    }

    /// Takes frames, sends what is queued, and returns credit. Returns whether it did anything.
    #[inline(always)]
    pub(super) fn poll(&mut self, core: &mut Core) -> Result<bool, Fault> {
        let mut busy = self.connection.rings.has_frame();
        if busy {
            self.take_frames(core)?
        } else {
            self.connection.check()?
        }
        if !self.backlog.is_empty() || !self.outbound.is_empty() {
            self.connection.check()?;
            busy |= self.send_backlog(core) | self.poll_outbound(core);
        }
        if self.inbound.is_reading() {
            busy |= self.poll_inbound(core);
        }
        if self.remote.is_busy {
            busy |= self.poll_accesses(core)?;
        }
        self.connection.return_credit(core.unexpected.congested(self.peer));
        Ok(busy)
    }

    /// Handles the frames that have arrived. There must be at least one.
    fn take_frames(&mut self, core: &mut Core) -> Result<(), Fault> {
        self.used_lately = true;
        for _ in 0..FRAMES_PER_POLL {
            let awaited = !core.posted.is_empty();
            self.take_frame(core)?;
            // After the last posted receive, leave the next message in the ring: its own receive is
            // likely to follow, and then copies it only once.
            let served = awaited && core.posted.is_empty() && !self.arriving.expects_more();
            if served || !self.connection.rings.has_frame() {
                break;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn take_frame(&mut self, core: &mut Core) -> Result<(), Fault> {
        let rings = &self.connection.rings;
        let frame = rings.frame();
        match rings.eager_length(frame) {
            Some(bytes) => {
                let status = Status::new(self.peer, frame.tag, bytes).signed(frame.signature);
                let body = rings.body(frame);
                if body.len() != bytes {
                    self.validate_start(body.len(), bytes)?;
                }
                self.arriving.begin(core, frame.context, status, body);
            }
            None if frame.kind == Kind::More => {
                self.validate_more(rings.body(frame).len())?;
                self.arriving.extend(core, rings.body(frame));
            }
            None => return self.take_control_frame(core),
        }
        self.connection.rings.release(frame);
        Ok(())
    }

    /// The peer has finished, so it will match no more of our sends.
    pub(super) fn take_goodbye(&mut self, core: &mut Core) {
        core.unread.extend(self.take_unread());
        self.peer_finished = true;
        self.outbound.withdraw_offers();
        core.requests.ready.wake_all();
        if !core.requests.any_pending_with(self.peer) {
            return;
        }
        self.held_back.clear();
        self.backlog.retain(|queued| !matches!(queued, Queued::Send(_)));
        let unreceived = core.requests.select(|entry| {
            entry.peer == Some(self.peer) && matches!(entry.stage, Stage::Sending(_))
        });
        for send in unreceived {
            core.end_for_finished_peer(send, self.peer);
        }
        core.requests.wake_futures(|entry| entry.peer == Some(self.peer));
    }

    pub(super) fn say_goodbye(&mut self, core: &mut Core) {
        if !std::mem::replace(&mut self.said_goodbye, true) {
            self.send_control(core, Head::new(Kind::Goodbye, Params::default()), &[], None);
        }
    }

    /// Sends a frame that starts no message, now or as soon as there is room.
    pub(super) fn send_control(
        &mut self,
        core: &mut Core,
        head: Head,
        body: &[u8],
        completes: Option<Completes>,
    ) {
        if self.backlog.is_empty() && self.push_control(core, &head, body, &completes) {
            self.connection.flush();
        } else {
            self.queue(core, Queued::Control { head, body: body.to_vec(), completes });
        }
    }

    /// Pushes a send that has a request, now or as soon as there is room.
    #[inline]
    pub(super) fn start_send(&mut self, core: &mut Core, send: u32) {
        if self.backlog.is_empty() && self.push_send(core, send) {
            self.connection.flush();
        } else {
            self.queue(core, Queued::Send(send));
        }
    }

    fn queue(&mut self, core: &mut Core, queued: Queued) {
        core.counters.ring_stalls += 1;
        self.backlog.push_back(queued);
    }

    pub(super) fn push_control(
        &mut self,
        core: &mut Core,
        head: &Head,
        body: &[u8],
        completes: &Option<Completes>,
    ) -> bool {
        if !self.connection.has_room(slots_for(body.len())) {
            return false;
        }
        self.connection.push(head, core.unexpected.congested(self.peer), body.len(), |out| {
            out.copy_from_slice(body)
        });
        if let Some(Completes { request, bytes }) = *completes {
            core.requests.advance(request, bytes);
        }
        true
    }

    pub(super) fn send_backlog(&mut self, core: &mut Core) -> bool {
        let mut sent = false;
        while let Some(next) = self.backlog.pop_front() {
            let pushed = match &next {
                Queued::Send(send) => self.push_send(core, *send),
                Queued::Control { head, body, completes } => {
                    self.push_control(core, head, body, completes)
                }
            };
            if !pushed {
                self.backlog.push_front(next);
                break;
            }
            sent = true;
        }
        if sent {
            self.connection.flush();
        }
        sent
    }

    /// False if the ring has no room.
    pub(super) fn push_send(&mut self, core: &mut Core, send: u32) -> bool {
        self.holds_back(send) || self.push_send_now(core, send)
    }

    /// Pushes a send as an eager message, or else its RTS. False if the ring has no room.
    pub(super) fn push_send_now(&mut self, core: &mut Core, send: u32) -> bool {
        let entry = &core.requests[send];
        let Stage::Sending(mode) = entry.stage else { unreachable!("it is queued") };
        let Entry { context, tag, signature, bytes, .. } = *entry;
        let to = Envelope { context, rank: self.peer, tag: tag.unwrap_or(0), signature };
        if !self.goes_eagerly(bytes, mode) {
            return self.push_rts(core, send, to, self.suits_eager(bytes, mode));
        }
        let pushed = self.push_eager(entry.buffer.get(), to, core.unexpected.congested(self.peer));
        if pushed {
            core.counters.packed_bytes += bytes as u64;
            core.requests.advance(send, bytes);
        }
        pushed
    }
}
