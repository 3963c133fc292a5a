//! Registering memory, within the limit on locked memory.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::memory::Mapping;
use crate::verbs::{Access, Device};

const LEAST_LOCKED: usize = 1 << 20;

/// The bytes that this process may register.
pub(crate) fn locked_memory_limit() -> Result<usize, String> {
    let exempt = may_lock_any_amount();
    match getrlimit(Resource::Memlock).current {
        Some(limit) if !exempt && limit < LEAST_LOCKED as u64 => Err(format!(
            "RDMA needs 1 MiB of locked memory, and the limit is {} KiB: raise it with `ulimit -l unlimited`",
            limit >> 10
        )),
        Some(limit) if !exempt => Ok(limit as usize),
        _ => Ok(usize::MAX),
    }
}

/// Whether this process has `CAP_IPC_LOCK`. The capability counts only in the initial user
/// namespace, and so not in a rootless container.
fn may_lock_any_amount() -> bool {
    /// The kernel's `PROC_USER_INIT_INO`.
    const FIRST_NAMESPACE: u64 = 0xefff_fffd;
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK))
        && !rustix::fs::stat("/proc/self/ns/user").is_ok_and(|file| file.st_ino != FIRST_NAMESPACE)
}

/// The most ports that one endpoint uses.
pub(crate) const MOST_RAILS: usize = 8;

/// What a peer needs to reach a region by RDMA: the `rkey` on each rail of the region's owner.
#[repr(transparent)]
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable, bincode::Encode, bincode::Decode,
)]
pub struct RemoteKey(pub(crate) [u32; MOST_RAILS]);

/// A span that is registered on every rail, until this is dropped.
#[derive(Default)]
pub(crate) struct Registration {
    /// The `lkey` on each rail.
    pub(crate) local_keys: [u32; MOST_RAILS],
    pub(crate) remote_key: RemoteKey,
    regions: Vec<Box<dyn Send + Sync>>,
}

/// What registers memory on one rail: a real device, or in tests the model.
pub(crate) trait Registrar: Send + Sync {
    /// Returns the `lkey`, the `rkey`, and an owner whose drop deregisters the span.
    ///
    /// # Safety
    /// What a peer is told to reach in the span stays valid until the owner is dropped.
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<(u32, u32, Box<dyn Send + Sync>), String>;

    /// Whether the rail will never carry traffic again.
    fn has_failed(&self) -> bool;
}

impl Registrar for Device {
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<(u32, u32, Box<dyn Send + Sync>), String> {
        // SAFETY: passed on to the caller.
        let region = unsafe { Device::register(&self, span, access)? };
        Ok((region.local_key, region.remote_key, Box::new(region)))
    }

    fn has_failed(&self) -> bool {
        Device::has_failed(self)
    }
}

/// A registration of users' memory, charged to the budget while it lasts.
pub(crate) struct Region {
    pub(crate) keys: Registration,
    _charge: Charge,
}

impl Region {
    pub(crate) fn remote_key(&self) -> RemoteKey {
        self.keys.remote_key
    }
}

struct Charge(Arc<AtomicUsize>, usize);

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

/// A mapping of our own, such as a ring, that stays registered.
pub(crate) struct Pinned {
    pub(crate) keys: Registration,
    pub(crate) mapping: Mapping,
}

/// All rails of an endpoint, and their budget.
pub(super) struct Registrars {
    rails: Vec<Arc<dyn Registrar>>,
    /// The bytes of users' memory that may be registered. The other half of the limit is left to
    /// rings, which have no fallback.
    budget: usize,
    spent: Arc<AtomicUsize>,
}

impl Registrars {
    /// `limit` is that on locked memory, in which a page counts once for each rail.
    pub(super) fn new(rails: Vec<Arc<dyn Registrar>>, limit: usize) -> Self {
        Self { budget: limit / 2 / rails.len(), rails, spent: Arc::default() }
    }

    /// So many quarters of the budget, in bytes.
    pub(super) fn quarters(&self, quarters: usize) -> usize {
        self.budget / 4 * quarters
    }

    /// # Safety
    /// What a peer is told to reach in the span stays valid until the result is dropped.
    pub(super) unsafe fn on_every_rail(
        &self,
        span: Range<usize>,
        access: Access,
    ) -> Result<Registration, String> {
        let mut all = Registration::default();
        for (index, rail) in self.rails.iter().enumerate().filter(|(_, rail)| !rail.has_failed()) {
            // SAFETY: passed on to the caller.
            let (local, remote, region) = unsafe { rail.clone().register(span.clone(), access)? };
            (all.local_keys[index], all.remote_key.0[index]) = (local, remote);
            all.regions.push(region);
        }
        Ok(all)
    }

    /// Registers a span, unless the total would then exceed so many `quarters`. `evict` is asked to
    /// make room, until it returns false.
    ///
    /// # Safety
    /// What a peer is told to reach in the span stays valid until the region is dropped.
    pub(super) unsafe fn register(
        &self,
        span: Range<usize>,
        access: Access,
        quarters: usize,
        mut evict: impl FnMut() -> bool,
    ) -> Option<Region> {
        let (page, most) = (rustix::param::page_size(), self.quarters(quarters));
        let bytes = (span.start % page + span.len()).next_multiple_of(page);
        let add = |spent: usize| Some(spent + bytes).filter(|&total| total <= most);
        while self.spent.fetch_update(Relaxed, Relaxed, add).is_err() {
            if bytes > most || !evict() {
                return None;
            }
        }
        let charge = Charge(self.spent.clone(), bytes);
        // SAFETY: passed on to the caller.
        let keys = unsafe { self.on_every_rail(span, access) };
        let keys =
            keys.inspect_err(|cause| tracing::info!(cause, "data goes through the ring")).ok()?;
        Some(Region { keys, _charge: charge })
    }
}

#[cfg(test)]
mod tests {
    use rustix::process::{Rlimit, setrlimit};

    use super::*;
    use crate::os::in_child;

    #[test]
    fn the_limit_is_waived_only_where_the_kernel_waives_it() {
        for namespaces in [0, libc::CLONE_NEWUSER] {
            in_child(|| {
                setrlimit(Resource::Memlock, Rlimit { current: Some(0), maximum: Some(0) })
                    .unwrap();
                let byte = 0_u8;
                // SAFETY: both calls affect only this child, and write no memory. The first may
                // fail.
                let locks = unsafe {
                    libc::unshare(namespaces);
                    libc::mlock((&raw const byte).cast(), 1) == 0
                };
                locked_memory_limit().is_ok() == locks
            });
        }
    }
}
