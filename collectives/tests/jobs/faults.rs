//! A rank that fails, leaves or disagrees gives the others errors, and never a hang.

use crate::*;
use ringbell_collectives::{Blocks, Error, UserOp};
use std::sync::Barrier;

#[test]
fn every_rank_hears_of_a_peer_that_died_or_finished() {
    let ways = [
        (Algorithm::Ring, Form::Blocking),
        (Algorithm::Pipeline, Form::NonBlocking),
        (Algorithm::RecursiveHalving, Form::Persistent),
        (Algorithm::SharedMemory, Form::Blocking),
        (Algorithm::SharedMemory, Form::NonBlocking),
        (Algorithm::SharedMemory, Form::Persistent),
    ];
    for (algorithm, form) in ways {
        for (count, dies) in [(1, true), (1, false), (100_000, true), (100_000, false)] {
            // Survivors stay, so only the failed collective can tell those that wait for them.
            let all_have_heard = Barrier::new(4);
            job(5, |world| {
                warm_up(world);
                match world.rank() {
                    3 if dies => return world.endpoint().abandon("on purpose"),
                    3 => return,
                    _ => {}
                }
                let mut items = vec![1u64; count];
                let result = perform(
                    world,
                    &Call::Allreduce(in_place(&mut items, &U64, Op::Sum)),
                    algorithm,
                    form,
                );
                items.fill(7);
                all_have_heard.wait();
                assert!(matches!(result, Err(Error::Transport(_))), "{result:?}");
                assert!(items.iter().all(|&item| item == 7), "a peer wrote after the call");
                assert!(world.barrier().is_err());
            });
        }
    }
}

#[test]
fn a_block_of_the_wrong_length_is_an_error_and_overruns_nothing() {
    for algorithm in [Algorithm::Pipeline, Algorithm::SharedMemory] {
        for (sent, due) in [(4, 2), (2, 4), (50_000, 2), (50_000, 40_000)] {
            let results = job(2, |world| {
                let mut items = vec![world.rank() as u64; 50_000];
                let data = Data { count: [sent, due][world.rank()], ..data(&mut items) };
                let result =
                    perform(world, &Call::Broadcast { data, root: 0 }, algorithm, Form::Blocking);
                assert!(items[due..].iter().all(|&item| item == world.rank() as u64));
                result
            });
            let sides = format!("rank 0 sent {} bytes, but rank 1 expected {}", 8 * sent, 8 * due);
            assert!(
                matches!(&results[1], Err(Error::Mismatch(message)) if message.contains(&sides)),
                "{results:?}"
            );
        }
    }
}

#[test]
fn a_varying_block_of_the_wrong_length_is_an_error_in_the_shared_segment() {
    for form in FORMS {
        let results = job(2, |world| {
            let (mut send, mut recv) = ([1; 6], [0; 6]);
            let blocks = |items: &mut [u64], counts| Blocks::Varying {
                base: data(items).base,
                counts,
                displacements: &[0, 3],
                datatype: &U64,
            };
            let sent = blocks(&mut send, [&[2, 3], &[2, 2]][world.rank()]);
            let call = Call::Alltoall { send: Some(sent), recv: blocks(&mut recv, &[2, 2]) };
            let result = perform(world, &call, Algorithm::SharedMemory, form);
            assert_eq!(recv[2], 0);
            result
        });
        let message = results[1].as_ref().unwrap_err().to_string();
        assert!(message.contains("rank 0 sent 24 bytes, but rank 1 expected 16"), "{message}");
    }
}

#[test]
fn a_failure_reaches_every_machine_and_every_queued_call() {
    let all_have_heard = Barrier::new(5);
    job_with(6, &[("RANKS_PER_MACHINE", "3")], |world| {
        warm_up(world);
        if world.rank() == 4 {
            return world.endpoint().abandon("on purpose");
        }
        let mut items = [[1u64]; 3];
        let requests = items.each_mut().map(|items| {
            start(world, &Call::Allreduce(in_place(items, &U64, Op::Sum)), Algorithm::Tuned)
        });
        let results = requests.map(|request| world.endpoint().wait(request.unwrap()));
        all_have_heard.wait();
        assert!(results.iter().all(|result| result.is_err()), "{results:?}");
    });
}

#[test]
fn a_function_that_panics_fails_the_collective() {
    let results = job(3, |world| {
        let (mut items, op) = ([1u64], UserOp::new(true, |_, _, _, _| panic!("on purpose")));
        let operands = Operands {
            op: Reducer::User { op: &op, token: 0 },
            ..in_place(&mut items, &U64, Op::Sum)
        };
        perform(world, &Call::Allreduce(operands), Algorithm::Tuned, Form::NonBlocking)
    });
    assert!(
        matches!(
            results[..],
            [Err(Error::Reduction(_)), Err(Error::Transport(_)), Err(Error::Transport(_))]
        ),
        "{results:?}"
    );
}

#[test]
fn a_failed_collective_spoils_only_its_own_communicator() {
    for keep_going in ["0", "1"] {
        for algorithm in [Algorithm::Pipeline, Algorithm::SharedMemory] {
            job_with(3, &[("KEEP_GOING", keep_going)], |world| {
                let (spoiled, mut items) = (world.dup().unwrap(), vec![1u64; 50_000]);
                let count = if world.rank() == 1 { 40_000 } else { 50_000 };
                let data = Data { count, ..data(&mut items) };
                let result = perform(
                    &spoiled,
                    &Call::Broadcast { data, root: 0 },
                    algorithm,
                    Form::Blocking,
                );
                assert!(world.rank() != 1 || result.is_err());
                assert!(spoiled.barrier().is_err());
                assert_eq!(world.allgather_value(world.rank()).unwrap(), [0, 1, 2]);
                assert_eq!(spoiled.shrink().unwrap().allgather_value(7).unwrap(), [7; 3]);
                assert!(world.failed_ranks().is_empty());
                world.endpoint().finish().unwrap();
            });
        }
    }
}

/// Such long blocks go straight between the ranks' own buffers.
#[test]
fn no_peer_touches_a_buffer_after_a_revoked_call_has_returned() {
    job(2, |world| {
        let mut items = vec![0u64; 1 << 20];
        for delay in (0..12).map(|round| std::time::Duration::from_micros(700 * round)) {
            let revoked = world.dup().unwrap();
            let mut sum = || {
                items.fill(1);
                let call = Call::Allreduce(in_place(&mut items, &U64, Op::Sum));
                let result = perform(&revoked, &call, Algorithm::SharedMemory, Form::Blocking);
                assert!(result.is_err() || items.iter().all(|&item| item == 2));
                result.is_ok()
            };
            sum();
            std::thread::scope(|scope| {
                if world.rank() == 0 {
                    scope.spawn(|| (std::thread::sleep(delay), revoked.revoke()));
                }
                while sum() {}
            });
            items.fill(7);
            world.barrier().unwrap();
            assert!(items.iter().all(|&item| item == 7), "a peer wrote after the call");
        }
    });
}
