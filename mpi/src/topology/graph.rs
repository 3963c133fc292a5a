//! Distributed graphs.

use std::iter::repeat_n;
use std::ptr::without_provenance_mut;

use ringbell_collectives::{Graph, Topology};

use super::fill;
use crate::abi::*;
use crate::comm::Comm;
use crate::error::{Result, fail};
use crate::info::Info;

constants! { *mut c_int as without_provenance_mut:
    MPI_UNWEIGHTED = 10,
    MPI_WEIGHTS_EMPTY = 11,
}

/// An array, or one of the constants above. C is told that it is a pointer, or its compiler would
/// warn that the constants are no arrays.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Weights<A>(A);

impl<A: Argument> Argument for Weights<A> {}

#[cfg(test)]
impl<A: header::Declare> header::Declare for Weights<A> {
    fn declare(name: &str) -> String {
        A::declare(&format!("*{name}")).replace("[]", "")
    }
}

impl Weights<Array<c_int>> {
    fn are_given(self) -> bool {
        self.0.address() != MPI_UNWEIGHTED.addr()
    }

    fn read(self, edges: usize) -> Result<Vec<u32>> {
        self.0.map(edges, |weight| Ok(weight.unsigned(MPI_ERR_ARG, "weight")? as u32))
    }
}

impl Weights<ArrayMut<c_int>> {
    fn write(self, weights: &[u32]) -> Result {
        if self.0.address() == MPI_UNWEIGHTED.addr() {
            return Ok(());
        }
        self.0.fill(weights.iter().map(|&weight| weight as c_int))
    }
}

fn graph_of(comm: &Comm) -> Result<&Graph> {
    match comm.topology() {
        Some(Topology::Graph(graph)) if graph.whole().is_none() => Ok(graph),
        _ => fail!(
            MPI_ERR_TOPOLOGY,
            "this communicator has no distributed graph topology; pass one from \
             MPI_Dist_graph_create"
        ),
    }
}

fn degree(degree: c_int) -> Result<usize> {
    degree.unsigned(MPI_ERR_ARG, "degree")
}

fn members(comm: &Comm, count: usize, ranks: Array<c_int>) -> Result<Vec<usize>> {
    ranks.map(count, |rank| match rank {
        MPI_PROC_NULL => Ok(Graph::NULL_RANK),
        _ => comm.peer(rank).map(|_| rank as usize),
    })
}

export!(
    fn MPI_Dist_graph_create_adjacent(
        comm_old: Handle<Comm>,
        indegree: c_int,
        sources: Array<c_int>,
        sourceweights: Weights<Array<c_int>>,
        outdegree: c_int,
        destinations: Array<c_int>,
        destweights: Weights<Array<c_int>>,
        _info: Handle<Info>,
        _reorder: c_int,
        comm_dist_graph: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm_old.intra()?;
        let sources = members(&comm, degree(indegree)?, sources)?;
        let destinations = members(&comm, degree(outdegree)?, destinations)?;
        let mut graph = Graph::unchecked(&sources, &destinations);
        if sourceweights.are_given() || destweights.are_given() {
            let (ins, outs) =
                (sourceweights.read(sources.len())?, destweights.read(destinations.len())?);
            graph = graph.with_weights(&ins, &outs)?;
        }
        comm_dist_graph.give(comm.child(comm.with_graph(graph)?))
    }

    fn MPI_Dist_graph_create(
        comm_old: Handle<Comm>,
        n: c_int,
        sources: Array<c_int>,
        degrees: Array<c_int>,
        destinations: Array<c_int>,
        weights: Weights<Array<c_int>>,
        _info: Handle<Info>,
        _reorder: c_int,
        comm_dist_graph: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm_old.intra()?;
        let sources = members(&comm, n.unsigned(MPI_ERR_ARG, "number of sources")?, sources)?;
        let degrees: Vec<_> = degrees.map(sources.len(), degree)?;
        let destinations = members(&comm, degrees.iter().sum(), destinations)?;
        let sources =
            sources.into_iter().zip(degrees).flat_map(|(source, degree)| repeat_n(source, degree));
        let edges = Vec::from_iter(sources.zip(destinations));
        let weights = weights.are_given().then(|| weights.read(edges.len())).transpose()?;
        comm_dist_graph.give(comm.child(comm.with_edges(&edges, weights.as_deref())?))
    }

    fn MPI_Dist_graph_neighbors_count(
        comm: Handle<Comm>,
        indegree: Out<c_int>,
        outdegree: Out<c_int>,
        weighted: Out<c_int>,
    ) -> Result {
        let comm = comm.get()?;
        let graph = graph_of(&comm)?;
        indegree.set(narrow(graph.sources().len()));
        outdegree.set(narrow(graph.destinations().len()));
        weighted.set(graph.weights().is_some().into());
        Ok(())
    }

    fn MPI_Dist_graph_neighbors(
        comm: Handle<Comm>,
        maxindegree: c_int,
        sources: ArrayMut<c_int>,
        sourceweights: Weights<ArrayMut<c_int>>,
        maxoutdegree: c_int,
        destinations: ArrayMut<c_int>,
        destweights: Weights<ArrayMut<c_int>>,
    ) -> Result {
        let comm = comm.get()?;
        let graph = graph_of(&comm)?;
        let ins = graph.sources().len().min(degree(maxindegree)?);
        let outs = graph.destinations().len().min(degree(maxoutdegree)?);
        if let Some((source_weights, destination_weights)) = graph.weights() {
            sourceweights.write(&source_weights[..ins])?;
            destweights.write(&destination_weights[..outs])?;
        }
        fill(sources, &graph.sources()[..ins])?;
        fill(destinations, &graph.destinations()[..outs])
    }
);
