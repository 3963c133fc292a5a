//! Blocks travel round the ring of ranks. For long messages.
//!
//! Any rank count. The reduction must be commutative, since each block starts at another rank.
//! Allgather and reduce-scatter take p − 1 steps and n (p − 1) / p bytes, the least possible.
//! Allreduce is one after the other.

use super::{Shares, Vector};
use crate::schedule::{Buffer, Builder, Span};

pub(super) fn allgather(b: &mut Builder, complete: Option<usize>, shares: Shares) {
    let share = |rank: usize| Buffer::Output.span(shares(rank..rank + 1));
    for step in 1..b.size {
        if complete != Some(b.ahead(1)) {
            b.send(b.ahead(1), share(b.behind(step - 1)));
        }
        if complete != Some(b.rank) {
            b.receive(b.behind(1), share(b.behind(step)));
        }
        b.wait();
    }
}

/// Each rank's block starts just ahead of it and comes home complete.
fn circulate(b: &mut Builder, input: impl Fn(usize) -> Span, partial: impl Fn(usize) -> Span) {
    if b.size == 1 {
        b.copy(input(0), partial(0));
    }
    for step in 1..b.size {
        let (leaving, arriving) = (b.behind(step), b.behind(step + 1));
        b.send(b.ahead(1), if step == 1 { input(leaving) } else { partial(leaving) });
        b.combine(b.behind(1), input(arriving), partial(arriving));
        b.wait();
    }
}

pub(super) fn reduce_scatter(b: &mut Builder) {
    let rank = b.rank;
    let partial = |block| {
        if block == rank { Buffer::Output.unit(0) } else { Buffer::Scratch.unit(block) }
    };
    circulate(b, |block| Buffer::Input.unit(block), partial);
}

pub(super) fn allreduce(b: &mut Builder, vector: Vector) {
    let size = b.size;
    let share = |buffer: Buffer, rank: usize| buffer.span(vector.shares(rank..rank + 1, size));
    circulate(b, |rank| share(vector.input, rank), |rank| share(vector.home, rank));
    allgather(b, None, &|ranks| vector.shares(ranks, size));
}
