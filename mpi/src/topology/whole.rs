//! Graphs of which every rank knows all edges.

use std::sync::Arc;

use ringbell_collectives::{Graph, Topology};

use super::fill;
use crate::abi::*;
use crate::comm::{Comm, MPI_COMM_NULL};
use crate::error::{Result, fail};

/// Each node's neighbours.
type Nodes = [Vec<usize>];

fn nodes_of(comm: &Comm) -> Result<&Nodes> {
    match comm.topology() {
        Some(Topology::Graph(graph)) if let Some(nodes) = graph.whole() => Ok(nodes),
        _ => {
            fail!(
                MPI_ERR_TOPOLOGY,
                "this communicator has no graph topology; pass one from MPI_Graph_create"
            )
        }
    }
}

fn neighbours(comm: &Comm, rank: c_int) -> Result<&[usize]> {
    comm.peer(rank)?;
    Ok(&nodes_of(comm)?[rank as usize])
}

/// `index` holds where each node's neighbours end among `edges`.
fn read(
    comm: &Comm,
    nnodes: c_int,
    index: Array<c_int>,
    edges: Array<c_int>,
) -> Result<Arc<Nodes>> {
    let (count, size) = (nnodes as usize, comm.size());
    if count > size {
        return fail!(MPI_ERR_ARG, "the graph has {nnodes} nodes; pass 0 to {size}");
    }
    let node = |&rank: &c_int| match rank as usize {
        node if node < count => Ok(node),
        _ if rank == MPI_PROC_NULL => Ok(Graph::NULL_RANK),
        _ => fail!(MPI_ERR_RANK, "an edge leads to node {rank}; pass one under {count}"),
    };
    let mut start = 0;
    index.map(count, |end| {
        let end = end.unsigned(MPI_ERR_ARG, "index")?;
        match edges.slice(end)?.get(std::mem::replace(&mut start, end)..) {
            Some(neighbours) => neighbours.iter().map(node).collect(),
            None => {
                fail!(
                    MPI_ERR_ARG,
                    "the index array decreases to {end}; pass running sums of the degrees"
                )
            }
        }
    })
}

/// Writes as many numbers as there is room for.
fn fill_some(array: ArrayMut<c_int>, room: c_int, numbers: &[usize]) -> Result {
    fill(array, &numbers[..numbers.len().min(room.unsigned(MPI_ERR_ARG, "array's length")?)])
}

export!(
    fn MPI_Graph_create(
        comm_old: Handle<Comm>,
        nnodes: c_int,
        index: Array<c_int>,
        edges: Array<c_int>,
        _reorder: c_int,
        comm_graph: Out<Handle<Comm>>,
    ) -> Result {
        let comm = comm_old.intra()?;
        let nodes = read(&comm, nnodes, index, edges)?;
        comm_graph.give(match comm.split((comm.rank() < nodes.len()).then_some(0), 0)? {
            Some(members) => comm.child(members.with_graph(Graph::of_whole(nodes, comm.rank())?)?),
            None => MPI_COMM_NULL,
        })
    }

    fn MPI_Graph_map(
        comm: Handle<Comm>,
        nnodes: c_int,
        index: Array<c_int>,
        edges: Array<c_int>,
        newrank: Out<c_int>,
    ) -> Result {
        let comm = comm.intra()?;
        let inside = comm.rank() < read(&comm, nnodes, index, edges)?.len();
        newrank.give(if inside { narrow(comm.rank()) } else { MPI_UNDEFINED })
    }

    fn MPI_Graphdims_get(comm: Handle<Comm>, nnodes: Out<c_int>, nedges: Out<c_int>) -> Result {
        let comm = comm.get()?;
        let nodes = nodes_of(&comm)?;
        nnodes.set(narrow(nodes.len()));
        nedges.set(narrow(nodes.iter().map(Vec::len).sum()));
        Ok(())
    }

    fn MPI_Graph_get(
        comm: Handle<Comm>,
        maxindex: c_int,
        maxedges: c_int,
        index: ArrayMut<c_int>,
        edges: ArrayMut<c_int>,
    ) -> Result {
        let comm = comm.get()?;
        let (mut all, mut ends) = (Vec::new(), Vec::new());
        for neighbours in nodes_of(&comm)? {
            all.extend(neighbours);
            ends.push(all.len());
        }
        fill_some(index, maxindex, &ends)?;
        fill_some(edges, maxedges, &all)
    }

    fn MPI_Graph_neighbors_count(
        comm: Handle<Comm>,
        rank: c_int,
        nneighbors: Out<c_int>,
    ) -> Result {
        nneighbors.give(narrow(neighbours(&*comm.get()?, rank)?.len()))
    }

    fn MPI_Graph_neighbors(
        comm: Handle<Comm>,
        rank: c_int,
        maxneighbors: c_int,
        neighbors: ArrayMut<c_int>,
    ) -> Result {
        fill_some(neighbors, maxneighbors, neighbours(&*comm.get()?, rank)?)
    }
);
