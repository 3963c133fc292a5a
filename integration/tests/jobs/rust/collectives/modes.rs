//! Floats, the reproducible and check modes, repeated starts, and arguments that make no sense.

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ringbell::op::{Average, Custom, Max, MaxLoc, Min, MinLoc, Sum};
use ringbell::{
    Algorithm, Any, Blocks, Complex, Datatype, ErrorKind, InPlace, Located, Operation, Plain,
};
use ringbell::{View, f16};
use ringbell_integration::{Link, on_every_link, scratch};

use super::jobs;
use crate::rust::{LONG, as_rank, assert_fails};

on_every_link!(
    floats_and_pairs_reduce_as_promised,
    operations_overlap_and_restart,
    no_rank_leaves_a_barrier_early,
    reproducible_sums_depend_on_the_rank_count_alone,
    check_mode_names_both_sides,
    bad_buffers_are_refused,
    a_panicking_function_fails_the_operation,
);

/// Of such different sizes that the order of a sum shows in its bits.
fn rough(rank: usize, len: usize) -> Vec<f64> {
    let mut rng = fastrand::Rng::with_seed(rank as u64);
    (0..len).map(|_| (rng.f64() - 0.5) * f64::from(1 << rng.u8(..30))).collect()
}

fn floats_and_pairs_reduce_as_promised(link: Link) {
    for job in jobs(link) {
        job.run(|_| {
            as_rank(|world| {
                let (rank, size) = (world.rank(), world.size());
                let nans: Vec<_> =
                    (0..size).map(|at| if at == rank { f32::NAN } else { 1.0 }).collect();
                let (mut highest, mut lowest) = (nans.clone(), nans);
                world.allreduce(&mut highest, Max)?;
                world.allreduce(&mut lowest, Min)?;
                assert!(highest.iter().chain(&lowest).all(|value| value.is_nan()));

                let located = Located { value: (rank % 2) as f64, index: (size - rank) as i32 };
                let (mut highest, mut lowest) = (vec![located; 3000], [located]);
                world.allreduce(&mut highest, MaxLoc)?;
                world.allreduce(&mut lowest, MinLoc)?;
                let last = |parity| (0..size).rfind(|rank| rank % 2 == parity).unwrap_or(0);
                assert!(highest.iter().all(|found| found.index == (size - last(1)) as i32));
                assert_eq!((lowest[0].value, lowest[0].index), (0.0, (size - last(0)) as i32));

                let (mut halves, mut mean) =
                    ([f16::from_f32(0.5); 5], [Complex::new(rank as f64, 2.0)]);
                world.allreduce(&mut halves, Sum)?;
                world.allreduce(&mut mean, Average)?;
                assert_eq!(halves, [f16::from_f32(size as f32 / 2.0); 5]);
                assert_eq!(mean, [Complex::new((size - 1) as f64 / 2.0, 2.0)]);

                for len in [3, 40_000] {
                    let mut sum = rough(rank, len);
                    world.allreduce(&mut sum, Sum)?;
                    let mut first = sum.clone();
                    world.broadcast(&mut first, 0)?;
                    assert!(sum == first, "the ranks got different bits");
                }
                Ok(())
            })
        });
    }
}

fn operations_overlap_and_restart(link: Link) {
    for job in jobs(link) {
        job.run(|link| {
            as_rank(|world| {
                let (rank, size) = (world.rank(), world.size());
                let len = LONG / 8;
                let mut sum =
                    world.persist(Operation::allreduce(vec![0; len], world.allocate(len)?, Sum))?;
                let mut news = world.persist(Operation::broadcast(vec![0], size - 1))?;
                let unfinished = Arc::new(0);
                for round in 0..link.pick(5, 2) {
                    sum.buffers()?.0.fill(rank + round);
                    news.buffers()?[0] = rank + round;
                    sum.start()?;
                    let ranks = world.start(Operation::allgather(vec![rank], vec![0; size]))?;
                    let held = Arc::clone(&unfinished);
                    let either = Custom::commutative(move |a: u8, b| a | b | *held);
                    drop(world.start(Operation::allreduce(InPlace, vec![1; LONG], &either))?);
                    news.start()?;
                    world.barrier()?;
                    // Waited for in another order than they were started.
                    news.wait()?;
                    assert!(ranks.wait()?.0.1.into_iter().eq(0..size));
                    sum.wait()?;
                    assert_eq!(news.buffers()?, [size - 1 + round]);
                    let expected = size * (size - 1) / 2 + size * round;
                    assert!(sum.buffers()?.1.iter().all(|&total| total == expected));
                }
                // The dropped operations end by themselves, and let go of their functions.
                while Arc::strong_count(&unfinished) > 1 {
                    world.try_probe(Any, Any)?;
                }
                Ok(())
            })
        });
    }
}

