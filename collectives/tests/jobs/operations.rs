//! Every operation with every algorithm, in every form.

use crate::{model::*, *};
use ringbell_collectives::{Blocks, Error, Graph, Grid};

/// Runs random trials of each pair, and returns those pairs that took at least one.
fn try_all(
    comm: &Communicator,
    algorithms: &[Algorithm],
    trials: usize,
    most: usize,
) -> Vec<(Kind, Algorithm)> {
    let mut random = fastrand::Rng::with_seed((comm.size() * most) as u64);
    let mut taken = Vec::new();
    for kind in KINDS {
        for &algorithm in algorithms {
            for _ in 0..trials {
                let trial = Trial::random(kind, algorithm, comm.size(), most, &mut random);
                match trial.check(comm) {
                    Ok(()) => taken.push((kind, algorithm)),
                    Err(Error::Algorithm(_)) if algorithm != Algorithm::Tuned => {}
                    Err(error) => panic!("{error}: {trial:?}"),
                }
            }
        }
    }
    taken.dedup();
    taken
}

#[test]
fn every_algorithm_matches_the_model() {
    let mut taken = Vec::new();
    for size in [1, 2, 3, 5, 8] {
        taken.extend(job(size, |world| try_all(world, Algorithm::ALL, 10, 700)).remove(0));
    }
    let pairs =
        KINDS.map(|kind| Algorithm::ALL.iter().filter(|&&a| taken.contains(&(kind, a))).count());
    assert_eq!(pairs, [11, 12, 12, 13, 6, 3, 3, 10, 10, 7, 6]);
}

#[test]
fn long_messages_match_the_model() {
    for size in [2, 3] {
        job(size, |world| try_all(world, Algorithm::ALL, 2, 70_001));
    }
    job(6, |world| try_all(world, &[Algorithm::Tuned], 5, 70_001));
}

#[test]
fn more_ranks_than_a_linear_batch_match_the_model() {
    job(35, |world| try_all(world, &[Algorithm::Tuned, Algorithm::Linear], 2, 40));
}

#[test]
fn a_root_that_runs_ahead_overwrites_nothing() {
    for size in [2, 4] {
        job(size, |world| {
            for round in 0..2000 {
                let root = round / 50 % size;
                let mut items = [if world.rank() == root { round as u64 } else { 0 }; 20];
                run(world, &Call::Broadcast { data: data(&mut items), root }).unwrap();
                assert_eq!(items, [round as u64; 20]);
            }
        });
    }
}

#[test]
fn a_rank_that_never_waits_in_shared_memory_still_moves_its_messages() {
    let first_has_published = std::sync::Barrier::new(2);
    job(2, |world| {
        warm_up(world);
        let mut items = vec![1u64; 100_000];
        let call = Call::Allreduce(in_place(&mut items, &U64, Op::Sum));
        let request = start(world, &call, Algorithm::RecursiveHalving).unwrap();
        let ended = (0..20_000).any(|_| {
            let mut done = [0];
            if world.rank() == 0 {
                world.endpoint().with(|worker| {
                    worker.progress();
                    done[0] = worker.is_done(&request).into();
                });
            } else {
                first_has_published.wait();
            }
            run(world, &Call::Broadcast { data: data(&mut done), root: 0 }).unwrap();
            if world.rank() == 0 {
                first_has_published.wait();
            }
            done == [1]
        });
        world.endpoint().wait(request).unwrap();
        assert!(ended);
    });
}

#[test]
fn posed_machines_match_the_model() {
    for (size, each) in [(7, "3"), (4, "2"), (3, "1")] {
        job_with(size, &[("RANKS_PER_MACHINE", each)], |world| {
            let algorithms = [Algorithm::Tuned, Algorithm::TwoLevel];
            try_all(world, &algorithms, 8, 3000);
            try_all(world, &algorithms, 1, 70_001);
            let dealt = world.split(Some(0), (world.rank() % 2) as i64).unwrap().unwrap();
            try_all(&dealt, &algorithms, 8, 3000);
        });
    }
}

#[test]
fn only_leaders_talk_across_machines() {
    let sent = job_with(8, &[("RANKS_PER_MACHINE", "4")], |world| {
        assert_eq!(sum(world, world.rank()), 28);
        world.endpoint().counters().messages_sent
    });
    // Up and down a binomial tree in each machine, and one exchange between the leaders.
    assert_eq!(sent, [3, 1, 2, 1, 3, 1, 2, 1]);
}

#[test]
fn on_tcp_an_allreduce_of_12_kb_is_one_exchange() {
    let sent = job_with(2, &[("LINK", "tcp")], |world| {
        let (mut items, before) = (vec![1u64; 1500], world.endpoint().counters().messages_sent);
        run(world, &Call::Allreduce(in_place(&mut items, &U64, Op::Sum))).unwrap();
        assert_eq!(items, [2; 1500]);
        world.endpoint().counters().messages_sent - before
    });
    assert_eq!(sent, [1, 1]);
}

