//! Peers that are late, have finished, or are dead.

use std::thread::sleep;
use std::time::Duration;

use ringbell::{Any, Communicator, ErrorKind, Operation, Result};
use ringbell_integration::{Link, Outcome, announce, argument, await_event};
use ringbell_integration::{on_every_link, retry_if_late};
use rustix::process::{Signal, getpid, getppid, kill_process};
use rustix::time::{ClockId, clock_gettime};

on_every_link!(
    a_long_wait_takes_under_a_twentieth_of_a_core,
    waiting_for_a_finished_rank_is_an_error,
    what_a_rank_sent_before_it_finished_arrives,
    waiting_for_a_dead_rank_is_an_error,
);

const WAITS: [&str; 6] = ["recv", "any", "probe", "long send", "synchronous send", "barrier"];

/// Waits for rank 1, in one of the [`WAITS`].
fn wait_for_rank_1(world: &Communicator, how: &str) -> Result<()> {
    match how {
        "recv" => world.recv(&mut [0_u8], 1, 0).map(drop),
        "any" => world.recv(&mut [0_u8], Any, Any).map(drop),
        "probe" => world.probe(1, 0).map(drop),
        "long send" => world.send(&vec![0_u8; 64 << 20], 1, 0),
        "synchronous send" => world.run(Operation::send_synchronous(&[0_u8], 1, 0)).map(drop),
        _ => world.barrier(),
    }
}

#[track_caller]
fn assert_rank_1_is_missed(result: Result<()>) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Peer, "{error}");
    assert!(error.to_string().contains("rank 1"), "{error}");
}

pub(crate) fn processor_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap()
}

/// In a rank: tells [`assert_idle`] whether it has used less than `limit` since `before`.
pub(crate) fn report_idleness(before: Duration, limit: Duration) {
    let used = processor_time() - before;
    println!("{}: it used {used:?}", if used < limit { "idle" } else { "busy" });
}

/// An emulated processor charges its own stalls to whatever runs on it, so the best try counts.
pub(crate) fn assert_idle(ranks: usize, mut run: impl FnMut() -> Outcome) {
    retry_if_late(|| {
        let outcome = run();
        assert_eq!(outcome.stdout.matches(": it used ").count(), ranks, "{outcome}");
        if outcome.stdout.contains("busy: ") { Err(outcome.stdout) } else { Ok(()) }
    });
}

fn a_long_wait_takes_under_a_twentieth_of_a_core(link: Link) {
    /// Rank 0 waits for a message, rank 2 with a timeout and then in a barrier.
    fn wait_long(_: Link) {
        const WAIT: Duration = Duration::from_secs(5);
        let world = ringbell::init().unwrap();
        world.barrier().unwrap();
        let before = processor_time();
        match world.rank() {
            0 => wait_for_rank_1(&world, "recv").unwrap(),
            1 => {
                sleep(WAIT);
                world.send(&[1_u8], 0, 0).unwrap();
            }
            _ => {
                let request = world.start(Operation::recv(vec![0_u8], 1, 0)).unwrap();
                assert!(!request.wait_timeout(WAIT / 2));
            }
        }
        world.barrier().unwrap();
        report_idleness(before, WAIT / 20);
    }
    // With a core each, ranks spin for longest.
    assert_idle(3, || link.job(3).env("RINGBELL_CORES", "3").run(wait_long));
}

fn waiting_for_a_finished_rank_is_an_error(link: Link) {
    // A wildcard fails only after ten seconds. One such wait, in `threads.rs`, does for this link.
    for how in WAITS.into_iter().filter(|&how| link != Link::Sim || how != "any") {
        // Whether the two have talked before, and which of them is late.
        for (talked, late) in [(false, 0), (false, 1), (true, 0), (true, 1)] {
            link.job(2).arg(how).arg(talked).arg(late).run(|_| {
                let world = ringbell::init().unwrap();
                if argument(1) {
                    world.barrier().unwrap();
                }
                if world.rank() == argument::<usize>(2) {
                    sleep(Duration::from_millis(100));
                }
                if world.rank() == 0 {
                    assert_rank_1_is_missed(wait_for_rank_1(&world, &argument::<String>(0)));
                }
            });
        }
    }
}

fn what_a_rank_sent_before_it_finished_arrives(link: Link) {
    link.job(2).run(|_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 1 {
            return (0..100_u32).for_each(|n| world.send(&[n], 0, 0).unwrap());
        }
        sleep(Duration::from_millis(500));
        for expected in 0..100_u32 {
            let mut received = [u32::MAX];
            world.recv(&mut received, 1, 0).unwrap();
            assert_eq!(received, [expected]);
        }
        assert_rank_1_is_missed(wait_for_rank_1(&world, "recv"));
    });
}

fn waiting_for_a_dead_rank_is_an_error(link: Link) {
    for how in WAITS {
        let outcome = link.job(2).arg(how).fails_with(137).run(|_| {
            let world = ringbell::init().unwrap();
            world.barrier().unwrap();
            let supervisor = getppid().unwrap();
            if world.rank() == 1 {
                await_event("past the barrier");
                sleep(Duration::from_millis(100));
                // Else the launcher would end rank 0 before it could show what it noticed.
                kill_process(supervisor, Signal::STOP).unwrap();
                kill_process(getpid(), Signal::KILL).unwrap();
            }
            announce("past the barrier");
            let result = wait_for_rank_1(&world, &argument::<String>(0));
            if let Err(error) = &result {
                println!("{:?}: {error}", error.kind());
            }
            kill_process(supervisor, Signal::CONT).unwrap();
        });
        outcome.assert_stdout("Peer: ").assert_stdout("rank 1");
    }
}
