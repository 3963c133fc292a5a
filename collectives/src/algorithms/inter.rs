//! The collectives of an inter-communicator, in which each group's data goes to the other group.
//!
//! Ranks are numbered through both groups. A root heads a tree of the other group. Without a root,
//! the first rank of each group, its leader, collects for its group and spreads the result.
//! Steps: O(lg p) for vectors and short blocks. Other blocks go straight to the rank that collects.

use super::{Shape, Vector, dissemination, doubling, one_level, tree_blocks, tree_vector};
use crate::{
    Algorithm,
    algorithm::Operation,
    choice::{MAX_SEGMENTS, Summary},
    schedule::{
        Buffer::{Input, Output, Scratch},
        Builder, Schedule, Span,
    },
    tree::{MAX_FAN_OUT, Tree, Trees},
};
use std::{iter::once, ops::Range};

/// Up to this length, forwarding a block along a tree costs less than a message of its own.
const SHORT_BLOCK_BYTES: usize = 1 << 10;
const SEGMENT_BYTES: usize = 256 << 10;

/// The two groups, as runs of the ranks of their union.
#[derive(Clone)]
pub(crate) struct Sides {
    pub local: Range<usize>,
    pub remote: Range<usize>,
}

impl Sides {
    /// As seen from `rank`, if the first group has `boundary` of the `size` ranks.
    pub fn new(boundary: usize, size: usize, rank: usize) -> Sides {
        let (first, second) = (0..boundary, boundary..size);
        let (local, remote) = if rank < boundary { (first, second) } else { (second, first) };
        Sides { local, remote }
    }

    /// The size of the first group.
    pub fn boundary(&self) -> usize {
        self.local.start.max(self.remote.start)
    }

    /// The size of both groups. As a root, it stands for one that this rank does not know.
    pub fn size(&self) -> usize {
        self.local.len() + self.remote.len()
    }
}

impl Shape {
    /// It depends on the call alone: the groups may be of two jobs, with other links and settings.
    /// Only the order of combining may differ between them, since each reduces by itself.
    pub fn inter(call: &Summary, reproducible: bool) -> Shape {
        let Summary { operation, root, ordered, bytes, .. } = *call;
        let segments = 1 << (bytes / SEGMENT_BYTES).clamp(1, MAX_SEGMENTS).ilog2();
        let (algorithm, segments) = match operation.has_blocks() {
            _ if reproducible && operation.reduces() => (Algorithm::RecursiveDoubling, 1),
            false if segments > 1 => (Algorithm::Binary, segments),
            true if operation.reduces() => (Algorithm::Binomial, 1),
            true if !call.regular || bytes > SHORT_BLOCK_BYTES => (Algorithm::Linear, 1),
            _ => (Algorithm::Binomial, 1),
        };
        Shape { root, ordered, segments, ..Shape::plain(operation, algorithm) }
    }

    pub fn build_inter(&self, sides: &Sides, rank: usize, trees: &mut Trees) -> Schedule {
        let mut builder = Builder::new(sides.size(), rank, trees);
        if self.root < sides.size() {
            build(&mut builder, self, sides);
        }
        builder.finish()
    }
}

fn build(b: &mut Builder, shape: &Shape, sides: &Sides) {
    use Operation::*;
    let Shape { algorithm, root, segments, ordered, .. } = *shape;
    let Sides { local, remote } = sides;
    let tree = if segments > 1 { algorithm } else { Algorithm::Binomial };
    let vector = Vector { input: Input, home: Scratch, units: segments, segments, ordered };
    let (result, is_leader) = (Output.span(vector.all()), b.rank == local.start);
    let opposite_root = if b.rank == root { remote } else { local };
    match shape.operation {
        Barrier => dissemination::barrier(b),
        Broadcast => {
            b.among(&headed(root, opposite_root), |b| tree_vector::broadcast(b, tree, 0, vector))
        }
        Reduce if b.rank == root => b.receive(remote.start, result),
        Reduce => reduce_and_send(b, algorithm, vector, local, root),
        Allreduce => {
            reduce_and_send(b, algorithm, vector, local, remote.start);
            if is_leader {
                b.receive(remote.start, result);
            }
            spread(b, tree, vector, local);
        }
        ReduceScatter => {
            reduce_scatter(b, algorithm, Vector { units: local.len(), ..vector }, sides)
        }
        Gather | Gatherv | Scatter | Scatterv => blocks(b, shape, root, opposite_root),
        Allgather => {
            // Each leader sends before it collects, or the two would wait for each other.
            let gather = Shape { operation: Gather, ..*shape };
            blocks(b, &gather, remote.start, local);
            blocks(b, &gather, local.start, remote);
            spread(b, tree, Vector { units: remote.len(), ..vector }, local);
        }
        Alltoall | Alltoallv => alltoall(b, sides),
        Scan | Exscan | NeighbourAllgather | NeighbourAlltoall => unreachable!("refused"),
    }
}

