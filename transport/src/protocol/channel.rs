//! The protocol's state for one peer: taking its frames in turn, and queueing ours when its ring is
//! full. What each kind of frame means is in `eager` and `rendezvous`.

use std::collections::VecDeque;

use super::Core;
use super::bursts::Burst;
use super::eager::Arriving;
use super::rendezvous::{Inbound, Outbound};
use super::requests::{Entry, Stage};
use crate::base::{Envelope, Status};
use crate::connect::Lifeline;
use crate::link::ring::{Head, Kind, Note, slots_for};
use crate::link::{Connection, Links};

/// One busy peer must not keep the others waiting.
const FRAMES_PER_TURN: usize = 256;

/// The text of a fault that ends the channel.
pub(super) type Fault = String;

/// Bytes of a request's message that are accounted for once a frame has left.
pub(super) struct Settles {
    pub(super) request: u32,
    pub(super) bytes: usize,
}

pub(super) enum Queued {
    Send(u32),
    Notice { head: Head, body: Vec<u8>, settles: Option<Settles> },
}

pub(super) struct Channel {
    /// Dropped first: see [`Connection`].
    pub(super) connection: Connection,
    pub(super) peer: usize,
    /// What waits for room in the peer's ring, in order.
    pub(super) backlog: VecDeque<Queued>,
    pub(super) burst: Option<Burst>,
    pub(super) arriving: Arriving,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    pub(super) peer_finished: bool,
    /// The peer has told of a failure, or is being told.
    pub(super) peer_knows_failure: bool,
    /// The last collective in which the peer was blocked on this rank.
    pub(super) peer_blocked: Option<Envelope>,
    /// The context and tag of the last in which this rank was blocked on the peer.
    pub(super) reported_blocked: Option<(u64, i32)>,
    /// The last collective message to the peer, and the ring's position after it.
    pub(super) last_collective: Option<(Envelope, u64)>,
    said_goodbye: bool,
    /// Polled on every turn.
    pub(super) hot: bool,
    pub(super) used_lately: bool,
    pub(super) _lifeline: Option<Lifeline>,
}

impl Channel {
    pub(super) fn new(
        peer: usize,
        connection: Connection,
        lifeline: Option<Lifeline>,
        links: &Links,
    ) -> Box<Self> {
        Box::new(Self {
            burst: Burst::on(&connection.link, links),
            connection,
            peer,
            backlog: VecDeque::new(),
            arriving: Arriving::default(),
            inbound: Inbound::default(),
            outbound: Outbound::default(),
            peer_finished: false,
            peer_knows_failure: false,
            peer_blocked: None,
            reported_blocked: None,
            last_collective: None,
            said_goodbye: false,
            hot: false,
            used_lately: false,
            _lifeline: lifeline,
        })
    }

    /// Does what can be done without waiting, and returns whether that was anything.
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
            busy |= self.send_backlog(core) | self.push_transfers(core);
        }
        self.connection.return_credit(core.unexpected.congested());
        Ok(busy)
    }

    /// There is at least one.
    fn take_frames(&mut self, core: &mut Core) -> Result<(), Fault> {
        self.used_lately = true;
        for _ in 0..FRAMES_PER_TURN {
            let awaited = !core.posted.is_empty();
            self.take_frame(core)?;
            // After the last posted receive, the next message is better off in the ring: its own
            // receive is likely to follow, and then copies it once.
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
            None => return self.take_rendezvous_frame(core),
        }
        self.connection.rings.release(frame);
        Ok(())
    }

    /// The peer has completed every receive that it is ever going to.
    pub(super) fn take_goodbye(&mut self, core: &mut Core) {
        core.unread.extend(self.take_unread());
        self.peer_finished = true;
        core.requests.tasks.wake_all();
        if !core.requests.involve(self.peer) {
            return;
        }
        self.backlog.retain(|queued| !matches!(queued, Queued::Send(_)));
        let unreceived = core.requests.select(|entry| {
            entry.peer == Some(self.peer) && matches!(entry.stage, Stage::Sending(_))
        });
        for send in unreceived {
            core.end_for_finished_peer(send, self.peer);
        }
        core.requests.alert(|entry| entry.peer == Some(self.peer));
    }

    pub(super) fn say_goodbye(&mut self, core: &mut Core) {
        if !std::mem::replace(&mut self.said_goodbye, true) {
            self.notify(core, Head::new(Kind::Goodbye, Note::default()), &[], None);
        }
    }

    /// Sends a frame that is not a message, now or as soon as there is room.
    pub(super) fn notify(
        &mut self,
        core: &mut Core,
        head: Head,
        body: &[u8],
        settles: Option<Settles>,
    ) {
        if self.backlog.is_empty() && self.push_notice(core, &head, body, &settles) {
            self.connection.flush();
        } else {
            self.queue(core, Queued::Notice { head, body: body.to_vec(), settles });
        }
    }

    pub(super) fn queue(&mut self, core: &mut Core, queued: Queued) {
        core.counters.ring_stalls += 1;
        self.backlog.push_back(queued);
    }

    pub(super) fn push_notice(
        &mut self,
        core: &mut Core,
        head: &Head,
        body: &[u8],
        settles: &Option<Settles>,
    ) -> bool {
        if !self.connection.has_room(slots_for(body.len())) {
            return false;
        }
        self.connection
            .push(head, core.unexpected.congested(), body.len(), |out| out.copy_from_slice(body));
        if let Some(Settles { request, bytes }) = *settles {
            core.requests.advance(request, bytes);
        }
        true
    }

    fn send_backlog(&mut self, core: &mut Core) -> bool {
        let mut sent = false;
        while let Some(next) = self.backlog.pop_front() {
            let pushed = match &next {
                Queued::Send(send) => self.push_send(core, *send),
                Queued::Notice { head, body, settles } => {
                    self.push_notice(core, head, body, settles)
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

    /// Puts a send into the ring, or else its announcement, if there is room.
    pub(super) fn push_send(&mut self, core: &mut Core, send: u32) -> bool {
        let entry = &core.requests[send];
        let Stage::Sending(mode) = entry.stage else { unreachable!("it is queued") };
        let Entry { context, tag, signature, bytes, .. } = *entry;
        let to = Envelope { context, rank: self.peer, tag: tag.unwrap_or(0), signature };
        if !self.goes_eagerly(bytes, mode) {
            return self.announce(core, send, to, self.suits_eager(bytes, mode));
        }
        let pushed = self.push_eager(entry.buffer.get(), to, core.unexpected.congested());
        if pushed {
            core.counters.packed_bytes += bytes as u64;
            core.requests.advance(send, bytes);
        }
        pushed
    }
}
