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

/// Calls `step` for each distance to another rank, and waits after every `window` of them.
/// `own` is this rank's own block, which is copied while the first messages are under way.
fn each_distance(
    b: &mut Builder,
    window: usize,
    mut own: Option<(Span, Span)>,
    step: impl Fn(&mut Builder, usize),
) {
    for first in (1..b.size.max(2)).step_by(window) {
        for distance in first..b.size.min(first + window) {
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

pub(super) fn alltoall(b: &mut Builder, window: usize) {
    let own = (Input.unit(b.rank), Output.unit(b.rank));
    each_distance(b, window, Some(own), |b, distance| {
        b.send(b.ahead(distance), Input.unit(b.ahead(distance)));
        b.receive(b.behind(distance), Output.unit(b.behind(distance)));
    });
}

pub(super) fn reduce_scatter(b: &mut Builder) {
    b.scratch_like = Output;
    let own = (Input.unit(b.rank), Scratch.unit(b.rank));
    each_distance(b, 1, Some(own), |b, distance| {
        b.send(b.ahead(distance), Input.unit(b.ahead(distance)));
        b.receive(b.behind(distance), Scratch.unit(b.behind(distance)));
    });
    for (left, right) in Butterfly::new(b.size, 0).merges() {
        b.reduce(Scratch.unit(left), Scratch.unit(right), Scratch.unit(left));
    }
    b.copy(Scratch.unit(0), Output.unit(0));
}

/// All in one round, since neighbours may list one another in any order.
pub(super) fn neighbours(b: &mut Builder, topology: &Topology, one_block: bool) {
    for (block, source) in topology.sources(b.rank).into_iter().enumerate() {
        if let Some(source) = source {
            b.receive(source, Output.unit(block));
        }
    }
    let destinations = topology.destinations(b.rank);
    for block in (0..destinations.len()).map(|turn| topology.send_block(turn)) {
        if let Some(destination) = destinations[block] {
            b.send(destination, Input.unit(if one_block { 0 } else { block }));
        }
    }
}
