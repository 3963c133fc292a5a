//! The time of two levels, and of the steps through a machine's shared segment.

use super::{COPY_PER_BYTE, Cluster, REDUCE_PER_BYTE, STEP, messages::Team};
use crate::{
    Algorithm::InOrderBinomial,
    algorithm::Operation::{self, *},
    algorithms::Shape,
    shared_segment::{CHUNK_BYTES, MAX_RANKS, PAYLOAD_BYTES, SHARED_REDUCTION_BYTES},
};

/// The time to read one more rank's slot, once all are being prefetched.
const POLL: f64 = 20.0;
/// The time to move one unit of a transpose, without its bytes.
const TRANSPOSE_PER_UNIT: f64 = 3.0;

pub(crate) fn transpose(units: usize, bytes: f64) -> f64 {
    STEP + units as f64 * TRANSPOSE_PER_UNIT + bytes * COPY_PER_BYTE
}

impl Cluster {
    /// It follows `algorithms/two_level.rs`, once the segments are open.
    pub(super) fn two_levels(self, shape: &Shape, bytes: f64, regular: bool) -> f64 {
        let (ranks, block) = (self.per_machine(), bytes / self.ranks as f64);
        let leaders = Team::new(Cluster { ranks: self.machines, ..self });
        let machine = Team::new(Cluster { ranks, machines: 1, in_runs: true, ..self });
        let inside = |operation, bytes| match operation {
            _ if ranks == 1 => 0.0,
            _ if ranks <= MAX_RANKS && (regular || operation == Broadcast) => {
                self.share(operation, bytes)
            }
            Broadcast => machine.spread(InOrderBinomial, bytes, shape.segments),
            Reduce => machine.collect(InOrderBinomial, bytes, 1),
            _ => machine.direct(bytes),
        };
        let across = || leaders.time(shape, bytes);
        match shape.operation {
            Barrier | Allgather => inside(Gather, block) + across() + inside(Broadcast, bytes),
            Broadcast | Reduce => inside(shape.operation, bytes) + across(),
            Allreduce => inside(Reduce, bytes) + across() + inside(Broadcast, bytes),
            ReduceScatter => inside(Reduce, bytes) + across() + inside(Scatter, block),
            Gather | Scatter => {
                inside(shape.operation, block)
                    + leaders.bundle(shape.algorithm, ranks as f64 * block)
            }
            Alltoall => {
                let all = ranks as f64 * bytes;
                let across = 3.0 * transpose(ranks * self.ranks, all) + leaders.time(shape, all);
                inside(Gather, bytes) + across + inside(Scatter, bytes)
            }
            other => unreachable!("{} has one level", other.name()),
        }
    }

    /// A step through the shared segment. `bytes` is the length of the vector, or of one block.
    pub fn share(self, operation: Operation, bytes: f64) -> f64 {
        let (link, ranks) = (self.links[0], self.per_machine() as f64);
        let copy = bytes * link.copy_per_byte;
        // Writers and readers work at once, except on the first chunk.
        let first_chunk = bytes.min(CHUNK_BYTES as f64) * link.copy_per_byte;
        let (from_one, from_all) = (link.latency + POLL, link.latency + (ranks - 1.0) * POLL);
        match operation {
            Broadcast => from_one + first_chunk + copy,
            Scatter => from_one + first_chunk + ranks * copy,
            Reduce if ranks > 2.0 && ranks * bytes > SHARED_REDUCTION_BYTES as f64 => {
                let rounds = 2.0 * (bytes / PAYLOAD_BYTES as f64).ceil();
                rounds * from_all + 2.0 * copy + bytes * REDUCE_PER_BYTE
            }
            Reduce => from_all + first_chunk + (ranks - 1.0) * bytes * REDUCE_PER_BYTE,
            _ => from_all + first_chunk + ranks * copy,
        }
    }
}
