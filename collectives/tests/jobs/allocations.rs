//! A repeated small collective builds nothing and allocates nothing.

use crate::*;
use ringbell_collectives::Blocks;

/// Makes each call in each form, and returns the allocations of this thread and the builds of trees
/// and schedules in the quietest batch. The transport's queues grow whenever timing takes them to a
/// new depth, which a single batch might catch.
fn steady_state(world: &Communicator, calls: &[Call]) -> (u64, u64) {
    let plans =
        Vec::from_iter(calls.iter().map(|call| prepare(world, call, Algorithm::Tuned).unwrap()));
    let batch = || {
        let builds = || {
            let counts = world.cache_counts().unwrap();
            counts.trees.lookups + counts.schedules.lookups - counts.schedules.hits
        };
        let before = (ALLOCATIONS.get(), builds());
        for (call, plan) in calls.iter().zip(&plans).cycle().take(10 * calls.len()) {
            run(world, call).unwrap();
            perform(world, call, Algorithm::Tuned, Form::NonBlocking).unwrap();
            world.endpoint().wait(start_plan(plan).unwrap()).unwrap();
        }
        (ALLOCATIONS.get() - before.0, builds() - before.1)
    };
    assert!(batch().0 > 0, "the allocator does not count");
    (0..8).map(|_| batch()).min().unwrap()
}

#[test]
fn a_repeated_small_collective_builds_and_allocates_nothing() {
    for machine in ["4", "2", "1"] {
        job_with(4, &[("RANKS_PER_MACHINE", machine)], |world| {
            let (mut input, mut output) = ([1; 16], [0; 16]);
            let [send, recv] =
                [&mut input, &mut output].map(|items| Data { count: 2, ..data(items) });
            let strided =
                Data { count: 1, datatype: &Datatype::vector(2, 1, 3, &U64).unwrap(), ..recv };
            let operands = Operands {
                send: Some(send.base),
                recv: recv.base,
                count: 2,
                datatype: &U64,
                op: Reducer::Builtin(Op::Max),
            };
            let varying = |base| Blocks::Varying {
                base,
                counts: &[2; 4],
                displacements: &[9, 6, 3, 0],
                datatype: &U64,
            };
            let calls = [
                Call::Barrier,
                Call::Broadcast { data: strided, root: 1 },
                Call::Reduce { operands, root: 2 },
                Call::Allreduce(operands),
                Call::ReduceScatter { operands, counts: None },
                Call::Scan(operands),
                Call::Gather {
                    send: Some(send),
                    recv: Some(Blocks::Even(recv)),
                    root: 3,
                    varying: false,
                },
                Call::Scatter {
                    send: Some(Blocks::Even(send)),
                    recv: Some(recv),
                    root: 0,
                    varying: false,
                },
                Call::Allgather { send: Some(send), recv: varying(recv.base) },
                Call::Alltoall { send: None, recv: Blocks::Even(recv) },
                Call::Alltoall { send: Some(varying(send.base)), recv: varying(recv.base) },
            ];
            assert_eq!(steady_state(world, &calls), (0, 0));
        });
    }
}

#[test]
fn a_tree_serves_every_schedule_with_its_root_and_algorithm() {
    job(3, |world| {
        let [mut input, mut output] = [[0u64]; 2];
        let data = data(&mut input);
        let operands = Operands { send: Some(data.base), ..in_place(&mut output, &U64, Op::Sum) };
        for root in [0, 1, 0, 1] {
            for call in [Call::Broadcast { data, root }, Call::Reduce { operands, root }] {
                perform(world, &call, Algorithm::Binary, Form::Blocking).unwrap();
            }
        }
        let (trees, schedules) =
            world.cache_counts().map(|counts| (counts.trees, counts.schedules)).unwrap();
        assert_eq!([trees.lookups, trees.hits, schedules.lookups, schedules.hits], [4, 2, 8, 4]);
    });
}
