//! Communicators with a topology. Ranks are never reordered, which the standard allows.

mod graph;
mod grid;
mod whole;

use ringbell_collectives::{Graph, Topology, TopologyError};

use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Error, Result};

constants! { c_int:
    MPI_CART = 211,
    MPI_GRAPH = 212,
    MPI_DIST_GRAPH = 213,
}

impl From<TopologyError> for Box<Error> {
    #[cold]
    fn from(error: TopologyError) -> Self {
        let class = match error {
            TopologyError::Rank { .. } => MPI_ERR_RANK,
            TopologyError::Shape { .. } | TopologyError::Indivisible { .. } => MPI_ERR_DIMS,
            _ => MPI_ERR_ARG,
        };
        Error::new(class, error)
    }
}

/// Writes ranks, lengths or coordinates from the start of an array.
fn fill(array: ArrayMut<c_int>, numbers: &[usize]) -> Result {
    array.fill(numbers.iter().map(|&number| match number {
        Graph::NULL_RANK => MPI_PROC_NULL,
        _ => narrow(number),
    }))
}

export!(
    fn MPI_Topo_test(comm: Handle<Comm>, status: Out<c_int>) -> Result {
        status.give(match comm.get()?.topology() {
            Some(Topology::Grid(_)) => MPI_CART,
            Some(Topology::Graph(graph)) if graph.whole().is_some() => MPI_GRAPH,
            Some(Topology::Graph(_)) => MPI_DIST_GRAPH,
            _ => MPI_UNDEFINED,
        })
    }
);