fn no_rank_leaves_a_barrier_early(link: Link) {
    for job in jobs(link) {
        job.run(|_| {
            as_rank(|world| {
                for late in 0..world.size() {
                    let mark = scratch().join(late.to_string());
                    if world.rank() == late {
                        thread::sleep(Duration::from_millis(10));
                        std::fs::write(&mark, "").unwrap();
                    }
                    match late % 2 {
                        0 => world.barrier()?,
                        _ => drop(world.start(Operation::barrier())?.wait()?),
                    }
                    assert!(mark.exists());
                }
                Ok(())
            })
        });
    }
}

fn reproducible_sums_depend_on_the_rank_count_alone(link: Link) {
    let sums = |job: ringbell_integration::Job| {
        let outcome = job.env("RINGBELL_REPRODUCIBLE", "1").run(|link| {
            as_rank(|world| {
                let mine = rough(world.rank(), link.pick(300_000, 30_000));
                let mut long = mine.clone();
                world.allreduce(&mut long, Sum)?;
                for len in [1, 50, 3000] {
                    let (short, _) = world
                        .start(Operation::allreduce(InPlace, mine[..len].to_vec(), Sum))?
                        .wait()?;
                    assert!(short.1 == long[..len], "{len} items");
                    let mut short = mine[..len].to_vec();
                    world.run(Operation::reduce(InPlace, &mut short, Sum, 1))?;
                    assert!(world.rank() != 1 || short == long[..len], "{len} items at the root");
                }
                if world.rank() == 0 {
                    println!("{:?}", &long[..200]);
                }
                Ok(())
            })
        });
        outcome.stdout
    };
    for &ranks in link.pick(&[3, 5, 8][..], &[3]) {
        let on_one_machine = sums(Link::Shm.job(ranks));
        assert!(on_one_machine.len() > 2000);
        for each in link.pick(&["1", "2", "3"][..], &["1"]) {
            assert_eq!(
                sums(link.job(ranks).env("RINGBELL_RANKS_PER_MACHINE", each)),
                on_one_machine
            );
        }
    }
}

fn check_mode_names_both_sides(link: Link) {
    link.job(3).env("RINGBELL_CHECK", "1").run(|_| {
        as_rank(|world| {
            let odd = world.rank() == 2;
            let disagree = |outcome: ringbell::Result<()>, sides: [&str; 2]| {
                let error = outcome.unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
                assert!(sides.iter().all(|side| error.to_string().contains(side)), "{error}");
            };
            // After so many calls, the ranks of a machine also log their calls in a shared segment.
            (0..20).try_for_each(|_| world.barrier())?;
            let mut data = [0.0f64; 40];
            let operation = if odd { world.barrier() } else { world.broadcast(&mut data, 0) };
            disagree(operation, ["barrier", "broadcast"]);
            disagree(world.broadcast(&mut data, usize::from(odd)), ["root 0", "root 1"]);
            disagree(world.allreduce(&mut data[..if odd { 37 } else { 39 }], Sum), ["37", "39"]);
            let element = if odd {
                world.allreduce(&mut [0i64], Sum)
            } else {
                world.allreduce(&mut [0f64], Sum)
            };
            disagree(element, ["i64", "f64"]);
            let op =
                if odd { world.allreduce(&mut data, Max) } else { world.allreduce(&mut data, Sum) };
            disagree(op, ["max", "sum"]);

            let mut count = [1];
            world.allreduce(&mut count, Sum)?;
            assert_eq!(count, [3]);
            Ok(())
        })
    });
}