fn headed(root: usize, group: &Range<usize>) -> Vec<usize> {
    once(root).chain(group.clone()).collect()
}

/// The leader of `group` sends the total to `receiver`.
fn reduce_and_send(
    b: &mut Builder,
    algorithm: Algorithm,
    vector: Vector,
    group: &Range<usize>,
    receiver: usize,
) {
    let mut total = Input;
    if group.len() > 1 {
        b.among(&Vec::from_iter(group.clone()), |b| match algorithm {
            Algorithm::RecursiveDoubling => doubling::reduce(b, 0, vector),
            tree => tree_vector::reduce(b, tree, 0, vector),
        });
        total = vector.home;
    }
    if b.rank == group.start {
        b.send(receiver, total.span(vector.all()));
    }
}

/// Broadcasts the leader's output, once that has arrived.
fn spread(b: &mut Builder, tree: Algorithm, vector: Vector, group: &Range<usize>) {
    b.wait();
    b.among(&Vec::from_iter(group.clone()), |b| tree_vector::broadcast(b, tree, 0, vector));
}

/// A gather or a scatter between `root` and `group`, in which the root has no block of its own.
fn blocks(b: &mut Builder, shape: &Shape, root: usize, group: &Range<usize>) {
    let is_root = b.rank == root;
    let shape = Shape { root: 0, in_place: is_root, ..*shape };
    let unused = Vector { input: Input, home: Output, units: 1, segments: 1, ordered: false };
    let place = |span: Span| match span.units() {
        units if is_root => span.buffer.span(units.start - 1..units.end - 1),
        _ => span,
    };
    b.among(&headed(root, group), |b| b.relocated(place, |b| one_level(b, &shape, unused)));
}

/// The first half of the scratch takes this group's total, and the second that of the other group.
fn reduce_scatter(b: &mut Builder, algorithm: Algorithm, vector: Vector, sides: &Sides) {
    let Sides { local, remote } = sides;
    reduce_and_send(b, algorithm, vector, local, remote.start);
    let (size, own) = (local.len(), b.rank - local.start);
    let tree = Tree::new(Algorithm::InOrderBinomial, size, own, 0);
    let store = |ranks: Range<usize>| match tree.children.is_empty() {
        true => Output.unit(0),
        false => Scratch.span(size + ranks.start..size + ranks.end),
    };
    if own == 0 {
        b.receive(remote.start, store(0..size));
    }
    b.among(&Vec::from_iter(local.clone()), |b| tree_blocks::hand_down(b, &tree, &store));
    b.copy(store(own..own + 1), Output.unit(0));
}

/// Both groups go round a ring as long as the larger, so no rank has two senders at one distance.
fn alltoall(b: &mut Builder, Sides { local, remote }: &Sides) {
    let (own, ring) = (b.rank - local.start, local.len().max(remote.len()));
    for distance in 0..ring {
        let (ahead, behind) = ((own + distance) % ring, (own + ring - distance) % ring);
        if ahead < remote.len() {
            b.send(remote.start + ahead, Input.unit(ahead));
        }
        if behind < remote.len() {
            b.receive(remote.start + behind, Output.unit(behind));
        }
        if (distance + 1).is_multiple_of(MAX_FAN_OUT) {
            b.wait();
        }
    }
}
