//! The unexpected queue: messages that came before their receive, and the limit on the memory that they take.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use slab::Slab;

use super::rendezvous::Rts;
use super::requeue::Abandoned;
use crate::base::{Settings, Status};
use crate::link::ring::SLOT;
use crate::protocol::matching::{Key, Unexpected};

/// What a message costs beside its payload: its entry, and its nodes in the queues.
const ENVELOPE_COST: usize = 256;
const STUCK_FOR: Duration = Duration::from_millis(500);
/// What a gap of `STUCK_FOR` or more between polls counts for. The application may have computed, but
/// it may also sleep between polls, or have had no core.
const LONG_GAP: Duration = Duration::from_millis(100);
const LEAST_RAISED_LIMIT: usize = 32 << 20;
const SPARE_BYTES: usize = 4 << 20;
/// How many sends to a peer that is not a member may wait for their receives.
pub(super) const MOST_UNMATCHED: usize = 4096;

pub(super) enum Payload {
    /// As much as has come.
    Bytes(Vec<u8>),
    /// An RTS: the payload is still with its sender.
    Rendezvous(Box<Rts>),
    /// In the buffer of a send to ourselves.
    Own { send: u32, suits_eager: bool },
    /// In the buffer of a receive that was abandoned, or on its way there.
    Requeued(Box<Abandoned>),
}

pub(super) struct UnexpectedMessage {
    pub(super) context: u64,
    pub(super) status: Status,
    pub(super) payload: Payload,
    /// Counts the messages of all peers in the order in which they came.
    pub(super) arrival: u64,
}

impl UnexpectedMessage {
    pub(super) fn envelope(&self) -> Key {
        Key::new(self.context, Some(self.status.source), Some(self.status.tag))
    }

    /// Whether it would have been eager but for the limit, and its sender waits.
    fn is_throttled(&self) -> bool {
        match &self.payload {
            Payload::Rendezvous(rts) => rts.suits_eager,
            Payload::Own { suits_eager, .. } => *suits_eager,
            Payload::Bytes(_) | Payload::Requeued(_) => false,
        }
    }

    fn cost(&self) -> usize {
        ENVELOPE_COST
            + match &self.payload {
                Payload::Bytes(bytes) => bytes.capacity(),
                Payload::Requeued(_) => self.status.bytes,
                Payload::Rendezvous(_) | Payload::Own { .. } => 0,
            }
    }
}

/// The messages of one peer that is not a member. Its limit is its own, and is never raised.
#[derive(Clone, Default)]
struct Share {
    bytes: usize,
    /// How many of them are an RTS.
    unmatched: usize,
    /// The ring space of the eager messages that have come since the limit was exceeded.
    excess: usize,
}

#[derive(Default)]
pub(super) struct UnexpectedMessages {
    pub(super) queue: Unexpected,
    messages: Slab<UnexpectedMessage>,
    /// The bytes that the members' messages take.
    pub(super) bytes: usize,
    limit: usize,
    members: usize,
    /// Of the other peers, from the first id after the members'.
    shares: Vec<Share>,
    share_limit: usize,
    /// How often the limit has been raised.
    raises: u32,
    /// While polls find the limit exceeded: the time of the latest, and how long they count for.
    stuck: Option<(Instant, Duration)>,
    /// The old messages that were taken in that time.
    taken: usize,
    /// The arrival of the last message that was queued.
    newest: u64,
    /// The account, arrival and id of each throttled message.
    throttled: BTreeSet<(usize, u64, u32)>,
    /// The accounts that may have both room and a throttled message.
    fetchable: BTreeSet<usize>,
    /// Used buffers, so that a steady flow of unexpected messages allocates nothing.
    spare: Vec<Vec<u8>>,
    spare_bytes: usize,
}

impl UnexpectedMessages {
    pub(super) fn new(settings: &Settings, members: usize) -> Self {
        let (limit, share_limit) = (settings.unexpected_limit, settings.peer_buffer);
        Self { limit, members, share_limit, ..Self::default() }
    }

