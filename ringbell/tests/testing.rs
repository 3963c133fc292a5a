//! A job of threads fails with its first cause, and never hangs.

use std::time::Duration;

use ringbell::op::Sum;
use ringbell::{Error, testing};

#[test]
fn results_come_in_rank_order() {
    let results = testing::run(5, |world| {
        let mut total = [world.rank()];
        world.allreduce(&mut total, Sum)?;
        Ok(100 * world.rank() + total[0])
    });
    assert_eq!(results, [10, 110, 210, 310, 410]);
}

#[test]
#[should_panic(expected = "rank 2 failed: no input file")]
fn an_error_fails_the_test() {
    testing::run(3, |world| {
        if world.rank() == 2 {
            return Err(Error::other("no input file"));
        }
        world.barrier()
    });
}

/// The peers fail, and panic too, while the culprit is still unwinding.
#[test]
#[should_panic(expected = "rank 1 panicked: the first cause")]
fn the_first_panic_is_the_root_cause() {
    struct SlowDrop;
    impl Drop for SlowDrop {
        fn drop(&mut self) {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    testing::run(3, |world| {
        world.barrier()?;
        if world.rank() != 1 {
            world.recv(&mut [0], 1, 1).unwrap();
        }
        let (_slow, long) = (SlowDrop, vec![0u8; 1 << 20]);
        world.scope::<()>(|scope| {
            scope.send(&long, 0, 0)?;
            panic!("the first cause")
        })
    });
}

#[test]
#[should_panic(expected = "ranks [0, 1] had not returned")]
fn a_deadlock_fails_the_test() {
    testing::run_within(Duration::from_secs(2), 3, |world| match world.rank() {
        2 => Ok(()),
        rank => world.recv(&mut [0], 1 - rank, 0).map(drop),
    });
}

#[test]
#[should_panic(expected = "ranks [0] had not returned")]
fn so_does_a_rank_that_is_stuck_in_its_own_code() {
    testing::run_within::<()>(Duration::from_millis(50), 1, |_| {
        loop {
            std::thread::park();
        }
    });
}
