//! An open port of a device, with its protection domain and completion queue.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::{Arc, Mutex};

use super::completions::Completions;
use super::events::Health;
use super::library::{Adapter, Handle};
use super::survey::{own_addresses, survey};
use super::{Choice, Limits, Port, QueuePair, Result, sys};
use crate::base::lock;

/// One port of an RDMA device.
pub struct Device {
    // These three are dropped in this order.
    pub(super) completions: Completions,
    pub(super) domain: Handle<sys::ibv_pd>,
    pub(super) adapter: Adapter,
    /// As it was when it was opened.
    pub(super) port: Port,
    /// The port as it is now, and the index of its partition key.
    pub(super) current: Mutex<(Port, u16)>,
    pub(super) limits: Limits,
    pub(super) health: Health,
    /// The device refuses any registration without relaxed ordering.
    pub(super) is_always_relaxed: bool,
    pub(super) choice: Choice,
}

impl Device {
    /// Opens the best port that `choice` allows.
    pub fn open(choice: &Choice) -> Result<Arc<Device>> {
        Self::open_port(choice, &choice.survey()?[0].port)
    }

    /// Opens a port that [`Choice::survey`] has returned.
    pub(crate) fn open_port(choice: &Choice, port: &Port) -> Result<Arc<Device>> {
        let port = port.clone();
        let (adapters, _) =
            survey(&Choice { device: Some(port.device.clone()), ..choice.clone() })?;
        let adapter = (adapters.into_iter())
            .find(|adapter| adapter.name == port.device)
            .ok_or_else(|| format!("{} has gone; see `dmesg`", port.device))?;
        let pkey_index = choice.partition(&port, |at| adapter.query_pkey(port.number, at))?;

        let library = adapter.library;
        // SAFETY: the context is live, and `Device` drops the domain first.
        let domain = unsafe {
            let domain = (library.ibv_alloc_pd)(adapter.context.as_ptr());
            Handle::new(domain, library.ibv_dealloc_pd)
        }
        .map_err(|error| format!("cannot allocate a protection domain on {port}: {error}"))?;
        let cannot_watch = |error| format!("cannot watch the events of {port}: {error}");
        // SAFETY: `Device` drops the completion queues first.
        let completions = unsafe { Completions::new(&adapter) }.map_err(cannot_watch)?;
        rustix::io::ioctl_fionbio(adapter.event_fd(), true)
            .map_err(|error| cannot_watch(error.into()))?;

        let stated = &adapter.attributes;
        let limits = Limits::MOST.min(Limits {
            depth: stated.max_qp_wr.min(stated.max_cqe / 2) as usize,
            max_sge: choice.max_sge.unwrap_or(usize::MAX).min(stated.max_sge as usize).max(1),
            max_read_sge: stated.max_sge_rd.max(1) as usize,
            max_reads: stated.max_qp_rd_atom.min(stated.max_qp_init_rd_atom).max(1) as usize,
            max_inline: choice.max_inline.unwrap_or(usize::MAX),
            max_message: port.max_message,
        });
        let mut device = Arc::new(Device {
            completions,
            domain,
            adapter,
            current: Mutex::new((port.clone(), pkey_index)),
            port,
            limits,
            health: Health::default(),
            is_always_relaxed: false,
            choice: choice.clone(),
        });
        // A device states no limit on inline data, and its stated `max_sge` need not hold for RC.
        // So a trial queue pair finds what it grants.
        let granted = QueuePair::first_granted(&device, limits.narrower(), 0)?.limits();
        let is_always_relaxed = device.refuses_strict_ordering();
        let opened = Arc::get_mut(&mut device).expect("the trials are over");
        opened.limits = Limits { depth: limits.depth, ..granted };
        opened.is_always_relaxed = is_always_relaxed;
        opened.completions.destroy_queues();
        tracing::debug!(%device, limits = ?device.limits, "opened an RDMA device");
        Ok(device)
    }

    /// Reads the port's GIDs, LID and partition keys again, for later connections. A port that has
    /// nothing usable now keeps what it had.
    pub(super) fn read_port_again(&self) {
        let port = self.adapter.port(self.port.number).ok();
        let candidate = port.and_then(|port| self.choice.candidate(&port, &own_addresses()));
        let Some(port) = candidate.map(|it| it.port) else { return };
        let key_at = |at| self.adapter.query_pkey(port.number, at);
        if let Ok(pkey_index) = self.choice.partition(&port, key_at) {
            tracing::info!(%port, pkey_index, "read an RDMA port again");
            *lock(&self.current) = (port, pkey_index);
        }
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    /// Whether the kernel emulates the device, as with soft-RoCE.
    pub fn is_software(&self) -> bool {
        self.port.software
    }

    /// Whether peers can do 8-byte atomics on an [`Access::Window`](super::Access::Window).
    pub fn has_atomics(&self) -> bool {
        self.adapter.attributes.atomic_cap != sys::ibv_atomic_cap::IBV_ATOMIC_NONE
    }

    /// Whether even rings and windows have relaxed ordering, because the device refuses any other.
    pub fn is_always_relaxed(&self) -> bool {
        self.is_always_relaxed
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}