    /// Whether the members' limit is exceeded.
    #[inline]
    pub(super) fn is_over_limit(&self) -> bool {
        self.bytes > self.limit
    }

    /// Whether the peer should send by rendezvous only.
    #[inline]
    pub(super) fn congested(&self, peer: usize) -> bool {
        match peer.checked_sub(self.members) {
            None => self.is_over_limit(),
            Some(other) => self.shares.get(other).is_some_and(|it| it.bytes > self.share_limit),
        }
    }

    /// Whether a peer that is not a member has sent more than it can have been allowed. `ring` is
    /// the length of its ring, all of which it may have filled before it learnt of the congestion.
    pub(super) fn is_overrun_by(&self, peer: usize, ring: usize) -> bool {
        let share = peer.checked_sub(self.members).and_then(|other| self.shares.get(other));
        share.is_some_and(|it| it.excess > 2 * ring || it.unmatched > MOST_UNMATCHED)
    }

    /// Counts a message that comes (1) or goes (-1).
    fn count(&mut self, id: u32, message: &UnexpectedMessage, sign: isize) {
        self.count_bytes(message, sign);
        // The members share one limit, and so one account.
        let source = message.status.source;
        let account = if source < self.members { 0 } else { source };
        if message.is_throttled() {
            let entry = (account, message.arrival, id);
            if sign > 0 {
                self.throttled.insert(entry)
            } else {
                self.throttled.remove(&entry)
            };
        }
        if !self.throttled.is_empty() && !self.congested(account) {
            self.fetchable.insert(account);
        }
    }

    fn count_bytes(&mut self, message: &UnexpectedMessage, sign: isize) {
        let cost = sign * message.cost() as isize;
        let Some(other) = message.status.source.checked_sub(self.members) else {
            self.bytes = self.bytes.wrapping_add_signed(cost);
            return;
        };
        self.shares.resize(self.shares.len().max(other + 1), Share::default());
        let share = &mut self.shares[other];
        share.bytes = share.bytes.wrapping_add_signed(cost);
        if matches!(message.payload, Payload::Rendezvous(_)) {
            share.unmatched = share.unmatched.wrapping_add_signed(sign);
        }
        if share.bytes <= self.share_limit {
            share.excess = 0;
        }
    }

    /// Returns how often the limit has been raised, if that was now. Each doubling takes twice as long,
    /// so memory grows only in step with the time spent blocked.
    pub(super) fn raise_limit_if_stuck(&mut self, now: Instant) -> Option<u32> {
        let (last, waited) = self.stuck.unwrap_or((now, Duration::ZERO));
        let (gap, is_draining) = match now - last {
            gap if gap < STUCK_FOR => (gap, self.taken > self.messages.len() / 100),
            _ => (LONG_GAP, self.taken > 0),
        };
        if self.stuck.is_none() || is_draining {
            (self.stuck, self.taken) = (Some((now, Duration::ZERO)), 0);
            return None;
        }
        self.stuck = Some((now, waited + gap));
        (waited + gap > STUCK_FOR * (1 << self.raises.min(16))).then(|| {
            (self.limit, self.stuck) = (LEAST_RAISED_LIMIT.max(2 * self.bytes), None);
            self.fetchable.insert(0);
            self.raises += 1;
            self.raises
        })
    }

    /// Whether [`Self::next_to_fetch`] may find a message.
    #[inline(always)]
    pub(super) fn may_fetch(&self) -> bool {
        !self.fetchable.is_empty()
    }

    /// The oldest throttled message of an account that is within its limit.
    pub(super) fn next_to_fetch(&mut self) -> Option<u32> {
        while let Some(&account) = self.fetchable.first() {
            let oldest = self.throttled.range((account, 0, 0)..(account + 1, 0, 0)).next();
            if let Some(&(.., id)) = oldest.filter(|_| !self.congested(account)) {
                return Some(id);
            }
            self.fetchable.pop_first();
        }
        None
    }

