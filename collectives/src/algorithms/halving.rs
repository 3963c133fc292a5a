//! Recursive halving, followed by doubling where the whole result is wanted (Rabenseifner's
//! algorithm). For long messages.
//!
//! Any rank count. Reduce and allreduce take any reduction, and combine in the canonical order.
//! Reduce-scatter needs a commutative one, since it pairs the farthest ranks first.
//! Among a power of two, reduce-scatter takes lg p steps and n bytes, and the others twice that.
//! Other counts add a step with all n bytes at the start, and for allreduce one at the end.

use super::{
    Butterfly, Vector,
    butterfly::{take_seats, tell_mate},
};
use crate::schedule::{Buffer, Builder};
use std::ops::Range;

/// The units that `seat` looks after once it has met its partner at `distance`.
fn kept(seat: usize, distance: usize, vector: Vector) -> Range<usize> {
    let bits = distance.ilog2() + 1;
    let share = seat.reverse_bits() >> (usize::BITS - bits);
    vector.shares(share..share + 1, 2 * distance)
}

/// Leaves each seated rank with its share of the result. Returns whether this rank is seated.
fn halve(b: &mut Builder, butterfly: Butterfly, vector: Vector) -> bool {
    let Some(mut partial) = take_seats(b, butterfly, vector) else {
        return false;
    };
    if b.size == 1 {
        b.copy(partial.span(vector.all()), vector.home.span(vector.all()));
    }
    let seat = butterfly.seat(b.rank);
    for distance in butterfly.distances() {
        let partner = butterfly.holder(seat ^ distance);
        let [mine, theirs] = [seat, seat ^ distance].map(|seat| kept(seat, distance, vector));
        b.send(partner, partial.span(theirs));
        b.combine(partner, partial.span(mine.clone()), vector.home.span(mine));
        b.wait();
        partial = vector.home;
    }
    true
}

pub(super) fn allreduce(b: &mut Builder, vector: Vector) {
    let butterfly = Butterfly::new(b.size, 0);
    let seat = butterfly.seat(b.rank);
    if halve(b, butterfly, vector) {
        for distance in butterfly.distances().rev() {
            let partner = butterfly.holder(seat ^ distance);
            b.send(partner, vector.home.span(kept(seat, distance, vector)));
            b.receive(partner, vector.home.span(kept(seat ^ distance, distance, vector)));
            b.wait();
        }
    }
    tell_mate(b, butterfly, vector.home.span(vector.all()));
}

pub(super) fn reduce(b: &mut Builder, root: usize, vector: Vector) {
    let butterfly = Butterfly::new(b.size, root);
    let seat = butterfly.seat(b.rank);
    if !halve(b, butterfly, vector) {
        return;
    }
    for distance in butterfly.distances().rev() {
        let partner = butterfly.holder(seat ^ distance);
        if (seat ^ butterfly.seat(root)) & distance != 0 {
            b.send(partner, vector.home.span(kept(seat, distance, vector)));
            return b.wait();
        }
        b.receive(partner, vector.home.span(kept(seat ^ distance, distance, vector)));
        b.wait();
    }
}

pub(super) fn reduce_scatter(b: &mut Builder) {
    let butterfly = Butterfly::new(b.size, 0);
    let (seat, mate) = (butterfly.seat(b.rank), butterfly.mate(b.rank));
    let result = Buffer::Output.unit(0);
    let vector = Vector {
        input: Buffer::Input,
        home: Buffer::Scratch,
        units: b.size,
        segments: 1,
        ordered: false,
    };
    let Some(mut partial) = take_seats(b, butterfly, vector) else {
        return tell_mate(b, butterfly, result);
    };
    for distance in butterfly.distances().rev() {
        let blocks = |seat| butterfly.ranks(Butterfly::block(seat, distance));
        let partner = butterfly.holder(seat ^ distance);
        b.send(partner, partial.span(blocks(seat ^ distance)));
        if distance == 1 && mate.is_none() {
            b.combine(partner, partial.unit(b.rank), result);
            return b.wait();
        }
        b.combine(partner, partial.span(blocks(seat)), Buffer::Scratch.span(blocks(seat)));
        b.wait();
        partial = Buffer::Scratch;
    }
    b.copy(partial.unit(b.rank), result);
    tell_mate(b, butterfly, partial.unit(b.rank + 1));
}
