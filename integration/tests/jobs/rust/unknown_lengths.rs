//! The calls that return what they receive: vectors, values and scalars.

use std::collections::BTreeMap;

use fastrand::Rng;
use ringbell::op::{Custom, LogicalAnd, LogicalOr, LogicalXor, Max, MinLoc, Sum};
use ringbell::{Any, Communicator, ErrorKind, InterCommunicator, Located, Result, testing};
use ringbell_integration::{Link, on_every_link};
use serde::{Deserialize, Serialize, Serializer};

use super::{LONG, as_rank, assert_fails, pattern};

on_every_link!(results_are_those_of_a_serial_model);

/// It has padding, so its length in a message is not its size in memory.
#[derive(Clone, Copy, Debug, PartialEq, ringbell::Datatype)]
pub(super) struct Padded(u8, u64);

/// Often none, mostly a few, and sometimes so many that a send waits for its receive.
pub(super) fn items(rng: &mut Rng) -> Vec<Padded> {
    let most = if rng.u8(..24) == 0 { LONG / 9 } else { 4 };
    (0..rng.usize(..most)).map(|_| Padded(rng.u8(..), rng.u64(..))).collect()
}

type Value = BTreeMap<String, Option<Vec<i16>>>;

fn value(rng: &mut Rng) -> Value {
    let entry = |_| {
        let longest = if rng.u8(..16) == 0 { LONG } else { 9 };
        (rng.alphabetic().to_string().repeat(rng.usize(..longest)), rng.bool().then(|| vec![-1, 2]))
    };
    (0..3).map(entry).collect()
}

/// Every rank makes the inputs of all ranks.
fn round(world: &Communicator, rng: &mut Rng) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (root, values) = (rng.usize(..size), Vec::from_iter((0..size).map(|_| value(rng))));
    let own = &values[rank];
    assert!(world.broadcast_value(Some(own.clone()), root)? == values[root]);
    assert!(world.gather_value(own, root)?.as_ref() == (rank == root).then_some(&values));
    assert!(world.allgather_value(own)? == values);
    assert!(world.scatter_value(if rank == root { &values } else { &[] }, root)? == *own);

    let parts = Vec::from_iter((0..size * size).map(|_| items(rng)));
    let received = world.alltoall_vec(&parts[rank * size..][..size])?;
    assert!(received.iter().eq(parts.iter().skip(rank).step_by(size)));

    let (next, last) = ((rank + 1) % size, (rank + size - 1) % size);
    let (got, status) = world.scope(|scope| {
        scope.send(&parts[rank], next, 3)?;
        world.recv_vec::<Padded>(last, Any)
    })?;
    assert!(got == parts[last] && (status.source, status.tag) == (Some(last), 3));

    let numbers = Vec::from_iter((0..size).map(|_| rng.i64(-3..4)));
    let (number, before) = (numbers[rank], numbers[..rank].iter().copied());
    assert_eq!(world.allreduce_scalar(number, Sum)?, numbers.iter().sum::<i64>());
    assert_eq!(world.exscan_scalar(number, Max)?, before.clone().max());
    let least = world.allreduce_scalar(Located { value: number, index: rank as i32 }, MinLoc)?;
    assert_eq!(Some((least.value, least.index)), numbers.iter().copied().zip(0..).min());
    let latest = Custom::ordered(|_, later: i64| later);
    assert_eq!(world.exscan_scalar(number, &latest)?, before.clone().next_back());

    let (flag, set) = (number > 0, numbers.iter().filter(|&&it| it > 0).count());
    assert_eq!(world.allreduce_scalar(flag, LogicalAnd)?, set == size);
    assert_eq!(world.allreduce_scalar(flag, LogicalOr)?, set > 0);
    assert_eq!(world.allreduce_scalar(flag, LogicalXor)?, set % 2 == 1);
    assert_eq!(world.exscan_scalar(flag, LogicalOr)?, before.max().map(|most| most > 0));
    Ok(())
}

fn results_are_those_of_a_serial_model(link: Link) {
    let mut jobs = vec![link.job(3)];
    if link == Link::Shm {
        jobs.extend([link.job(1), link.job(5).env("RINGBELL_RANKS_PER_MACHINE", "2")]);
        jobs.push(link.job(2).env("RINGBELL_CHECK", "1"));
    }
    for job in jobs {
        job.run(|link| {
            let rng = &mut Rng::with_seed(1);
            as_rank(|world| (0..link.pick(12, 3)).try_for_each(|_| round(world, rng)))
        });
    }
}

#[test]
fn a_bool_is_valid_whatever_byte_a_peer_sends() {
    testing::run(2, |world| {
        if world.rank() == 0 {
            return world.exscan_scalar(0xfe_u8, LogicalOr).map(drop);
        }
        assert_eq!(world.exscan_scalar(false, LogicalOr)?.map(u8::from), Some(1));
        Ok(())
    });
}