    /// Returns the message as it was.
    pub(super) fn replace_payload(&mut self, id: u32, payload: Payload) -> UnexpectedMessage {
        let new = UnexpectedMessage { payload, ..self.messages[id as usize] };
        self.count(id, &new, 1);
        let old = std::mem::replace(&mut self.messages[id as usize], new);
        self.count(id, &old, -1);
        old
    }

    /// An empty buffer with room for `len` bytes.
    pub(super) fn buffer(&mut self, len: usize) -> Vec<u8> {
        let mut buffer = self.spare.pop().unwrap_or_default();
        self.spare_bytes -= buffer.capacity();
        buffer.reserve_exact(len);
        buffer
    }

    pub(super) fn recycle(&mut self, mut buffer: Vec<u8>) {
        if self.spare_bytes + buffer.capacity() + self.spare.len() * ENVELOPE_COST <= SPARE_BYTES {
            buffer.clear();
            self.spare_bytes += buffer.capacity();
            self.spare.push(buffer);
        }
    }

    pub(super) fn push(&mut self, message: UnexpectedMessage) -> u32 {
        let (envelope, Status { source, bytes, .. }) = (message.envelope(), message.status);
        if source >= self.members
            && self.congested(source)
            && matches!(message.payload, Payload::Bytes(_))
        {
            self.shares[source - self.members].excess += bytes.max(SLOT);
        }
        self.newest = message.arrival;
        let id = self.insert(message);
        self.queue.push(envelope, id);
        id
    }

    /// Keeps a message outside the queue.
    pub(super) fn insert(&mut self, message: UnexpectedMessage) -> u32 {
        self.count(self.messages.vacant_key() as u32, &message, 1);
        self.messages.insert(message) as u32
    }

    pub(super) fn envelope(&self, id: u32) -> Key {
        self.messages[id as usize].envelope()
    }

    /// Puts a message back into the queue, ahead of all that came after it.
    pub(super) fn requeue(&mut self, id: u32) {
        let UnexpectedMessage { context, arrival, .. } = self.messages[id as usize];
        let (any, mut front) = (Key::new(context, None, None), Vec::new());
        let is_older = |other: u32| self.messages[other as usize].arrival < arrival;
        while self.queue.find(any, false).is_some_and(is_older) {
            front.extend(self.queue.find(any, true));
        }
        for id in front.into_iter().chain([id]).rev() {
            self.queue.push_front(self.envelope(id), id);
        }
    }

    pub(super) fn status(&self, id: u32) -> Status {
        self.messages[id as usize].status
    }

    /// With their contexts, in no particular order.
    pub(super) fn all(&self) -> impl Iterator<Item = (u64, Status)> {
        self.messages.iter().map(|(_, message)| (message.context, message.status))
    }

    pub(super) fn append(&mut self, id: u32, more: &[u8]) {
        if let Payload::Bytes(bytes) = &mut self.messages[id as usize].payload {
            bytes.extend_from_slice(more);
        }
    }

    /// For a peer that is not a member.
    pub(super) fn bytes_of(&self, peer: usize) -> usize {
        self.shares.get(peer - self.members).map_or(0, |share| share.bytes)
    }

    /// For a peer that is not a member.
    pub(super) fn remove_all_from(&mut self, peer: usize) -> Vec<UnexpectedMessage> {
        if self.bytes_of(peer) == 0 {
            return Vec::new();
        }
        let own = self.messages.iter().filter(|(_, message)| message.status.source == peer);
        let envelopes: Vec<_> = own.map(|(_, message)| message.envelope()).collect();
        let ids = Vec::from_iter(envelopes.into_iter().filter_map(|it| self.queue.find(it, true)));
        ids.into_iter().map(|id| self.remove(id)).collect()
    }

    /// The message must have left the queue.
    pub(super) fn remove(&mut self, id: u32) -> UnexpectedMessage {
        let message = self.messages.remove(id as usize);
        self.count(id, &message, -1);
        // Messages that are taken as they come do not drain the ones that fill the queue.
        let is_old = message.arrival + self.messages.len().div_ceil(2) as u64 <= self.newest;
        self.taken += usize::from(is_old);
        if !self.is_over_limit() {
            self.stuck = None;
        }
        message
    }
}
