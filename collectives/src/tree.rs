//! One rank's place in a tree.
//!
//! Trees are laid out over positions, counted from the root. In all but the plain binomial tree a
//! subtree is a run of positions that starts with its own root, which lets them combine in rank
//! order and gather without reordering.

use crate::{Algorithm, cache::Cache};
use std::sync::Arc;

pub(crate) const MAX_FAN_OUT: usize = 32;
pub(crate) const CHAINS: usize = 4;
pub(crate) const RADIX: usize = 4;
const CACHED_TREES: usize = 1024;

pub(crate) struct Child {
    pub rank: usize,
    /// The ranks in its subtree, itself among them.
    pub ranks: usize,
}

pub(crate) struct Tree {
    pub parent: Option<usize>,
    /// In the order in which to collect from them. Spreading goes the other way.
    pub children: Vec<Child>,
}

impl Tree {
    pub fn new(algorithm: Algorithm, size: usize, rank: usize, root: usize) -> Tree {
        let position = (rank + size - root) % size;
        let mut tree = match algorithm {
            Algorithm::Binomial => binomial(size, position),
            Algorithm::InOrderBinomial => k_nomial(size, position, 2),
            Algorithm::KNomial => k_nomial(size, position, RADIX),
            Algorithm::Binary => divided(size, position, 2, 2),
            Algorithm::Pipeline => divided(size, position, 1, 1),
            Algorithm::Chain => divided(size, position, CHAINS, 1),
            Algorithm::Linear => divided(size, position, MAX_FAN_OUT, MAX_FAN_OUT),
            _ => unreachable!("{algorithm} is not a tree"),
        };
        let children = tree.children.iter_mut().map(|child| &mut child.rank);
        for position in children.chain(&mut tree.parent) {
            *position = (*position + root) % size;
        }
        tree
    }

    /// The ranks in this rank's subtree.
    pub fn ranks(&self) -> usize {
        1 + self.children.iter().map(|child| child.ranks).sum::<usize>()
    }
}

/// A position's parent is that position without its highest bit.
fn binomial(size: usize, position: usize) -> Tree {
    let mut children = Vec::new();
    let mut bit = (position + 1).next_power_of_two();
    while position + bit < size {
        let rank = position + bit;
        children.push(Child { rank, ranks: (size - rank).div_ceil(2 * bit) });
        bit *= 2;
    }
    children.reverse();
    let parent = position.checked_ilog2().map(|high| position - (1 << high));
    Tree { parent, children }
}

/// A position's parent is that position without its lowest digit.
fn k_nomial(size: usize, position: usize, radix: usize) -> Tree {
    let mut children = Vec::new();
    let mut weight = 1;
    while weight < size && position.is_multiple_of(weight * radix) {
        let ranks = (1..radix).map(|digit| position + digit * weight);
        let child = |rank| Child { rank, ranks: weight.min(size - rank) };
        children.extend(ranks.filter(|&rank| rank < size).map(child));
        weight *= radix;
    }
    let parent = (position > 0).then(|| position - position % (weight * radix));
    Tree { parent, children }
}

/// Each position divides those below it evenly among its children.
fn divided(size: usize, position: usize, root_fan_out: usize, fan_out: usize) -> Tree {
    let (mut parent, mut node) = (None, Child { rank: 0, ranks: size });
    loop {
        let below = node.ranks - 1;
        let count = below.min(if parent.is_none() { root_fan_out } else { fan_out });
        let start = |child: usize| node.rank + 1 + child * below / count;
        let mut children =
            (0..count).map(|i| Child { rank: start(i), ranks: start(i + 1) - start(i) });
        if node.rank == position {
            return Tree { parent, children: children.collect() };
        }
        let next = children.find(|child| position < child.rank + child.ranks);
        (parent, node) = (Some(node.rank), next.expect("the children cover the subtree"));
    }
}

/// The key holds a size and a rank too, since two-level algorithms work on parts of a communicator.
pub(crate) type Trees = Cache<(Algorithm, [usize; 3]), Arc<Tree>>;

impl Default for Trees {
    fn default() -> Self {
        Cache::new(CACHED_TREES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn children(algorithm: Algorithm, size: usize, rank: usize) -> Vec<usize> {
        let tree = Tree::new(algorithm, size, rank, 0);
        tree.children.iter().map(|child| child.rank).collect()
    }

    #[test]
    fn trees_have_the_shapes_that_their_names_promise() {
        assert_eq!(children(Algorithm::Binomial, 8, 1), [5, 3]);
        assert_eq!(children(Algorithm::InOrderBinomial, 8, 4), [5, 6]);
        assert_eq!(children(Algorithm::KNomial, 16, 0), [1, 2, 3, 4, 8, 12]);
        assert_eq!(children(Algorithm::Binary, 7, 0), [1, 4]);
        assert_eq!(children(Algorithm::Pipeline, 7, 3), [4]);
        assert_eq!(children(Algorithm::Chain, 13, 0), [1, 4, 7, 10]);
        assert_eq!(children(Algorithm::Chain, 13, 4), [5]);
        assert_eq!(children(Algorithm::Linear, 33, 0), Vec::from_iter(1..33));
        assert_eq!(children(Algorithm::Linear, 4096, 0).len(), MAX_FAN_OUT);
    }

    #[test]
    fn parents_and_children_agree() {
        for &algorithm in Algorithm::ALL.iter().filter(|a| a.is_tree()) {
            for size in 1..100 {
                let tree = |rank| Tree::new(algorithm, size, rank, size / 3);
                assert_eq!(tree(size / 3).ranks(), size);
                for rank in 0..size {
                    for child in tree(rank).children {
                        let below = tree(child.rank);
                        assert_eq!((below.parent, below.ranks()), (Some(rank), child.ranks));
                    }
                }
            }
        }
    }
}
