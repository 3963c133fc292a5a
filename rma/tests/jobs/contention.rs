//! Many origins at one word, one lock or one signal.

use super::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

/// An integer takes the processor's atomics, and a float the part's lock.
pub fn hands_out_each_ticket_once(world: &Communicator, kind: Kind, each: usize) {
    let (window, total) = (Zeroed::new(world, kind, 24), each * world.size());
    let mut taken = vec![0u64; 3 * total];
    window.lock_all(true).unwrap();
    let mut guess = 0u64;
    for _ in 0..each {
        taken[window.fetch_add(0, 0, 1, &U64).unwrap() as usize] += 1;
        let old = window.fetch_add(0, 1, 1f64.to_bits(), &F64).unwrap();
        taken[total + f64::from_bits(old) as usize] += 1;
        loop {
            let (new, expected) = (guess + 1, guess);
            let [new, old] = [&raw const new, &raw const expected].map(|word| word.cast());
            let (result, at) = ((&raw mut guess).cast(), window.at(0, 16));
            compare_and_swap(&window, new, old, result, Element::U64, 0, at).unwrap();
            window.flush(0).unwrap();
            if guess == expected {
                break;
            }
        }
        taken[2 * total + guess as usize] += 1;
    }
    window.unlock_all().unwrap();
    run(world, &Call::Allreduce(in_place(&mut taken, &U64, Op::Sum))).unwrap();
    assert!(taken.iter().all(|&times| times == 1), "{kind:?}");
    window.close().unwrap();
}

#[test]
fn atomics_are_atomic_however_each_rank_reaches_the_word() {
    on_every_path(4, |world, kind| hands_out_each_ticket_once(world, kind, 300));
}

pub fn locks_exclude(world: &Communicator, kind: Kind, each: u64) {
    let window = Zeroed::new(world, kind, 16);
    for _ in 0..each {
        window.lock(1, Some(LockKind::Exclusive)).unwrap();
        let next = window.read(1, 0, 1).unwrap()[0] + 1;
        window.write(1, 0, &mut [next]).unwrap();
        std::thread::yield_now();
        window.write(1, 1, &mut [next]).unwrap();
        window.unlock(1).unwrap();

        window.lock(1, Some(LockKind::Shared)).unwrap();
        assert_eq!(window.read(1, 0, 1).unwrap(), window.read(1, 1, 1).unwrap());
        window.unlock(1).unwrap();
    }
    world.barrier().unwrap();
    assert!(world.rank() != 1 || window.own_word(1) == each * world.size() as u64);
    window.close().unwrap();
}

#[test]
fn an_exclusive_lock_excludes_writers_and_readers() {
    on_every_path(4, |world, kind| locks_exclude(world, kind, 100));
}

#[test]
fn locks_on_all_ranks_and_waiting_writers_do_not_deadlock() {
    job_with(4, MIXED, |world| {
        let (window, rank) = (Zeroed::new(world, Kind::Allocated, 8), world.rank());
        if rank % 2 == 0 {
            window.lock_all(true).unwrap();
            world.barrier().unwrap();
            // Meanwhile the writers queue.
            std::thread::sleep(Duration::from_millis(100));
            window.fetch_add(2 - rank, 0, 1, &U64).unwrap();
            window.unlock_all().unwrap();
        } else {
            world.barrier().unwrap();
            window.lock(rank - 1, Some(LockKind::Exclusive)).unwrap();
            assert_eq!(window.read(rank - 1, 0, 1).unwrap(), [1]);
            window.unlock(rank - 1).unwrap();
        }
        window.close().unwrap();
    });
}

#[test]
fn a_fence_does_not_let_another_rank_free_its_memory() {
    job_with(2, ONE_MACHINE, |world| {
        let window = Zeroed::new(world, Kind::Borrowed, 8);
        if world.rank() == 0 {
            assert!(window.close().is_err());
        } else {
            // It may already find the other rank gone.
            let _ = window.fence(false);
        }
    });
}

#[test]
fn readers_do_not_starve_a_writer() {
    on_every_path(4, |world, kind| {
        let window = Zeroed::new(world, kind, 8);
        let mut over = false;
        while !over {
            let writes = world.rank() == 3;
            window
                .lock(0, Some(if writes { LockKind::Exclusive } else { LockKind::Shared }))
                .unwrap();
            if writes {
                window.write(0, 0, &mut [1]).unwrap();
            }
            std::thread::sleep(Duration::from_millis(1 + world.rank() as u64));
            over = writes || window.read(0, 0, 1).unwrap() == [1];
            window.unlock(0).unwrap();
        }
        window.close().unwrap();
    });
}

