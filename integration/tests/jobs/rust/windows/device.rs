//! Locks and atomics by the target's device, alone and beside the target's processors.

use ringbell::op::{NoOp, Sum};
use ringbell::{Communicator, Result, Window};
use ringbell_integration::{Link, announce, await_event};

use super::super::as_rank;
use super::atomics::until_all_have_had;
use super::{flush_and_sync, jobs, with_each_window};

macro_rules! on_every_device {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn sim() {
                super::$test(super::Link::Sim);
            }

            #[test]
            #[ignore = "needs an RDMA device"]
            fn verbs() {
                super::$test(super::Link::Verbs);
            }
        }
    )+};
}

on_every_device!(
    a_lock_an_atomic_and_an_unlock_cost_the_target_no_post,
    no_update_is_lost_when_processors_take_over,
    locks_by_device_and_by_processor_exclude_each_other,
);

const TICKETS: u64 = 50;

/// Rank 0 makes no call while rank 1 counts on it.
fn count_on_an_absent_rank<M>(world: &Communicator, window: Window<u64, M>) -> Result<()> {
    let event = |what| format!("{what} {}", size_of::<M>());
    if world.rank() == 1 {
        // The first use of a part costs a write and a read more.
        window.lock(0)?.unlock()?;
        await_event(&event("absent"));
    }
    let before = world.counters();
    if world.rank() == 0 {
        announce(&event("absent"));
        await_event(&event("counted"));
    } else {
        for ticket in (0..2 * TICKETS).step_by(2) {
            let lock = window.lock_shared(0)?;
            assert_eq!(window.fetch_and_op(1, 0, 0, Sum)?, ticket);
            lock.unlock()?;
            let lock = window.lock(0)?;
            assert_eq!(window.compare_and_swap(ticket + 1, ticket + 2, 0, 0)?, ticket + 1);
            lock.unlock()?;
        }
    }
    let after = world.counters();
    assert_eq!(after.messages_sent, before.messages_sent);
    if world.rank() == 0 {
        // Its progress thread may still have been returning credit and asking for a wake-up.
        assert!(after.work_requests - before.work_requests <= 2, "{before:?} {after:?}");
        assert_eq!(window.local().get(0), 2 * TICKETS);
    } else {
        assert_eq!(after.remote_atomics - before.remote_atomics, 3 * 2 * TICKETS);
        assert_eq!(after.remote_reads - before.remote_reads, 2 * TICKETS);
        announce(&event("counted"));
    }
    window.free().map(drop)
}

fn a_lock_an_atomic_and_an_unlock_cost_the_target_no_post(link: Link) {
    link.job(2).run(|_| as_rank(|world| with_each_window!(world, u64, 1, count_on_an_absent_rank)));
}

const LEN: usize = 3000;

/// The last rank counts in items 0 and 1 by the device. Once it is under way, rank `first` and then
/// the others update those items too, and one of them adds to all items at once.
fn take_over<M>(world: &Communicator, window: Window<u64, M>, first: usize) -> Result<()> {
    let (rank, lock) = (world.rank(), window.lock_all()?);
    let start = if rank == first { 3 } else { 6 };
    while rank < world.size() - 1 && window.fetch_and_op(0, 0, 0, NoOp)? < start {}
    let mut added = [0_u64; 3];
    until_all_have_had(8, world, |_| {
        if rank == first {
            window.accumulate(&[1; LEN], 0, 0, Sum)?;
            added = added.map(|count| count + 1);
        }
        window.accumulate(&[1], 0, 0, Sum)?;
        added[0] += 1;
        let seen = window.fetch_and_op(0, 0, 1, NoOp)?;
        added[1] += u64::from(window.compare_and_swap(seen, seen + 1, 0, 1)? == seen);
        Ok(())
    })?;
    flush_and_sync(world, &window)?;
    world.allreduce(&mut added, Sum)?;
    let mut items = vec![0; LEN];
    window.get(&mut items, 0, 0)?;
    assert_eq!(items[..2], added[..2]);
    assert!(items[2..].iter().all(|&item| item == added[2]));
    lock.unlock()?;
    window.free().map(drop)
}

fn no_update_is_lost_when_processors_take_over(link: Link) {
    for job in jobs(link, 4) {
        job.run(|link| {
            as_rank(|world| {
                // The target, a rank that may map its part, and a rank of another machine.
                for first in (0..3).cycle().take(if link == Link::Sim { 12 } else { 3 }) {
                    with_each_window!(world, u64, LEN, take_over, first)?;
                }
                Ok(())
            })
        });
    }
}

/// Writers raise two items one after the other, and readers must find them equal.
fn count_under_locks<M>(world: &Communicator, window: Window<u64, M>, rounds: usize) -> Result<()> {
    let total = until_all_have_had(rounds, world, |_| {
        let (lock, mut items) = (window.lock(0)?, [0; 2]);
        window.get(&mut items[..1], 0, 0)?;
        for index in 0..2 {
            window.put(&[items[0] + 1], 0, index)?;
            window.flush(0)?;
            std::thread::yield_now();
        }
        lock.unlock()?;
        let lock = window.lock_shared(0)?;
        window.get(&mut items, 0, 0)?;
        assert_eq!(items[0], items[1]);
        lock.unlock()?;
        // Otherwise the queue would never be empty, and the device would get no lock.
        std::thread::sleep(std::time::Duration::from_micros(100));
        Ok(())
    })?;
    window.sync()?;
    assert!(world.rank() != 0 || window.local().to_vec() == [total as u64; 2]);
    window.free().map(drop)
}

fn locks_by_device_and_by_processor_exclude_each_other(link: Link) {
    for job in jobs(link, 4) {
        job.run(|link| {
            let rounds = if link == Link::Sim { 200 } else { 15 };
            as_rank(|world| with_each_window!(world, u64, 2, count_under_locks, rounds))
        });
    }
}
