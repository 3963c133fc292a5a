//! What the engine shows of its state, for counters and the hang report.

use std::sync::{Arc, Mutex};

use super::Engine;
use super::channel::Channel;
use super::requests::Stage;
use crate::base::{Counters, Pattern, lock};

/// Something that a hang report lists. A number is a length in bytes.
#[derive(Clone, Copy)]
pub(crate) enum Item {
    /// With its length once it has matched.
    Receive(Option<usize>),
    Send(usize),
    Probe,
    Message(usize),
}

/// The peer whose channel is being dropped. That waits, with the lock held, for a copy that the peer
/// has begun in our memory, so the hang report has to learn it without the lock.
#[derive(Clone, Default)]
pub(crate) struct ClosingPeer(Arc<Mutex<Option<usize>>>);

impl ClosingPeer {
    pub(crate) fn get(&self) -> Option<usize> {
        *lock(&self.0)
    }

    pub(super) fn drop_channel(&self, channel: Box<Channel>) {
        *lock(&self.0) = Some(channel.peer);
        drop(channel);
        *lock(&self.0) = None;
    }
}

impl Engine {
    pub(crate) fn counters(&self) -> Counters {
        let mut counters = self.core.counters;
        self.peers.channels().for_each(|channel| counters.add(&channel.connection.counters()));
        self.core.links.registration_cache().inspect(|cache| counters.add(&cache.counters()));
        counters
    }

    pub(crate) fn closing_peer(&self) -> ClosingPeer {
        self.closing.clone()
    }

    pub(crate) fn polls(&self) -> usize {
        self.peers.polls
    }

    /// A count that changes whenever a ring is polled, in a progress pass or on the fast path.
    pub(crate) fn activity(&self) -> u64 {
        (self.peers.polls as u64).wrapping_add(self.core.counters.messages_received)
    }

    /// The sends and receives that are not done.
    pub(crate) fn pending(&self) -> impl Iterator<Item = (Item, Pattern)> {
        self.core.requests.entries().filter_map(|entry| {
            let item = match entry.stage {
                Stage::Posted => Item::Receive(None),
                Stage::Receiving => Item::Receive(Some(entry.bytes)),
                Stage::Sending(_) => Item::Send(entry.bytes),
                _ => return None,
            };
            Some((item, Pattern { context: entry.context, rank: entry.peer, tag: entry.tag }))
        })
    }

    /// The messages that no receive has matched.
    pub(crate) fn unmatched(&self) -> impl Iterator<Item = (Item, Pattern)> {
        self.core.unexpected.all().map(|(context, it)| {
            (Item::Message(it.bytes), Pattern { context, rank: Some(it.source), tag: Some(it.tag) })
        })
    }
}
