//! Communicators made from others: splits, groups, grids and graphs.

use ringbell::op::Sum;
use ringbell::{
    Any, Blocks, Communicator, ErrorKind, Graph, Grid, InterCommunicator, Likeness, Operation,
    Result,
};
use ringbell_integration::{Link, on_every_link};

use super::{as_rank, assert_fails};

on_every_link!(
    splits_and_groups_have_the_right_members,
    machines_split_as_posed,
    two_groups_talk_to_each_other,
    grids_know_their_neighbours,
    graphs_know_their_neighbours,
);

fn sizes(link: Link) -> &'static [usize] {
    link.pick(&[1, 2, 3, 5, 8], &[3])
}

/// Checks by a collective operation and by messages that these job ranks make up `part`, in order.
fn assert_members(
    world: &Communicator,
    part: &Communicator,
    expected: impl Iterator<Item = usize>,
) -> Result<()> {
    let expected: Vec<_> = expected.collect();
    assert!(part.group().job_ranks().eq(expected.iter().copied()));
    let mut members = vec![0; part.size()];
    part.run(Operation::allgather(&[world.rank()], &mut members))?;
    assert_eq!(members, expected);

    let (rank, size, mut got) = (part.rank(), part.size(), [0]);
    let previous = (rank + size - 1) % size;
    let status = part.send_recv(&[world.rank()], (rank + 1) % size, &mut got, Any, 0)?;
    assert_eq!((status.source, got), (Some(previous), [expected[previous]]));
    assert_fails(part.send(&got, size, 0), ErrorKind::Rank, &format!("rank {size}"));
    Ok(())
}

fn splits_and_groups_have_the_right_members(link: Link) {
    for &ranks in sizes(link) {
        link.job(ranks).run(|link| {
            as_rank(|world| {
                let (rank, size) = (world.rank(), world.size());
                // Were any of the communicators below to share the world's messages, it would get this.
                world.send(&[usize::MAX], rank, 0)?;

                for _ in 0..link.pick(300, 3) {
                    let copy = world.dup()?;
                    assert_eq!(copy.compare(world), Likeness::Congruent);
                    assert_members(world, &copy, 0..size)?;
                }
                assert_eq!(world.clone().compare(world), Likeness::Identical);

                let colour = |rank: usize| (rank != 1).then_some(rank as i64 % 2);
                let part = world.split(colour(rank), -(rank as i64))?;
                assert_eq!(part.is_none(), rank == 1);
                if let Some(part) = part {
                    assert_members(
                        world,
                        &part,
                        (0..size).rev().filter(|&r| colour(r) == colour(rank)),
                    )?;
                }

                let evens = world.strided(0, 2, size.div_ceil(2))?;
                assert_eq!(evens.is_some(), rank % 2 == 0);
                if let Some(evens) = evens {
                    assert_members(world, &evens, (0..size).step_by(2))?;
                    let sent = world.counters().messages_sent;
                    let again = world.strided(0, 2, size.div_ceil(2))?.unwrap();
                    assert_eq!(again.compare(&evens), Likeness::Identical);
                    assert_eq!(world.counters().messages_sent, sent);
                }
                assert_fails(world.strided(0, 2, size + 1), ErrorKind::Group, "");

                let chosen: Vec<_> = [4, 0, 7, 2].into_iter().filter(|&r| r < size).collect();
                if chosen.contains(&rank) {
                    let part = world.with_group(&world.group().include(&chosen)?, 0)?.unwrap();
                    assert_members(world, &part, chosen.into_iter())?;
                }

                let mut stray = [0];
                world.recv(&mut stray, Any, Any)?;
                assert_eq!(stray, [usize::MAX]);
                Ok(())
            })
        });
    }
}

fn machines_split_as_posed(link: Link) {
    link.job(link.pick(5, 2)).env("RINGBELL_RANKS_PER_MACHINE", "2").run(|link| {
        as_rank(|world| {
            // Over verbs, no two ranks share memory.
            let machine = |rank: usize| rank / link.pick(2, 1);
            let neighbours =
                (0..world.size()).filter(|&rank| machine(rank) == machine(world.rank()));
            assert_members(world, &world.split_by_machine()?, neighbours)
        })
    });
}

/// Two dimensions, of which only the second wraps.
fn grids_know_their_neighbours(link: Link) {
    for &ranks in sizes(link) {
        link.job(ranks).run(|_| {
            as_rank(|world| {
                const NOBODY: usize = 99;
                let columns = world.size().min(2 + world.size() / 8);
                let rows = world.size() / columns;
                let grid = world.with_grid(Grid::new(&[rows, columns], &[false, true])?)?;
                assert_eq!(grid.is_some(), world.rank() < rows * columns);
                let Some(grid) = grid else { return Ok(()) };
                assert_eq!(grid.dup()?.grid().unwrap().dims(), [rows, columns]);

                let (rank, row, column) =
                    (grid.rank(), grid.rank() / columns, grid.rank() % columns);
                let neighbours = [
                    (row > 0).then(|| rank - columns),
                    (row + 1 < rows).then(|| rank + columns),
                    Some(row * columns + (column + columns - 1) % columns),
                    Some(row * columns + (column + 1) % columns),
                ];
                let mut got = [NOBODY; 4];
                grid.run(Operation::neighbour_allgather(&[rank], &mut got))?;
                assert_eq!(got, neighbours.map(|rank| rank.unwrap_or(NOBODY)));

                // What a rank sends upwards, its neighbour gets from below.
                let sent: Vec<_> = (0..4).map(|side| [rank, side]).collect();
                let exchange = Operation::neighbour_alltoall(sent, vec![[NOBODY; 2]; 4]);
                let ((_, got), _) = grid.start(exchange)?.wait()?;
                for (side, neighbour) in neighbours.into_iter().enumerate() {
                    assert_eq!(got[side], neighbour.map_or([NOBODY; 2], |rank| [rank, side ^ 1]));
                }

                let along_column = grid.sub_grid(&[true, false])?;
                assert_members(world, &along_column, (column..rows * columns).step_by(columns))?;
                let mut count = [1];
                grid.sub_grid(&[false, true])?.allreduce(&mut count, Sum)?;
                assert_eq!(count, [columns]);
                Ok(())
            })
        });
    }
}

