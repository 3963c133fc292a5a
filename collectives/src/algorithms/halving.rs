//! Recursive halving, followed by doubling where the whole result is wanted (Rabenseifner's
//! algorithm). For long messages.
//!
//! Any rank count. Reduce and allreduce take any reduction, and combine in the canonical order.
//! Reduce-scatter needs a commutative one, since it pairs the farthest ranks first.
//! Among a power of two, reduce-scatter takes lg p steps and n bytes, and the others twice that.
//! Other counts add a step with all n bytes at the start, and for allreduce one at the end.

use super::{
    Butterfly, Vector,
    butterfly::{reduce_pairs, send_to_pairs},
};
use crate::schedule::{Buffer, Builder};
use std::ops::Range;

/// The units that `vrank` is responsible for once it has met its partner at `distance`.
fn kept(vrank: usize, distance: usize, vector: Vector) -> Range<usize> {
    let bits = distance.ilog2() + 1;
    let share = vrank.reverse_bits() >> (usize::BITS - bits);
    vector.shares(share..share + 1, 2 * distance)
}

/// Leaves each active rank with its share of the result. Returns whether this rank is active.
fn halve(b: &mut Builder, butterfly: Butterfly, vector: Vector) -> bool {
    let Some(mut partial) = reduce_pairs(b, butterfly, vector) else {
        return false;
    };
    if b.size == 1 {
        b.copy(partial.span(vector.all()), vector.home.span(vector.all()));
    }
    let vrank = butterfly.vrank(b.rank);
    for distance in butterfly.distances() {
        let partner = butterfly.real_rank(vrank ^ distance);
        let [mine, theirs] = [vrank, vrank ^ distance].map(|vrank| kept(vrank, distance, vector));
        b.send(partner, partial.span(theirs));
        b.combine(partner, partial.span(mine.clone()), vector.home.span(mine));
        b.wait();
        partial = vector.home;
    }
    true
}

pub(super) fn allreduce(b: &mut Builder, vector: Vector) {
    let butterfly = Butterfly::new(b.size, 0);
    let vrank = butterfly.vrank(b.rank);
    if halve(b, butterfly, vector) {
        for distance in butterfly.distances().rev() {
            let partner = butterfly.real_rank(vrank ^ distance);
            b.send(partner, vector.home.span(kept(vrank, distance, vector)));
            b.receive(partner, vector.home.span(kept(vrank ^ distance, distance, vector)));
            b.wait();
        }
    }
    send_to_pairs(b, butterfly, vector.home.span(vector.all()));
}

pub(super) fn reduce(b: &mut Builder, root: usize, vector: Vector) {
    let butterfly = Butterfly::new(b.size, root);
    let vrank = butterfly.vrank(b.rank);
    if !halve(b, butterfly, vector) {
        return;
    }
    for distance in butterfly.distances().rev() {
        let partner = butterfly.real_rank(vrank ^ distance);
        if (vrank ^ butterfly.vrank(root)) & distance != 0 {
            b.send(partner, vector.home.span(kept(vrank, distance, vector)));
            return b.wait();
        }
        b.receive(partner, vector.home.span(kept(vrank ^ distance, distance, vector)));
        b.wait();
    }
}

pub(super) fn reduce_scatter(b: &mut Builder) {
    let butterfly = Butterfly::new(b.size, 0);
    let (vrank, mate) = (butterfly.vrank(b.rank), butterfly.mate(b.rank));
    let result = Buffer::Output.unit(0);
    let vector = Vector {
        input: Buffer::Input,
        home: Buffer::Scratch,
        units: b.size,
        segments: 1,
        ordered: false,
    };
    let Some(mut partial) = reduce_pairs(b, butterfly, vector) else {
        return send_to_pairs(b, butterfly, result);
    };
    for distance in butterfly.distances().rev() {
        let blocks = |vrank| butterfly.ranks(Butterfly::block(vrank, distance));
        let partner = butterfly.real_rank(vrank ^ distance);
        b.send(partner, partial.span(blocks(vrank ^ distance)));
        if distance == 1 && mate.is_none() {
            b.combine(partner, partial.unit(b.rank), result);
            return b.wait();
        }
        b.combine(partner, partial.span(blocks(vrank)), Buffer::Scratch.span(blocks(vrank)));
        b.wait();
        partial = Buffer::Scratch;
    }
    b.copy(partial.unit(b.rank), result);
    send_to_pairs(b, butterfly, partial.unit(b.rank + 1));
}
