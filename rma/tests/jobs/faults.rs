//! A rank that goes gives the others errors, and never a hang.

use super::*;
use std::sync::Barrier;

/// After `before`, one rank of four dies. The others stay until each has got its error.
fn survivors_fail(
    victim: usize,
    before: impl Fn(&Zeroed, usize) + Sync,
    after: impl Fn(&Zeroed) -> Result<()> + Sync,
) {
    let (ready, all_have_failed) = (Barrier::new(4), Barrier::new(3));
    on_every_path(4, |world, kind| {
        let window = Zeroed::new(world, kind, 1 << 20);
        before(&window, world.rank());
        ready.wait();
        if world.rank() == victim {
            return world.endpoint().abandon("on purpose");
        }
        let result = after(&window);
        all_have_failed.wait();
        let Err(Error::Transport(error)) = result else { panic!("{kind:?}: {result:?}") };
        assert!(error.to_string().contains("(host "), "{kind:?}: {error}");
    });
}

#[test]
fn a_lock_whose_holder_died_fails() {
    for victim in [0, 1, 2] {
        survivors_fail(
            victim,
            |window, rank| {
                assert!(rank != victim || window.lock(0, Some(LockKind::Exclusive)).is_ok())
            },
            |window| window.lock(0, Some(LockKind::Shared)),
        );
    }
}

#[test]
fn spinning_on_a_dead_target_fails() {
    survivors_fail(
        1,
        |window, _| window.lock_all(true).unwrap(),
        |window| {
            loop {
                window.fetch_add(1, 0, 1, &U64)?;
                window.read(1, 1, 1)?;
                window.flush(1)?;
            }
        },
    );
}

#[test]
fn every_wait_for_a_dead_rank_fails() {
    let all = |window: &Zeroed| window.communicator().group().clone();
    survivors_fail(2, |_, _| (), |window| window.fence(false));
    survivors_fail(2, |_, _| (), |window| window.close());
    survivors_fail(2, |_, _| (), |window| window.start(&all(window)));
    survivors_fail(2, |window, _| window.post(&all(window)).unwrap(), |window| window.wait());
    let own = |window: &Zeroed| window.at(window.communicator().rank(), 0);
    survivors_fail(
        2,
        |_, _| (),
        |window| window.wait_until(own(window), |seen| seen > 0).map(drop),
    );
}

#[test]
fn batches_and_streams_to_a_dead_target_fail() {
    for len in [1, 1 << 17] {
        survivors_fail(
            2,
            |window, _| window.fence(false).unwrap(),
            |window| {
                let (mut ones, target) = (vec![1; len], window.words(2, 0, len));
                let sum = Update::Reduce(Op::Sum);
                // The others wait in the fence for this rank, whatever its access has found.
                accumulate(window, Some(data(&mut ones)), None, target, sum)
                    .and(window.fence(false))
            },
        );
    }
}

#[test]
fn a_window_that_is_dropped_early_is_left_alone() {
    let dropped = Barrier::new(2);
    job(2, |world| {
        let mut memory = vec![0u64; 1000];
        let storage = Storage::Borrowed { base: memory.as_mut_ptr().cast(), bytes: 8000 };
        let window = new_window(world, storage, 8).unwrap();
        if world.rank() == 0 {
            window.wait_until(0, |seen| seen > 0).unwrap();
            drop(window);
            memory.fill(0);
            dropped.wait();
            assert!(std::hint::black_box(memory).iter().all(|&word| word == 0));
        } else {
            let target = Target { rank: 0, displacement: 0, count: 1000, datatype: &U64 };
            let mut ones = vec![1; 1000];
            window.lock(0, None).unwrap();
            while put(&window, data(&mut ones), target).and_then(|()| window.flush(0)).is_ok() {}
            dropped.wait();
        }
    });
}

#[test]
fn a_death_outside_the_window_leaves_it_working() {
    job(3, |world| {
        let Some(pair) = world.split((world.rank() < 2).then_some(0), 0).unwrap() else {
            world.barrier().unwrap();
            return world.endpoint().abandon("on purpose");
        };
        let window = Zeroed::new(&pair, Kind::Dynamic, 8);
        let _ = world.barrier();
        assert!(world.endpoint().recv(&mut [], Some(2), None).is_err());
        window.lock(0, Some(LockKind::Exclusive)).unwrap();
        assert!(window.fetch_add(0, 0, 1, &U64).unwrap() < 2);
        window.unlock(0).and_then(|()| window.close()).unwrap();
    });
}
