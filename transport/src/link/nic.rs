//! An RDMA adapter: a real one, or in tests the model.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use crate::verbs::{Access, Device, Limits, QueuePair, Sge, Write};

pub(crate) enum Nic {
    Verbs(Arc<Device>),
    #[cfg(test)]
    Model(super::model::Nic),
}

/// Registered until this is dropped.
pub(crate) struct Registration {
    pub(super) local_key: u32,
    pub(super) remote_key: u32,
    pub(super) _owner: Box<dyn Send + Sync>,
}

impl Nic {
    /// # Safety
    /// What a peer is told to write in the span stays valid until the registration is dropped.
    pub(super) unsafe fn register(
        &self,
        span: Range<usize>,
        access: Access,
    ) -> Result<Registration, String> {
        match self {
            Self::Verbs(device) => {
                // SAFETY: passed on to the caller.
                let region = unsafe { device.register(span, access)? };
                let (local_key, remote_key) = (region.local_key(), region.remote_key());
                Ok(Registration { local_key, remote_key, _owner: Box::new(region) })
            }
            #[cfg(test)]
            Self::Model(nic) => nic.register(span, access),
        }
    }
}

pub(crate) enum Queue {
    Verbs(QueuePair),
    #[cfg(test)]
    Model(super::model::Queue),
}

impl Queue {
    pub(super) fn limits(&self) -> Limits {
        match self {
            Self::Verbs(queue) => queue.limits(),
            #[cfg(test)]
            Self::Model(queue) => queue.limits(),
        }
    }

    /// # Safety
    /// The gathered memory stays valid until the writes complete or the queue is dropped.
    pub(super) unsafe fn post(&mut self, writes: &[Write], sges: &[Sge]) -> Result<(), String> {
        match self {
            // SAFETY: passed on to the caller.
            Self::Verbs(queue) => unsafe { queue.post(writes, sges) },
            #[cfg(test)]
            Self::Model(queue) => queue.post(writes, sges),
        }
    }

    pub(super) fn poll(&mut self) -> Result<Option<u64>, String> {
        match self {
            Self::Verbs(queue) => queue.poll(),
            #[cfg(test)]
            Self::Model(queue) => queue.poll(),
        }
    }
}
