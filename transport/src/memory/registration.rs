//! Registering memory, within the limit on locked memory.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use crate::base::Counters;
use crate::memory::{BufferRef, Mapping, PinnedSpans};
use crate::verbs::{Access, Device};

const LEAST_LOCKED: usize = 1 << 20;
const LONGEST_CHUNK: usize = 1 << 20;
/// The sparsest layout that is registered, in bytes spanned per byte sent. Pinning a page costs far
/// less than copying it, but pinning a whole array for a few rows does not pay.
const MOST_SPAN_PER_BYTE: usize = 16;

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

/// The keys of a memory region, which is deregistered when this is dropped.
pub(crate) struct Registration {
    pub(crate) local_key: u32,
    pub(crate) remote_key: u32,
    pub(crate) _owner: Box<dyn Send + Sync>,
}

/// What registers memory: a real device, or in tests the model.
pub(crate) trait Registrar: Send + Sync {
    /// # Safety
    /// What a peer is told to write in the span stays valid until the registration is dropped.
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<Registration, String>;
}

impl Registrar for Device {
    unsafe fn register(
        self: Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<Registration, String> {
        // SAFETY: passed on to the caller.
        let region = unsafe { Device::register(&self, span, access)? };
        let (local_key, remote_key) = (region.local_key, region.remote_key);
        Ok(Registration { local_key, remote_key, _owner: Box::new(region) })
    }
}

/// A registration of users' memory, charged to the budget while it lasts.
pub(crate) struct Region {
    pub(crate) keys: Registration,
    _charge: Charge,
}

impl Region {
    pub(crate) fn remote_key(&self) -> u32 {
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

pub(crate) struct RegistrationCache {
    pub(crate) nic: Arc<dyn Registrar>,
    spans: Arc<PinnedSpans>,
    /// The bytes of users' memory that may be registered. The other half of the limit is left to
    /// rings, which have no fallback.
    budget: usize,
    spent: Arc<AtomicUsize>,
}

impl RegistrationCache {
    pub(crate) fn new(nic: Arc<dyn Registrar>, spans: Arc<PinnedSpans>, limit: usize) -> Arc<Self> {
        Arc::new(Self { nic, spans, budget: limit / 2, spent: Arc::default() })
    }

    /// How much of a message to register at once, so that several chunks can be on their way.
    pub(crate) fn chunk(&self) -> usize {
        (self.budget / 16).clamp(1, LONGEST_CHUNK)
    }

    pub(crate) fn allocate(&self, bytes: usize, access: Access) -> Result<Pinned, String> {
        let mapping =
            Mapping::private(bytes).map_err(|error| format!("no memory for a ring: {error}"))?;
        // SAFETY: `Pinned` drops the registration before the mapping.
        let keys = unsafe { self.nic.clone().register(mapping.span(), access)? };
        Ok(Pinned { keys, mapping })
    }

    /// Registers a span, unless the total would then exceed `quarters` / 4 of the budget.
    ///
    /// # Safety
    /// What a peer is told to reach in the span stays valid until the region is dropped.
    pub(crate) unsafe fn register(
        &self,
        span: Range<usize>,
        access: Access,
        quarters: usize,
    ) -> Option<Region> {
        let pages = span.len() + 2 * rustix::param::page_size();
        let charge = Charge(self.spent.clone(), pages);
        if self.spent.fetch_add(pages, Relaxed) + pages > self.budget / 4 * quarters {
            return None;
        }
        // SAFETY: passed on to the caller.
        let keys = unsafe { self.nic.clone().register(span, access) };
        let keys =
            keys.inspect_err(|cause| tracing::info!(cause, "data goes through the ring")).ok()?;
        Some(Region { keys, _charge: charge })
    }

    /// Registers memory for one-sided access, and leaves a quarter of the budget to transfers.
    ///
    /// # Safety
    /// The span stays valid until the region is dropped.
    pub(crate) unsafe fn expose(&self, span: Range<usize>) -> Option<Region> {
        let bytes = Some(span.len()).filter(|&bytes| bytes > 0)?;
        // SAFETY: passed on to the caller.
        let region = unsafe { self.register(span, Access::RemoteRead, 3) };
        if region.is_none() {
            tracing::warn!(bytes, "a window is not registered, and so is slow: see `ulimit -l`");
        }
        region
    }

    /// Returns a registration that covers this part of the buffer: the cached one, or else a new
    /// one. Only a buffer in [`PinnedSpans`] has a cached one. On None, the caller copies through
    /// the ring.
    pub(crate) fn pin(
        &self,
        buffer: BufferRef,
        range: Range<usize>,
        access: Access,
        counters: &mut Counters,
    ) -> Option<Arc<Region>> {
        let mut register = |span: Range<usize>, quarters: usize, bytes: usize| {
            if span.len() / MOST_SPAN_PER_BYTE > bytes {
                return None;
            }
            // SAFETY: the buffer is valid until its transfers end, and they hold the region. A
            // cached region is used only for buffers in flight, and is dropped with its `PinGuard`.
            let region = unsafe { self.register(span, access, quarters) }?;
            counters.registrations += 1;
            Some(Arc::new(region))
        };
        // Cached registrations get half the budget, to leave room for other buffers' transfers.
        let cached = self.spans.region_of(&buffer, access, |span| register(span, 2, usize::MAX));
        cached.or_else(|| register(buffer.span(range.clone()), 4, range.len()))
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
