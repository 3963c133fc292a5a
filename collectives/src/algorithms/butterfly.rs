//! The pairing behind recursive doubling and halving, for any number of ranks.
//!
//! A butterfly has a power of two of *virtual ranks*. The first ranks form pairs that share one,
//! until all fit. Combining each pair, then adjacent virtual ranks, then adjacent twos of them and
//! so on is the *canonical order*. It depends on the number of ranks alone, and keeps the operands
//! in rank order.

use super::Vector;
use crate::schedule::{Buffer, Builder, Span};
use std::ops::Range;

#[derive(Clone, Copy)]
pub(crate) struct Butterfly {
    pub vranks: usize,
    pairs: usize,
    /// Is active even if it is the second of a pair.
    root: usize,
}

impl Butterfly {
    pub fn new(size: usize, root: usize) -> Self {
        let vranks = 1 << size.ilog2();
        Butterfly { vranks, pairs: size - vranks, root }
    }

    pub fn vrank(self, rank: usize) -> usize {
        rank - self.pairs.min(rank.div_ceil(2))
    }

    /// The ranks that these virtual ranks stand for.
    pub fn ranks(self, vranks: Range<usize>) -> Range<usize> {
        let first = |vrank: usize| vrank + vrank.min(self.pairs);
        first(vranks.start)..first(vranks.end)
    }

    /// The rank that acts for a virtual rank.
    pub fn real_rank(self, vrank: usize) -> usize {
        let ranks = self.ranks(vrank..vrank + 1);
        if ranks.contains(&self.root) { self.root } else { ranks.start }
    }

    pub fn is_active(self, rank: usize) -> bool {
        self.real_rank(self.vrank(rank)) == rank
    }

    /// The other rank of the pair, if `rank` is in one.
    pub fn mate(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// The distances between partners: 1, 2, 4, …
    pub fn distances(self) -> impl DoubleEndedIterator<Item = usize> + ExactSizeIterator {
        (0..self.vranks.ilog2()).map(|level| 1 << level)
    }

    /// The aligned run of `count` virtual ranks that holds `vrank`.
    pub fn block(vrank: usize, count: usize) -> Range<usize> {
        let first = vrank & !(count - 1);
        first..first + count
    }

    /// The canonical order, as pairs of ranks: the second's partial result joins the first's.
    pub fn merges(self) -> impl Iterator<Item = (usize, usize)> {
        let first = move |vrank| self.ranks(vrank..vrank).start;
        let level = move |distance: usize| {
            let vranks = (0..self.vranks).step_by(2 * distance);
            vranks.map(move |vrank| (first(vrank), first(vrank + distance)))
        };
        let pairs = (0..self.pairs).map(|pair| (2 * pair, 2 * pair + 1));
        pairs.chain(self.distances().flat_map(level))
    }
}

/// The first step of a reduction: the inactive rank of each pair sends its vector to the active
/// one. Returns where an active rank's partial result then is.
pub(super) fn reduce_pairs(
    b: &mut Builder,
    butterfly: Butterfly,
    vector: Vector,
) -> Option<Buffer> {
    let input = vector.input.span(vector.all());
    let Some(mate) = butterfly.mate(b.rank) else {
        return Some(vector.input);
    };
    let active = butterfly.is_active(b.rank);
    if active {
        b.combine(mate, input, vector.home.span(vector.all()));
    } else {
        b.send(mate, input);
    }
    b.wait();
    active.then_some(vector.home)
}

/// The last step: the active rank of each pair sends the result to the other.
pub(super) fn send_to_pairs(b: &mut Builder, butterfly: Butterfly, result: Span) {
    match butterfly.mate(b.rank) {
        Some(mate) if butterfly.is_active(b.rank) => b.send(mate, result),
        Some(mate) => b.receive(mate, result),
        None => {}
    }
    b.wait();
}
