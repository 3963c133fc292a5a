//! Ranks on one machine combine first, and one leader of each machine crosses the network.
//!
//! Within a machine the data goes through the shared segment, or by messages where none is open.
//! Both combine in the canonical order. Operations on blocks, and a reduction that does not
//! commute, need each machine's ranks to be a run. Reduce-scatter needs a commutative reduction.
//! The cost is that of the leaders' algorithm among the machines, and of an exchange on each side.

use super::{Shape, Vector, allgather, doubling, one_level, tree_blocks, tree_vector};
use crate::{
    Algorithm,
    algorithm::Operation::{self, *},
    machines::Machines,
    schedule::{
        Buffer::{self, Input, Output, Scratch},
        Builder, Span,
    },
};
use std::ops::Range;

const LOCAL_TREE: Algorithm = Algorithm::InOrderBinomial;

/// The two teams of a rank.
struct Levels<'a> {
    machines: &'a Machines,
    size: usize,
    /// This rank's machine, and the ranks on it.
    machine: usize,
    local: Vec<usize>,
    /// The index in `local` of its leader.
    leader: usize,
    is_leader: bool,
    leaders: Vec<usize>,
    /// The leaders' collective.
    across: Shape,
}

/// Whether the leaders run this algorithm of the operation as it is, and not another in its place.
pub(crate) fn leaders_can_use(
    operation: Operation,
    algorithm: Algorithm,
    machines: &Machines,
) -> bool {
    match (operation, algorithm) {
        (ReduceScatter, Algorithm::Pairwise) => false,
        (Alltoall, Algorithm::Bruck) => machines.are_even(),
        _ => true,
    }
}

pub(super) fn build(b: &mut Builder, shape: &Shape, vector: Vector, machines: &Machines) {
    let levels = Levels::new(b, shape, machines);
    let cross = |b: &mut Builder| {
        let combined = Vector { input: vector.home, ..vector };
        b.among(&levels.leaders, |b| one_level(b, &levels.across, combined));
    };
    match shape.operation {
        Barrier => {
            let nothing = [Span::NOTHING; 2];
            levels.share(b, Gather, nothing, |b| tree_vector::arrive(b, LOCAL_TREE));
            cross(b);
            levels.share(b, Broadcast, nothing, |b| tree_vector::release(b, LOCAL_TREE));
        }
        Broadcast => {
            cross(b);
            levels.broadcast(b, vector);
        }
        Reduce | Allreduce => {
            levels.reduce(b, vector);
            cross(b);
            if shape.operation == Allreduce {
                levels.broadcast(b, vector);
            }
        }
        Allgather => {
            let own = if shape.in_place { Output.unit(b.rank) } else { Input.unit(0) };
            levels.gather(b, own, Output.span(levels.own_ranks()));
            let shares = |machines| levels.ranks_on(machines);
            b.among(&levels.leaders, |b| allgather(b, shape.algorithm, None, &shares));
            levels.broadcast(b, Vector { units: levels.size, segments: 1, ..vector });
        }
        Gather => gather(b, &levels, shape),
        Scatter => scatter(b, &levels, shape),
        ReduceScatter => reduce_scatter(b, &levels, vector),
        Alltoall => alltoall(b, &levels, vector),
        other => unreachable!("{} has one level", other.name()),
    }
}

impl<'a> Levels<'a> {
    fn new(b: &Builder, shape: &Shape, machines: &'a Machines) -> Self {
        // A root leads its own machine, which saves a copy there.
        let mut leaders = machines.first_ranks().to_vec();
        let root = machines.machine_of(shape.root);
        leaders[root] = shape.root;
        let machine = machines.machine_of(b.rank);
        let local = machines.ranks_on(machine);
        let leader = local.partition_point(|&rank| rank < leaders[machine]);
        let (is_leader, across) = (leaders[machine] == b.rank, Shape { root, ..*shape });
        Levels { machines, size: b.size, machine, local, leader, is_leader, leaders, across }
    }

    /// The ranks of a run of machines.
    fn ranks_on(&self, machines: Range<usize>) -> Range<usize> {
        let first = |machine| *self.machines.first_ranks().get(machine).unwrap_or(&self.size);
        first(machines.start)..first(machines.end)
    }

    fn own_ranks(&self) -> Range<usize> {
        self.ranks_on(self.machine..self.machine + 1)
    }

    fn share(
        &self,
        b: &mut Builder,
        operation: Operation,
        spans: [Span; 2],
        messages: impl FnOnce(&mut Builder),
    ) {
        b.among(&self.local, |b| b.share(operation, self.leader, spans, messages));
    }

    fn broadcast(&self, b: &mut Builder, vector: Vector) {
        let all = Output.span(vector.all());
        let spans = if self.is_leader { [all, Span::NOTHING] } else { [Span::NOTHING, all] };
        self.share(b, Broadcast, spans, |b| {
            tree_vector::broadcast(b, LOCAL_TREE, self.leader, vector)
        });
    }

    fn reduce(&self, b: &mut Builder, vector: Vector) {
        let into = if self.is_leader { vector.home.span(vector.all()) } else { Span::NOTHING };
        let spans = [vector.input.span(vector.all()), into];
        self.share(b, Reduce, spans, |b| doubling::reduce(b, self.leader, vector));
    }

