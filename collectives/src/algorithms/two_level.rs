//! Ranks on one machine combine first, and one leader of each machine crosses the network.
//!
//! Allgather, and a reduction that does not commute, need each machine's ranks to be a run.
//! The cost is that of the leaders' algorithm among the machines, and of a tree on each side of it.

use super::{Shape, Vector, allgather, one_level, tree_vector};
use crate::{
    Algorithm,
    algorithm::Operation,
    machines::Machines,
    schedule::{Buffer, Builder},
};

const LOCAL_TREE: Algorithm = Algorithm::InOrderBinomial;

pub(super) fn build(b: &mut Builder, shape: &Shape, vector: Vector, machines: &Machines) {
    // A root leads its own machine, which saves a copy there.
    let mut leaders = machines.first_ranks().to_vec();
    let root = machines.machine_of(shape.root);
    leaders[root] = shape.root;
    let machine = machines.machine_of(b.rank);
    let local = machines.ranks_on(machine);
    let leader = local.partition_point(|&rank| rank < leaders[machine]);

    let across = Shape { root, ..*shape };
    let combined = Vector { input: vector.home, ..vector };
    let reduce = |b: &mut Builder| tree_vector::reduce(b, LOCAL_TREE, leader, vector);
    let broadcast = |b: &mut Builder| tree_vector::broadcast(b, LOCAL_TREE, leader, vector);
    match shape.operation {
        Operation::Barrier => {
            b.among(&local, |b| tree_vector::arrive(b, LOCAL_TREE));
            b.among(&leaders, |b| one_level(b, &across, vector));
            b.among(&local, |b| tree_vector::release(b, LOCAL_TREE));
        }
        Operation::Broadcast => {
            b.among(&leaders, |b| one_level(b, &across, vector));
            b.among(&local, broadcast);
        }
        Operation::Reduce | Operation::Allreduce => {
            b.among(&local, reduce);
            b.among(&leaders, |b| one_level(b, &across, combined));
            if shape.operation == Operation::Allreduce {
                b.among(&local, broadcast);
            }
        }
        Operation::Allgather => {
            let size = b.size;
            collect_blocks(b, &local, shape.in_place);
            let first = |machine: usize| leaders.get(machine).copied().unwrap_or(size);
            let shares =
                |machines: std::ops::Range<usize>| first(machines.start)..first(machines.end);
            b.among(&leaders, |b| allgather(b, shape.algorithm, None, &shares));
            let blocks = Vector { units: size, segments: 1, ..vector };
            b.among(&local, |b| tree_vector::broadcast(b, LOCAL_TREE, 0, blocks));
        }
        other => unreachable!("{} has one level", other.name()),
    }
}

fn collect_blocks(b: &mut Builder, local: &[usize], in_place: bool) {
    let own = Buffer::Output.unit(b.rank);
    let block = if in_place { own } else { Buffer::Input.unit(0) };
    if b.rank == local[0] {
        b.copy(block, own);
        for &rank in &local[1..] {
            b.receive(rank, Buffer::Output.unit(rank));
        }
    } else {
        b.send(local[0], block);
    }
    b.wait();
}