#[test]
fn a_vector_of_the_wrong_type_or_length_costs_only_its_message() {
    testing::run(2, |world| {
        if world.rank() == 0 {
            world.send(&[0_u8; 7], 1, 0)?;
            world.send(&pattern(0, LONG + 1), 1, 0)?;
            world.send(&[1.5_f32], 1, 0)?;
            return world.send(&[9_u32], 1, 0);
        }
        for words in ["send whole items", "send whole items", "holds f32"] {
            assert_fails(world.recv_vec::<u32>(0, 0), ErrorKind::Type, words);
        }
        assert_eq!(world.recv_vec::<u32>(0, 0)?.0, [9]);
        assert_eq!(world.recv_vec::<u32>(None, 0)?, Default::default());
        Ok(())
    });
}

#[test]
fn threads_that_receive_vectors_get_each_message_once_and_whole() {
    const EACH: usize = 50;
    testing::run(2, |world| {
        if world.rank() == 0 {
            return (0..4 * EACH).try_for_each(|len| world.send(&vec![len; len], 1, 0));
        }
        let receive = || Vec::from_iter((0..EACH).map(|_| world.recv_vec(Any, 0).unwrap().0));
        let mut all: Vec<Vec<usize>> = std::thread::scope(|threads| {
            [(); 4].map(|()| threads.spawn(receive)).map(|it| it.join().unwrap()).concat()
        });
        all.sort();
        assert!(all.into_iter().eq((0..4 * EACH).map(|len| vec![len; len])));
        Ok(())
    });
}

#[test]
fn a_vector_crosses_an_inter_communicator() {
    testing::run(2, |world| {
        let (rank, peer) = (world.rank(), 1 - world.rank());
        let alone = world.split(Some(rank as i64), 0)?.unwrap();
        let other = InterCommunicator::new(&alone, 0, world, peer, 0)?;
        other.send(&vec![rank; rank + 1], 0, 0)?;
        assert_eq!(other.recv_vec::<usize>(0, 0)?.0, vec![peer; peer + 1]);
        Ok(())
    });
}

/// It cannot be encoded if it is `true`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
struct Broken(bool);

impl Serialize for Broken {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            true => Err(serde::ser::Error::custom("on purpose")),
            false => serializer.serialize_bool(false),
        }
    }
}

#[test]
fn a_mistake_of_one_rank_is_an_error_and_the_job_goes_on() {
    testing::run(3, |world| {
        let (rank, kind) = (world.rank(), ErrorKind::Value);
        let (own, unsent) = (Broken(rank == 1), "rank 1 cannot send a");
        assert_fails(world.broadcast_value(Some(own.clone()), 1), kind, unsent);
        assert_fails(world.allgather_value(&own), kind, "on purpose");
        match world.gather_value(&own, 0) {
            gathered if rank == 2 => assert_eq!(gathered?, None),
            gathered => assert_fails(gathered, kind, unsent),
        }
        assert_fails(world.scatter_value(&[false, false, true].map(Broken), 1), kind, unsent);

        assert_fails(world.broadcast_value((rank != 2).then_some(1), 2), kind, "pass `Some`");
        assert_fails(world.scatter_value(&[1, 2], 2), kind, "needs 3 parts, but was given 2");
        let parts = vec![[0_u8]; if rank == 1 { 4 } else { 3 }];
        let words = if rank == 1 { "needs 3 parts, but was given 4" } else { "rank 1 did not" };
        assert_fails(world.alltoall_vec(&parts), ErrorKind::Buffer, words);
        assert_fails(world.broadcast_value(Some(1), 3), ErrorKind::Rank, "root 3");
        assert_fails(world.gather_value(&1, 3), ErrorKind::Rank, "root 3");
        assert_fails(world.scatter_value(&[1; 3], 3), ErrorKind::Rank, "root 3");

        if rank == 1 {
            assert_fails(world.broadcast_value(None::<bool>, 0), kind, "from rank 0 is not a bool");
            assert_fails(world.allgather_value(&1_u8), kind, "from rank 0 is not a u8");
        } else {
            assert_eq!(world.broadcast_value(Some(300), 0)?, 300);
            assert_eq!(world.allgather_value(&300)?, [300, 1, 300]);
        }
        assert_eq!(world.allgather_value(&rank)?, [0, 1, 2]);
        Ok(())
    });
}

#[test]
fn a_number_from_another_call_is_not_taken_for_a_length() {
    testing::run(2, |world| {
        if world.rank() == 0 {
            return world.broadcast(&mut [usize::MAX], 0);
        }
        assert_fails(world.broadcast_value(None::<u8>, 0), ErrorKind::Mismatch, "the same call");
        Ok(())
    });
}
