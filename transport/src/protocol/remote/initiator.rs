//! The initiator's side of remote access. Accesses start in order: by the link where that reaches
//! the region, and else by asking the target.

use std::collections::VecDeque;

use foldhash::HashMap;
use ringbell_typecache::RawBuffer;

use super::{
    Action, BYTES_PER_CREDIT, CREDITS, DONE, NO_REGION, READS, REFUSED, RegionKey, WRITES,
    credits_for, refusal,
};
use crate::base::{Error, Result};
use crate::link::ring::{Head, Kind, Params};
use crate::link::{Direction, RemoteBuffer, Started, Transfer};
use crate::memory::{BufferRef, InFlightBuffer, RemoteKey};
use crate::protocol::channel::{Channel, Fault};
use crate::protocol::requests::Stage;
use crate::protocol::{Core, Engine, Request};

/// The most that the processor copies in one poll, so that other peers do not wait for a long read.
const COPIED_PER_POLL: usize = 2 << 20;

/// An access to a peer's region.
pub(crate) struct RemoteAccess {
    pub(crate) action: Action,
    pub(crate) key: RegionKey,
    /// In the peer's address space, and as long as the local buffer. It lies within `key`, and an
    /// action that writes has a writable one: a device would answer a fault by failing the connection.
    pub(crate) remote: RawBuffer,
    pub(crate) notification: Option<Box<Notification>>,
}

/// A message that follows an access, if that succeeds.
pub(crate) struct Notification {
    context: u64,
    tag: i32,
    buffer: (InFlightBuffer, Box<dyn Send>),
}

impl Notification {
    pub(crate) fn new(context: u64, tag: i32, bytes: &[u8]) -> Box<Self> {
        let buffer = InFlightBuffer::owned(bytes.len());
        buffer.0.get().unpack(0, bytes);
        Box::new(Self { context, tag, buffer })
    }
}

/// An access, and the request that holds its local buffer.
struct Pending {
    request: u32,
    access: RemoteAccess,
}

struct Waiting {
    pending: Pending,
    /// The bytes that the link has copied so far.
    copied: usize,
    /// Set once it is known that the target must serve it.
    description: Option<Vec<u8>>,
}

/// What follows a transfer's completion.
enum Posted {
    Access(Pending),
    Detach(u64),
}

/// An access that ends with the send of its notification, so that a peer that receives none stops it.
struct Notifying {
    request: u32,
    send: u32,
    _bytes: Box<dyn Send>,
}

/// An `Access` frame that was sent.
struct Asked {
    /// None for an attach.
    pending: Option<Pending>,
    /// The request for its bytes.
    message: Option<u32>,
    credits: usize,
}

#[derive(Default)]
pub(in crate::protocol) struct Initiator {
    waiting: VecDeque<Waiting>,
    /// Each with the number of the transfer that it waits for.
    posted: VecDeque<(Posted, u64)>,
    asked: VecDeque<Asked>,
    /// The replies to the first of `asked`.
    replies: VecDeque<Params>,
    /// The sum of the credits in `asked`.
    credits: usize,
    next_tag: i32,
    /// The key of the first of `waiting`, while its attach has no reply.
    attaching: Option<RegionKey>,
    /// By the region's id.
    attached: HashMap<u64, (RegionKey, Option<RemoteKey>)>,
    notifying: Vec<Notifying>,
    /// See [`Engine::guard_accesses`].
    guard: Option<Box<dyn Send>>,
}

impl Initiator {
    pub(super) fn is_idle(&self) -> bool {
        self.waiting.is_empty()
            && self.posted.is_empty()
            && self.asked.is_empty()
            && self.notifying.is_empty()
    }

    /// Whether the device is making accesses, which a goodbye could overtake.
    pub(in crate::protocol) fn has_transfers(&self) -> bool {
        !self.posted.is_empty()
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = u32> {
        let notifications = self.notifying.iter().map(|it| it.send);
        self.asked.iter().filter_map(|asked| asked.message).chain(notifications)
    }

    pub(in crate::protocol) fn awaits_reply(&self) -> bool {
        self.replies.len() < self.asked.len()
    }
}

/// What became of the first waiting access.
enum Step {
    Waits(Waiting),
    /// It has moved on, and the next may start.
    Left,
}

impl Engine {
    /// Keeps what `guard` makes, on the first call, until the connection ends. An initiator must go on
    /// polling while its application does not: the owner of a region waits for it to take that back.
    pub(crate) fn guard_accesses<G: Send + 'static>(
        &mut self,
        peer: usize,
        guard: impl FnOnce() -> Result<G>,
    ) -> Result<()> {
        if let Some(channel) = self.peers.channel(peer)
            && channel.remote.initiator.guard.is_none()
        {
            channel.remote.initiator.guard = Some(Box::new(guard()?));
        }
        Ok(())
    }

