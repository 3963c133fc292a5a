//! An RDMA adapter: a real one, or in tests the model.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::Direction;
use crate::verbs::{Access, Device, Limits, QueuePair, Sge, Write};

pub(crate) enum Nic {
    Verbs(Arc<Device>),
    #[cfg(any(test, feature = "fuzzing"))]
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
            #[cfg(any(test, feature = "fuzzing"))]
            Self::Model(nic) => nic.register(span, access),
        }
    }
}

pub(crate) enum Queue {
    Verbs(QueuePair),
    #[cfg(any(test, feature = "fuzzing"))]
    Model(super::model::Queue),
}

impl Queue {
    pub(super) fn limits(&self) -> Limits {
        match self {
            Self::Verbs(queue) => queue.limits(),
            #[cfg(any(test, feature = "fuzzing"))]
            Self::Model(queue) => queue.limits(),
        }
    }

    /// The reads that may be in flight at once.
    pub(super) fn max_reads(&self) -> usize {
        match self {
            Self::Verbs(queue) => queue.max_reads(),
            #[cfg(any(test, feature = "fuzzing"))]
            Self::Model(queue) => queue.max_reads(),
        }
    }

    /// # Safety
    /// The local memory stays valid until the requests complete or the queue is dropped.
    pub(super) unsafe fn post(
        &mut self,
        direction: Direction,
        requests: &[Write],
        sges: &[Sge],
    ) -> Result<(), String> {
        match (self, direction) {
            // SAFETY: passed on to the caller.
            (Self::Verbs(queue), Direction::ToPeer) => unsafe { queue.post(requests, sges) },
            // SAFETY: as above.
            (Self::Verbs(queue), Direction::FromPeer) => unsafe {
                queue.post_reads(requests, sges)
            },
            #[cfg(any(test, feature = "fuzzing"))]
            (Self::Model(queue), _) => queue.post(direction, requests, sges),
        }
    }

    pub(super) fn poll(&mut self) -> Result<Option<u64>, String> {
        match self {
            Self::Verbs(queue) => queue.poll(),
            #[cfg(any(test, feature = "fuzzing"))]
            Self::Model(queue) => queue.poll(),
        }
    }
}
