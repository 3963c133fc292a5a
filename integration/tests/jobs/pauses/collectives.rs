//! Collective operations, and what plain loops over all ranks' inputs give.

use fastrand::Rng;
use ringbell::op::Sum;
use ringbell::{Borrowed, Communicator, Operation, Result, Scope};

use super::data::{Check, MIB, Memory, length, memory, words};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}
use Kind::*;

const KINDS: [Kind; 10] = [
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    Scan,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
];

struct Call {
    kind: Kind,
    root: usize,
    started: bool,
    send: Memory,
    check: Check,
}

impl Call {
    /// `block` is the number of words that go from one rank to another.
    fn new(ranks: &Communicator, rng: &mut Rng, kind: Kind, block: usize) -> Result<Call> {
        let (rank, size) = (ranks.rank(), ranks.size());
        let (root, started, allocated) = (rng.usize(..size), rng.u8(..4) == 0, rng.u8(..6) == 0);
        let seeds: Vec<_> = (0..size * size).map(|_| rng.u64(..)).collect();
        let piece = |from: usize, to: usize| words(seeds[from * size + to], block);
        let all_for = |to| (0..size).flat_map(|from| piece(from, to)).collect();
        let sum = |ranks: usize, to| {
            let add = |a: Vec<u64>, b: Vec<u64>| a.iter().zip(b).map(|(a, b)| a + b).collect();
            (0..ranks).map(|from| piece(from, to)).reduce(add).expect("a rank")
        };
        let send = match kind {
            Barrier | Broadcast => Vec::new(),
            Scatter if rank != root => Vec::new(),
            ReduceScatter | Scatter | Alltoall => {
                (0..size).flat_map(|to| piece(rank, to)).collect()
            }
            Reduce | Allreduce | Scan | Gather | Allgather => piece(rank, 0),
        };
        let expected = match kind {
            Barrier => Vec::new(),
            Reduce | Gather if rank != root => Vec::new(),
            Broadcast => piece(root, 0),
            Reduce | Allreduce => sum(size, 0),
            Scan => sum(rank + 1, 0),
            ReduceScatter => sum(size, rank),
            Gather | Allgather => all_for(0),
            Scatter => piece(root, rank),
            Alltoall => all_for(rank),
        };
        let is_source = kind == Broadcast && rank == root;
        let before = if is_source { expected.clone() } else { vec![u64::MAX; expected.len()] };
        let what = format!("{kind:?} of {block} words, root {root} of {size}, started: {started}");
        let check = Check { what, got: memory(ranks, before, allocated)?, expected };
        Ok(Call { kind, root, started, send: memory(ranks, send, allocated)?, check })
    }

    fn begin<'s>(&'s mut self, ranks: &Communicator, scope: &Scope<'s, '_>) -> Result<()> {
        fn go<'s, B: Borrowed + 's>(
            (ranks, scope): (&Communicator, Option<&Scope<'s, '_>>),
            operation: Operation<B>,
        ) -> Result<()> {
            match scope {
                Some(scope) => scope.start(operation).map(drop),
                None => ranks.run(operation).map(drop),
            }
        }
        let (how, root) = ((ranks, self.started.then_some(scope)), self.root);
        let (send, recv) = (&self.send[..], &mut self.check.got[..]);
        match self.kind {
            Barrier => go(how, Operation::barrier()),
            Broadcast => go(how, Operation::broadcast(recv, root)),
            Reduce => go(how, Operation::reduce(send, recv, Sum, root)),
            Allreduce => go(how, Operation::allreduce(send, recv, Sum)),
            Scan => go(how, Operation::scan(send, recv, Sum)),
            ReduceScatter => go(how, Operation::reduce_scatter(send, recv, Sum)),
            Gather => go(how, Operation::gather(send, recv, root)),
            Scatter => go(how, Operation::scatter(send, recv, root)),
            Allgather => go(how, Operation::allgather(send, recv)),
            Alltoall => go(how, Operation::alltoall(send, recv)),
        }
    }

    /// One whose longest buffer has 1 to 6 MiB.
    fn long(ranks: &Communicator, rng: &mut Rng, kind: Kind) -> Result<Call> {
        let block = match kind {
            Broadcast | Reduce | Allreduce | Scan => rng.usize(MIB..3 * MIB),
            Gather | Scatter => rng.usize(MIB..6 * MIB) / ranks.size(),
            _ => rng.usize(MIB..3 * MIB) / ranks.size(),
        };
        Call::new(ranks, rng, kind, block)
    }
}

/// Those that are started overlap the later ones.
fn carry_out(ranks: &Communicator, calls: &mut [Call]) -> Result<()> {
    ranks.scope(|scope| calls.iter_mut().try_for_each(|call| call.begin(ranks, scope)))
}

/// Often more calls than the eight after which a communicator opens its shared segment.
pub fn series(ranks: &Communicator, rng: &mut Rng) -> Result<Vec<Check>> {
    let count = rng.usize(1..20);
    let draw = |_| {
        let (kind, block) = (KINDS[rng.usize(..KINDS.len())], length(rng, MIB / 8));
        if rng.u8(..40) == 0 {
            Call::long(ranks, rng, kind)
        } else {
            Call::new(ranks, rng, kind, block)
        }
    };
    let mut calls = (0..count).map(draw).collect::<Result<Vec<_>>>()?;
    carry_out(ranks, &mut calls)?;
    Ok(calls.into_iter().map(|call| call.check).collect())
}

/// A call that some ranks leave long before others, to come just before finishing.
pub fn long_call(ranks: &Communicator, rng: &mut Rng) -> Result<Check> {
    let kind = [Gather, Gather, Scatter, Broadcast, Reduce, Allreduce, Alltoall][rng.usize(..7)];
    let mut calls = [Call::long(ranks, rng, kind)?];
    carry_out(ranks, &mut calls)?;
    let [call] = calls;
    Ok(call.check)
}
