//! Registered memory.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use super::library::Handle;
use super::sys::{self, ibv_access_flags};
use super::{Device, Result};

/// What the device may do with a region.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    /// Read it for our own writes. The memory may be read-only.
    Source,
    /// Also let peers, and our own reads, write to it.
    Target,
    /// Also let peers read it.
    Window,
}

/// Memory that the device can reach until this is dropped.
pub struct MemoryRegion {
    local_key: u32,
    remote_key: u32,
    // Dropped in this order.
    _region: Handle<sys::ibv_mr>,
    _device: Arc<Device>,
}

impl MemoryRegion {
    /// Names the region in an [`Sge`](super::Sge).
    #[inline]
    pub fn local_key(&self) -> u32 {
        self.local_key
    }

    /// Names the region in a peer's [`Write`](super::Write).
    #[inline]
    pub fn remote_key(&self) -> u32 {
        self.remote_key
    }
}

impl Device {
    /// Pins the addresses in `span`, which is not empty, and gives them keys.
    ///
    /// # Safety
    /// The memory stays mapped until the region is dropped. Until then, a peer that has the key
    /// of any but an [`Access::Source`] can write to any of it at any time.
    pub unsafe fn register(
        self: &Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<MemoryRegion> {
        let write = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0
            | ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0;
        let flags = match access {
            Access::Source => 0,
            Access::Target => write,
            Access::Window => write | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0,
        };
        let (library, domain) = (self.library(), self.domain.as_ptr());
        let (start, bytes) = (span.start as *mut c_void, span.len());
        // SAFETY: the kernel checks the addresses, and the region keeps the domain alive.
        let region = unsafe {
            let region = (library.ibv_reg_mr)(domain, start, bytes, flags as c_int);
            Handle::new(region, library.ibv_dereg_mr)
        }
        .map_err(|error| {
            let advice = match (error.raw_os_error(), access) {
                (Some(libc::EFAULT), Access::Source) => "; all of it must be mapped".into(),
                (Some(libc::EFAULT), _) => "; all of it must be writable".into(),
                _ => locked_memory_advice(&error),
            };
            let name = &self.port.device;
            format!("cannot register {bytes} bytes at {start:p} with {name}: {error}{advice}")
        })?;
        // SAFETY: the region is live.
        let (local_key, remote_key) = unsafe { ((*region.as_ptr()).lkey, (*region.as_ptr()).rkey) };
        Ok(MemoryRegion { local_key, remote_key, _region: region, _device: Arc::clone(self) })
    }
}

/// The end of an error message, if the limit on locked memory may be behind `error`.
pub(super) fn locked_memory_advice(error: &io::Error) -> String {
    // A limit of zero gives EPERM.
    let short = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN));
    match getrlimit(Resource::Memlock).current {
        Some(bytes) if short => {
            format!("; locked memory is limited to {} KiB: raise it with `ulimit -l`", bytes / 1024)
        }
        _ => String::new(),
    }
}
