//! Calls of every form through a machine's shared segment, and the messages that they save.

use crate::{model::*, *};

fn messages_sent(world: &Communicator, work: impl FnOnce()) -> u64 {
    let before = world.endpoint().counters().messages_sent;
    work();
    world.endpoint().counters().messages_sent - before
}

fn shared_kinds() -> impl Iterator<Item = Kind> {
    KINDS.into_iter().filter(|kind| !matches!(kind, Kind::Scan | Kind::Exscan))
}

#[test]
fn one_machine_matches_the_model_at_every_length_with_no_message() {
    for (size, cores) in [(2, "2"), (2, "1"), (3, "1"), (3, "3"), (5, "1")] {
        job_with(size, &[("CORES", cores)], |world| {
            let mut random = fastrand::Rng::with_seed(size as u64);
            warm_up(world);
            let mut check = |kind, count, form| {
                let trial = Trial::random(kind, Algorithm::Tuned, size, 0, &mut random);
                let varying = trial.varying && matches!(kind, Kind::Allgather | Kind::Alltoall);
                let trial = Trial { count, form, varying, ordered: false, ..trial };
                let sent = messages_sent(world, || trial.check(world).unwrap());
                assert_eq!(sent, 0, "{trial:?}");
            };
            for count in [0, 1, 6, 7, 121, 241, 1500, 5758, 5761, 16_385, 70_001] {
                for kind in shared_kinds() {
                    check(kind, count, Form::Blocking);
                    check(kind, count, Form::NonBlocking);
                }
            }
        });
    }
}

/// Past 4 MiB, the kernel copies a blocking call's blocks.
#[test]
fn very_long_blocks_match_the_model() {
    for size in [2, 3] {
        job(size, |world| {
            let mut random = fastrand::Rng::with_seed(size as u64);
            for kind in shared_kinds() {
                let trial = Trial::random(kind, Algorithm::SharedMemory, size, 0, &mut random);
                let (count, form) = (530_001, Form::Blocking);
                Trial { count, form, varying: false, ordered: false, ..trial }
                    .check(world)
                    .unwrap();
            }
        });
    }
}

#[test]
fn an_allreduce_over_two_machines_is_one_message_each_way() {
    let sent = job_with(8, &[("RANKS_PER_MACHINE", "4"), ("LINK", "tcp+shm")], |world| {
        let items = std::cell::Cell::new([0u64]);
        let operands =
            Operands { recv: items.as_ptr().cast(), ..in_place(&mut [0], &U64, Op::Sum) };
        let call = Call::Allreduce(operands);
        let plan = prepare(world, &call, Algorithm::Tuned).unwrap();
        let sum_up = |form| {
            items.set([world.rank() as u64]);
            match form {
                Form::Persistent => _ = world.endpoint().wait(start_plan(&plan).unwrap()).unwrap(),
                _ => perform(world, &call, Algorithm::Tuned, form).unwrap(),
            }
            assert_eq!(items.get(), [28]);
        };
        // No blocking call helps to open the segments.
        [Form::NonBlocking, Form::Persistent].repeat(10).into_iter().for_each(sum_up);
        FORMS.map(|form| messages_sent(world, || sum_up(form)))
    });
    assert_eq!(sent, [1, 0, 0, 0, 1, 0, 0, 0].map(|messages| [messages; 3]));
}

#[test]
fn in_two_levels_only_leaders_send() {
    job_with(6, &[("RANKS_PER_MACHINE", "3")], |world| {
        let mut random = fastrand::Rng::with_seed(6);
        warm_up(world);
        for (kind, count) in shared_kinds().flat_map(|kind| [(kind, 5), (kind, 20_000)]) {
            for form in [Form::Blocking, Form::NonBlocking] {
                let trial = Trial::random(kind, Algorithm::TwoLevel, 6, 0, &mut random);
                let trial = Trial { count, form, root: 0, varying: false, ordered: false, ..trial };
                let sent = messages_sent(world, || trial.check(world).unwrap());
                assert!(sent == 0 || world.rank() % 3 == 0, "{trial:?}");
            }
        }
    });
}

#[test]
fn the_call_that_opens_the_segment_starts_without_its_peers() {
    let has_started = std::sync::Barrier::new(3);
    job(3, |world| {
        if world.rank() != 0 {
            has_started.wait();
        }
        let requests = [(); 3].map(|()| start(world, &Call::Barrier, Algorithm::SharedMemory));
        if world.rank() == 0 {
            has_started.wait();
        }
        for request in requests.into_iter().rev() {
            world.endpoint().wait(request.unwrap()).unwrap();
        }
    });
}

#[test]
fn persistent_calls_start_in_any_order_around_other_calls() {
    for machine in ["4", "2"] {
        job_with(4, &[("RANKS_PER_MACHINE", machine)], |world| {
            let items = [(); 3].map(|()| std::cell::Cell::new([0u64]));
            let plans = items.each_ref().map(|items| {
                let recv = items.as_ptr().cast();
                let call = Call::Allreduce(Operands { recv, ..in_place(&mut [0], &U64, Op::Sum) });
                prepare(world, &call, Algorithm::Tuned).unwrap()
            });
            for round in 0..30 {
                let begin = |turn: usize| {
                    let index = (turn + round * world.rank()) % 3;
                    items[index].set([(round + index) as u64]);
                    start_plan(&plans[index]).unwrap()
                };
                let first = begin(0);
                assert_eq!(sum(world, round), 4 * round);
                for request in [begin(1), begin(2), first] {
                    world.endpoint().wait(request).unwrap();
                }
                let sums = items.each_ref().map(|items| items.get()[0] as usize);
                assert_eq!(sums, [0, 1, 2].map(|index| 4 * (round + index)));
            }
        });
    }
}

#[test]
fn two_levels_give_the_same_bits_before_and_after_the_segment_opens() {
    job_with(12, &[("RANKS_PER_MACHINE", "6")], |world| {
        let sums = [(); 12].map(|()| {
            let mut random = fastrand::Rng::with_seed(world.rank() as u64);
            let mut items = [(); 50].map(|()| random.f64() * 1e3_f64.powi(random.i32(0..3)));
            run(world, &Call::Allreduce(in_place(&mut items, &F64, Op::Sum))).unwrap();
            items
        });
        assert_eq!(sums, [sums[0]; 12]);
    });
}
