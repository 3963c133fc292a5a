//! An open port of a device: its protection domain, memory regions and asynchronous events.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{fmt, io};

use rustix::process::{Resource, getrlimit};

use super::library::{Adapter, Handle};
use super::survey::survey;
use super::sys::{ibv_access_flags, ibv_async_event, ibv_event_type::*};
use super::{Choice, Limits, Port, QueuePair, Result, sys};

/// The most SGEs to ask for. No common adapter has more, and every send queue entry grows with
/// this.
const MAX_SGE: usize = 32;
/// The most inline data to ask for. The processor copies it, which pays only for short writes.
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
        let (adapters, ports) = survey(choice)?;
        let port = choice.choose(&ports)?;
        let adapter = (adapters.into_iter())
            .find(|adapter| adapter.name == port.device)
            .expect("every surveyed port has its adapter");
        let pkey_index = choice.partition(&port, |at| adapter.query_pkey(port.number, at))?;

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
        let mut device = Arc::new(Device {
            domain,
            adapter,
            port,
            limits,
            pkey_index,
            traffic_class: choice.traffic_class,
            service_level: choice.service_level,
        });
        // A device states no limit on inline data, and its stated `max_sge` need not hold for RC.
        // So a trial queue pair finds what it grants.
        let granted = QueuePair::first_granted(&device, 0, limits.narrower())?.limits();
        Arc::get_mut(&mut device).expect("the trial is over").limits =
            Limits { depth: limits.depth, ..granted };

        rustix::io::ioctl_fionbio(device.event_fd(), true)
            .map_err(|error| format!("cannot watch the events of {device}: {error}"))?;
        tracing::debug!(%device, limits = ?device.limits, "opened an RDMA device");
        Ok(device)
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// Whether the kernel emulates the device, as with soft-RoCE.
    pub fn is_software(&self) -> bool {
        self.port.software
    }

    /// A non-blocking descriptor, readable when [`next_fault`](Self::next_fault) has work.
    pub fn event_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the context is live, and keeps this descriptor open.
        unsafe { BorrowedFd::borrow_raw((*self.adapter.context.as_ptr()).async_fd) }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}

/// What the device may do with a region.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Access {
    /// Read it locally, as the source of our RDMA writes. The memory may be read-only.
    Source,
    /// As `Source`, and the device may also write it: for peers' RDMA writes and our own RDMA
    /// reads.
    Target,
    /// As `Target`, and peers may also read it by RDMA.
    RemoteRead,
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
            Access::RemoteRead => write | ibv_access_flags::IBV_ACCESS_REMOTE_READ.0,
        };
        let (library, domain) = (self.adapter.library, self.domain.as_ptr());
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

/// An asynchronous event that reports a permanent failure.
#[derive(Clone, Debug)]
pub struct Fault {
    /// The label of the queue pair, or `None` for the whole device.
    pub label: Option<usize>,
    /// What happened.
    pub cause: String,
}

impl Device {
    /// The next fault, without blocking. Harmless events before it are acknowledged and skipped.
    pub fn next_fault(&self) -> Option<Fault> {
        let (library, context) = (self.adapter.library, self.adapter.context.as_ptr());
        loop {
            let mut event = MaybeUninit::<ibv_async_event>::zeroed();
            // SAFETY: the context is live. The object that an event names cannot be destroyed until
            // the event is acknowledged.
            unsafe {
                if (library.ibv_get_async_event)(context, event.as_mut_ptr()) != 0 {
                    return None;
                }
                let fault = self.interpret(event.as_ptr());
                (library.ibv_ack_async_event)(event.as_mut_ptr());
                if fault.is_some() {
                    return fault;
                }
            }
        }
    }

    /// # Safety
    /// `event` came from this device, and is not yet acknowledged.
    unsafe fn interpret(&self, event: *const ibv_async_event) -> Option<Fault> {
        const COMPLETIONS: u32 = IBV_EVENT_CQ_ERR as u32;
        const FATAL: u32 = IBV_EVENT_QP_FATAL as u32;
        const REQUEST: u32 = IBV_EVENT_QP_REQ_ERR as u32;
        const ACCESS: u32 = IBV_EVENT_QP_ACCESS_ERR as u32;
        const PORT: u32 = IBV_EVENT_PORT_ERR as u32;
        const DEVICE: u32 = IBV_EVENT_DEVICE_FATAL as u32;

        // SAFETY: the event's type says which member of the union is set. The type is read as a
        // number, since a newer kernel has types that the enumeration of `rdma-sys` lacks.
        let (label, what) = unsafe {
            let element = &(*event).element;
            let pair = || Some((*element.qp).qp_context.addr());
            match (&raw const (*event).event_type).cast::<u32>().read() {
                COMPLETIONS => {
                    (Some((*element.cq).cq_context.addr()), "the completion queue failed")
                }
                FATAL => (pair(), "the queue pair failed"),
                REQUEST => (pair(), "the peer sent an invalid request"),
                ACCESS => (pair(), "the peer reached for memory that is not open to it"),
                PORT if element.port_num == i32::from(self.port.number) => {
                    (None, "the port went down; check the cable and the switch")
                }
                DEVICE => (None, "the device failed or was removed; see `dmesg`"),
                kind => {
                    tracing::debug!(kind, "ignoring a harmless RDMA event");
                    return None;
                }
            }
        };
        let cause = format!("{} port {}: {what}", self.port.device, self.port.number);
        Some(Fault { label, cause })
    }
}