    /// Starts an access. `local` has an atomic's old value in the end.
    pub(crate) fn start_access(
        &mut self,
        peer: usize,
        local: BufferRef,
        access: RemoteAccess,
    ) -> Result<Request> {
        assert!(local.len() == access.remote.len() && access.action != Action::Attach);
        self.validate(Some(peer), access.notification.as_ref().map(|it| it.tag))?;
        self.take_events();
        self.check(0, peer)?;
        let Some(channel) = self.peers.activate(peer) else {
            return Err(Error::Access("the connection is not open: wait for it first".into()));
        };
        // A peer that has never exposed a region may not be polling, and so could not tell us.
        if access.key.owner != channel.connection.peer_identity {
            return Err(refusal(NO_REGION));
        }
        let request = self.core.requests.insert(Stage::Accessing, 0, Some(peer), None, Some(local));
        let waiting =
            Waiting { pending: Pending { request, access }, copied: 0, description: None };
        channel.remote.initiator.waiting.push_back(waiting);
        channel.remote.is_busy = true;
        self.progressed |= self.poll_channel(peer);
        self.wake_own_threads();
        Ok(Request(request))
    }
}

impl Channel {
    pub(super) fn poll_initiator(&mut self, core: &mut Core) -> std::result::Result<bool, Fault> {
        let mut busy = self.end_posted(core) | self.end_asked(core);
        let mut allowance = COPIED_PER_POLL;
        while allowance > 0 && self.may_start(core) {
            // Any of the frames may withdraw a region.
            busy |= self.take_all_frames(core)?;
            let Some(first) = self.remote.initiator.waiting.pop_front() else { break };
            match self.start_first(core, first, &mut allowance)? {
                Step::Waits(first) => {
                    self.remote.initiator.waiting.push_front(first);
                    break;
                }
                Step::Left => busy = true,
            }
        }
        Ok(self.end_notifying(core) || busy || allowance < COPIED_PER_POLL)
    }

    fn may_start(&self, core: &Core) -> bool {
        let Initiator { waiting, attaching, .. } = &self.remote.initiator;
        !waiting.is_empty()
            && !self.is_overrun(core)
            && (attaching.is_none() || self.has_ended(core).is_some())
    }

    /// The error of an access that one side's goodbye has cut short.
    fn has_ended(&self, core: &Core) -> Option<Error> {
        (self.peer_finished || self.is_finishing(core)).then(|| core.finished(self.peer, 0))
    }

    /// Takes the frames that have arrived by now, and returns whether there were any.
    fn take_all_frames(&mut self, core: &mut Core) -> std::result::Result<bool, Fault> {
        let mut taken = 0;
        while taken < self.connection.rings.ours().slots && self.connection.rings.has_frame() {
            self.take_frame(core)?;
            taken += 1;
        }
        Ok(taken > 0)
    }

    fn start_first(
        &mut self,
        core: &mut Core,
        mut first: Waiting,
        allowance: &mut usize,
    ) -> std::result::Result<Step, Fault> {
        if let Some(error) = self.has_ended(core) {
            return Ok(self.end(core, first.pending, Err(error)));
        }
        let Pending { request, access } = &first.pending;
        let (key, local) = (access.key, core.requests[*request].buffer.get());
        let direction = match access.action {
            Action::Read => Some(Direction::FromPeer),
            Action::Write => Some(Direction::ToPeer),
            Action::Attach | Action::Atomic(_) => None,
        };
        let is_direct = |direction: &Direction| {
            first.description.is_none()
                && self.connection.reaches(*direction, &local, &access.remote)
        };
        let Some(direction) = direction.filter(is_direct).filter(|_| !local.is_empty()) else {
            return Ok(self.ask_to_serve(core, first));
        };
        let remote_key = match self.remote.initiator.attached.get(&key.id) {
            Some(&(attached, remote_key)) if attached == key => remote_key,
            Some(_) => return Ok(self.end(core, first.pending, Err(refusal(NO_REGION)))),
            None => {
                self.attach(core, key);
                return Ok(Step::Waits(first));
            }
        };

        let (len, remote) =
            (local.len(), &RemoteBuffer::unmapped(access.remote.clone(), remote_key));
        let most = if self.connection.needs_keys() { len } else { *allowance };
        let range = first.copied..len.min(first.copied + most);
        let (end, is_message) = (range.end, false);
        let transfer = Transfer { direction, local, remote, range, key: None, is_message };
        Ok(match self.connection.start_transfer(transfer) {
            Started::Refused => self.ask_to_serve(core, first),
            Started::Posted { number, .. } => {
                self.remote.initiator.posted.push_back((Posted::Access(first.pending), number));
                Step::Left
            }
            Started::Done => {
                // The owner may reuse the memory as soon as its `Withdraw` frame is in our ring.
                self.take_all_frames(core)?;
                *allowance -= end - std::mem::replace(&mut first.copied, end);
                match self.remote.initiator.attached.contains_key(&key.id) {
                    false => self.end(core, first.pending, Err(refusal(NO_REGION))),
                    true if end == len => self.end(core, first.pending, Ok(())),
                    true => Step::Waits(first),
                }
            }
        })
    }

