//! Every block goes straight to the rank that wants it: the linear and pairwise algorithms, and
//! the neighbour collectives.
//!
//! Any rank count, blocks of any lengths, any reduction; combines in the canonical order.
//! Steps: p − 1, or the number of neighbours. Bytes: n (p − 1) / p, the least possible.

use super::{Butterfly, Shares};
use crate::{
    Topology,
    schedule::{
        Buffer::{Input, Output, Scratch},
        Builder, Span,
    },
    tree::MAX_FAN_OUT,
};

/// Calls `step` for each distance to another rank, and waits after every `batch` of them.
/// `own` is this rank's own block, which is copied while the first messages are under way.
fn each_distance(
    b: &mut Builder,
    batch: usize,
    mut own: Option<(Span, Span)>,
    step: impl Fn(&mut Builder, usize),
) {
    for first in (1..b.size.max(2)).step_by(batch) {
        for distance in first..b.size.min(first + batch) {
            step(b, distance);
        }
        if let Some((from, into)) = own.take() {
            b.copy(from, into);
        }
        b.wait();
    }
}

pub(super) fn gather(b: &mut Builder, root: usize, in_place: bool) {
    if b.rank != root {
        return b.send(root, Input.unit(0));
    }
    let own = (!in_place).then(|| (Input.unit(0), Output.unit(root)));
    each_distance(b, MAX_FAN_OUT, own, |b, distance| {
        b.receive(b.ahead(distance), Output.unit(b.ahead(distance)));
    });
}

pub(super) fn scatter(b: &mut Builder, root: usize, in_place: bool) {
    if b.rank != root {
        return b.receive(root, Output.unit(0));
    }
    let own = (!in_place).then(|| (Input.unit(root), Output.unit(0)));
    each_distance(b, MAX_FAN_OUT, own, |b, distance| {
        b.send(b.ahead(distance), Input.unit(b.ahead(distance)));
    });
}

pub(super) fn allgather(b: &mut Builder, shares: Shares) {
    let share = |rank: usize| Output.span(shares(rank..rank + 1));
    each_distance(b, MAX_FAN_OUT, None, |b, distance| {
        b.send(b.ahead(distance), share(b.rank));
        b.receive(b.behind(distance), share(b.behind(distance)));
    });
}

pub(super) fn alltoall(b: &mut Builder, batch: usize) {
    let own = (Input.unit(b.rank), Output.unit(b.rank));
    each_distance(b, batch, Some(own), |b, distance| {
        b.send(b.ahead(distance), Input.unit(b.ahead(distance)));
        b.receive(b.behind(distance), Output.unit(b.behind(distance)));
    });
}

/// Combines the contributions once all have come, so that no round waits for a reduction. A rank
/// with a `lopsided` block combines each two as soon as it has them, and holds about 2 lg p at
/// most.
pub(super) fn reduce_scatter(b: &mut Builder, lopsided: bool) {
    b.scratch_like = Output;
    let last = b.size - 1;
    // The distance at which each rank's partial result is complete.
    let mut due = Vec::from_iter((0..b.size).map(|rank| b.behind(rank)));
    let mut merges = Vec::from_iter(Butterfly::new(b.size, 0).merges().map(|(left, right)| {
        due[left] = due[left].max(due[right]);
        (if lopsided { due[left] } else { last }, left, right)
    }));
    merges.sort_by_key(|&(due, ..)| due);
    let mut merges = merges.into_iter().peekable();

    let mut free = Vec::from_iter((1..b.size).rev().map(|unit| Scratch.unit(unit)));
    let mut partial = vec![Scratch.unit(0); b.size];
    if b.size == 1 {
        b.copy(Input.unit(0), partial[0]);
    }
    for distance in 1..b.size {
        let source = b.behind(distance);
        partial[source] = free.pop().expect("a unit for each rank");
        b.send(b.ahead(distance), Input.unit(b.ahead(distance)));
        b.receive(source, partial[source]);
        if distance == 1 {
            b.copy(Input.unit(b.rank), partial[b.rank]);
        }
        b.wait();
        while let Some((_, left, right)) = merges.next_if(|&(due, ..)| due == distance) {
            b.reduce(partial[left], partial[right], partial[left]);
            free.push(partial[right]);
        }
    }
    b.copy(partial[0], Output.unit(0));
}

/// All in one round, since neighbours may list one another in any order.
pub(super) fn neighbours(b: &mut Builder, topology: &Topology, one_block: bool) {
    for (block, source) in topology.sources(b.rank).into_iter().enumerate() {
        if let Some(source) = source {
            b.receive(source, Output.unit(block));
        }
    }
    let destinations = topology.destinations(b.rank);
    for block in (0..destinations.len()).map(|index| topology.send_block(index)) {
        if let Some(destination) = destinations[block] {
            b.send(destination, Input.unit(if one_block { 0 } else { block }));
        }
    }
}
