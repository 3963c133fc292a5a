//! The ordering of the processor's accesses against a device's.
#![allow(unsafe_code)]

/// Follows a load that has seen a device's write. Later loads then see all that the device wrote
/// before, and later stores do not pass that load.
///
/// An acquiring load promises this only among processors. On aarch64 a device may lie outside their
/// shareability domain, so this is rdma-core's `udma_from_device_barrier`. x86-64 keeps the order
/// for ordinary memory. The other direction needs nothing, since `ibv_post_send` has its barrier.
#[inline(always)]
pub(crate) fn from_device_barrier() {
    // SAFETY: it only orders accesses.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("dmb oshld", options(nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "aarch64"))]
    std::sync::atomic::fence(std::sync::atomic::Ordering::Acquire);
}