    fn attach(&mut self, core: &mut Core, key: RegionKey) {
        let nothing = RawBuffer::contiguous(std::ptr::null_mut(), 0);
        let description = describe(&key, &nothing).expect("it is short");
        if let Some((_, credits)) = self.ask(core, Action::Attach, &description) {
            self.remote.initiator.asked.push_back(Asked { pending: None, message: None, credits });
            self.remote.initiator.attaching = Some(key);
        }
    }

    fn ask_to_serve(&mut self, core: &mut Core, mut first: Waiting) -> Step {
        let RemoteAccess { action, ref key, ref remote, .. } = first.pending.access;
        let description = match first.description.take().map_or_else(|| describe(key, remote), Ok) {
            Ok(description) => description,
            Err(error) => return self.end(core, first.pending, Err(error)),
        };
        let Some((tag, credits)) = self.ask(core, action, &description) else {
            return Step::Waits(Waiting { description: Some(description), ..first });
        };
        let local = InFlightBuffer::from(core.requests[first.pending.request].buffer.get());
        let message = match action {
            Action::Read => Some(self.post_receive(core, Some(local.get()), READS, tag)),
            Action::Write => Some(self.send_message(core, local.get(), WRITES, tag)),
            Action::Attach | Action::Atomic(_) => None,
        };
        let asked = Asked { pending: Some(first.pending), message, credits };
        self.remote.initiator.asked.push_back(asked);
        Step::Left
    }

    /// Sends an `Access` frame, and returns its tag and its credits. None if too few are left.
    fn ask(&mut self, core: &mut Core, action: Action, description: &[u8]) -> Option<(i32, usize)> {
        let (initiator, credits) = (&mut self.remote.initiator, credits_for(description.len()));
        if initiator.credits + credits > CREDITS {
            return None;
        }
        initiator.credits += credits;
        let tag = initiator.next_tag;
        initiator.next_tag = tag.checked_add(1).unwrap_or(0);
        let mut parts = description.chunks(self.connection.rings.theirs().max_body()).peekable();
        while let Some(part) = parts.next() {
            let kind = if parts.peek().is_some() { Kind::Layout } else { Kind::Access };
            self.send_control(core, Head::new(kind, action.to_params(tag)), part, None);
        }
        Some((tag, credits))
    }

    /// An attach takes effect here, since a `Withdraw` frame may be next.
    pub(in crate::protocol) fn take_reply(
        &mut self,
        core: &mut Core,
        reply: &Params,
        remote_key: Option<RemoteKey>,
    ) {
        let initiator = &mut self.remote.initiator;
        let is_attach = initiator.asked[initiator.replies.len()].pending.is_none();
        initiator.replies.push_back(*reply);
        let Some(key) = initiator.attaching.take_if(|_| is_attach) else { return };
        if reply.grant == DONE {
            initiator.attached.insert(key.id, (key, remote_key));
        } else if let Some(first) = initiator.waiting.pop_front() {
            self.end(core, first.pending, Err(refusal(reply.grant)));
        }
    }

    pub(in crate::protocol) fn take_withdraw(&mut self, id: u64) {
        let Initiator { attached, posted, .. } = &mut self.remote.initiator;
        if attached.remove(&id).is_some() && self.connection.needs_keys() {
            posted.push_back((Posted::Detach(id), posted.back().map_or(0, |(_, last)| *last)));
            self.remote.is_busy = true;
        }
    }

