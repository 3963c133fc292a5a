//! An RDMA adapter: a real one, or in tests the model.
#![allow(unsafe_code)]

use super::Direction;
use crate::verbs::{Limits, QueuePair, Sge, Write};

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
