//! Recursive doubling, for short messages.
//!
//! Any rank count and any reduction; combines in the canonical order.
//! Steps: lg p for a power of two, else lg p + 1 (lg p for reduce).
//! Bytes: n in each step of a reduction; n in all for an allgather among a power of two.

use super::{
    Butterfly, Shares, Vector,
    butterfly::{reduce_pairs, send_to_pairs},
};
use crate::schedule::{Buffer, Builder};

/// Where to put a partial result while the one in `current` is being sent. Alternating between
/// two buffers so that the last lands in the output saves a copy.
pub(super) fn next_buffer(current: Buffer, later_steps: usize) -> Buffer {
    match current {
        Buffer::Output => Buffer::Scratch,
        Buffer::Input if later_steps % 2 == 1 => Buffer::Scratch,
        _ => Buffer::Output,
    }
}

pub(super) fn allreduce(b: &mut Builder, vector: Vector) {
    let butterfly = Butterfly::new(b.size, 0);
    let (vrank, levels) = (butterfly.vrank(b.rank), butterfly.distances().len());
    let whole = |buffer: Buffer| buffer.span(vector.all());
    let home = next_buffer(vector.input, levels);
    if let Some(mut partial) = reduce_pairs(b, butterfly, Vector { home, ..vector }) {
        for (level, distance) in butterfly.distances().enumerate() {
            let partner = butterfly.real_rank(vrank ^ distance);
            let next = next_buffer(partial, levels - level - 1);
            b.send(partner, whole(partial));
            b.combine(partner, whole(partial), whole(next));
            b.wait();
            partial = next;
        }
        b.copy(whole(partial), whole(Buffer::Output));
    }
    send_to_pairs(b, butterfly, whole(Buffer::Output));
}

/// Only those exchanges of the butterfly that lead to the root.
pub(super) fn reduce(b: &mut Builder, root: usize, vector: Vector) {
    let butterfly = Butterfly::new(b.size, root);
    let Some(partial) = reduce_pairs(b, butterfly, vector) else {
        return;
    };
    let vrank = butterfly.vrank(b.rank);
    let (mut partial, home) = (partial.span(vector.all()), vector.home.span(vector.all()));
    for distance in butterfly.distances() {
        let partner = butterfly.real_rank(vrank ^ distance);
        if (vrank ^ butterfly.vrank(root)) & distance != 0 {
            b.send(partner, partial);
            return b.wait();
        }
        b.combine(partner, partial, home);
        b.wait();
        partial = home;
    }
    b.copy(partial, home);
}

pub(super) fn allgather(b: &mut Builder, shares: Shares) {
    let butterfly = Butterfly::new(b.size, 0);
    let of_ranks = |ranks| Buffer::Output.span(shares(ranks));
    let (vrank, active) = (butterfly.vrank(b.rank), butterfly.is_active(b.rank));
    match butterfly.mate(b.rank) {
        Some(mate) if active => b.receive(mate, of_ranks(mate..mate + 1)),
        Some(mate) => b.send(mate, of_ranks(b.rank..b.rank + 1)),
        None => {}
    }
    b.wait();
    for distance in butterfly.distances().filter(|_| active) {
        let known_to = |vrank| of_ranks(butterfly.ranks(Butterfly::block(vrank, distance)));
        let partner = butterfly.real_rank(vrank ^ distance);
        b.send(partner, known_to(vrank));
        b.receive(partner, known_to(vrank ^ distance));
        b.wait();
    }
    send_to_pairs(b, butterfly, of_ranks(0..b.size));
}