    fn end_posted(&mut self, core: &mut Core) -> bool {
        if self.remote.initiator.posted.is_empty() {
            return false;
        }
        let (mut busy, completed) = self.connection.poll_transfers();
        while let Some((posted, _)) =
            self.remote.initiator.posted.pop_front_if(|(_, number)| *number <= completed)
        {
            match posted {
                Posted::Access(pending) => _ = self.end(core, pending, Ok(())),
                Posted::Detach(key) => {
                    let head = Head::new(Kind::Detach, Params { key, ..Params::default() });
                    self.send_control(core, head, &[], None);
                }
            }
            busy = true;
        }
        busy
    }

    /// Ends the accesses that have their replies, or will get none.
    fn end_asked(&mut self, core: &mut Core) -> bool {
        let before = self.remote.initiator.asked.len();
        while let Initiator { asked, replies, credits, .. } = &mut self.remote.initiator
            && let Some(first) = asked.front()
            && (!replies.is_empty() || self.peer_finished)
        {
            // The bytes of a read begin to arrive before its reply, or never.
            first.message.inspect(|&message| core.cancel_if_posted(message));
            let is_over =
                |first: &mut Asked| first.message.is_none_or(|it| core.requests[it].is_done());
            let Some(first) = asked.pop_front_if(is_over) else { break };
            *credits -= first.credits;
            let (reply, status) =
                (replies.pop_front(), first.message.map(|it| core.requests.take_id(it)));
            let Some(pending) = first.pending else { continue };
            let local = core.requests[pending.request].buffer.get();
            let result = match (reply, status) {
                (None, _) => Err(self.has_ended(core).expect("the peer has finished")),
                (Some(reply), _) if reply.grant != DONE => Err(refusal(reply.grant)),
                (Some(reply), None) => {
                    local.unpack(0, &reply.key.to_ne_bytes());
                    Ok(())
                }
                (_, Some(Ok(status))) if !status.cancelled && status.bytes == local.len() => Ok(()),
                (_, Some(status)) => status.and(Err(refusal(REFUSED))),
            };
            let result = result.map_err(|error| self.has_ended(core).unwrap_or(error));
            self.end(core, pending, result);
        }
        self.remote.initiator.asked.len() < before
    }

    fn end_notifying(&mut self, core: &mut Core) -> bool {
        let notifying = &mut self.remote.initiator.notifying;
        let before = notifying.len();
        notifying.retain(|&Notifying { request, send, .. }| {
            let is_sent = core.requests[send].is_done();
            if is_sent {
                let result = core.requests.take_id(send).map(drop);
                complete(core, request, result);
            }
            !is_sent
        });
        notifying.len() < before
    }

    /// Completes an access whose local buffer is free, or first sends its notification.
    fn end(&mut self, core: &mut Core, pending: Pending, mut result: Result<()>) -> Step {
        if let Some(notification) = pending.access.notification.filter(|_| result.is_ok()) {
            result = self.has_ended(core).map_or(Ok(()), Err);
            if result.is_ok() {
                let Notification { context, tag, buffer: (buffer, _bytes) } = *notification;
                let send = self.send_message(core, buffer.get(), context, tag);
                let notifying = Notifying { request: pending.request, send, _bytes };
                self.remote.initiator.notifying.push(notifying);
                return Step::Left;
            }
        }
        complete(core, pending.request, result);
        Step::Left
    }
}

fn complete(core: &mut Core, request: u32, result: Result<()>) {
    match result {
        Ok(()) => core.requests.complete(request, Stage::Done),
        Err(error) => core.requests.fail(request, error),
    }
}

/// The body of an `Access` frame and of the `Layout` frames before it.
fn describe(key: &RegionKey, remote: &RawBuffer) -> Result<Vec<u8>> {
    const LONGEST: usize = CREDITS * BYTES_PER_CREDIT - 1;
    let mut description = key.to_bytes().to_vec();
    for room in [256, BYTES_PER_CREDIT, LONGEST] {
        description.resize(room, 0);
        if let Some(len) = remote.encode(&mut description[RegionKey::BYTES..]) {
            description.truncate(RegionKey::BYTES + len);
            return Ok(description);
        }
    }
    Err(Error::Access(format!(
        "the layout in the region takes more than {} MiB to describe: split the access",
        LONGEST.div_ceil(1 << 20)
    )))
}
