//! Prefix reductions.
//!
//! Any rank count and any reduction. The order depends on the algorithm and the rank alone.
//! Recursive doubling: lg p steps of n bytes. Pipeline: p + s − 2 steps for s segments, n bytes.
//! An exclusive scan first shifts the inputs by one rank, which adds a step.

use super::{Vector, dissemination::distances, doubling::next_buffer};
use crate::{
    Algorithm,
    schedule::{Buffer, Builder},
};

pub(super) fn inclusive(b: &mut Builder, algorithm: Algorithm, vector: Vector) {
    from_rank(b, 0, algorithm, vector);
}

/// An inclusive scan that leaves out the ranks before `first`.
fn from_rank(b: &mut Builder, first: usize, algorithm: Algorithm, vector: Vector) {
    match (b.rank.checked_sub(first), algorithm) {
        (None, _) => {}
        (Some(before), Algorithm::Pipeline) => pipeline(b, before, vector),
        (Some(before), _) => doubling(b, before, vector),
    }
}

pub(super) fn exclusive(b: &mut Builder, algorithm: Algorithm, vector: Vector) {
    let input = next_buffer(vector.input, 0);
    if b.rank + 1 < b.size {
        b.send(b.rank + 1, vector.input.span(vector.all()));
    }
    if b.rank > 0 {
        b.receive(b.rank - 1, input.span(vector.all()));
    }
    b.wait();
    from_rank(b, 1, algorithm, Vector { input, ..vector });
}

/// `before` ranks precede this one in the scan.
fn doubling(b: &mut Builder, before: usize, vector: Vector) {
    let whole = |buffer: Buffer| buffer.span(vector.all());
    let mut partial = vector.input;
    for distance in distances(b.size) {
        if b.rank + distance < b.size {
            b.send(b.rank + distance, whole(partial));
        }
        if before >= distance {
            let next = next_buffer(partial, (before / distance).ilog2() as usize);
            b.combine(b.rank - distance, whole(partial), whole(next));
            partial = next;
        }
        b.wait();
    }
    b.copy(whole(partial), whole(Buffer::Output));
}

fn pipeline(b: &mut Builder, before: usize, vector: Vector) {
    let segment = |buffer: Buffer, segment| buffer.span(vector.segment(segment));
    if before == 0 {
        b.copy(vector.input.span(vector.all()), Buffer::Output.span(vector.all()));
    }
    for round in 0..=vector.segments {
        if round > 0 && b.rank + 1 < b.size {
            b.send(b.rank + 1, segment(Buffer::Output, round - 1));
        }
        if round < vector.segments && before > 0 {
            b.combine(b.rank - 1, segment(vector.input, round), segment(Buffer::Output, round));
        }
        b.wait();
    }
}