/// Each rank sends every higher one as many items as that one's number.
fn graphs_know_their_neighbours(link: Link) {
    for &ranks in sizes(link) {
        link.job(ranks).run(|_| {
            as_rank(|world| {
                let (rank, size) = (world.rank(), world.size());
                let (lower, higher): (Vec<_>, Vec<_>) =
                    ((0..rank).rev().collect(), (rank + 1..size).collect());
                let graph = world.with_graph(Graph::new(size, &lower, &higher)?)?;
                assert_eq!(graph.graph().unwrap().sources(), lower);
                assert!(graph.grid().is_none());

                let sent = Blocks::counts(vec![0; higher.iter().sum()], &higher);
                let mut exchange =
                    graph.persist(Operation::neighbour_alltoall(sent, vec![0; rank * rank]))?;
                for round in [100, 200] {
                    exchange.buffers()?.0.fill(round + rank);
                    exchange.start()?;
                    exchange.wait()?;
                    let expected: Vec<_> =
                        lower.iter().flat_map(|from| vec![round + from; rank]).collect();
                    assert_eq!(exchange.buffers()?.1, expected);
                }

                let mut got = Blocks::counts(vec![0; lower.iter().sum()], &lower);
                graph.run(Operation::neighbour_allgather(&vec![rank; rank], &mut got))?;
                assert!(
                    got.into_inner()
                        .into_iter()
                        .eq(lower.iter().flat_map(|&from| vec![from; from]))
                );
                Ok(())
            })
        });
    }
}

/// Ranks 0 and 1 face ranks 2 to 4, so every buffer that is cut by the wrong group has a wrong length.
fn two_groups_talk_to_each_other(link: Link) {
    link.job(5).run(|_| {
        as_rank(|world| {
            let (own, is_first) = ([world.rank()], world.rank() < 2);
            let remote = Vec::from_iter(if is_first { 2..5 } else { 0..2 });
            let local = world.split(Some(is_first.into()), 0)?.expect("it has a colour");
            let inter = InterCommunicator::new(&local, 0, world, remote[0], 0)?.dup()?;
            assert!(inter.remote_group().job_ranks().eq(remote.iter().copied()));
            assert_eq!((inter.rank(), inter.size()), (local.rank(), local.size()));

            let mut all = vec![0; inter.remote_size()];
            inter.scope(|scope| scope.start(Operation::allgather(&own, &mut all)).map(drop))?;
            assert_eq!(all, remote);
            inter.run(Operation::alltoall(&remote, &mut all))?;
            assert_eq!(all, own.repeat(remote.len()));
            let mut share = vec![0; 6 / inter.size()];
            inter.run(Operation::reduce_scatter(&own.repeat(6), &mut share, Sum))?;
            assert_eq!(share, [remote.iter().sum::<usize>()].repeat(share.len()));

            let roots = [InterCommunicator::NOT_ROOT, InterCommunicator::ROOT, 1, 1, 1];
            let (root, mut got, mut total) = (roots[world.rank()], [9], [9]);
            let (block, blocks) = if is_first { (0, 3 * world.rank()) } else { (1, 0) };
            let mut all = vec![0; blocks];
            inter.run(Operation::gather(&own[..block], &mut all, root))?;
            all.reverse();
            inter.run(Operation::scatter(&all, &mut got[..block], root))?;
            inter.run(Operation::reduce(&[1][..block], &mut total[..blocks / 3], Sum, root))?;
            assert_eq!(got, [if is_first { 9 } else { 6 - world.rank() }]);
            assert_eq!(total, [if world.rank() == 1 { 3 } else { 9 }]);

            if is_first {
                inter.send_value("hello", inter.rank() + 1, 4)?;
            } else if inter.rank() > 0 {
                let (text, status) = inter.recv_value::<String>(Any, 4)?;
                assert_eq!((&*text, status.source), ("hello", Some(inter.rank() - 1)));
            }
            assert_fails(inter.send(&own, remote.len(), 0), ErrorKind::Rank, "remote group");
            let scan = inter.run(Operation::scan(&own, &mut got, Sum));
            assert_fails(scan, ErrorKind::Group, "inter-communicator");
            assert_members(world, &inter.merge(is_first)?, (2..5).chain(0..2))
        })
    });
}
