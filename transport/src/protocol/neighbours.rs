//! Shared memory beside the rings, for operations among the ranks of one machine.

use super::Worker;
use crate::base::{Error, Result};
use crate::link::{Direction, Link, ShmLink};
use crate::memory::{BufferRef, MemoryHandle, SharedMemory};

impl Worker {
    #[inline]
    fn neighbour(&mut self, peer: usize) -> Option<&mut ShmLink> {
        self.open(peer);
        match &mut self.peers.channel(peer)?.connection.link {
            Link::Shm(link) => Some(link),
            _ => None,
        }
    }

    /// Maps memory that another rank of this machine got from
    /// [`Endpoint::allocate_shared`](crate::Endpoint::allocate_shared).
    pub fn map(&mut self, peer: usize, memory: MemoryHandle) -> Result<SharedMemory> {
        self.validate(Some(peer), None)?;
        let Some(mapped) = self.neighbour(peer).map(|link| link.map(memory)) else {
            self.check(peer)?;
            return Err(Error::Resource(format!("rank {peer} shares no memory with this one")));
        };
        (mapped.and_then(SharedMemory::join))
            .map_err(|error| Error::Resource(format!("cannot map memory of rank {peer}: {error}")))
    }

    /// Unmaps the buffers that ranks of this machine have freed.
    #[cold]
    pub(super) fn unmap_freed(&mut self) {
        for index in 0..self.peers.open.len() {
            let channel = self.peers.channel(self.peers.open[index]);
            if let Some(Link::Shm(link)) = channel.map(|channel| &mut channel.connection.link) {
                link.unmap_freed();
            }
        }
    }

    /// Wakes a rank on this machine after a store that it waits for. One load, unless it sleeps.
    #[inline]
    pub fn wake(&mut self, peer: usize) {
        self.stirred = true;
        if let Some(link) = self.neighbour(peer) {
            link.wake();
        }
    }

    /// Notes a buffer of this rank that its neighbours are about to read or write.
    pub fn note_remote_copy(&mut self, start: *const u8, bytes: usize) {
        self.core.huge_pages.note(start.addr()..start.addr() + bytes);
    }

    pub(super) fn copy_run(
        &mut self,
        peer: usize,
        direction: Direction,
        ours: BufferRef,
        address: usize,
    ) -> bool {
        self.stirred = true;
        // A peer that has seen our goodbye has given its buffers back to its caller.
        self.closed.is_none()
            && self.neighbour(peer).is_some_and(|link| link.copy_run(direction, ours, address))
    }

    /// Whether the kernel has so far let this rank copy to and from a rank on this machine.
    pub fn can_copy(&mut self, peer: usize) -> bool {
        self.neighbour(peer).is_some_and(|link| !link.is_denied())
    }
}