    /// Collects each rank's `own` in the leader's `all`.
    fn gather(&self, b: &mut Builder, own: Span, all: Span) {
        let place = |index| all.part(index, self.local.len());
        let spans = match self.is_leader {
            true => [if own == place(self.leader) { Span::NOTHING } else { own }, all],
            false => [own, Span::NOTHING],
        };
        self.share(b, Gather, spans, |b| {
            if !self.is_leader {
                return b.send(self.leader, own);
            }
            b.copy(own, place(self.leader));
            for rank in (0..b.size).filter(|&rank| rank != self.leader) {
                b.receive(rank, place(rank));
            }
        });
    }

    /// The reverse of [`Self::gather`]. A leader whose `own` is nothing leaves its part in `all`.
    fn scatter(&self, b: &mut Builder, all: Span, own: Span) {
        let place = |index| all.part(index, self.local.len());
        self.share(b, Scatter, [if self.is_leader { all } else { Span::NOTHING }, own], |b| {
            if !self.is_leader {
                return b.receive(self.leader, own);
            }
            for rank in (0..b.size).filter(|&rank| rank != self.leader) {
                b.send(rank, place(rank));
            }
            if own != Span::NOTHING {
                b.copy(place(self.leader), own);
            }
        });
    }

    /// Where a leader in a tree keeps the blocks of a run of machines. The root has them in `whole`.
    fn store(&self, whole: Buffer, machines: Range<usize>) -> Span {
        let ranks = self.ranks_on(machines);
        if self.machine == self.across.root {
            return whole.span(ranks);
        }
        let start = (ranks.start + self.size - self.own_ranks().start) % self.size;
        Scratch.span(start..start + ranks.len())
    }
}

fn gather(b: &mut Builder, levels: &Levels, shape: &Shape) {
    let store = |machines| levels.store(Output, machines);
    let own = if shape.in_place { Output.unit(b.rank) } else { Input.unit(0) };
    levels.gather(b, own, store(levels.machine..levels.machine + 1));
    b.among(&levels.leaders, |b| {
        let tree = b.tree(tree_vector::in_order(shape.algorithm), levels.across.root);
        tree_blocks::hand_up(b, &tree, &store);
    });
}

fn scatter(b: &mut Builder, levels: &Levels, shape: &Shape) {
    b.scratch_like = Output;
    let store = |machines| levels.store(Input, machines);
    b.among(&levels.leaders, |b| {
        let tree = b.tree(tree_vector::in_order(shape.algorithm), levels.across.root);
        tree_blocks::hand_down(b, &tree, &store);
    });
    let own = if shape.in_place { Span::NOTHING } else { Output.unit(0) };
    levels.scatter(b, store(levels.machine..levels.machine + 1), own);
}

/// The leaders work in place on their machines' sums, by `Ring` or else by `RecursiveHalving`.
fn reduce_scatter(b: &mut Builder, levels: &Levels, vector: Vector) {
    let whole = Vector { input: Input, home: Scratch, units: levels.size, segments: 1, ..vector };
    levels.reduce(b, whole);
    let result = Scratch.span(levels.own_ranks());
    let place = |span: Span| match span.buffer {
        Output => result,
        Input | Scratch => Scratch.span(levels.ranks_on(span.units())),
    };
    let algorithm = match levels.across.algorithm {
        Algorithm::Ring => Algorithm::Ring,
        _ => Algorithm::RecursiveHalving,
    };
    let across = Shape { algorithm, ..levels.across };
    b.among(&levels.leaders, |b| b.relocated(place, |b| one_level(b, &across, vector)));
    levels.scatter(b, result, Output.unit(0));
}

/// A leader holds all blocks of its machine twice, so this is for short blocks. The leaders use
/// `Bruck` only if all machines have as many ranks, and otherwise `Linear` in its place.
fn alltoall(b: &mut Builder, levels: &Levels, vector: Vector) {
    let (size, local, count) = (levels.size, levels.local.len(), levels.leaders.len());
    // The blocks between this machine and a run of machines, in one of the two copies.
    let bundles = |copy: usize, machines| {
        let ranks = levels.ranks_on(machines);
        Scratch.span((copy * size + ranks.start) * local..(copy * size + ranks.end) * local)
    };
    let [first, second] = [0, 1].map(|copy| bundles(copy, 0..count));
    let place = |span: Span| match span.buffer {
        Input => bundles(1, span.units()),
        Output => bundles(0, span.units()),
        Scratch => {
            let unit = |bundle| (2 * size + bundle * local) * local;
            Scratch.span(unit(span.units().start)..unit(span.units().end))
        }
    };
    let algorithm = match levels.across.algorithm {
        Algorithm::Bruck if !levels.machines.are_even() => Algorithm::Linear,
        algorithm => algorithm,
    };
    levels.gather(b, Input.span(0..size), first);
    b.among(&levels.leaders, |b| {
        // By target, so that each machine's bundle is one piece.
        b.transpose(first, second, local);
        b.relocated(place, |b| one_level(b, &Shape { algorithm, ..levels.across }, vector));
        b.wait();
        // By source, which joins the bundles; and then by target again.
        for machine in 0..count {
            b.transpose(bundles(0, machine..machine + 1), bundles(1, machine..machine + 1), local);
        }
        b.transpose(second, first, size);
    });
    levels.scatter(b, first, Output.span(0..size));
}
