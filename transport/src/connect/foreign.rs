//! The connections of a rank to ranks of other jobs.

use std::sync::Arc;

use super::{Control, Event, Lease, Shared};

/// Names a rank among those of all jobs.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, bytemuck::Pod, bytemuck::Zeroable,
)]
#[repr(C)]
pub struct Process {
    /// Random, and equal for the ranks of one job.
    pub job: u64,
    /// Its number in that job.
    pub rank: u64,
    /// Equal for ranks of one job that share memory, and for no others.
    pub machine: u64,
}

/// A connection to a rank of another job. Once this is dropped, the endpoint's next progress passes
/// close the connection and forget the peer. It may be dropped anywhere, also inside a task.
pub struct ForeignRank {
    /// Who is at the other end.
    pub process: Process,
    /// Equal at both ends, so that they order several connections between them alike.
    pub serial: u64,
    pub(crate) lease: Arc<Lease>,
    shared: Arc<Shared>,
}

impl ForeignRank {
    /// The number that stands for it where a rank of this job could. It is past those, and means
    /// nothing to other processes.
    pub fn peer(&self) -> usize {
        self.lease.id
    }
}

impl Drop for ForeignRank {
    fn drop(&mut self) {
        self.shared.post(Event::Released(self.lease.clone()));
    }
}

impl Control {
    pub(crate) fn adopt(
        &self,
        lease: Arc<Lease>,
        process: Process,
        serial: u64,
    ) -> Arc<ForeignRank> {
        let rank = Arc::new(ForeignRank { process, serial, lease, shared: self.shared.clone() });
        self.shared.book.name(&rank);
        rank
    }
}
