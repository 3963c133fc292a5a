//! The table of peers, by id.

use std::collections::BTreeSet;

use super::channel::Channel;
use crate::base::Error;

/// The state of a peer. It only moves down this list, except that a finished peer may prove dead.
/// An id outside the members' is `Finished` while no peer has it.
pub(super) enum Peer {
    Unopened,
    /// With the sends that wait for the connection, in order.
    Connecting(Vec<u32>),
    Open(Box<Channel>),
    Finished,
    Dead(Box<Error>),
}

#[derive(Default)]
pub(super) struct Peers {
    by_id: Vec<Peer>,
    /// Those whose connection the service thread is opening, even if we have aborted it since.
    pub(super) connecting: BTreeSet<usize>,
    pub(super) open: Vec<usize>,
    /// Those of `open` that are polled every time. The others are polled in rotation.
    pub(super) active: Vec<usize>,
    /// Those of `open` whose frames have to be read from a stream.
    pub(super) streams: Vec<usize>,
    /// How often the peers have been polled.
    pub(super) polls: usize,
}

impl Peers {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn grow_to(&mut self, len: usize, members: usize) {
        let state = |peer| if peer < members { Peer::Unopened } else { Peer::Finished };
        self.by_id.extend((self.by_id.len()..len).map(state));
    }

    #[inline]
    pub(super) fn get(&mut self, peer: usize) -> &mut Peer {
        &mut self.by_id[peer]
    }

    /// Sets a peer's state, and returns the one before.
    pub(super) fn replace(&mut self, peer: usize, state: Peer) -> Peer {
        if matches!(self.by_id[peer], Peer::Open(_)) {
            for list in [&mut self.open, &mut self.active, &mut self.streams] {
                list.retain(|&other| other != peer);
            }
        }
        if let Peer::Open(channel) = &state {
            self.open.push(peer);
            self.streams.extend(channel.connection.is_stream().then_some(peer));
        }
        std::mem::replace(&mut self.by_id[peer], state)
    }

    #[inline]
    pub(super) fn channel(&mut self, peer: usize) -> Option<&mut Channel> {
        if let Peer::Open(channel) = &mut self.by_id[peer] { Some(channel) } else { None }
    }

    pub(super) fn channels(&self) -> impl Iterator<Item = &Channel> {
        self.open.iter().filter_map(|&peer| {
            if let Peer::Open(channel) = &self.by_id[peer] { Some(&**channel) } else { None }
        })
    }

    pub(super) fn for_each_channel(&mut self, mut visit: impl FnMut(&mut Channel)) {
        for &peer in &self.open {
            if let Peer::Open(channel) = &mut self.by_id[peer] {
                visit(channel);
            }
        }
    }

    /// Returns the channel, and adds it to `active`.
    #[inline(always)]
    pub(super) fn activate(&mut self, peer: usize) -> Option<&mut Channel> {
        let Peer::Open(channel) = &mut self.by_id[peer] else {
            return None;
        };
        if !channel.active {
            channel.active = true;
            self.active.push(peer);
        }
        Some(channel)
    }

    #[inline(always)]
    pub(super) fn is_active(&self, peer: usize) -> bool {
        matches!(self.by_id.get(peer), Some(Peer::Open(channel)) if channel.active)
    }

    /// Removes from `active` the channels that have been quiet since the last call, unless `needed`.
    pub(super) fn deactivate_idle(&mut self, needed: impl Fn(usize) -> bool) {
        self.active.retain(|&peer| {
            let Peer::Open(channel) = &mut self.by_id[peer] else {
                return false;
            };
            channel.active = std::mem::take(&mut channel.used_lately)
                || needed(peer)
                || !channel.backlog.is_empty();
            channel.active
        });
    }

    #[inline]
    pub(super) fn has_finished(&self, peer: usize) -> bool {
        match &self.by_id[peer] {
            Peer::Open(channel) => channel.peer_finished || channel.is_closing,
            peer => matches!(peer, Peer::Finished),
        }
    }

    pub(super) fn death(&self, peer: usize) -> Option<&Error> {
        if let Peer::Dead(error) = &self.by_id[peer] { Some(error) } else { None }
    }

    pub(super) fn is_gone(&self, peer: usize) -> bool {
        matches!(self.by_id[peer], Peer::Finished | Peer::Dead(_))
    }

    pub(super) fn close_all(&mut self) -> impl Iterator<Item = Box<Channel>> {
        self.connecting.clear();
        self.active.clear();
        self.streams.clear();
        self.open.drain(..).filter_map(|peer| {
            match std::mem::replace(&mut self.by_id[peer], Peer::Finished) {
                Peer::Open(channel) => Some(channel),
                _ => None,
            }
        })
    }
}
