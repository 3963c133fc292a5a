//! The algorithms: pure functions from a [`Shape`] and a rank to a [`Schedule`].
//!
//! Their costs are given for `p` ranks and `n` bytes in the whole vector, with `lg` for log₂
//! rounded up. A step is the time of one message, if a rank sends one and receives one at a time.

mod bruck;
mod butterfly;
mod direct;
mod dissemination;
mod doubling;
mod halving;
mod inter;
mod ring;
mod scan;
mod tree_blocks;
mod tree_vector;
mod two_level;

pub(crate) use butterfly::Butterfly;
pub(crate) use inter::Sides;
pub(crate) use two_level::leaders_can_use;

use crate::{
    Algorithm, Topology,
    algorithm::Operation,
    machines::Machines,
    schedule::{Buffer, Builder, Schedule},
    tree::Trees,
};
use std::ops::Range;

/// All that a rank's schedule depends on, besides its communicator.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub operation: Operation,
    /// With two levels, that of the leaders.
    pub algorithm: Algorithm,
    pub two_level: bool,
    pub root: usize,
    /// This rank's contribution is in the output buffer.
    pub in_place: bool,
    /// The reduction does not commute.
    pub ordered: bool,
    /// This rank's block of a reduce-scatter is over twice the mean. Its messages are the same.
    pub lopsided: bool,
    /// The pieces in which a vector travels along a tree.
    pub segments: usize,
}

/// Where a schedule is to run.
pub(crate) struct Placement<'a> {
    pub size: usize,
    pub rank: usize,
    pub machines: &'a Machines,
    pub topology: Option<&'a Topology>,
}

impl Shape {
    /// With one level, root 0, and the vector whole.
    pub fn plain(operation: Operation, algorithm: Algorithm) -> Shape {
        Shape { operation, algorithm, segments: 1, ..Shape::default() }
    }

    /// Whether its vector can travel in more than one segment.
    pub fn may_segment(&self) -> bool {
        use Operation::*;
        matches!(self.operation, Broadcast | Reduce | Allreduce | Scan | Exscan)
            && (self.algorithm.is_tree() || self.two_level)
    }

    /// The units into which a broadcast or a reduction of whole vectors cuts them.
    pub fn units(&self, size: usize, machines: &Machines) -> usize {
        let team = if self.two_level { machines.count() } else { size };
        let shares = match self.algorithm {
            Algorithm::Ring | Algorithm::Bruck => team,
            Algorithm::RecursiveHalving => 1 << team.ilog2(),
            _ => 1,
        };
        shares * self.segments
    }

    pub fn build(&self, place: &Placement, trees: &mut Trees) -> Schedule {
        let mut builder = Builder::new(place.size, place.rank, trees);
        let keeps_result = self.operation != Operation::Reduce || place.rank == self.root;
        let vector = Vector {
            input: if self.in_place { Buffer::Output } else { Buffer::Input },
            home: if keeps_result { Buffer::Output } else { Buffer::Scratch },
            units: self.units(place.size, place.machines),
            segments: self.segments,
            ordered: self.ordered,
        };
        match (self.operation, place.topology) {
            (Operation::NeighbourAllgather | Operation::NeighbourAlltoall, Some(topology)) => {
                let one_block = self.operation == Operation::NeighbourAllgather;
                direct::neighbours(&mut builder, topology, one_block);
            }
            _ if self.two_level => two_level::build(&mut builder, self, vector, place.machines),
            _ => one_level(&mut builder, self, vector),
        }
        builder.finish()
    }

    /// The schedule of `rank` for an operation on blocks among some `members` of a communicator.
    pub fn build_among(&self, members: &[usize], rank: usize) -> Schedule {
        let mut trees = Trees::default();
        let mut builder = Builder::new(members.len(), rank, &mut trees);
        let (input, home) = (Buffer::Input, Buffer::Output);
        let unused = Vector { input, home, units: 1, segments: 1, ordered: false };
        builder.among(members, |b| one_level(b, self, unused));
        builder.finish()
    }
}

/// The data of a broadcast or a reduction.
#[derive(Clone, Copy)]
struct Vector {
    /// Holds this rank's contribution, and may be `home`.
    input: Buffer,
    /// Takes partial results, and the final one.
    home: Buffer,
    units: usize,
    segments: usize,
    ordered: bool,
}

