//! Memory that peers can reach: allocating it, and mapping theirs.

use super::Endpoint;
use crate::base::{Error, Result};
use crate::memory::{Memory, MemoryHandle, Region, RemoteKey, SharedMemory};
use crate::progress::Worker;

/// Lets peers that have its key read and write some memory by RDMA, until it is dropped.
pub struct MemoryRegion(pub(super) Region);

impl MemoryRegion {
    /// What a peer passes to [`Worker::start_transfer`](crate::Worker::start_transfer).
    pub fn key(&self) -> RemoteKey {
        self.0.remote_key()
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Page-aligned memory. If it is long, peers on this machine map it, and a forked child shares it.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        let links = &self.progress.links;
        Memory::new(&links.pinned, &links.segment, bytes).map_err(refused(bytes))
    }

    /// Memory on the heap, of which a forked child gets a copy. `alignment` is a power of two.
    pub fn allocate_private(&self, bytes: usize, alignment: usize) -> Result<Memory> {
        Memory::private(&self.progress.links.pinned, bytes, alignment).map_err(refused(bytes))
    }

    pub(crate) fn allocate_huge(&self, bytes: usize) -> Result<Memory> {
        Memory::huge(&self.progress.links.pinned, bytes).map_err(refused(bytes))
    }

    /// Memory that `users` peers on this machine will [map](Self::map).
    pub fn allocate_shared(&self, bytes: usize, users: usize) -> Result<SharedMemory> {
        SharedMemory::host(&self.progress.links.segment, bytes, users).map_err(refused(bytes))
    }

    /// Maps memory that a peer on this machine got from [`Self::allocate_shared`].
    pub fn map(&self, peer: usize, memory: MemoryHandle) -> Result<SharedMemory> {
        self.await_connection(peer)?;
        self.with(|worker| worker.map(peer, memory))
    }
}

#[doc(hidden)]
impl Worker {
    /// [`Endpoint::allocate_shared`] for a task.
    pub fn allocate_shared(&self, bytes: usize, users: usize) -> Result<SharedMemory> {
        self.engine.host(bytes, users).map_err(refused(bytes))
    }

    /// [`Endpoint::map`] for a peer that is connected already.
    pub fn map(&mut self, peer: usize, memory: MemoryHandle) -> Result<SharedMemory> {
        self.engine.map(peer, memory)
    }
}

fn refused(bytes: usize) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Resource(format!("cannot allocate {bytes} bytes: {error}"))
}
