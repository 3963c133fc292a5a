//! Ranks that disagree get an error that names both sides, and habits that MPI programs have work.

use ringbell::op::Sum;
use ringbell_integration::{Job, Link, argument, await_event, on_every_link};

use crate::launcher::plain::Plain;

on_every_link!(
    a_disagreement_ends_the_job_and_names_both_sides,
    no_message_reaches_the_wrong_call,
    short_sends_to_a_finalised_rank_succeed_with_one_warning,
    a_blocked_receiver_raises_its_bound_and_says_so_once,
    rust_compares_the_elements_of_every_collective,
    a_disagreement_fails_a_job_that_never_asks_for_the_error,
    senders_that_finish_at_once_break_no_transfer,
    every_survivor_names_the_rank_that_failed_first,
);

/// Whether the program first makes enough calls to move on to shared memory.
fn starts(link: Link) -> &'static [&'static str] {
    link.pick(&["cold", "warm"], &["cold"])
}

fn case(link: Link, ranks: usize, name: &str, start: &str) -> Job {
    link.job(ranks).args([name, start])
}

fn a_disagreement_ends_the_job_and_names_both_sides(link: Link) {
    let roots = ["rank 0 called broadcast with root", "rank 1 called broadcast with root"];
    for (name, ranks, sides) in [
        ("operations", 4, &["rank 1 called allreduce of i32 by max", "of i32 by sum"][..]),
        ("elements", 2, &["rank 0 called reduce of i32", "rank 1 called reduce of f32"]),
        ("all_are_roots", 2, &roots),
        ("none_is_root", 2, &roots),
        ("none_is_root", 3, &["called broadcast with root"]),
        ("none_is_root_of_a_started_call", 2, &roots),
        ("roots_on_a_freed_communicator", 2, &roots),
        ("one_call_more", 2, &[]),
        ("roots_long_ago", 2, &[]),
        ("roots_after_a_refusal_on_all", 2, &roots),
        ("dup_against_split", 2, &["makes a communicator"]),
    ] {
        for start in starts(link) {
            let job = case(link, ranks, name, start).any_status().says("the ranks disagree");
            let outcome = sides.iter().fold(job, |job, side| job.says(side)).run_c("mistakes");
            assert_ne!(outcome.status, 0, "{outcome}");
        }
    }
}

fn no_message_reaches_the_wrong_call(link: Link) {
    case(link, 4, "late_in_a_group", "cold").run_c("mistakes");
    for name in ["after_a_refusal", "legal_differences", "message_in_a_freed_communicator"] {
        for start in starts(link) {
            case(link, 2, name, start).run_c("mistakes");
        }
    }
}

fn short_sends_to_a_finalised_rank_succeed_with_one_warning(link: Link) {
    let outcome = case(link, 2, "sends_to_a_finalised_rank", "cold").run_c("mistakes");
    assert_eq!(outcome.stderr.matches("rank 1, which has finished").count(), 1, "{outcome}");
}

fn a_blocked_receiver_raises_its_bound_and_says_so_once(link: Link) {
    for name in
        ["sends_after_the_raise", "sends_before_a_barrier", "sends_before_polling", "sends_to_self"]
    {
        let job = case(link, 2, name, "cold").env("RINGBELL_UNEXPECTED_LIMIT", "16k");
        let outcome = job.env("RINGBELL_RING_SIZE", "16k").run_c("mistakes");
        assert_eq!(outcome.stderr.matches("raises its bound").count(), 1, "{outcome}");
    }
}

#[test]
fn a_collective_goes_on_when_a_peer_becomes_undumpable() {
    case(Link::Shm, 2, "undumpable", "cold").run_c("mistakes");
}

fn rust_compares_the_elements_of_every_collective(link: Link) {
    for start in starts(link) {
        link.job(2).arg(start).run(|_| {
            let world = ringbell::init().unwrap();
            for _ in 0..if argument::<String>(0) == "warm" { 12 } else { 0 } {
                world.barrier().unwrap();
            }
            if world.rank() == 0 {
                world.broadcast(&mut [1.5_f64], 0).unwrap();
                world.broadcast(&mut [1.5_f64], 0).unwrap();
                assert!(world.barrier().unwrap_err().to_string().contains("the ranks disagree"));
            } else {
                let mut bytes = [0_u8; 8];
                world.broadcast(&mut bytes, 0).unwrap();
                assert_eq!(f64::from_ne_bytes(bytes), 1.5);
                let error = world.broadcast(&mut [0.0_f32; 2], 0).unwrap_err().to_string();
                let sides = "rank 1 called broadcast of f32, but rank 0 called broadcast of f64";
                assert!(error.contains(sides), "{error}");
            }
        });
    }
}

fn a_disagreement_fails_a_job_that_never_asks_for_the_error(link: Link) {
    link.job(2).fails_with(1).says("the ranks disagree").run(|_| {
        let world = ringbell::init().unwrap();
        world.broadcast(&mut [0_u32], world.rank()).unwrap();
        world.barrier().unwrap();
    });
}

/// The pauses hold the root between its steps while a sender finishes.
fn senders_that_finish_at_once_break_no_transfer(link: Link) {
    for seed in 0..link.pick(40, 2) {
        link.job(3).env("RINGBELL_TEST_PAUSES", seed.to_string()).run(|_| {
            const BLOCK: usize = 256 << 10;
            let world = ringbell::init().unwrap();
            let mut all = vec![0; BLOCK * world.size()];
            let own = vec![world.rank() as u8 + 1; BLOCK];
            world.run(ringbell::Operation::gather(&own[..], &mut all[..], 0)).unwrap();
            let is_right = |(at, &byte): (usize, &u8)| usize::from(byte) == at / BLOCK + 1;
            assert!(world.rank() > 0 || all.iter().enumerate().all(is_right));
            world.finish().unwrap();
        });
    }
}

fn every_survivor_names_the_rank_that_failed_first(link: Link) {
    fn body(_: Link) {
        let world = ringbell::init().unwrap();
        let error = (0..).find_map(|round| {
            if round == 50 && world.rank() == 1 {
                rustix::process::kill_process(
                    rustix::process::getpid(),
                    rustix::process::Signal::KILL,
                )
                .unwrap();
            }
            let operation = ringbell::Operation::allreduce(vec![1_u64; 8], vec![0_u64; 8], Sum);
            let request = world.start(operation).map_err(|failed| failed.to_string());
            request.and_then(|request| request.wait().map_err(|failed| failed.to_string())).err()
        });
        println!("{}", error.unwrap());
        if argument::<String>(0) == "stay" {
            await_event("all have failed");
        }
        std::process::exit(0);
    }
    for after in ["stay", "exit"].repeat(link.pick(5, 1)) {
        let plain = Plain::new(4);
        let start = |rank| plain.rank_on(link, rank).any_status().arg(after).start(body);
        let [mut first, victim, mut second, mut third] = [0, 1, 2, 3].map(start);
        for survivor in [&mut first, &mut second, &mut third] {
            survivor.wait_for_stdout("\n", 1);
        }
        victim.finish();
        for survivor in [first, second, third] {
            survivor.announce("all have failed");
            let outcome = survivor.finish();
            assert!(outcome.last_line().starts_with("rank 1 is out of reach"), "{outcome}");
            assert_eq!(outcome.last_line().matches("rank ").count(), 1, "{outcome}");
        }
    }
}
