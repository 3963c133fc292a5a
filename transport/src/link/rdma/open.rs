//! An endpoint's rails, and opening a connection on some of them.
//!
//! The side that connects offers a queue pair on each of its best rails. The other answers each with
//! its own best unused rail on the same network. Both rings get the smaller of the two sizes.

use std::sync::Arc;
use std::time::Duration;

use super::budget::{Budget, Share};
use super::lane::Lane;
use super::nic::{Nic, Queue};
use super::{RdmaLink, Transfers};
use crate::base::{Counters, Settings};
use crate::link::ring::{SLOT, Shape};
use crate::memory::{MOST_RAILS, Pinned, PinnedSpans, Registrar, RegistrationCache, RemoteKey};
use crate::verbs::{Access, Address, Device, RECEIVES};

/// The lanes of a connection, unless the user has named the devices. One core seldom fills more.
const USUAL_LANES: usize = 2;
/// After each failover one more wake-up may be on its way, and needs a receive.
const MOST_LANES: usize = RECEIVES;

/// A port that an endpoint uses.
#[derive(Clone)]
pub(crate) struct Rail {
    pub(crate) nic: Arc<dyn Nic>,
    /// Two ports reach each other if this is equal.
    pub(crate) network: u8,
}

/// What the peer needs to know of a [`LocalSide`].
#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
pub(in crate::link) struct RemoteSide {
    pub(super) ring: u64,
    pub(super) key: RemoteKey,
    /// Whether a write to it is complete only after a read on the same lane.
    ///
    /// A write's completion does not prove that the target's processor sees the bytes. A later write
    /// into a strictly ordered ring does, if it goes through the same device. With several rails or
    /// a relaxed ring, only a read does.
    pub(super) needs_fence: bool,
    pub(super) has_atomics: bool,
    /// By the id of the lane. None where the side that answers has no rail for it.
    lanes: Vec<Option<RemoteLane>>,
}

#[derive(Clone, Debug, bincode::Encode, bincode::Decode)]
struct RemoteLane {
    rail: u8,
    network: u8,
    address: Address,
}

impl RemoteSide {
    pub(in crate::link) fn is_possible(&self) -> bool {
        self.lanes.len() <= MOST_LANES
            && self.lanes.iter().flatten().all(|lane| usize::from(lane.rail) < MOST_RAILS)
    }
}

/// Our side of a connection.
pub(in crate::link) struct LocalSide {
    /// By the id of the lane, each with its rail. Empty once they are connected.
    queues: Vec<Option<(usize, Box<dyn Queue>)>>,
    pub(super) ring: Pinned,
    _share: Share,
}

pub(in crate::link) struct Rails {
    /// The best first.
    rails: Vec<Rail>,
    pub(in crate::link) cache: Arc<RegistrationCache>,
    budget: Budget,
    lanes: usize,
    ring_size: Option<usize>,
    peer_timeout: Duration,
}

impl Rails {
    /// There are from 1 to [`MOST_RAILS`] rails. `locked_memory` is the process's limit.
    pub(in crate::link) fn new(
        rails: Vec<Rail>,
        settings: &Settings,
        spans: Arc<PinnedSpans>,
        locked_memory: usize,
        peers: usize,
    ) -> Self {
        let registrars = rails.iter().map(|rail| rail.nic.clone() as Arc<dyn Registrar>);
        let watches = settings.registration_cache;
        let cache = RegistrationCache::new(registrars.collect(), spans, locked_memory, watches);
        let lanes = if settings.device.device.is_some() { MOST_LANES } else { USUAL_LANES };
        let lanes = lanes.min(rails.len());
        let budget = Budget::new(locked_memory / 2 / rails.len(), peers, lanes);
        let (ring_size, peer_timeout) = (settings.ring_size, settings.peer_timeout);
        Self { rails, cache, budget, lanes, ring_size, peer_timeout }
    }

    pub(in crate::link) fn all(&self) -> &[Rail] {
        &self.rails
    }

    #[inline]
    pub(in crate::link) fn nics(&self) -> impl Iterator<Item = &dyn Nic> {
        self.rails.iter().map(|rail| &*rail.nic)
    }

    pub(in crate::link) fn devices(&self) -> impl Iterator<Item = &Device> {
        self.nics().filter_map(Nic::device)
    }

    /// The rail for each lane of a new connection.
    fn choose(&self, theirs: Option<&RemoteSide>) -> Vec<Option<usize>> {
        let mut unused: Vec<_> = (0..self.rails.len()).collect();
        unused.sort_by_key(|&rail| {
            self.rails[rail].nic.has_failed() || self.rails[rail].nic.is_down()
        });
        let Some(theirs) = theirs else {
            return unused.into_iter().take(self.lanes).map(Some).collect();
        };
        let answer = |lane: &Option<RemoteLane>| {
            let network = lane.as_ref()?.network;
            let best = unused.iter().position(|&rail| self.rails[rail].network == network)?;
            Some(unused.remove(best))
        };
        theirs.lanes.iter().map(answer).collect()
    }

