//! Communicators made from others, and what can be asked about them.

use ringbell_collectives::Topology;

use crate::{CacheCounts, Communicator, Graph, Grid, Group, Likeness, Result};

/// A call that makes a communicator is collective unless its description says otherwise: every rank
/// of `self` must call it. Dropping the last clone frees a communicator, and sends no message.
impl Communicator {
    /// Makes a communicator with the same ranks and topology, whose messages never match those of
    /// `self`. Give each library its own duplicate.
    pub fn dup(&self) -> Result<Communicator> {
        Ok(Self(self.0.dup()?))
    }

    /// Makes a communicator of the ranks that pass the same `colour`. They are ordered by `key`,
    /// and then by their rank in `self`. A rank that passes `None` takes part in the call, and gets
    /// `None`.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<Communicator>> {
        Ok(self.0.split(colour, key)?.map(Self))
    }

    /// Makes a communicator of the ranks that share memory with this one. They keep their order.
    pub fn split_by_machine(&self) -> Result<Communicator> {
        let local = self.0.split_by_machine(Some(0))?;
        Ok(Self(local.expect("a rank with a key joins its machine's communicator")))
    }

    /// Makes a communicator of the members of `group`, in the group's order. Only the members take
    /// part, and other ranks get `None` at once. Threads that call this at the same time must pass
    /// different values of `tag`.
    pub fn with_group(&self, group: &Group, tag: i32) -> Result<Option<Communicator>> {
        Ok(self.0.create_group(group, tag)?.map(Self))
    }

    /// Makes a communicator of the `size` ranks `start`, `start + stride` and so on. Only those
    /// ranks take part, and the others get `None` at once. A second call with the same arguments
    /// returns the same communicator, and sends no message.
    pub fn strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Option<Communicator>> {
        Ok(self.0.strided(start, stride, size)?.map(Self))
    }

    /// Makes a communicator whose ranks are laid out row by row on `grid`, like `MPI_Cart_create`.
    /// If the grid has fewer places than `self` has ranks, the last ranks get `None`.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Communicator>> {
        Ok(self.0.with_grid(grid)?.map(Self))
    }

    /// Makes a communicator of a part of the grid, such as this rank's row, like `MPI_Cart_sub`.
    /// The new grid has the dimensions for which `keep` is true.
    pub fn sub_grid(&self, keep: &[bool]) -> Result<Communicator> {
        Ok(Self(self.0.sub_grid(keep)?))
    }

    /// Makes a communicator of the same ranks with a graph topology. Each rank names its own
    /// neighbours in `graph`.
    pub fn with_graph(&self, graph: Graph) -> Result<Communicator> {
        Ok(Self(self.0.with_graph(graph)?))
    }

    /// The members, as ranks of the whole job.
    pub fn group(&self) -> &Group {
        self.0.group()
    }

    /// The grid that the ranks are laid out on, if any.
    pub fn grid(&self) -> Option<&Grid> {
        match self.0.topology()? {
            Topology::Grid(grid) => Some(grid),
            _ => None,
        }
    }

    /// This rank's part of the graph that the ranks are laid out on, if any.
    pub fn graph(&self) -> Option<&Graph> {
        match self.0.topology()? {
            Topology::Graph(graph) => Some(graph),
            _ => None,
        }
    }

    /// Tells whether the two communicators are the same, or have the same members. It sends no
    /// message.
    pub fn compare(&self, other: &Communicator) -> Likeness {
        self.0.compare(&other.0)
    }

    /// The look-ups and hits of this communicator's caches of trees and schedules.
    pub fn cache_counts(&self) -> Result<CacheCounts> {
        Ok(self.0.cache_counts()?)
    }
}
