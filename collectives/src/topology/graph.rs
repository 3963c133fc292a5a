//! Distributed graphs.

use std::sync::Arc;

use super::{TopologyError, check_length, check_rank, unless_null};

/// One rank's edges in a directed graph of ranks. Edges keep their order, and may repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Graph {
    sources: Vec<usize>,
    destinations: Vec<usize>,
    weights: Option<(Vec<u32>, Vec<u32>)>,
    whole: Option<Arc<[Vec<usize>]>>,
}

impl Graph {
    /// Stands for `MPI_PROC_NULL` among the neighbours of a graph that C makes.
    #[doc(hidden)]
    pub const NULL_RANK: usize = usize::MAX;

    /// Edges from `sources` to this rank and from it to `destinations`, among `ranks` ranks.
    pub fn new(
        ranks: usize,
        sources: &[usize],
        destinations: &[usize],
    ) -> Result<Graph, TopologyError> {
        (sources.iter().chain(destinations)).try_for_each(|&rank| check_rank(rank, ranks))?;
        Ok(Graph::unchecked(sources, destinations))
    }

    /// A neighbour may be [`Graph::NULL_RANK`]. The communicator that takes the graph checks the
    /// rest.
    #[doc(hidden)]
    pub fn unchecked(sources: &[usize], destinations: &[usize]) -> Graph {
        Graph {
            sources: sources.into(),
            destinations: destinations.into(),
            weights: None,
            whole: None,
        }
    }

    /// Refuses a neighbour that is neither null nor one of so many `ranks`.
    pub(crate) fn check(&self, ranks: usize) -> Result<(), TopologyError> {
        let neighbours = self.sources.iter().chain(&self.destinations);
        neighbours
            .filter_map(|&rank| unless_null(rank))
            .try_for_each(|rank| check_rank(rank, ranks))
    }

    /// The edges of `rank`, which go both ways, in a graph that lists every rank's neighbours.
    #[doc(hidden)]
    pub fn of_whole(whole: Arc<[Vec<usize>]>, rank: usize) -> Result<Graph, TopologyError> {
        check_rank(rank, whole.len())?;
        let own = Graph::unchecked(&whole[rank], &whole[rank]);
        Ok(Graph { whole: Some(whole), ..own })
    }

    /// Every rank's neighbours, if it was made from those.
    #[doc(hidden)]
    pub fn whole(&self) -> Option<&[Vec<usize>]> {
        self.whole.as_deref()
    }

    /// Gives each edge a weight. Weights are kept for the application, and change nothing here.
    pub fn with_weights(
        self,
        sources: &[u32],
        destinations: &[u32],
    ) -> Result<Graph, TopologyError> {
        check_length("source weights", sources.len(), self.sources.len())?;
        check_length("destination weights", destinations.len(), self.destinations.len())?;
        let weights = Some((sources.into(), destinations.into()));
        Ok(Graph { weights, ..self })
    }

    /// The ranks that this one receives from.
    pub fn sources(&self) -> &[usize] {
        &self.sources
    }

    /// The ranks that this one sends to.
    pub fn destinations(&self) -> &[usize] {
        &self.destinations
    }

    /// The weights of the sources and of the destinations, if it has any.
    pub fn weights(&self) -> Option<(&[u32], &[u32])> {
        let (sources, destinations) = self.weights.as_ref()?;
        Some((sources, destinations))
    }
}
