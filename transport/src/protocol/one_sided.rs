//! Memory that stays registered, and copies to and from a peer that takes no part in them.
#![allow(unsafe_code)]

use std::ops::Range;

use ringbell_typecache::RawBuffer;

use super::Worker;
use crate::base::{Error, Result};
use crate::endpoint::Endpoint;
use crate::link::{Direction, Link, RemoteBuffer, Started};
use crate::memory::{BufferRef, Memory, PinGuard, Region, SharedMemory};

/// Lets peers that have its key read and write some memory by RDMA, until it is dropped.
pub struct MemoryRegion(Region);

impl MemoryRegion {
    /// What a peer passes to [`Worker::start_transfer`].
    pub fn key(&self) -> u32 {
        self.0.remote_key()
    }
}

impl Endpoint {
    /// None if the span is empty, this rank uses no RDMA device, or the device refuses.
    ///
    /// # Safety
    /// The memory stays valid, and may be written at any time, until the result is dropped.
    #[doc(hidden)]
    pub unsafe fn expose(&self, span: Range<usize>) -> Option<MemoryRegion> {
        // SAFETY: passed on to the caller.
        unsafe { self.links.pins()?.expose(span) }.map(MemoryRegion)
    }

    /// Keeps the buffer's registration for every transfer from or to its addresses.
    ///
    /// # Safety
    /// The same pages lie behind the buffer and its gaps until the result is dropped. Only their
    /// owner can promise that: a C program may free or remap a buffer that it has lent.
    #[doc(hidden)]
    pub unsafe fn hold(&self, buffer: &RawBuffer) -> PinGuard {
        self.links.holds.hold(buffer.span(0..buffer.len()), None)
    }
}

#[doc(hidden)]
impl Endpoint {
    /// Page-aligned memory. Ranks of this machine map it if it is long, and so does a forked child.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        Memory::new(&self.links.holds, &self.links.segment, bytes).map_err(refused(bytes))
    }

    /// Memory on the heap, of which a forked child gets a copy. `alignment` is a power of two.
    pub fn allocate_private(&self, bytes: usize, alignment: usize) -> Result<Memory> {
        Memory::private(&self.links.holds, bytes, alignment).map_err(refused(bytes))
    }

    /// Memory that so many other ranks of this machine will [map](crate::Worker::map).
    pub fn allocate_shared(&self, bytes: usize, users: usize) -> Result<SharedMemory> {
        SharedMemory::host(&self.links.segment, bytes, users).map_err(refused(bytes))
    }
}

fn refused(bytes: usize) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Resource(format!("cannot allocate {bytes} bytes: {error}"))
}

impl Worker {
    /// Starts to copy the first `bytes`, which are not none, between a buffer and a peer's memory.
    /// RDMA needs the key of the peer's [`MemoryRegion`].
    ///
    /// # Safety
    /// The peer has opened `theirs` to this rank. `ours` can be read, or written for a get, until
    /// the transfer is complete or has failed.
    pub unsafe fn start_transfer(
        &mut self,
        peer: usize,
        direction: Direction,
        ours: &RawBuffer,
        theirs: &RawBuffer,
        bytes: usize,
        key: Option<u32>,
    ) -> Result<Started> {
        assert!(0 < bytes && bytes <= ours.len().min(theirs.len()));
        self.check(peer)?;
        // SAFETY: passed on to the caller.
        let ours = unsafe { BufferRef::new(ours) };
        let Some(channel) = self.peers.warm(peer) else {
            return Ok(Started::Refused);
        };
        let long_piece = channel.connection.thresholds.piece;
        let started = match (&mut channel.connection.link, key) {
            (Link::Shm(link), _) => {
                let copied =
                    link.copy(direction, ours, &RemoteBuffer::unmapped(theirs.clone()), 0..bytes);
                if copied { Started::Done } else { Started::Refused }
            }
            (Link::Rdma(link), Some(key)) => {
                link.start_transfer(direction, ours, (theirs, key), bytes, long_piece)
            }
            _ => Started::Refused,
        };
        Ok(started)
    }

    /// Moves the posted transfers to a peer on, and returns the number of the last that is complete.
    /// After an error the others have failed, and their buffers are free.
    pub fn advance_transfers(&mut self, peer: usize) -> Result<u64> {
        match self.peers.warm(peer).map(|channel| &mut channel.connection.link) {
            Some(Link::Rdma(link)) => {
                self.stirred |= link.advance_transfers();
                Ok(link.completed_transfers())
            }
            Some(_) => Ok(0),
            None => self.check(peer).map(|()| 0),
        }
    }

    /// Says that a task has done something, so that the next turn follows at once.
    pub fn mark_progress(&mut self) {
        self.stirred = true;
    }

    /// Like [`Worker::wake`], and for the other threads of this very rank too.
    pub fn rouse(&mut self, rank: usize) {
        if rank == self.core.rank { self.wake_own_threads() } else { self.wake(rank) }
    }

    /// What is known to have killed one of these ranks. It opens no channel.
    pub fn failure_among(&self, mut ranks: impl Iterator<Item = usize>) -> Option<Error> {
        self.casualty.as_ref()?;
        self.closed.as_ref().or_else(|| ranks.find_map(|rank| self.peers.death(rank))).cloned()
    }
}
