//! Batches, inboxes and streams: what they cost, and that they keep the order of epochs.

use super::*;
use std::sync::{
    Barrier,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

const SUM: Update = Update::Reduce(Op::Sum);

fn update(
    window: &Zeroed,
    rank: usize,
    first: usize,
    words: &mut [u64],
    how: Update,
) -> Result<()> {
    let target = window.words(rank, first, words.len());
    accumulate(window, Some(data(words)), None, target, how)?;
    window.release(rank)
}

fn messages(world: &Communicator, steps: impl FnOnce() -> Result<()>) -> u64 {
    let before = world.endpoint().counters().messages_sent;
    steps().unwrap();
    world.endpoint().counters().messages_sent - before
}

/// Puts 1 into each of the first 100 words of a rank, and adds 1 to the next word 100 times.
fn short_writes(window: &Zeroed, rank: usize) -> Result<()> {
    (0..100).try_for_each(|index| {
        window.write(rank, index, &mut [1])?;
        update(window, rank, 100, &mut [1], SUM)
    })
}

#[test]
fn short_writes_of_an_epoch_take_no_message_and_no_kernel_copy() {
    let all = Barrier::new(3);
    job(3, |world| {
        let (window, next) = (Zeroed::new(world, Kind::Borrowed, 8 * 101), (world.rank() + 1) % 3);
        (0..100).for_each(|_| window.fence(false).unwrap());
        let empty = messages(world, || window.fence(false));
        assert_eq!(messages(world, || short_writes(&window, next)), 0);
        all.wait();
        // A copy by the kernel would have arrived.
        assert_eq!(window.own_word(0), 0);
        assert_eq!(messages(world, || window.fence(false)), empty);
        assert_eq!([0, 99, 100].map(|index| window.own_word(index)), [1, 1, 100]);

        window.post(world.group()).and_then(|()| window.start(world.group())).unwrap();
        let sent = messages(world, || short_writes(&window, next).and_then(|()| window.complete()));
        assert_eq!(sent, 3, "one notification for each target");
        window.wait().unwrap();
        assert_eq!(window.own_word(100), 200);
        window.close().unwrap();
    });
}

/// The messages that rank 0 and rank 1 send for an epoch of 0 at 1, besides those of any epoch.
fn epoch_messages(
    (settings, kind): (Settings, Kind),
    accesses: impl Fn(&Zeroed) -> Result<()> + Sync,
) -> Vec<u64> {
    let both = Barrier::new(2);
    job_with(2, settings, |world| {
        let window = Zeroed::new(world, kind, 1 << 20);
        let epoch = |accesses: &dyn Fn() -> Result<()>| {
            messages(world, || {
                both.wait();
                window.post(world.group()).and_then(|()| window.start(world.group()))?;
                accesses()?;
                window.complete().and_then(|()| window.wait())
            })
        };
        let empty = epoch(&|| Ok(()));
        let sent = epoch(&|| if world.rank() == 0 { accesses(&window) } else { Ok(()) });
        window.close().unwrap();
        sent - empty
    })
}

const TCP: Settings = &[("LINK", "tcp")];

#[test]
fn without_an_inbox_they_take_one_message_and_one_reply() {
    for path in [(ONE_MACHINE, Kind::Dynamic), (TCP, Kind::Borrowed)] {
        assert_eq!(epoch_messages(path, |window| short_writes(window, 1)), [1, 1]);
    }
}

#[test]
fn a_long_accumulate_is_a_command_its_operand_and_one_reply() {
    for settings in [ONE_MACHINE, TCP] {
        let long = |window: &Zeroed| update(window, 1, 0, &mut vec![1; 1 << 17], SUM);
        assert_eq!(epoch_messages((settings, Kind::Borrowed), long), [2, 1]);
    }
}

/// The lengths make batches that fit an inbox, overflow it, fill up, and end in a stream.
#[test]
fn the_updates_of_each_origin_keep_their_order_in_batches_of_any_length() {
    const WORDS: usize = 20_000;
    on_every_path(4, |world, kind| {
        let (window, mut rng) =
            (Zeroed::new(world, kind, 8 * 4 * WORDS), fastrand::Rng::with_seed(1));
        let mut model = vec![0u64; 4 * WORDS];
        window.fence(false).unwrap();
        for _ in 0..30 {
            for origin in (0..4).cycle().take(4 * rng.usize(1..8)) {
                let len = [1, 30, 700, 1500, 3000, WORDS][rng.usize(..6)];
                let (value, how) = (rng.u64(..1000), [SUM, Update::Replace][rng.usize(..2)]);
                for word in &mut model[origin * WORDS..][..len] {
                    *word = value + if how == SUM { *word } else { 0 };
                }
                if origin == world.rank() {
                    update(&window, 0, origin * WORDS, &mut vec![value; len], how).unwrap();
                }
            }
            window.fence(false).unwrap();
            let expected: &[u8] = bytemuck::cast_slice(&model);
            assert!(world.rank() > 0 || snapshot(window.base, expected.len()) == expected);
            window.fence(false).unwrap();
        }
        window.close().unwrap();
    });
}

#[test]
fn an_access_after_a_fence_sees_what_was_batched_before_it() {
    job(4, |world| {
        let (window, rank) = (Zeroed::new(world, Kind::Borrowed, 16), world.rank());
        window.fence(false).unwrap();
        for round in 1..=200 {
            let index = round as usize % 2;
            window.write((rank + 1) % 4, index, &mut [round]).unwrap();
            window.fence(false).unwrap();
            assert_eq!(window.read((rank + 2) % 4, index, 1).unwrap(), [round]);
        }
        window.close().unwrap();
    });
}

#[test]
fn long_sums_are_atomic_with_those_of_the_owner() {
    const WORDS: usize = 5000;
    for kind in [Kind::Borrowed, Kind::Dynamic] {
        let done = AtomicUsize::new(0);
        job(3, |world| {
            let (window, mut own) = (Zeroed::new(world, kind, 8 * WORDS), 0);
            window.lock_all(false).unwrap();
            if world.rank() > 0 {
                (0..200).for_each(|_| update(&window, 0, 0, &mut [1; WORDS], SUM).unwrap());
                window.flush(0).unwrap();
                done.fetch_add(1, SeqCst);
            }
            while world.rank() == 0 && done.load(SeqCst) < 2 {
                if !try_increment(&window, 0, window.at(0, 8 * (own % WORDS))) {
                    window.fetch_add(0, own % WORDS, 1, &U64).unwrap();
                }
                own += 1;
            }
            window.unlock_all().unwrap();
            if world.rank() == 0 {
                let total: u64 = (0..WORDS).map(|index| window.own_word(index)).sum();
                assert_eq!(total as usize, 400 * WORDS + own);
            }
            window.close().unwrap();
        });
    }
}

#[test]
fn a_refusal_reaches_the_origins_fence_and_spares_the_rest_of_its_batch() {
    job(2, |world| {
        let (window, other) = (Zeroed::new(world, Kind::Dynamic, 16), 1 - world.rank());
        window.fence(false).unwrap();
        for (round, len) in [(1, 1), (2, 10_000)] {
            let mut refused = vec![1; len];
            update(&window, other, 0, &mut [1], SUM).unwrap();
            put(&window, data(&mut refused), window.words(other, 2, len)).unwrap();
            let (mut one, target) = ([1], window.words(other, 1, 1));
            accumulate(&window, Some(data(&mut one)), None, target, SUM).unwrap();
            assert!(matches!(window.fence(false), Err(Error::OutsideWindow(_))));
            assert_eq!([0, 1].map(|index| window.own_word(index)), [round; 2]);
            window.fence(false).unwrap();
        }
        window.close().unwrap();
    });
}

#[test]
fn a_wait_for_a_signal_sees_a_batch_once_and_before_its_own_fence() {
    job(2, |world| {
        let window = Zeroed::new(world, Kind::Borrowed, 8);
        window.fence(false).unwrap();
        for round in 1..=50 {
            match world.rank() {
                0 => update(&window, 1, 0, &mut [1], SUM).unwrap(),
                _ => assert_eq!(window.wait_until(0, |seen| seen >= round).unwrap(), round),
            }
            window.fence(false).unwrap();
            assert_eq!(window.own_word(0), round * world.rank() as u64);
            window.fence(false).unwrap();
        }
        window.close().unwrap();
    });
}