    /// Sets up our side, and returns the slots of its ring too. `theirs` is the peer's offer, with
    /// the slots of its ring, if the peer is the one that connects.
    pub(in crate::link) fn local_side(
        &self,
        theirs: Option<(&RemoteSide, usize)>,
    ) -> Result<(LocalSide, RemoteSide, usize), String> {
        let their_ring = theirs.map(|(_, slots)| slots * SLOT);
        let (size, _share) = self.budget.take(their_ring.filter(|_| self.ring_size.is_none()));
        let mut ring = self.ring_size.unwrap_or(size.ring).min(their_ring.unwrap_or(usize::MAX));

        let mut problem = "none of its RDMA ports is on a network of this rank's".to_owned();
        let create = |rail: Option<usize>| {
            let nic = self.rails[rail?].nic.clone();
            let queue = nic.queue_pair(size.limits, self.budget.completions());
            rail.zip(queue.map_err(|cause| problem = cause).ok())
        };
        let queues: Vec<_> = self.choose(theirs.map(|it| it.0)).into_iter().map(create).collect();
        let longest = queues.iter().flatten().map(|(_, queue)| queue.limits().max_message).min();
        // One RDMA write may cover the whole ring, so the ring must fit the longest write.
        ring = ring.min(1 << longest.ok_or(problem)?.ilog2());

        let shape = Shape { slots: ring / SLOT, key: 0, origin: 0 };
        let ring = self.cache.allocate(shape.bytes(), Access::Ring)?;
        let describe = |(rail, queue): &(usize, Box<dyn Queue>)| RemoteLane {
            rail: *rail as u8,
            network: self.rails[*rail].network,
            address: queue.address(),
        };
        let remote = RemoteSide {
            ring: ring.mapping.span().start as u64,
            key: ring.keys.remote_key,
            needs_fence: self.rails.len() > 1 || self.nics().any(Nic::is_always_relaxed),
            has_atomics: self.has_atomics(),
            lanes: queues.iter().map(|lane| lane.as_ref().map(describe)).collect(),
        };
        Ok((LocalSide { queues, ring, _share }, remote, shape.slots))
    }

    /// Whether peers may do atomics on our windows. Those through two devices would not be atomic
    /// with each other.
    pub(in crate::link) fn has_atomics(&self) -> bool {
        matches!(&self.rails[..], [only] if only.nic.has_atomics())
    }

    /// Connects the queue pairs. It is enough that one of them can be. `shape` is that of the peer's
    /// ring.
    pub(in crate::link) fn connect(
        &self,
        mut local: LocalSide,
        remote: &RemoteSide,
        shape: Shape,
    ) -> Result<RdmaLink, String> {
        let (mut lanes, mut problem) = (Vec::new(), "it offered no RDMA port".to_owned());
        for (id, ends) in (0..).zip(local.queues.drain(..).zip(&remote.lanes)) {
            let (Some((rail, mut queue)), Some(theirs)) = ends else { continue };
            let (nic, rails) = (self.rails[rail].nic.clone(), [rail, theirs.rail.into()]);
            match queue.connect(&theirs.address, self.peer_timeout) {
                Ok(()) => lanes.push(Lane::new(queue, nic, id, rails)),
                Err(cause) => problem = cause,
            }
        }
        if lanes.is_empty() {
            return Err(problem);
        }
        lanes.sort_by_key(|lane| lane.rail);
        let staging = self.cache.allocate(shape.bytes(), Access::Local)?;
        let ids = lanes.iter().fold(0, |ids, lane| ids | 1 << lane.id);
        super::set_byte(&staging, super::FAILED_LANES, !ids);
        Ok(RdmaLink {
            // The peer must not wait for a lane that only it has connected.
            needs_replay: lanes.len() < remote.lanes.iter().flatten().count(),
            lanes,
            local,
            staging,
            remote: remote.clone(),
            cache: self.cache.clone(),
            shape,
            staged: 0..0,
            slots_staged: 0,
            slots_signalled: 0,
            credit_write: 0,
            replay_write: 0,
            probe: None,
            is_armed: false,
            woken: 0,
            transfers: Transfers::default(),
            counters: Counters::default(),
        })
    }
}

impl RdmaLink {
    /// Our ring, and our copy of the peer's.
    pub(in crate::link) fn rings(&self) -> [&Pinned; 2] {
        [&self.local.ring, &self.staging]
    }
}
