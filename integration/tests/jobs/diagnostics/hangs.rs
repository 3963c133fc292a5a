//! The hang report. Most of these jobs go on to a good end, so a report has disturbed nothing.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringbell::op::Sum;
use ringbell::{Any, InPlace, Operation};
use ringbell_integration::{Job, Link, argument, await_event, await_post, post, until};
use ringbell_integration::{launcher_rank, on_every_link};
use rustix::process::{Signal, getpid, kill_process};

use super::{Stalled, compute, show_process};
use crate::launcher::plain::Plain;

on_every_link!(the_late_rank_is_named_through_others, a_signal_asks_every_rank);

fn impatient(ranks: usize) -> Job {
    Link::Shm.job(ranks).env("RINGBELL_HANG_REPORT", "0.3")
}

/// Whether some line of `rank` holds all these parts.
fn says(stdout: &str, rank: usize, parts: &[&str]) -> bool {
    let start = format!("ringbell: rank {rank} ");
    let mut own = stdout.lines().filter(|line| line.starts_with(&start));
    own.any(|line| parts.iter().all(|part| line.contains(part)))
}

impl Stalled {
    /// Waits for the report that `RINGBELL_HANG_REPORT` has a rank make.
    #[track_caller]
    fn will_say_unasked(&mut self, rank: usize, parts: &[&str]) {
        let what = format!("rank {rank} to report {parts:?}");
        self.job.wait_until(&what, |job| says(&job.stdout(), rank, parts));
    }

    /// Asks for reports until a rank says this. Each shows one moment, at which the ranks may not
    /// all are blocked in their waits.
    #[track_caller]
    fn will_say(&mut self, rank: usize, parts: &[&str]) {
        let mut next_signal = Instant::now();
        self.job.wait_until(&format!("rank {rank} to say {parts:?}"), |job| {
            let said = says(&job.stdout(), rank, parts);
            if !said && Instant::now() >= next_signal {
                job.signal(Signal::URG);
                next_signal = Instant::now() + Duration::from_millis(400);
            }
            said
        });
    }
}

/// Ranks 0 to 3 wait for the next, each in another way. Rank 4 computes.
fn chain(_: Link) {
    let world = ringbell::init().unwrap();
    let rank = world.rank();
    if rank == 1 {
        (0..20).for_each(|tag| world.send(&[0_u64], 0, 100 + tag).unwrap());
    }
    println!("joined");
    match rank {
        0 => _ = world.recv(&mut [0_u8], 1, 7).unwrap(),
        1 => _ = world.probe(2, Any).unwrap(),
        2 => world.send(&vec![0_u8; 200_000], 3, 8).unwrap(),
        3 => {
            let request = world.start(Operation::recv(vec![0_u8], 4, 7)).unwrap();
            while !request.is_done() {
                sleep(Duration::from_millis(1));
            }
            world.recv(&mut vec![0_u8; 200_000], 2, 8).unwrap();
        }
        _ => compute(),
    }
    if [1, 2, 4].contains(&rank) {
        world.send(&[0_u8], rank - 1, 7).unwrap();
    }
    world.barrier().unwrap();
}

fn a_signal_asks_every_rank(link: Link) {
    let mut stalled = Stalled::start(link.job(5), chain);
    stalled.job.wait_for_stdout("joined", 5);
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let late = ["is held up by rank 4 (process ", &host, "is alive but has not arrived"];
    (0..4).for_each(|rank| stalled.will_say(rank, &late));
    stalled.will_say(0, &["(0 -> 1 -> 2 -> 3 -> 4)"]);
    stalled.will_say(0, &["has waited", "for rank 1"]);
    stalled.will_say(0, &["pending: a receive from rank 1 with tag 7 in the world"]);
    stalled.will_say(0, &["unmatched: a message of 8 bytes from rank 1 with tag 100"]);
    stalled.will_say(0, &["unmatched: 12 more, 20 in all"]);
    stalled.will_say(1, &["a probe for a message from rank 2 with any tag"]);
    stalled.will_say(2, &["a send of 200000 bytes to rank 3 with tag 8"]);
    stalled.will_say(3, &["has been polling", "for rank 4"]);
    stalled.will_say(3, &["unmatched: a message of 200000 bytes from rank 2"]);
    stalled.will_say(4, &["is not waiting in ringbell"]);
    stalled.release();
}

/// Rank 3 is late for a collective of the kind that the argument names.
fn late_for_a_collective(_: Link) {
    let world = ringbell::init().unwrap();
    // Enough to set up the shared segment, where there is one.
    (0..20).for_each(|_| world.barrier().unwrap());
    if world.rank() == 3 {
        compute();
    }
    match &*argument::<String>(0) {
        "barrier" => world.barrier().unwrap(),
        // Rank 0 waits in its send, and the others in the allreduce.
        "sparse" => drop(world.sparse_exchange((world.rank() == 0).then_some((3, [1]))).unwrap()),
        _ => {
            drop(world.start(Operation::allreduce(InPlace, vec![1], Sum)).unwrap().wait().unwrap())
        }
    }
}

fn the_late_rank_is_named_through_others(link: Link) {
    for (kind, words) in [
        ("barrier", "s in barrier for rank"),
        ("sparse", "s in sparse exchange for rank"),
        ("task", "a non-blocking allreduce"),
    ] {
        let job = link.job(4).env("RINGBELL_HANG_REPORT", link.pick("0.3", "2"));
        let mut stalled = Stalled::start(job.arg(kind), late_for_a_collective);
        (0..3).for_each(|rank| stalled.will_say_unasked(rank, &["has waited"]));
        for rank in 0..3 {
            stalled.will_say(rank, &["is held up by rank 3 "]);
            stalled.will_say(rank, &[words]);
        }
        stalled.release();
    }
}