fn bad_buffers_are_refused(link: Link) {
    link.job(2).run(|_| {
        as_rank(|world| {
            let (sent, mut room) = ([1, 2], [0; 4]);
            macro_rules! refused {
                ($operation:expr, $words:expr) => {
                    assert_fails(world.run($operation), ErrorKind::Buffer, $words)
                };
            }
            refused!(
                Operation::allreduce(&sent, &mut room, Sum),
                "2 items, but the receive buffer has 4"
            );
            refused!(
                Operation::reduce_scatter(&sent, &mut room, Sum),
                "1 items, but the receive buffer has 4"
            );
            refused!(Operation::allgather(&sent, &mut room[..3]), "2 equal blocks");
            refused!(Operation::allgather(&sent, &mut room[..2]), "");
            refused!(Operation::allgather(&sent, Blocks::counts(&mut room, &[2, 3])), "2..5");
            refused!(
                Operation::allgather(&sent, Blocks::counts(&mut room, &[2, usize::MAX])),
                "ends past"
            );
            refused!(
                Operation::allgather(&sent, Blocks::counts(&mut room, &[2])),
                "needs 2 blocks"
            );
            refused!(
                Operation::allgather(&sent, Blocks::ranges(&mut room, [1..3, 0..2])),
                "overlap"
            );
            refused!(Operation::allreduce(&sent, InPlace, Sum), "InPlace");
            refused!(Operation::broadcast(Blocks::counts(&mut room, &[2, 2]), 0), "Blocks");
            let gaps = Blocks::ranges(&sent, [1..2, 0..1]);
            refused!(Operation::reduce_scatter(gaps, &mut room[..1], Sum), "Blocks::counts");
            let pair = Datatype::vector(2, 1, 2, &i32::datatype())?;
            refused!(Operation::allreduce(&sent, View::new(&mut room, &pair), Sum), "same layout");
            let (spread, one) = ([1, 2, 3, 4], i32::datatype());
            let input = View::new(&spread, &pair);
            for other in
                [Datatype::indexed_block(1, &[1, 3], &one)?, Datatype::resized(0, 16, &pair)?]
            {
                refused!(
                    Operation::allreduce(&input, View::new(&mut room, &other), Sum),
                    "same layout"
                );
            }
            // Another entry of the cache, with the same layout.
            let equal = Datatype::indexed_block(1, &[0, 2], &one)?;
            world.run(Operation::allreduce(&input, View::new(&mut room, &equal), Sum))?;
            assert_eq!(room, [2, 0, 6, 0]);
            let twice = Blocks::layouts(&mut room, [(1, pair.clone()), (1, pair)]);
            refused!(Operation::allgather(&sent, twice), "overlap");

            let unfit = world.run(Operation::broadcast(&mut room, 0).using(Algorithm::Pairwise));
            assert_fails(unfit, ErrorKind::Algorithm, "binomial");
            assert_fails(
                world.run(Operation::neighbour_allgather(&sent, &mut room)),
                ErrorKind::Topology,
                "",
            );
            world.run(Operation::allgather(&sent, &mut room))?;
            assert_eq!(room, [1, 2, 1, 2]);
            Ok(())
        })
    });
}

fn a_panicking_function_fails_the_operation(link: Link) {
    link.job(3).fails_with(1).says("failed with Reduction").run(|_| {
        let world = ringbell::init().unwrap();
        let broken = Custom::ordered(|_: u8, _| panic!("on purpose"));
        if let Err(error) = world.allreduce(&mut [0], &broken).and_then(|()| world.barrier()) {
            eprintln!("failed with {:?}", error.kind());
            drop(world);
            std::process::exit(1);
        }
    });
}
