//! Communicators made from others, and what can be asked about them.

use ringbell_collectives::Topology;

use crate::{CacheCounts, Communicator, Graph, Grid, Group, Likeness, Result};

/// Unless it says otherwise, a call that makes a communicator is collective: every rank of `self`
/// makes it. Dropping the last clone frees a communicator, with no message.
impl Communicator {
    /// The same ranks and topology, with messages of their own. Give one to each library.
    pub fn dup(&self) -> Result<Communicator> {
        Ok(Self(self.0.dup()?))
    }

    /// The ranks that pass the same `colour`, ordered by `key`, then by their rank here. A rank
    /// that passes `None` takes part, and gets `None`.
    pub fn split(&self, colour: Option<i64>, key: i64) -> Result<Option<Communicator>> {
        Ok(self.0.split(colour, key)?.map(Self))
    }

    /// The ranks that share memory with this one, in their order here.
    pub fn split_by_machine(&self) -> Result<Communicator> {
        let local = self.0.split_by_machine(Some(0))?;
        Ok(Self(local.expect("a rank with a key joins its machine's communicator")))
    }

    /// The members of `group`, in its order. Only they take part, and others get `None` at once.
    /// `tag` keeps apart the calls that several threads make at the same time.
    pub fn with_group(&self, group: &Group, tag: i32) -> Result<Option<Communicator>> {
        Ok(self.0.create_group(group, tag)?.map(Self))
    }

    /// The `size` ranks `start`, `start + stride` and so on. Only they take part, and others get
    /// `None` at once. Asking again gives the same communicator, with no message.
    pub fn strided(
        &self,
        start: usize,
        stride: isize,
        size: usize,
    ) -> Result<Option<Communicator>> {
        Ok(self.0.strided(start, stride, size)?.map(Self))
    }

    /// The first ranks, laid out row by row on `grid`. Those past its end get `None`.
    pub fn with_grid(&self, grid: Grid) -> Result<Option<Communicator>> {
        Ok(self.0.with_grid(grid)?.map(Self))
    }

    /// The slice of the grid through this rank that spans the dimensions marked in `keep`.
    pub fn sub_grid(&self, keep: &[bool]) -> Result<Communicator> {
        Ok(Self(self.0.sub_grid(keep)?))
    }

    /// The same ranks, each with the neighbours that it names in `graph`.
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

    /// How alike the two communicators are. It sends nothing.
    pub fn compare(&self, other: &Communicator) -> Likeness {
        self.0.compare(&other.0)
    }

    /// The look-ups and hits of this communicator's caches of trees and schedules.
    pub fn cache_counts(&self) -> Result<CacheCounts> {
        Ok(self.0.cache_counts()?)
    }
}