#[test]
fn ranks_that_wait_for_each_other_are_told_once() {
    let mut stalled = Stalled::start(impatient(2).fails_with(143), |_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 0 {
            // Its one report must not come before rank 1 has begun to wait.
            await_event("rank-1-waits");
        }
        let _ = world.recv(&mut [0_u8], 1 - world.rank(), 0);
    });
    stalled.will_say_unasked(1, &["has waited"]);
    stalled.job.announce("rank-1-waits");
    stalled.will_say_unasked(0, &["is in a deadlock: each of 0 -> 1 -> 0 waits for the next"]);
    sleep(Duration::from_millis(700));
    stalled.job.signal(Signal::TERM);
    let outcome = stalled.release();
    assert_eq!(outcome.stdout.matches("ringbell: rank 0 (process").count(), 1, "{outcome}");
}

/// Stops this rank, until the test lets its [shown](Stalled::shown_process) process go on.
fn stop() {
    show_process();
    post("stops", &getpid().as_raw_pid().to_string());
    kill_process(getpid(), Signal::STOP).unwrap();
}

fn await_stop() {
    let stat = format!("/proc/{}/stat", await_post("stops"));
    until(|| fs::read_to_string(&stat).unwrap().contains(") T "));
}

#[test]
fn a_stopped_rank_is_named_and_not_taken_for_dead() {
    let mut stalled = Stalled::start(impatient(3), |_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 2 {
            world.recv(&mut [0_u8], 0, 0).unwrap();
            stop();
            return (0..2).for_each(|rank| world.send(&[0_u8], rank, 0).unwrap());
        }
        // Rank 1 has no channel yet.
        if world.rank() == 0 {
            world.send(&[0_u8], 2, 0).unwrap();
        }
        await_stop();
        world.recv(&mut [0_u8], 2, 0).unwrap();
    });
    for rank in 0..2 {
        stalled.shows(&format!("rank {rank} is held up by rank 2 (on "));
    }
    stalled.shows("which may be stopped");
    kill_process(stalled.shown_process(), Signal::CONT).unwrap();
    stalled.release();
}

#[test]
fn a_wildcard_receive_that_only_another_thread_can_match_is_reported() {
    let mut stalled = Stalled::start(impatient(2), |_| {
        let world = ringbell::init().unwrap();
        if world.rank() == 0 {
            std::thread::scope(|threads| {
                threads.spawn(|| world.recv(&mut [0_u8], Any, Any).unwrap());
                compute();
                world.send(&[0_u8], 0, 0).unwrap();
            });
        }
    });
    stalled.will_say_unasked(0, &["has pending: a receive from any rank"]);
    stalled.release();
}

#[test]
fn finishing_behind_a_stopped_rank_is_reported() {
    let mut stalled = Stalled::start(impatient(2), |_| {
        let world = ringbell::init().unwrap();
        let other = 1 - world.rank();
        world.send_recv(&[0_u8], other, &mut [0_u8], other, 0).unwrap();
        if world.rank() == 0 { stop() } else { await_stop() }
    });
    stalled.will_say_unasked(1, &["has waited", "in finish"]);
    kill_process(stalled.shown_process(), Signal::CONT).unwrap();
    stalled.release();
}

#[test]
fn with_no_launcher_rank_0_reports_its_wait_for_the_others() {
    let plain = Plain::new(2);
    let [mut root, late] = [0, 1].map(|rank| {
        Stalled::start(plain.rank_on(Link::Shm, rank).env("RINGBELL_HANG_REPORT", "0.3"), |_| {
            let world = ringbell::init().unwrap();
            if world.rank() == 1 {
                compute();
            }
        })
    });
    root.will_say_unasked(0, &["has waited", "in finish"]);
    late.release();
    root.release();
}

#[test]
#[allow(unsafe_code)]
fn the_signal_is_left_to_an_application_that_handles_it() {
    static CAUGHT: AtomicBool = AtomicBool::new(false);
    extern "C" fn catch(_: libc::c_int) {
        CAUGHT.store(true, SeqCst);
    }
    let outcome = Link::Shm.job(2).run(|_| {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(libc::SIGURG, catch as *const () as libc::sighandler_t) };
        let _world = ringbell::init().unwrap();
        // SAFETY: it has no preconditions.
        unsafe { libc::raise(libc::SIGURG) };
        assert!(CAUGHT.load(SeqCst), "rank {}", launcher_rank());
    });
    assert_eq!(outcome.stderr, "");
}

#[test]
fn the_holder_of_a_lock_is_named() {
    let mut stalled = Stalled::start(impatient(2), |_| {
        let world = ringbell::init().unwrap();
        let window = world.window::<u64>(1).unwrap();
        if world.rank() == 1 {
            let lock = window.lock(0).unwrap();
            world.barrier().unwrap();
            compute();
            lock.unlock().unwrap();
        } else {
            world.barrier().unwrap();
            window.lock(0).unwrap().unlock().unwrap();
        }
        window.free().unwrap();
    });
    stalled.will_say_unasked(0, &["has waited"]);
    stalled.will_say(0, &["has waited", "lock"]);
    stalled.will_say(0, &["is held up by rank 1 "]);
    stalled.release();
}
