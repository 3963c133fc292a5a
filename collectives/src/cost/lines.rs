//! The time of each algorithm on one level. It follows `one_level` in `algorithms.rs`.

use super::{COPY_PER_BYTE, REDUCE_PER_BYTE, STEP, messages::Team};
use crate::{
    Algorithm::{self, *},
    algorithm::Operation::*,
    algorithms::Shape,
    tree::MAX_FAN_OUT,
};

/// Adds up `round` over the powers of two below `ranks`.
fn rounds(ranks: usize, round: impl Fn(usize) -> f64) -> f64 {
    (0..ranks.next_power_of_two().ilog2()).map(|level| round(1 << level)).sum()
}

fn reduce(bytes: f64) -> f64 {
    bytes * REDUCE_PER_BYTE
}

impl Team {
    pub(super) fn time(self, shape: &Shape, bytes: f64) -> f64 {
        let Shape { operation, algorithm, segments, .. } = *shape;
        let (block, others) = (bytes / self.ranks as f64, (self.ranks - 1) as f64);
        // The ranks of a butterfly, and the message of each pair that shares one of them.
        let vranks = 1 << self.ranks.ilog2();
        let to_pair =
            |bytes| if vranks < self.ranks { self.message(1, bytes).one_way() } else { 0.0 };
        let from_pair = to_pair(bytes) + if vranks < self.ranks { reduce(bytes) } else { 0.0 };
        let half = |distance: usize| bytes / (2 * distance) as f64;
        let halve = || from_pair + rounds(vranks, |d| self.swap(d, half(d)) + reduce(half(d)));
        let circulate = || others * (self.shift(1, block) + reduce(block));
        match (operation, algorithm) {
            (Barrier, Dissemination) => rounds(self.ranks, |d| self.shift(d, 0.0)),
            (Broadcast, Ring | Bruck) => {
                self.bundle(InOrderBinomial, block) + self.allgather(algorithm, block)
            }
            (Broadcast, tree) => self.spread(tree, bytes, segments),
            (Reduce, RecursiveDoubling) => self.collect(InOrderBinomial, bytes, 1),
            (Reduce, RecursiveHalving) => {
                let double = |distance| match distance < self.per_machine {
                    true => self.inside(half(distance)).one_way(),
                    false => self.staggered(half(distance), self.per_machine).one_way(),
                };
                halve() + rounds(vranks, double)
            }
            (Reduce, tree) => self.collect(tree, bytes, segments),
            (Allreduce, RecursiveDoubling) => {
                from_pair + rounds(vranks, |d| self.swap(d, bytes) + reduce(bytes)) + to_pair(bytes)
            }
            (Allreduce, RecursiveHalving) => {
                halve() + rounds(vranks, |d| self.swap(d, half(d))) + to_pair(bytes)
            }
            (Allreduce, Ring) => circulate() + self.allgather(Ring, block),
            (Barrier | Allreduce, tree) => {
                self.collect(tree, bytes, segments) + self.spread(tree, bytes, segments)
            }
            (ReduceScatter, Ring) => circulate(),
            (ReduceScatter, RecursiveHalving) => {
                let part = |distance: usize| bytes * distance as f64 / vranks as f64;
                let halve = rounds(vranks, |d| self.swap(d, part(d)) + reduce(part(d)));
                from_pair + halve + to_pair(block)
            }
            (ReduceScatter, _) => {
                let copies = 2.0 * (STEP + block * COPY_PER_BYTE);
                self.all_pairs(1, block) + others * (STEP + reduce(block)) + copies
            }
            (Scan, _) => self.scan(algorithm, bytes, segments),
            (Exscan, _) => self.shift(1, bytes) + self.scan(algorithm, bytes, segments),
            (Gather | Gatherv | Scatter | Scatterv, Linear) => self.direct(block),
            (Gather | Gatherv | Scatter | Scatterv, tree) => self.bundle(tree, block),
            (Allgather, RecursiveDoubling) => {
                let part = |distance: usize| bytes * distance as f64 / vranks as f64;
                to_pair(block) + rounds(vranks, |d| self.swap(d, part(d))) + to_pair(bytes)
            }
            (Allgather, _) => self.allgather(algorithm, block),
            (Alltoall, Bruck) => self.bruck_alltoall(block),
            (Alltoall | Alltoallv, Pairwise) => self.all_pairs(1, block),
            (Alltoall | Alltoallv | NeighbourAllgather | NeighbourAlltoall, _) => {
                self.all_pairs(MAX_FAN_OUT, block)
            }
        }
    }

    fn allgather(self, algorithm: Algorithm, block: f64) -> f64 {
        match algorithm {
            Ring => (self.ranks - 1) as f64 * self.shift(1, block),
            Bruck => rounds(self.ranks, |distance| {
                let blocks = distance.min(self.ranks - distance);
                // A bundle that wraps round the end of the ranks is two messages.
                let split = if blocks > 1 { self.message(distance, 0.0).overhead } else { 0.0 };
                self.shift(distance, blocks as f64 * block) + split
            }),
            _ => self.all_pairs(MAX_FAN_OUT, block),
        }
    }

    fn scan(self, algorithm: Algorithm, bytes: f64, segments: usize) -> f64 {
        match algorithm {
            Pipeline => STEP + bytes * COPY_PER_BYTE + self.collect(Pipeline, bytes, segments),
            _ => rounds(self.ranks, |distance| {
                // In the last round no rank both sends and receives.
                let transfer = match (2 * distance < self.ranks, self.machines) {
                    (true, _) => self.shift(distance, bytes),
                    (false, 1) => self.inside(bytes).one_way(),
                    (false, _) => self.between(bytes, self.per_machine as f64).one_way(),
                };
                transfer + reduce(bytes)
            }),
        }
    }

    /// Copies every block in and out, and those that move twice more in each round.
    fn bruck_alltoall(self, block: f64) -> f64 {
        let copies = |runs: usize, blocks: usize| {
            2.0 * (runs as f64 * STEP + blocks as f64 * block * COPY_PER_BYTE)
        };
        let round = |distance: usize| {
            let (whole, rest) = (self.ranks / (2 * distance), self.ranks % (2 * distance));
            let blocks = whole * distance + rest.saturating_sub(distance);
            self.shift(distance, blocks as f64 * block) + copies(blocks.div_ceil(distance), blocks)
        };
        copies(self.ranks, self.ranks) + rounds(self.ranks, round)
    }
}
