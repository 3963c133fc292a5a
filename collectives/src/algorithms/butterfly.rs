//! The pairing behind recursive doubling and halving, for any number of ranks.
//!
//! A butterfly has a power of two of *seats*. The first ranks share seats in twos, until all fit.
//! Combining each pair, then neighbouring seats, then neighbouring twos of seats and so on is the
//! *canonical order*. It depends on the number of ranks alone, and keeps the operands in rank order.

use super::Vector;
use crate::schedule::{Buffer, Builder, Span};
use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct Butterfly {
    pub seats: usize,
    pairs: usize,
    /// Takes its seat even if it is the second of a pair.
    root: usize,
}

impl Butterfly {
    pub fn new(size: usize, root: usize) -> Self {
        let seats = 1 << size.ilog2();
        Butterfly { seats, pairs: size - seats, root }
    }

    pub fn seat(self, rank: usize) -> usize {
        rank - self.pairs.min(rank.div_ceil(2))
    }

    /// The ranks that these seats stand for.
    pub fn ranks(self, seats: Range<usize>) -> Range<usize> {
        let first = |seat: usize| seat + seat.min(self.pairs);
        first(seats.start)..first(seats.end)
    }

    /// The rank that works for a seat.
    pub fn holder(self, seat: usize) -> usize {
        let ranks = self.ranks(seat..seat + 1);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    pub fn holds_seat(self, rank: usize) -> bool {
        self.holder(self.seat(rank)) == rank
    }

    /// The rank with which `rank` shares its seat.
    pub fn mate(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// The distances between partners: 1, 2, 4, …
    pub fn distances(self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        (0..self.seats.ilog2()).map(|level| 1 << level)
    }

    /// The aligned run of `count` seats that holds `seat`.
    pub fn block(seat: usize, count: usize) -> Range<usize> {
        let first = seat & !(count - 1);
        first..first + count
    }

    /// The canonical order, as pairs of ranks: the second's partial result joins the first's.
    pub fn merges(self) -> impl Iterator<Item = (usize, usize)> {
        let first = move |seat| self.ranks(seat..seat).start;
        let level = move |distance: usize| {
            let seats = (0..self.seats).step_by(2 * distance);
            seats.map(move |seat| (first(seat), first(seat + distance)))
        };
        let pairs = (0..self.pairs).map(|pair| (2 * pair, 2 * pair + 1));
        pairs.chain(self.distances().flat_map(level))
    }
}

/// The first step of a reduction: a rank that gives up its seat sends its vector to its mate.
/// Returns where a seated rank's partial result then is.
pub(super) fn take_seats(b: &mut Builder, butterfly: Butterfly, vector: Vector) -> Option<Buffer> {
    let input = vector.input.span(vector.all());
    let Some(mate) = butterfly.mate(b.rank) else {
        return Some(vector.input);
    };
    let seated = butterfly.holds_seat(b.rank);
    if seated {
        b.combine(mate, input, vector.home.span(vector.all()));
    } else {
        b.send(mate, input);
    }
    b.wait();
    seated.then_some(vector.home)
}

/// The last step: a seated rank passes the result to its mate.
pub(super) fn tell_mate(b: &mut Builder, butterfly: Butterfly, result: Span) {
    match butterfly.mate(b.rank) {
        Some(mate) if butterfly.holds_seat(b.rank) => b.send(mate, result),
        Some(mate) => b.receive(mate, result),
        None => {}
    }
    b.wait();
}
