//! Transfers and atomics on bare addresses, for windows, which keep their own account of access.

use crate::base::{Error, Result};
use crate::link::{Started, Transfer};
use crate::memory::{BufferRef, MemoryHandle, RemoteKey, SharedMemory};
use crate::protocol::Engine;
use crate::verbs::Atomic;

impl Engine {
    /// Refused while the connection is not open, and after our goodbye: a peer that has seen that has
    /// returned its buffers to its application.
    pub(crate) fn start_transfer(&mut self, peer: usize, transfer: Transfer) -> Started {
        match self.peers.channel(peer).filter(|_| self.closed.is_none()) {
            Some(channel) => channel.connection.start_transfer(transfer),
            None => Started::Refused,
        }
    }

    /// Refused as [`Self::start_transfer`] is.
    pub(crate) fn start_atomic(
        &mut self,
        peer: usize,
        atomic: Atomic,
        old: BufferRef,
        (address, key): (usize, RemoteKey),
    ) -> Started {
        match self.peers.channel(peer).filter(|_| self.closed.is_none()) {
            Some(channel) => channel.connection.start_atomic(atomic, old, address, key),
            None => Started::Refused,
        }
    }

    pub(crate) fn has_atomics(&mut self, peer: usize) -> bool {
        match self.peers.channel(peer) {
            Some(channel) => channel.connection.has_atomics(),
            None => peer == self.core.own_id && self.core.links.has_atomics(),
        }
    }

    /// Returns the number of the last transfer with the peer that is complete.
    pub(crate) fn poll_transfers(&mut self, peer: usize) -> Result<u64> {
        let Some(channel) = self.peers.activate(peer) else {
            return self.check(0, peer).map(|()| 0);
        };
        let (progressed, completed) = channel.connection.poll_transfers();
        self.progressed |= progressed;
        Ok(completed)
    }

    pub(crate) fn offloads(&mut self, peer: usize, bytes: usize) -> bool {
        self.peers.channel(peer).is_some_and(|channel| channel.connection.offloads(bytes))
    }

    pub(crate) fn copies_by_kernel(&mut self, peer: usize) -> bool {
        self.peers.channel(peer).is_some_and(|channel| channel.connection.copies_by_kernel())
    }

    /// The connection must be open.
    pub(crate) fn map(&mut self, peer: usize, memory: MemoryHandle) -> Result<SharedMemory> {
        self.validate(Some(peer), None)?;
        let Some(mapped) = self.peers.channel(peer).and_then(|it| it.connection.map(memory)) else {
            self.check(0, peer)?;
            return Err(Error::Resource(format!("rank {peer} shares no memory with this one")));
        };
        (mapped.and_then(SharedMemory::join))
            .map_err(|error| Error::Resource(format!("cannot map memory of rank {peer}: {error}")))
    }

    pub(crate) fn host(&self, bytes: usize, users: usize) -> std::io::Result<SharedMemory> {
        SharedMemory::host(&self.core.links.segment, bytes, users)
    }

    #[inline]
    pub(crate) fn wake(&mut self, peer: usize) {
        self.progressed = true;
        match self.peers.channel(peer) {
            Some(channel) => channel.connection.wake(),
            None if peer == self.core.own_id => self.wake_own_threads(),
            None => self.connect(peer),
        }
    }
}
