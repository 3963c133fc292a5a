//! Barrier, broadcast and reduce along any tree, with the vector pipelined in segments.
//!
//! Any rank count and any reduction. One that does not commute goes up a tree rooted at rank 0,
//! and takes one more step to the real root.
//! With one segment a binomial tree takes lg p steps, the least possible. Each further segment adds
//! as many steps as the widest rank has children, and that rank moves n bytes for each child.

use super::Vector;
use crate::{
    Algorithm,
    schedule::{Buffer, Builder, Span},
};

/// The tree to use where subtrees must be runs of ranks.
pub(super) fn in_order(tree: Algorithm) -> Algorithm {
    match tree {
        Algorithm::Binomial => Algorithm::InOrderBinomial,
        other => other,
    }
}

/// The first half of a barrier: rank 0 learns that all ranks have entered.
pub(super) fn arrive(b: &mut Builder, tree: Algorithm) {
    let tree = b.tree(tree, 0);
    for child in &tree.children {
        b.receive(child.rank, Span::NOTHING);
    }
    b.wait();
    if let Some(parent) = tree.parent {
        b.send(parent, Span::NOTHING);
    }
}

/// The second half: rank 0 releases all ranks.
pub(super) fn release(b: &mut Builder, tree: Algorithm) {
    spread(b, tree, 0, 1, |_| Span::NOTHING);
}

pub(super) fn broadcast(b: &mut Builder, tree: Algorithm, root: usize, vector: Vector) {
    let segment = |segment| Buffer::Output.span(vector.segment(segment));
    spread(b, tree, root, vector.segments, segment);
}

fn spread(
    b: &mut Builder,
    tree: Algorithm,
    root: usize,
    segments: usize,
    segment: impl Fn(usize) -> Span,
) {
    let tree = b.tree(tree, root);
    for round in 0..=segments {
        if let Some(parent) = tree.parent.filter(|_| round < segments) {
            b.receive(parent, segment(round));
        }
        for child in tree.children.iter().rev().filter(|_| round > 0) {
            b.send(child.rank, segment(round - 1));
        }
        b.wait();
    }
}

pub(super) fn reduce(b: &mut Builder, tree: Algorithm, root: usize, vector: Vector) {
    let (tree, top) = if vector.ordered { (in_order(tree), 0) } else { (tree, root) };
    let tree = b.tree(tree, top);
    let subtotal = if tree.children.is_empty() { vector.input } else { vector.home };
    for segment in (0..vector.segments).map(|segment| vector.segment(segment)) {
        let mut partial = vector.input;
        for child in &tree.children {
            b.combine(child.rank, partial.span(segment.clone()), vector.home.span(segment.clone()));
            b.wait();
            partial = vector.home;
        }
        // Goes on while the next segment comes in.
        if let Some(parent) = tree.parent {
            b.send(parent, subtotal.span(segment));
        }
    }
    b.wait();
    let (total, result) = (subtotal.span(vector.all()), vector.home.span(vector.all()));
    match (b.rank == top, b.rank == root) {
        (true, true) => b.copy(total, result),
        (true, false) => b.send(root, total),
        (false, true) => b.receive(top, result),
        (false, false) => {}
    }
    b.wait();
}
