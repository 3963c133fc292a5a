//! What the link needs of a port and a queue pair: real ones, or in tests the model's.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use crate::memory::Registrar;
use crate::verbs::{Address, Device, Limits, QueuePair, QueueStatus, Sge, WorkRequest};

/// A port that has been down for this long is given up by the connections that have another. By
/// then none of its packets is still on its way.
const LONGEST_FLAP: Duration = Duration::from_secs(3);

/// A port. [`Device`] documents the methods.
pub(crate) trait Nic: Registrar {
    fn queue_pair(
        self: Arc<Self>,
        wanted: Limits,
        completions: usize,
    ) -> Result<Box<dyn Queue>, String>;
    fn poll(&self);
    fn arm(&self);
    fn has_atomics(&self) -> bool;
    fn is_always_relaxed(&self) -> bool;
    /// Whether the port has been down for longer than a flap.
    fn is_down(&self) -> bool;
    /// None for the model.
    fn device(&self) -> Option<&Device>;
    fn into_device(self: Arc<Self>) -> Option<Arc<Device>> {
        None
    }
}

/// A queue pair. [`QueuePair`] documents the methods.
pub(crate) trait Queue: Send {
    fn limits(&self) -> Limits;
    fn address(&self) -> Address;
    fn status(&self) -> &Arc<QueueStatus>;
    fn connect(&mut self, peer: &Address, timeout: Duration) -> Result<(), String>;
    /// # Safety
    /// As for [`QueuePair::post`].
    unsafe fn post(&mut self, requests: &[WorkRequest], sges: &[Sge]);
    fn post_receive(&mut self);
}

impl Nic for Device {
    fn queue_pair(
        self: Arc<Self>,
        wanted: Limits,
        completions: usize,
    ) -> Result<Box<dyn Queue>, String> {
        Ok(Box::new(Device::queue_pair(&self, wanted, completions)?))
    }

    fn poll(&self) {
        Device::poll(self);
    }

    fn arm(&self) {
        Device::arm(self);
    }

    fn has_atomics(&self) -> bool {
        Device::has_atomics(self)
    }

    fn is_always_relaxed(&self) -> bool {
        Device::is_always_relaxed(self)
    }

    fn is_down(&self) -> bool {
        self.down_for().is_some_and(|time| time > LONGEST_FLAP)
    }

    fn device(&self) -> Option<&Device> {
        Some(self)
    }

    fn into_device(self: Arc<Self>) -> Option<Arc<Device>> {
        Some(self)
    }
}

impl Queue for QueuePair {
    fn limits(&self) -> Limits {
        QueuePair::limits(self)
    }

    fn address(&self) -> Address {
        QueuePair::address(self)
    }

    fn status(&self) -> &Arc<QueueStatus> {
        QueuePair::status(self)
    }

    fn connect(&mut self, peer: &Address, timeout: Duration) -> Result<(), String> {
        QueuePair::connect(self, peer, timeout)
    }

    unsafe fn post(&mut self, requests: &[WorkRequest], sges: &[Sge]) {
        // SAFETY: passed on to the caller.
        unsafe { QueuePair::post(self, requests, sges) }
    }

    fn post_receive(&mut self) {
        QueuePair::post_receive(self);
    }
}