#[test]
fn many_collectives_are_under_way_at_once() {
    job(5, |world| {
        let mut items: Vec<_> =
            (0..40).map(|call| vec![(call * world.rank()) as u64; call * 300]).collect();
        let dup = world.dup().unwrap();
        let start_sum = |items: &mut Vec<u64>| {
            start(&dup, &Call::Allreduce(in_place(items, &U64, Op::Sum)), Algorithm::Tuned)
        };
        let requests: Vec<_> = items.iter_mut().map(start_sum).collect();
        warm_up(&dup);
        drop(dup);
        for request in requests.into_iter().rev() {
            world.endpoint().wait(request.unwrap()).unwrap();
        }
        for (call, items) in items.iter().enumerate() {
            assert_eq!(*items, vec![call as u64 * 10; call * 300]);
        }
    });
}

#[test]
fn persistent_collectives_start_in_any_order_and_see_new_data() {
    job(3, |world| {
        let items = std::cell::Cell::new([0u64; 4]);
        let [first, second] = [0, 1].map(|at| items.as_ptr().cast::<u64>().wrapping_add(at));
        let pair = &Datatype::vector(2, 1, 2, &U64).unwrap();
        let call = |recv: *mut u64| {
            Call::Allreduce(Operands {
                send: None,
                recv: recv.cast(),
                count: 1,
                datatype: pair,
                op: Reducer::Builtin(Op::Sum),
            })
        };
        let mut plans =
            [first, second].map(|items| prepare(world, &call(items), Algorithm::Tuned).unwrap());
        plans.rotate_left(world.rank() % 2);
        for round in 0..5 {
            items.set([round, 1, 2, 3]);
            for request in plans.each_ref().map(|plan| start_plan(plan).unwrap()) {
                world.endpoint().wait(request).unwrap();
            }
            assert_eq!(items.get(), [3 * round, 3, 6, 9]);
        }
    });
}

#[test]
fn each_block_of_an_alltoall_may_have_its_own_type() {
    job(2, |world| {
        let own = 10 * world.rank() as u64;
        let (mut send, mut recv) = ([own, own + 1, own + 2, own + 3], [99; 5]);
        let datatypes = &[Datatype::vector(2, 1, 2, &U64).unwrap(), U64.clone()];
        let blocks = |items: &mut [u64], displacements| Blocks::Typed {
            base: data(items).base,
            counts: &[1, 2],
            displacements,
            datatypes,
        };
        run(
            world,
            &Call::Alltoall {
                send: Some(blocks(&mut send, &[8, 0])),
                recv: blocks(&mut recv, &[0, 24]),
            },
        )
        .unwrap();
        assert_eq!(recv, [[1, 99, 3, 11, 13], [0, 99, 1, 10, 11]][world.rank()]);
    });
}

fn exchange_with_neighbours(comm: &Communicator, form: Form) -> [Vec<u64>; 2] {
    let (sources, destinations) = comm.degrees().unwrap();
    let mut send: Vec<u64> =
        (0..destinations.max(1)).map(|block| (10 * comm.rank() + block) as u64).collect();
    let (mut gathered, mut exchanged) = (vec![99; sources], vec![99; sources]);
    let [send, gather, exchange] =
        [&mut send, &mut gathered, &mut exchanged].map(|items| Data { count: 1, ..data(items) });
    for call in [
        Call::NeighbourAllgather { send, recv: Blocks::Even(gather) },
        Call::NeighbourAlltoall { send: Blocks::Even(send), recv: Blocks::Even(exchange) },
    ] {
        perform(comm, &call, Algorithm::Tuned, form).unwrap();
    }
    [gathered, exchanged]
}

#[test]
fn neighbours_exchange_on_grids_and_graphs() {
    for check in ["0", "1"] {
        job_with(4, &[("CHECK", check)], |world| {
            let grid = world
                .with_grid(Grid::new(&[2, 2, 1], &[true, false, true]).unwrap())
                .unwrap()
                .unwrap();
            let edges: (&[usize], &[usize]) =
                [(&[1, 1, 0][..], &[0, 2][..]), (&[], &[0, 0]), (&[0], &[]), (&[], &[])]
                    [world.rank()];
            let graph = world.with_graph(Graph::new(4, edges.0, edges.1).unwrap()).unwrap();
            for form in FORMS {
                let [on_grid, on_graph] =
                    [&grid, &graph].map(|comm| exchange_with_neighbours(comm, form));
                match world.rank() {
                    0 => assert_eq!(
                        (on_grid, on_graph),
                        (
                            [vec![20, 20, 99, 10, 0, 0], vec![21, 20, 99, 12, 5, 4]],
                            [vec![10, 10, 0], vec![10, 11, 0]]
                        )
                    ),
                    2 => assert_eq!(on_graph, [[0], [1]]),
                    3 => assert_eq!(on_grid[1], [11, 10, 23, 99, 35, 34]),
                    _ => assert!(on_graph[0].is_empty()),
                }
            }
        });
    }
}
