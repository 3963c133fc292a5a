//! A job of threads fails with its first cause, and never hangs.

use std::time::Duration;

use ringbell::op::{Custom, Sum};
use ringbell::{Communicator, Error, Operation, Result, testing};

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
#[should_panic(expected = "rank 1 failed: ParseIntError")]
fn so_does_an_error_of_another_type() {
    testing::try_run(2, |world| {
        ["1", "one"][world.rank()].parse::<u8>()?;
        world.barrier()?;
        Ok::<_, Box<dyn std::error::Error>>(())
    });
}

/// The message with which a job fails when its time is up.
fn failure_of(ranks: usize, body: fn(&Communicator) -> Result<()>) -> String {
    let run = || testing::run_within(Duration::from_secs(2), ranks, body);
    *std::panic::catch_unwind(run).unwrap_err().downcast().unwrap()
}

#[track_caller]
fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "no {part:?} in:\n{message}");
    }
}

#[test]
fn a_deadlock_fails_the_test_with_the_hang_report() {
    let message = failure_of(3, |world| match world.rank() {
        2 => world.send(&[0u8], 0, 8),
        rank => {
            let request = world.start(Operation::recv(vec![0], 1 - rank, 7))?;
            // A timeout that has passed no longer counts.
            assert!(!request.wait_timeout(Duration::from_millis(1)));
            Ok(request.wait().map(drop)?)
        }
    });
    let parts = [
        "ranks [0, 1] had not returned",
        "rank 0 has pending: a receive from rank 1 with tag 7 in the world",
        "rank 0 holds unmatched: a message of 1 bytes from rank 2 with tag 8",
        "rank 1 is in a deadlock: each of 1 -> 0 -> 1 waits for the next",
    ];
    assert_says(&message, &parts);
}

#[test]
fn a_wait_with_a_timeout_is_no_deadlock() {
    let message = failure_of(2, |world| {
        let request = world.start(Operation::recv(vec![0], 1 - world.rank(), 0))?;
        if world.rank() == 1 {
            assert!(request.wait_timeout(Duration::from_secs(3600)));
        }
        Ok(request.wait().map(drop)?)
    });
    let parts = [
        "rank 0 is held up by rank 1 ",
        "which is alive but waits with a timeout",
        "in a wait with a timeout for rank 0",
    ];
    assert_says(&message, &parts);
    assert!(!message.contains("is in a deadlock"), "{message}");
}

fn stick() -> ! {
    loop {
        std::thread::park();
    }
}

#[test]
fn a_rank_that_is_stuck_in_its_own_code_is_named() {
    let message = failure_of(2, |world| if world.rank() == 0 { world.barrier() } else { stick() });
    assert_says(&message, &["rank 0 is held up by rank 1 ", "is not waiting in ringbell"]);
}

#[test]
fn a_rank_that_is_stuck_in_a_reduction_fails_the_test() {
    let message = failure_of(2, |world| {
        let sum = Custom::commutative(|_: i32, _| stick());
        Ok(world.start(Operation::allreduce(vec![1], vec![0], &sum))?.wait().map(drop)?)
    });
    assert_says(&message, &["ranks [0, 1] had not returned", "busy in a long copy or reduction"]);
}
