//! Registering memory with a device.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use super::library::Handle;
use super::sys::ibv_access_flags as Flag;
use super::{Device, Result, sys};

/// What a region is for, which decides its access rights and its ordering.
///
/// The regions of messages ask for relaxed ordering, without which some platforms give under half
/// their rate. The others do not: a write to them must not pass an earlier write.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    /// Memory of ours that no peer reaches.
    Local,
    /// Peers write and read it.
    Ring,
    /// Peers write and read it, and do atomics on it if the device can.
    Window,
    /// A send buffer, which peers read. It may be read-only.
    Send,
    /// A receive buffer that our own reads fill. It also serves as a [`Self::Send`].
    Receive,
    /// A receive buffer that a peer writes.
    Grant,
}

impl Access {
    fn flags(self, has_atomics: bool) -> u32 {
        let (local, relaxed) =
            (Flag::IBV_ACCESS_LOCAL_WRITE.0, Flag::IBV_ACCESS_RELAXED_ORDERING.0);
        let (read, write) = (Flag::IBV_ACCESS_REMOTE_READ.0, Flag::IBV_ACCESS_REMOTE_WRITE.0);
        match self {
            Self::Local => local,
            Self::Window if has_atomics => local | read | write | Flag::IBV_ACCESS_REMOTE_ATOMIC.0,
            Self::Ring | Self::Window => local | read | write,
            Self::Send => read | relaxed,
            Self::Receive => local | read | relaxed,
            Self::Grant => local | write | relaxed,
        }
    }
}

/// An `ibv_mr`. The device can access the memory until this is dropped.
pub struct MemoryRegion {
    /// The `lkey`, for an [`Sge`](super::Sge).
    pub local_key: u32,
    /// The `rkey`, for a peer's [`WorkRequest`](super::WorkRequest).
    pub remote_key: u32,
    // Dropped in this order.
    _region: Handle<sys::ibv_mr>,
    _device: Arc<Device>,
}

impl Device {
    /// Registers the addresses in `span`, which is not empty.
    ///
    /// # Safety
    /// Until the region is dropped, whoever has its keys can do what `access` says at any time, to
    /// the pages that are in the span now.
    pub unsafe fn register(
        self: &Arc<Self>,
        span: Range<usize>,
        access: Access,
    ) -> Result<MemoryRegion> {
        let relaxed = u32::from(self.is_always_relaxed) * Flag::IBV_ACCESS_RELAXED_ORDERING.0;
        let flags = access.flags(self.has_atomics()) | relaxed;
        // SAFETY: passed on to the caller.
        let region = unsafe { self.register_with(&span, flags) }.map_err(|error| {
            let advice = match (error.raw_os_error(), access) {
                (Some(libc::EFAULT), Access::Send) => "; all of it must be mapped".into(),
                (Some(libc::EFAULT), _) => "; all of it must be writable".into(),
                _ => locked_memory_advice(&error),
            };
            let (bytes, start, name) = (span.len(), span.start, &self.port.device);
            format!("cannot register {bytes} bytes at {start:#x} with {name}: {error}{advice}")
        })?;
        // SAFETY: the region is live.
        let (local_key, remote_key) = unsafe { ((*region.as_ptr()).lkey, (*region.as_ptr()).rkey) };
        Ok(MemoryRegion { local_key, remote_key, _region: region, _device: Arc::clone(self) })
    }

    /// # Safety
    /// As for [`Self::register`], and the result is dropped before the device.
    unsafe fn register_with(
        &self,
        span: &Range<usize>,
        flags: u32,
    ) -> io::Result<Handle<sys::ibv_mr>> {
        let (library, domain) = (self.adapter.library, self.domain.as_ptr());
        // The exported `ibv_reg_mr` drops optional flags, such as relaxed ordering.
        let (register, start) = (library.ibv_reg_mr_iova2, span.start as *mut c_void);
        // SAFETY: the kernel checks the addresses.
        unsafe {
            let region = register(domain, start, span.len(), span.start as u64, flags);
            Handle::new(region, library.ibv_dereg_mr)
        }
    }

    pub(super) fn refuses_strict_ordering(&self) -> bool {
        let byte = Box::new(0_u8);
        let start = (&raw const *byte).addr();
        // SAFETY: the region is dropped at once, and nobody learns its keys.
        let accepts = |flags| unsafe { self.register_with(&(start..start + 1), flags) }.is_ok();
        let strict = Access::Local.flags(false);
        !accepts(strict) && accepts(strict | Flag::IBV_ACCESS_RELAXED_ORDERING.0)
    }
}

/// A suffix for the error message, if the limit on locked memory may have caused `error`.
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