impl Vector {
    fn all(self) -> Range<usize> {
        0..self.units
    }

    /// The units of these shares, if the vector is cut into `count` of them.
    fn shares(self, shares: Range<usize>, count: usize) -> Range<usize> {
        shares.start * self.units / count..shares.end * self.units / count
    }

    fn segment(self, segment: usize) -> Range<usize> {
        self.shares(segment..segment + 1, self.segments)
    }
}

/// `count` ranks from `first` on, going round the ring: one run of ranks, or two.
fn runs(first: usize, count: usize, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = first + count;
    let runs = [first..end.min(size), 0..end.saturating_sub(size)];
    runs.into_iter().filter(|run| !run.is_empty())
}

fn one_level(b: &mut Builder, shape: &Shape, vector: Vector) {
    use {Algorithm::*, Operation::*};
    let Shape { algorithm, root, in_place, .. } = *shape;
    let size = b.size;
    let shares = |ranks| vector.shares(ranks, size);
    match (shape.operation, algorithm) {
        (Barrier, Dissemination) => dissemination::barrier(b),
        (Barrier, tree) => {
            tree_vector::arrive(b, tree);
            tree_vector::release(b, tree);
        }
        (Broadcast, Ring | Bruck) => {
            tree_blocks::scatter_shares(b, root, &shares);
            allgather(b, algorithm, Some(root), &shares);
        }
        (Broadcast, tree) => tree_vector::broadcast(b, tree, root, vector),
        (Reduce, RecursiveDoubling) => doubling::reduce(b, root, vector),
        (Reduce, RecursiveHalving) => halving::reduce(b, root, vector),
        (Reduce, tree) => tree_vector::reduce(b, tree, root, vector),
        (Allreduce, RecursiveDoubling) => doubling::allreduce(b, vector),
        (Allreduce, RecursiveHalving) => halving::allreduce(b, vector),
        (Allreduce, Ring) => ring::allreduce(b, vector),
        (Allreduce, tree) => {
            tree_vector::reduce(b, tree, 0, vector);
            tree_vector::broadcast(b, tree, 0, vector);
        }
        (ReduceScatter, Ring) => ring::reduce_scatter(b),
        (ReduceScatter, RecursiveHalving) => halving::reduce_scatter(b),
        (ReduceScatter, _) => direct::reduce_scatter(b, shape.lopsided),
        (Scan, _) => scan::inclusive(b, algorithm, vector),
        (Exscan, _) => scan::exclusive(b, algorithm, vector),
        (Gather | Gatherv, Linear) => direct::gather(b, root, in_place),
        (Gather | Gatherv, tree) => tree_blocks::gather(b, tree, root, in_place),
        (Scatter | Scatterv, Linear) => direct::scatter(b, root, in_place),
        (Scatter | Scatterv, tree) => tree_blocks::scatter(b, tree, root, in_place),
        (Allgather, _) => {
            let own = Buffer::Output.unit(b.rank);
            let from = if in_place { own } else { Buffer::Input.unit(0) };
            b.copy_beside(from, own, |b| allgather(b, algorithm, None, &|ranks| ranks));
        }
        (Alltoall, Bruck) => bruck::alltoall(b),
        (Alltoall | Alltoallv, Pairwise) => direct::alltoall(b, 1),
        (Alltoall | Alltoallv, _) => direct::alltoall(b, crate::tree::MAX_FAN_OUT),
        (NeighbourAllgather | NeighbourAlltoall, _) => unreachable!("checked to have a topology"),
    }
}

/// Maps a run of ranks to the units of the output that they contribute.
type Shares<'a> = &'a dyn Fn(Range<usize>) -> Range<usize>;

/// Spreads shares that are already in their place in the output. Nothing is sent to `complete`, a
/// rank that has them all: the root of a broadcast may have a buffer that cannot be written.
fn allgather(b: &mut Builder, algorithm: Algorithm, complete: Option<usize>, shares: Shares) {
    match algorithm {
        Algorithm::Ring => ring::allgather(b, complete, shares),
        Algorithm::Bruck => bruck::allgather(b, complete, shares),
        Algorithm::RecursiveDoubling => doubling::allgather(b, shares),
        _ => direct::allgather(b, shares),
    }
}
