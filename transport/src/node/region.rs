//! Regions: a node's memory that its peers read and write.
#![allow(unsafe_code)]

#[cfg(test)]
mod tests;

use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringbell_typecache::RawBuffer;

use super::access::InFlight;
use super::message::Owned;
use super::operation::{Outcome, Steps};
use super::selection::{check_writable, range_in, word_in};
use super::{Failed, Node, Operation};
use crate::base::{Error, Result};
use crate::endpoint::Endpoint;
use crate::memory::{ExposedMemory, racy_copy};
use crate::progress::{Task, Worker};
use crate::protocol::{RegionKey, Request};
use crate::verbs::Atomic;

/// How long the accesses under way may take to end, once their region is taken back.
const GRACE: Duration = Duration::from_secs(1);
/// The most that the owner copies while it keeps peers from being served.
const COPIED_PER_LOCK: usize = 1 << 20;

/// What peers may do to a region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Peers may only read the region.
    Read,
    /// Peers may read the region, write it, and do atomic operations on it.
    ReadWrite,
}

/// Memory `M` that is exposed to every peer that has its [key](Self::key). A region keeps its node
/// open.
///
/// Dropping a region revokes access as [`Self::take_back`] does, and then drops the memory. After
/// `mem::forget`, the memory stays exposed.
pub struct Region<M: Send + 'static> {
    /// None once it is being taken back. A panic must leak the memory, since peers may reach it.
    memory: Option<ManuallyDrop<Owned<M>>>,
    key: RegionKey,
    endpoint: Arc<Endpoint>,
}

// SAFETY: a shared reference gives access to the bytes alone, never to the `M`.
unsafe impl<M: Send> Sync for Region<M> {}

impl Node {
    /// Lets peers reach `memory`, which is not copied. It is registered once, for all of them.
    ///
    /// From the first call on, the node has a progress thread, which serves peers.
    pub fn expose<M: AsMut<[u8]> + Send + 'static>(
        &self,
        memory: M,
        access: Access,
    ) -> Outcome<Region<M>, M> {
        let (memory, bytes) = Owned::writable(memory);
        // SAFETY: they are its bytes, and writable.
        unsafe { Region::new(&self.endpoint, memory, &bytes, access == Access::ReadWrite) }
    }

    /// [`Self::expose`] with [`Access::Read`], for memory that cannot be borrowed mutably, such as
    /// an `Arc<[u8]>` or a mapped file.
    pub fn expose_shared<M: AsRef<[u8]> + Send + 'static>(
        &self,
        memory: M,
    ) -> Outcome<Region<M>, M> {
        let (memory, bytes) = Owned::readable(memory);
        // SAFETY: they are its bytes.
        unsafe { Region::new(&self.endpoint, memory, &bytes, false) }
    }
}