pub fn signals_follow_their_data(world: &Communicator, kind: Kind, rounds: u64) {
    let (me, size) = (world.rank(), world.size());
    let (window, next) = (Zeroed::new(world, kind, 8 * 5001), (me + 1) % size);
    window.lock_all(false).unwrap();
    for round in 1..=rounds {
        let count = [1, 100, 5000][round as usize % 3];
        let pass_on = || {
            let mut words = vec![round; count];
            let signal = [Signal::Set(round), Signal::Add(1)][round as usize % 2];
            let (target, signal_at) = (window.words(next, 1, count), window.at(next, 0));
            put_signal(&window, data(&mut words), target, signal_at, signal).unwrap();
            window.release(next).unwrap();
        };
        (me == 0).then(pass_on);
        assert_eq!(window.wait_until(window.at(me, 0), |seen| seen >= round).unwrap(), round);
        assert!((1..=count).rev().all(|index| window.own_word(index) == round));
        (me != 0).then(pass_on);
    }
    window.unlock_all().unwrap();
    assert_eq!(window.own_word(0), rounds);
    window.close().unwrap();
}

#[test]
fn a_signal_is_never_seen_before_its_data() {
    on_every_path(3, |world, kind| signals_follow_their_data(world, kind, 150));
}

/// Rank 0 makes no call while the others count themselves in `done`.
pub fn needs_no_call_of_the_target(world: &Communicator, kind: Kind, done: &AtomicUsize) {
    let window = Zeroed::new(world, kind, 8 * 10_001);
    if world.rank() == 0 {
        while done.load(SeqCst) < world.size() - 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        assert_eq!(window.own_word(10_000), world.size() as u64 - 1);
    } else {
        window.lock(0, Some(LockKind::Exclusive)).unwrap();
        let mut words = vec![world.rank() as u64; 10_000];
        window.write(0, 0, &mut words).and_then(|()| window.flush(0)).unwrap();
        assert_eq!(window.read(0, 0, 10_000).unwrap(), words);
        window.fetch_add(0, 10_000, 1, &U64).unwrap();
        window.unlock(0).unwrap();
        done.fetch_add(1, SeqCst);
    }
    window.close().unwrap();
}

#[test]
fn everything_completes_while_the_target_computes() {
    for (settings, kind) in PATHS {
        let done = AtomicUsize::new(0);
        job_with(3, settings, |world| needs_no_call_of_the_target(world, kind, &done));
    }
}

#[test]
fn threads_share_an_epoch() {
    on_every_path(3, |world, kind| {
        let window = Zeroed::new(world, kind, 8);
        window.lock_all(true).unwrap();
        let count =
            || (0..300).for_each(|round| _ = window.fetch_add(round % 3, 0, 1, &U64).unwrap());
        std::thread::scope(|threads| {
            threads.spawn(count);
            threads.spawn(count);
        });
        window.unlock_all().and_then(|()| world.barrier()).unwrap();
        assert_eq!(window.own_word(0), 600);
        window.close().unwrap();
    });
}

#[test]
fn an_origin_that_never_flushes_is_held_back() {
    job(2, |world| {
        let (window, mut one) = (Zeroed::new(world, Kind::Dynamic, 8), [1]);
        let counters = || world.endpoint().counters();
        let backlog = || counters().messages_sent as i64 - counters().messages_received as i64;
        window.fence(false).unwrap();
        let before = backlog();
        for _ in 0..50_000 * world.rank() {
            let (origin, target) = (Some(data(&mut one)), window.words(0, 0, 1));
            accumulate(&window, origin, None, target, Update::Reduce(Op::Sum)).unwrap();
            assert!(backlog() - before <= 64);
        }
        window.fence(true).unwrap();
        assert_eq!(window.own_word(0), [50_000, 0][world.rank()]);
        window.close().unwrap();
    });
}

#[test]
fn a_put_and_its_fence_or_flush_allocate_nothing() {
    for kind in [Kind::Allocated, Kind::Dynamic] {
        let counts = job(2, |world| {
            let window = Zeroed::new(world, kind, 8);
            // Queues grow whenever timing takes them to a new depth.
            let quietest = |complete: fn(&Window) -> Result<()>| {
                let batch = |_| {
                    let before = ALLOCATIONS.get();
                    for _ in 0..4 {
                        if world.rank() == 1 {
                            window.write(0, 0, &mut [7]).unwrap();
                        }
                        complete(&window).unwrap();
                    }
                    ALLOCATIONS.get() - before
                };
                (0..30).map(batch).min().unwrap()
            };
            window.fence(false).unwrap();
            let fences = quietest(|window| window.fence(false));
            window.lock_all(false).unwrap();
            let flushes = quietest(Window::flush_all);
            window.unlock_all().and_then(|()| window.close()).unwrap();
            (fences, flushes)
        });
        assert_eq!(counts[1], (0, 0), "{kind:?}");
    }
}

#[test]
fn mapped_memory_needs_no_message() {
    job(2, |world| {
        let (window, other) = (Zeroed::new(world, Kind::Allocated, 16), 1 - world.rank());
        let before = world.endpoint().counters().messages_sent;
        window.lock(other, Some(LockKind::Exclusive)).unwrap();
        window.write(other, 0, &mut [7]).unwrap();
        assert_eq!(window.fetch_add(other, 0, 1, &U64).unwrap(), 7);
        assert_eq!(window.read(other, 0, 2).unwrap(), [8, 0]);
        window.unlock(other).unwrap();
        assert_eq!(world.endpoint().counters().messages_sent, before);
        window.close().unwrap();
    });
}
