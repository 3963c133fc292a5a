//! The regions of an endpoint, and taking one back.
//!
//! A channel holds a reference to each region that its peer is attached to or is being served from.
//! So a withdrawn region is out of reach once the table's reference is the last.

use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};

use foldhash::HashMap;
use ringbell_typecache::RawBuffer;

use super::RegionKey;
use crate::base::Result;
use crate::memory::ExposedMemory;
use crate::protocol::Engine;
use crate::verbs::Atomic;

#[derive(Default)]
pub(in crate::protocol) struct Regions {
    exposed: HashMap<RegionKey, Arc<ExposedMemory>>,
    withdrawn: HashMap<RegionKey, Arc<ExposedMemory>>,
}

impl Regions {
    pub(super) fn find(&self, key: &RegionKey) -> Option<&Arc<ExposedMemory>> {
        self.exposed.get(key)
    }
}

impl Engine {
    /// `id` is random. Keep the memory until [`Self::is_out_of_reach`], or the engine is dropped.
    pub(crate) fn expose(&mut self, id: u64, memory: ExposedMemory) -> Result<RegionKey> {
        self.validate(None, None)?;
        let key =
            RegionKey::new(self.core.links.identity, id, memory.span.clone(), memory.is_writable);
        self.core.regions.exposed.insert(key, Arc::new(memory));
        Ok(key)
    }

    /// An atomic by the region's owner. See [`ExposedMemory::update`].
    pub(crate) fn update(&self, key: &RegionKey, word: &RawBuffer, atomic: Atomic) -> Option<u64> {
        self.core.regions.find(key)?.update(word, atomic)
    }

    /// Refuses new accesses to a region, and tells the peers that are attached to it.
    pub(crate) fn withdraw(&mut self, key: &RegionKey) {
        let regions = &mut self.core.regions;
        let Some(region) = regions.exposed.remove(key) else { return };
        regions.withdrawn.insert(*key, region);
        for peer in self.peers.open.clone() {
            if self.peers.channel(peer).is_some_and(|it| it.withdraw(&mut self.core, key)) {
                self.peers.activate(peer);
            }
        }
    }

    /// Whether a withdrawn region is deregistered, and no peer can reach it any more.
    pub(crate) fn is_out_of_reach(&mut self, key: &RegionKey) -> bool {
        let withdrawn = &mut self.core.regions.withdrawn;
        let is_unused = withdrawn.get(key).is_none_or(|it| Arc::strong_count(it) == 1);
        if is_unused {
            withdrawn.remove(key);
            // A peer that reads a later change of the memory must also see its `Withdraw` frame.
            fence(SeqCst);
        }
        is_unused
    }

    /// Puts a withdrawn region out of reach now. A peer that is in the middle of a served access, or
    /// has no room for the `Withdraw` frame, loses its connection.
    pub(crate) fn stop_waiting_for_peers(&mut self, key: &RegionKey) {
        for peer in self.peers.open.clone() {
            if self.peers.channel(peer).is_some_and(|it| !it.remote.target.release(&self.core, key))
            {
                self.abort_connection(peer, "a region was taken back while it was still in use");
            }
        }
    }
}
