//! Gather and scatter along any tree. For short blocks.
//!
//! Any rank count. Blocks must have one length, since only the root could know others.
//! A binomial tree takes lg p steps, and one more where a subtree wraps round the end of the ranks.
//! The root moves n (p − 1) / p bytes, the least possible.

use super::{Shares, runs, tree_vector::in_order};
use crate::{
    Algorithm,
    schedule::{
        Buffer::{self, Input, Output, Scratch},
        Builder, Span,
    },
    tree::Tree,
};
use std::ops::Range;

/// Maps a run of ranks in this rank's subtree to where their blocks are kept.
type Store<'a> = &'a dyn Fn(Range<usize>) -> Span;

/// The root keeps blocks in `whole`, a leaf has its own in `single`, and others use scratch.
fn store(
    b: &Builder,
    tree: &Tree,
    whole: Buffer,
    single: Buffer,
) -> impl Fn(Range<usize>) -> Span + use<> {
    let (buffer, first) = match (tree.parent, tree.children.is_empty()) {
        (None, _) => (whole, 0),
        (_, true) => (single, b.rank),
        (_, false) => (Scratch, b.rank),
    };
    let size = b.size;
    move |ranks| {
        let start = (ranks.start + size - first) % size;
        buffer.span(start..start + ranks.len())
    }
}

pub(super) fn gather(b: &mut Builder, tree: Algorithm, root: usize, in_place: bool) {
    let tree = b.tree(in_order(tree), root);
    let store = store(b, &tree, Output, Input);
    if !in_place {
        b.copy(Input.unit(0), store(b.rank..b.rank + 1));
    }
    hand_up(b, &tree, &store);
}

pub(super) fn hand_up(b: &mut Builder, tree: &Tree, store: Store) {
    for child in &tree.children {
        for ranks in runs(child.rank, child.ranks, b.size) {
            b.receive(child.rank, store(ranks));
        }
    }
    b.wait();
    if let Some(parent) = tree.parent {
        for ranks in runs(b.rank, tree.ranks(), b.size) {
            b.send(parent, store(ranks));
        }
    }
}

pub(super) fn hand_down(b: &mut Builder, tree: &Tree, store: Store) {
    if let Some(parent) = tree.parent {
        for ranks in runs(b.rank, tree.ranks(), b.size) {
            b.receive(parent, store(ranks));
        }
    }
    b.wait();
    for child in tree.children.iter().rev() {
        for ranks in runs(child.rank, child.ranks, b.size) {
            b.send(child.rank, store(ranks));
        }
    }
}

pub(super) fn scatter(b: &mut Builder, tree: Algorithm, root: usize, in_place: bool) {
    b.scratch_like = Output;
    let tree = b.tree(in_order(tree), root);
    let store = store(b, &tree, Input, Output);
    hand_down(b, &tree, &store);
    if !in_place {
        b.copy(store(b.rank..b.rank + 1), Output.unit(0));
    }
}

/// The first half of a long broadcast: each rank gets its share, in its place in the output.
pub(super) fn scatter_shares(b: &mut Builder, root: usize, shares: Shares) {
    let tree = b.tree(Algorithm::InOrderBinomial, root);
    hand_down(b, &tree, &|ranks| Output.span(shares(ranks)));
    b.wait();
}
