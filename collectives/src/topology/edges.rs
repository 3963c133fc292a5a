//! Making a graph of edges that any rank may name: each is sent to the ranks at its ends.

#![allow(unsafe_code)]

use ringbell_typecache::{Datatype, Element};

use super::{Graph, check_length, check_rank, unless_null};
use crate::{Algorithm, Blocks, Call, Communicator, Data, Result};

/// What a rank is told of one of its edges: `INCOMING` or `OUTGOING`, the other rank, the weight.
type End = [u64; 3];

const INCOMING: u64 = 0;
const OUTGOING: u64 = 1;

impl Communicator {
    /// The same ranks, as a graph of all the `(source, destination)` edges that any of them gives.
    /// Collective; all ranks give weights, or none does.
    ///
    /// A rank's edges are ordered by the rank that gave them, then as that rank listed them.
    pub fn with_edges(
        &self,
        edges: &[(usize, usize)],
        weights: Option<&[u32]>,
    ) -> Result<Communicator> {
        for &(source, destination) in edges {
            check_rank(source.max(destination), self.size())?;
        }
        self.with_nullable_edges(edges, weights)
    }

    /// As [`Self::with_edges`], but either end of an edge may be [`Graph::NULL_RANK`].
    #[doc(hidden)]
    pub fn with_nullable_edges(
        &self,
        edges: &[(usize, usize)],
        weights: Option<&[u32]>,
    ) -> Result<Communicator> {
        if let Some(weights) = weights {
            check_length("weights", weights.len(), edges.len())?;
        }
        let mut told = vec![Vec::new(); self.size()];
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
        let ends = self.exchange(&told)?;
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

    /// Sends each rank its list, and joins the lists received in the order of their senders.
    fn exchange(&self, lists: &[Vec<End>]) -> Result<Vec<End>> {
        let datatype = &Datatype::contiguous(size_of::<End>(), &Datatype::of(Element::Byte))?;
        let send_counts: Vec<_> = lists.iter().map(Vec::len).collect();
        let mut recv_counts = send_counts.clone();
        let counts = Data {
            base: recv_counts.as_mut_ptr().cast(),
            count: size_of::<usize>(),
            datatype: &Datatype::of(Element::Byte),
        };
        let call = Call::Alltoall { send: None, recv: Blocks::Even(counts) };
        // SAFETY: there is one count for each rank, and the call blocks.
        unsafe { self.run(&call, Algorithm::Tuned)? };

        let mut sent = lists.concat();
        let mut received = vec![End::default(); recv_counts.iter().sum()];
        let call = Call::Alltoall {
            send: Some(Blocks::Varying {
                base: sent.as_mut_ptr().cast(),
                counts: &send_counts,
                displacements: &starts(&send_counts),
                datatype,
            }),
            recv: Blocks::Varying {
                base: received.as_mut_ptr().cast(),
                counts: &recv_counts,
                displacements: &starts(&recv_counts),
                datatype,
            },
        };
        // SAFETY: each array holds its blocks end to end, and the call blocks.
        unsafe { self.run(&call, Algorithm::Tuned)? };
        Ok(received)
    }
}

fn starts(counts: &[usize]) -> Vec<isize> {
    let start = |next: &mut isize, &count| Some(std::mem::replace(next, *next + count as isize));
    counts.iter().scan(0, start).collect()
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, thread};

    use ringbell_transport::Endpoint;

    use super::*;
    use crate::Topology;

    const RANKS: usize = 4;

    /// Source, destination and weight, with repeats and self-edges. Rank 0 names none.
    fn named_by(rank: usize) -> Vec<(usize, usize, u32)> {
        let mut rng = fastrand::Rng::with_seed(rank as u64);
        (0..7 * rank).map(|_| (rng.usize(..RANKS), rng.usize(..RANKS), rng.u32(..))).collect()
    }

    fn check(world: Communicator) {
        let rank = world.rank();
        assert!(world.with_edges(&[(0, RANKS)], None).is_err());
        assert!(world.with_edges(&[(0, 1)], Some(&[])).is_err());

        let named = named_by(rank).into_iter().map(|(from, to, weight)| ((from, to), weight));
        let (edges, weights): (Vec<_>, Vec<_>) = named.collect();
        let made = world.with_edges(&edges, Some(&weights)).unwrap();

        let all = || (0..RANKS).flat_map(named_by);
        let (sources, ins): (Vec<_>, Vec<_>) =
            all().filter_map(|(from, to, weight)| (to == rank).then_some((from, weight))).collect();
        let (destinations, outs): (Vec<_>, Vec<_>) =
            all().filter_map(|(from, to, weight)| (from == rank).then_some((to, weight))).collect();
        let want = Graph::new(RANKS, &sources, &destinations).unwrap();
        let want = Topology::Graph(want.with_weights(&ins, &outs).unwrap());
        assert_eq!(made.topology(), Some(&want));
    }

    #[test]
    fn both_ends_learn_of_each_edge_in_one_order() {
        thread::scope(|scope| {
            for endpoint in Endpoint::local_job(RANKS).unwrap() {
                scope.spawn(|| check(Communicator::world(Arc::new(endpoint)).unwrap()));
            }
        });
    }
}