impl<M: Send + 'static> Region<M> {
    /// # Safety
    /// `bytes` can be read while `memory` lives, and written if `is_writable`.
    unsafe fn new(
        endpoint: &Arc<Endpoint>,
        memory: Owned<M>,
        bytes: &RawBuffer,
        is_writable: bool,
    ) -> Outcome<Self, M> {
        let memory = ManuallyDrop::new(memory);
        let expose = || {
            let id = getrandom::u64()
                .map_err(|error| Error::Resource(format!("no random numbers: {error}")))?;
            // For good: a peer with a stale key needs an answer too.
            endpoint.progress.run_thread_always()?;
            let (span, links) = (bytes.span(0..bytes.len()), &endpoint.progress.links);
            // SAFETY: the memory is kept until the engine has dropped this, and `copy` takes the lock.
            let exposed =
                unsafe { ExposedMemory::new(span, is_writable, links.registration_cache()) };
            endpoint.with(|worker| worker.engine.expose(id, exposed))
        };
        match expose() {
            Ok(key) => Ok(Self { memory: Some(memory), key, endpoint: endpoint.clone() }),
            Err(error) => {
                Err(Failed { error, buffer: Some(ManuallyDrop::into_inner(memory).into_inner()) })
            }
        }
    }

    /// The key that a peer passes to [`Peer::read`](super::Peer::read) and the other remote
    /// accesses.
    pub fn key(&self) -> RegionKey {
        self.key
    }

    /// The contents of a read-only region. None for a writable one, which a peer may change at any
    /// moment: use [`Self::copy_to`].
    pub fn as_slice(&self) -> Option<&[u8]> {
        let start = std::ptr::with_exposed_provenance(self.key.address());
        // SAFETY: the memory lives as long as `self`, and nothing writes it.
        (!self.key.is_writable())
            .then(|| unsafe { std::slice::from_raw_parts(start, self.key.len()) })
    }

    /// Fills `out` from the region, starting at `offset`. Bytes that a peer is writing meanwhile may
    /// be old or new.
    pub fn copy_to(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        self.copy(offset, out.len(), |region, part| {
            // SAFETY: the part lies in the region.
            unsafe { racy_copy(region, out[part.clone()].as_mut_ptr(), part.len()) }
        })
    }

    /// Stores `data` in a writable region, starting at `offset`.
    pub fn copy_from(&self, offset: usize, data: &[u8]) -> Result<()> {
        check_writable(&self.key)?;
        self.copy(offset, data.len(), |region, part| {
            // SAFETY: the part lies in the region, which is writable.
            unsafe { racy_copy(data[part.clone()].as_ptr(), region, part.len()) }
        })
    }

    /// Calls `copy` with each part of `0..len` and its address. That holds the lock, since served
    /// accesses are plain copies.
    fn copy(
        &self,
        offset: usize,
        len: usize,
        mut copy: impl FnMut(*mut u8, Range<usize>),
    ) -> Result<()> {
        let start = range_in(&self.key, offset, len)?.span(0..len).start;
        for at in (0..len).step_by(COPIED_PER_LOCK) {
            let address = std::ptr::with_exposed_provenance_mut(start + at);
            self.endpoint.with(|_| copy(address, at..len.min(at + COPIED_PER_LOCK)));
        }
        Ok(())
    }

    /// The owner's form of [`Peer::fetch_add`](super::Peer::fetch_add). It is atomic with respect
    /// to the atomic operations of peers.
    pub fn fetch_add(&self, offset: usize, addend: u64) -> Result<u64> {
        self.update(offset, Atomic::FetchAdd(addend))
    }

    /// The owner's form of [`Peer::compare_swap`](super::Peer::compare_swap). It is atomic with
    /// respect to the atomic operations of peers.
    pub fn compare_swap(&self, offset: usize, expected: u64, new: u64) -> Result<u64> {
        self.update(offset, Atomic::CompareSwap { expected, new })
    }

    fn update(&self, offset: usize, atomic: Atomic) -> Result<u64> {
        let word = word_in(&self.key, offset)?;
        let old = self.endpoint.with(|worker| worker.engine.update(&self.key, &word, atomic));
        Ok(old.expect("the word was checked"))
    }

    /// Refuses further accesses, and gives the memory back once no peer can reach it.
    ///
    /// This takes at most about a second, whatever the peers do. A peer that is still in the middle
    /// of an access by then loses its connection.
    pub fn take_back(mut self) -> Operation<M, M> {
        Operation::new(&self.endpoint.clone(), Box::new(InFlight(self.withdraw())))
    }

    /// The memory must be kept until the request is done.
    fn withdraw(&mut self) -> Option<(Request, Owned<M>)> {
        let memory = self.memory.take()?;
        let request = self.endpoint.with(|worker| {
            worker.engine.withdraw(&self.key);
            worker.spawn(Box::new(Withdrawal { key: self.key, since: Instant::now() }))
        });
        Some((request, ManuallyDrop::into_inner(memory)))
    }
}

impl<M: Send + 'static> Drop for Region<M> {
    fn drop(&mut self) {
        // A forked child shares the rings with its parent, whose region stays exposed.
        if !self.endpoint.is_inherited()
            && let Some(started) = self.withdraw()
        {
            let steps = Box::new(InFlight(Some(started)));
            let _dropped_outside_the_lock =
                self.endpoint.with(|worker| steps.abandon(worker, &self.endpoint.progress));
        }
    }
}

impl<M: Send + 'static> fmt::Debug for Region<M> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Region").field(&self.key).finish()
    }
}

/// Ends once a withdrawn region is out of reach.
struct Withdrawal {
    key: RegionKey,
    since: Instant,
}

impl Task for Withdrawal {
    fn advance(&mut self, worker: &mut Worker) -> Option<Result<()>> {
        if self.since.elapsed() > GRACE {
            worker.engine.stop_waiting_for_peers(&self.key);
        }
        if worker.engine.is_out_of_reach(&self.key) {
            return Some(Ok(()));
        }
        worker.poll_again();
        None
    }
}
