//! The chosen port of an open device, and its protection domain.

#![allow(unsafe_code)]

use std::fmt;
use std::os::fd::{BorrowedFd, RawFd};
use std::sync::Arc;

use super::library::{Handle, Library};
use super::queues::Queues;
use super::survey::{Adapter, survey};
use super::{Choice, Limits, Port, Result, sys};

/// No common adapter has more, and every entry of a send queue grows with this.
const MAX_SGE: usize = 32;
/// An inline write is copied by the processor, which pays only for short ones.
const MAX_INLINE: usize = 256;

/// One port of an RDMA device.
pub struct Device {
    // Dropped before the adapter.
    pub(super) domain: Handle<sys::ibv_pd>,
    pub(super) adapter: Adapter,
    pub(super) port: Port,
    pub(super) limits: Limits,
    pub(super) pkey_index: u16,
    pub(super) traffic_class: u8,
    pub(super) service_level: u8,
}

impl Device {
    /// Opens the best port that `choice` allows.
    pub fn open(choice: &Choice) -> Result<Arc<Device>> {
        if choice.service_level > 15 {
            let level = choice.service_level;
            return Err(format!("RINGBELL_SERVICE_LEVEL={level} must be 0 to 15"));
        }
        let (adapters, ports) = survey(choice)?;
        let port = choice.choose(&ports)?;
        let adapter = (adapters.into_iter())
            .find(|adapter| adapter.name == port.device)
            .expect("every surveyed port has its adapter");
        let pkey_index = choice.partition(&port, |at| adapter.partition_key(port.number, at))?;

        let library = adapter.library;
        // SAFETY: the context is live, and `Device` drops the domain first.
        let domain = unsafe {
            let domain = (library.ibv_alloc_pd)(adapter.context.as_ptr());
            Handle::new(domain, library.ibv_dealloc_pd)
        }
        .map_err(|error| format!("cannot allocate a protection domain on {port}: {error}"))?;

        let attributes = &adapter.attributes;
        let max_sge = (attributes.max_sge as usize).min(MAX_SGE);
        let limits = Limits {
            depth: attributes.max_qp_wr.min(attributes.max_cqe) as usize,
            max_sge: choice.max_sge.unwrap_or(max_sge).min(max_sge).max(1),
            max_inline: choice.max_inline.unwrap_or(MAX_INLINE).min(MAX_INLINE),
            max_message: port.max_message,
        };
        let mut device = Device {
            domain,
            adapter,
            port,
            limits,
            pkey_index,
            traffic_class: choice.traffic_class,
            service_level: choice.service_level,
        };
        device.limits = Queues::probe(&device)?;

        // SAFETY: the descriptor stays open as long as the context.
        let events = unsafe { BorrowedFd::borrow_raw(device.event_fd()) };
        rustix::io::ioctl_fionbio(events, true)
            .map_err(|error| format!("cannot watch the events of {device}: {error}"))?;
        tracing::debug!(%device, limits = ?device.limits, "opened an RDMA device");
        Ok(Arc::new(device))
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// Whether the kernel emulates it, as with soft-RoCE.
    pub fn is_software(&self) -> bool {
        self.port.software
    }

    /// A non-blocking descriptor, readable when [`next_fault`](Self::next_fault) has work.
    pub fn event_fd(&self) -> RawFd {
        // SAFETY: the context is live, and this field never changes.
        unsafe { (*self.adapter.context.as_ptr()).async_fd }
    }

    pub(super) fn library(&self) -> &'static Library {
        self.adapter.library
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
