//! The sparse exchange: what it delivers, what it costs, and how it fails.

use std::fs;

use fastrand::Rng;
use ringbell::op::Sum;
use ringbell::{Any, Communicator, ErrorKind, InPlace, Operation, Result, testing};
use ringbell_integration::{Link, announce, argument, await_event, on_every_link};

use super::unknown_lengths::{Padded, items};
use super::{LONG, as_rank, assert_fails};

on_every_link!(exchanges_mix_with_nothing);

const NOTHING: [(usize, [u32; 0]); 0] = [];

/// Every rank makes the messages of all ranks. A rank may send to itself, or twice to one rank.
fn exchange_at_random(world: &Communicator, rng: &mut Rng) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let count = rng.usize(..3 * size);
    let all =
        Vec::from_iter((0..count).map(|_| (rng.usize(..size), rng.usize(..size), items(rng))));
    let own = all.iter().filter(|it| it.0 == rank).map(|(_, to, items)| (to, items));
    let received: Vec<(usize, Vec<Padded>)> = world.sparse_exchange(own)?;
    let from = |source| all.iter().filter(move |it| (it.0, it.1) == (source, rank));
    let expected = (0..size).flat_map(from).map(|(source, _, items)| (*source, items.clone()));
    assert!(received.into_iter().eq(expected));
    Ok(())
}

fn exchanges_mix_with_nothing(link: Link) {
    let mut jobs = vec![link.job(3)];
    if link == Link::Shm {
        jobs.extend([link.job(1), link.job(7).env("RINGBELL_RANKS_PER_MACHINE", "3")]);
        jobs.push(link.job(4).env("RINGBELL_CHECK", "1").env("RINGBELL_PROGRESS_THREAD", "1"));
    }
    for job in jobs {
        job.run(|link| {
            as_rank(|world| {
                // Its ranks are not those of the job.
                let world = &world.split(Some(0), -(world.rank() as i64))?.unwrap();
                let (rng, size) = (&mut Rng::with_seed(2), world.size());
                let wildcard = world.start(Operation::recv(vec![0_u8; 9], Any, Any))?;
                let mut persistent = world.persist(Operation::allreduce(InPlace, vec![1], Sum))?;
                for _ in 0..link.pick(10, 2) {
                    let started = world.start(Operation::allreduce(InPlace, vec![1], Sum))?;
                    persistent.buffers()?.1[0] = 2;
                    persistent.start()?;
                    (0..5).try_for_each(|_| exchange_at_random(world, rng))?;
                    persistent.wait()?;
                    assert_eq!(persistent.buffers()?.1, [2 * size]);
                    assert_eq!(started.wait()?.0.1, [size]);
                }
                assert!(!wildcard.is_done());
                world.barrier()?;

                // The first is for the wildcard, and the second waits through an exchange.
                (0..2).try_for_each(|tag| world.send(&[7_u8], (world.rank() + 1) % size, tag))?;
                exchange_at_random(world, rng)?;
                assert_eq!((wildcard.wait()?.1.tag, world.recv_vec::<u8>(Any, 1)?.0), (0, vec![7]));
                Ok(())
            })
        });
    }
}

#[test]
fn the_cost_follows_the_messages_and_not_the_ranks() {
    const RANKS: usize = 32;
    const STEPS: usize = RANKS.ilog2() as usize;
    Link::Tcp.job(RANKS).env("RINGBELL_RANKS_PER_MACHINE", "1").run(|_| {
        as_rank(|world| {
            let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
            let sent = || world.counters().messages_sent as usize;
            let (before, next) = (descriptors(), (world.rank() + 1) % RANKS);
            let cost = |messages: usize| {
                let before = sent();
                assert_eq!(world.sparse_exchange(vec![(next, [1]); messages])?.len(), messages);
                Result::Ok(sent() - before)
            };
            let idle = cost(0)?;
            assert!(idle <= 2 * STEPS, "{idle} messages");
            assert_eq!([cost(1)?, cost(7)?], [idle + 1, idle + 7]);
            // A peer takes two sockets.
            let opened = descriptors().saturating_sub(before);
            assert!(opened < RANKS, "{opened} sockets");
            // A rank that finishes connects to others.
            cost(0).map(drop)
        })
    });
}

