//! Making a graph of edges that any rank may name: each is sent to the ranks at its ends.

use super::{Graph, check_length, check_rank, unless_null};
use crate::{Communicator, Result};

/// What a rank is told of one of its edges: `INCOMING` or `OUTGOING`, the other rank, the weight.
type End = [u64; 3];

const INCOMING: u64 = 0;
const OUTGOING: u64 = 1;

impl Communicator {
    /// The same ranks, as a graph of all the `(source, destination)` edges that any of them gives.
    /// Collective; all ranks give weights, or none does.
    ///
    /// A rank's edges are ordered by the rank that gave them, then as that rank listed them.
    /// Either end of an edge may be [`Graph::NULL_RANK`].
    #[doc(hidden)]
    pub fn with_edges(
        &self,
        edges: &[(usize, usize)],
        weights: Option<&[u32]>,
    ) -> Result<Communicator> {
        if let Some(weights) = weights {
            check_length("weights", weights.len(), edges.len())?;
        }
        let mut told = vec![Vec::<End>::new(); self.size()];
        for (edge, &(source, destination)) in edges.iter().enumerate() {
            let weight = weights.map_or(0, |weights| weights[edge].into());
            let ends = [(source, OUTGOING, destination), (destination, INCOMING, source)];
            for (rank, direction, other) in ends {
                if let Some(rank) = unless_null(rank) {
                    check_rank(rank, self.size())?;
                    told[rank].push([direction, other as u64, weight]);
                }
            }
        }
        let ends = self.alltoall_lists(&told)?;
        let [(sources, ins), (destinations, outs)] = [INCOMING, OUTGOING].map(|direction| {
            let ends = ends.iter().filter(|end| end[0] == direction);
            ends.map(|&[_, rank, weight]| (rank as usize, weight as u32))
                .collect::<(Vec<_>, Vec<_>)>()
        });
        let graph = Graph::unchecked(&sources, &destinations);
        self.with_graph(match weights {
            Some(_) => graph.with_weights(&ins, &outs)?,
            None => graph,
        })
    }
}