#[test]
fn a_bad_destination_fails_all_ranks_and_the_job_goes_on() {
    testing::run(3, |world| {
        let rank = world.rank();
        let messages = [(0, vec![1_u8; LONG]), (if rank == 1 { 3 } else { 1 }, vec![2])];
        match world.sparse_exchange(messages) {
            outcome if rank == 1 => assert_fails(outcome, ErrorKind::Rank, "there is no rank 3"),
            outcome => assert_fails(outcome, ErrorKind::Mismatch, "failed on rank 1"),
        }
        exchange_at_random(world, &mut Rng::with_seed(3))
    });
}

#[test]
fn the_mistake_of_one_rank_fails_all_with_its_cause() {
    let mistakes = [
        ("type", "called sparse exchange of f32"),
        ("length", "expected items of 4 bytes"),
        ("call", "called barrier"),
        ("finish", "rank 1"),
    ];
    // After enough calls, the ranks have a shared segment.
    for ((mistake, words), calls) in mistakes.into_iter().flat_map(|it| [(it, 0), (it, 20)]) {
        Link::Shm
            .job(3)
            .any_status()
            .args([mistake, words])
            .arg(calls)
            .run(|_| {
                let world = ringbell::init().unwrap();
                let other = world.dup().unwrap();
                (0..argument(2)).for_each(|_: usize| world.barrier().unwrap());
                other.barrier().unwrap();
                let outcome = match (world.rank(), &*argument::<String>(0)) {
                    (0, _) => world.sparse_exchange([(1, vec![1_u32; LONG])]).map(drop),
                    (1, "type") => world.sparse_exchange([(2, [1_f32])]).map(drop),
                    (1, "length") => world.sparse_exchange([(2, [1_u8; 5])]).map(drop),
                    (1, "call") => world.barrier(),
                    (1, _) => return world.finish().unwrap(),
                    _ => world.sparse_exchange(NOTHING).map(drop),
                };
                // Only its receiver sees a bad length, perhaps after the others have their results.
                let may_succeed = argument::<String>(0) == "length" && world.rank() != 2;
                let outcome =
                    outcome.and_then(|()| if may_succeed { world.barrier() } else { Ok(()) });
                let error = outcome.unwrap_err().to_string();
                assert!(error.contains(&argument::<String>(1)), "{error}");
                println!("rank {} has its error", world.rank());
                announce(&format!("error {}", world.rank()));
                await_event("error 0");
                await_event("error 2");
            })
            .assert_stdout("rank 0 has its error")
            .assert_stdout("rank 2 has its error");
    }
}

#[test]
fn the_argument_check_finds_another_call_before_any_message_is_sent() {
    for calls in [0, 20] {
        Link::Shm.job(3).env("RINGBELL_CHECK", "1").arg(calls).run(|_| {
            as_rank(|world| {
                (0..argument(0)).try_for_each(|_: usize| world.barrier())?;
                let outcome = match world.rank() {
                    1 => world.barrier(),
                    _ => world.sparse_exchange([(1, vec![1_u32; LONG])]).map(drop),
                };
                let words = "rank 0 called sparse exchange, but rank 1 called barrier";
                assert_fails(outcome, ErrorKind::Mismatch, words);
                exchange_at_random(world, &mut Rng::with_seed(3))
            })
        });
    }
}

#[test]
fn a_revocation_ends_an_exchange() {
    testing::run(3, |world| {
        let ranks = world.dup()?;
        world.barrier()?;
        if world.rank() == 1 {
            ranks.revoke();
        } else {
            let messages = vec![(1, vec![1_u8; LONG]); world.rank()];
            assert_fails(ranks.sparse_exchange(messages), ErrorKind::Revoked, "");
        }
        exchange_at_random(world, &mut Rng::with_seed(4))
    });
}
