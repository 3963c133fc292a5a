//! Jobs that keep going. One or two of six ranks are killed at random moments, and the others must
//! end in one communicator, with the right sum.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::thread::{sleep, spawn};
use std::time::Duration;

use fastrand::Rng;
use ringbell::op::Sum;
use ringbell::{Any, Communicator, ErrorKind, Result};
use ringbell_integration::{Job, Link, announce, argument, await_event, on_every_link};
use rustix::process::{Signal, getpid, kill_process};

use super::work::{KINDS, Round};
use crate::launcher::plain::Plain;

on_every_link!(
    trials,
    ranks_that_leave_after_an_agreement_keep_nobody_waiting,
    the_solver_ends_with_the_serial_result,
    c_programs_survive,
    errors_name_the_dead_and_spare_the_rest,
    survivors_free_a_window_and_go_on,
    a_group_with_a_dead_rank_spoils_no_other,
    a_death_ends_the_wait_for_a_live_origin,
);

const RANKS: usize = 6;
const PHASES: [&str; 3] = ["work", "agree", "shrink"];

fn keep_going(link: Link, ranks: usize) -> Job {
    link.job(ranks).option("--keep-going")
}

fn die() {
    kill_process(getpid(), Signal::KILL).unwrap();
}

/// `SURVIVAL_SEEDS=0..200` chooses others.
fn seeds(link: Link) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("SURVIVAL_SEEDS") else { return 0..link.pick(8, 3) };
    let (start, end) = range.split_once("..").expect("SURVIVAL_SEEDS is FIRST..END");
    start.parse().unwrap()..end.parse().unwrap()
}

/// A rank is killed some time after it has begun a phase of a round.
#[derive(Debug)]
struct Death {
    rank: usize,
    round: usize,
    phase: usize,
    delay: Duration,
}

fn deaths(link: Link, seed: u64) -> Vec<Death> {
    let mut rng = Rng::with_seed(seed);
    let (mut ranks, first_round) = (Vec::from_iter(0..RANKS), rng.usize(..5));
    let death = |_| {
        // The lowest live rank coordinates an agreement.
        let index = if rng.bool() { 0 } else { rng.usize(..ranks.len()) };
        let longest = (2000 >> rng.u32(..6)) * if link == Link::Verbs { 30 } else { 1 };
        Death {
            rank: ranks.remove(index),
            round: first_round + rng.usize(..3) / 2,
            phase: rng.usize(..PHASES.len()),
            delay: Duration::from_micros(rng.u64(..longest)),
        }
    };
    (0..1 + seed % 2).map(death).collect()
}

static PHASE: AtomicUsize = AtomicUsize::new(0);

/// A thread that kills the process, so long after it has been told to.
fn killer(delay: Duration) -> Sender<()> {
    let (start, started) = channel();
    spawn(move || {
        if started.recv().is_ok() {
            sleep(delay);
            println!("killed in {}", PHASES[PHASE.load(Relaxed)]);
            die();
        }
    });
    start
}

fn trials(link: Link) {
    let settings = [
        ("RINGBELL_RING_SIZE", "16k"),
        ("RINGBELL_RANKS_PER_MACHINE", "2"),
        ("RINGBELL_PROGRESS_THREAD", "1"),
        ("RINGBELL_UNEXPECTED_LIMIT", "0"),
        ("RINGBELL_TEST_PAUSES", "1"),
        ("RINGBELL_CHECK", "1"),
        ("RINGBELL_CHECK", "0"),
    ];
    let mut killed_in = [0; PHASES.len()];
    for seed in seeds(link) {
        let (deaths, (name, value)) =
            (deaths(link, seed), settings[seed as usize % settings.len()]);
        let survives = |rank: &usize| deaths.iter().all(|death| death.rank != *rank);
        let survivors = Vec::from_iter((0..RANKS).filter(survives));
        println!("seed {seed}, {name}={value}: {deaths:?}");
        let stdout = if seed % 3 == 2 {
            let plain = Plain::new(RANKS);
            let start = |rank| {
                let job = plain.rank_on(link, rank).env("RINGBELL_KEEP_GOING", "1");
                let job = job.fails_with(if survives(&rank) { 0 } else { 137 });
                job.env(name, value).arg(seed).start(take_part)
            };
            let ranks = Vec::from_iter((0..RANKS).map(start));
            ranks.into_iter().map(|rank| rank.finish().stdout).collect()
        } else {
            let job = keep_going(link, RANKS).says("the job kept going after rank");
            job.env(name, value).arg(seed).run(take_part).stdout
        };
        let sum: usize = survivors.iter().map(|rank| rank + 1).sum();
        let expected = format!("ranks {survivors:?} have the sum {sum} ");
        let lines = Vec::from_iter(stdout.lines().filter(|line| line.starts_with("ranks")));
        let is_right = |line: &&str| line.starts_with(&expected) && *line == lines[0];
        assert!(lines.len() == survivors.len() && lines.iter().all(is_right), "{stdout}");
        for (count, phase) in killed_in.iter_mut().zip(PHASES) {
            *count += stdout.matches(&format!("killed in {phase}")).count();
        }
    }
    println!("killed in {PHASES:?}: {killed_in:?}");
}

/// None after a failure.
fn tolerate<T>(outcome: Result<T>) -> Option<T> {
    let is_failure = |kind| matches!(kind, ErrorKind::Peer | ErrorKind::Revoked);
    outcome.inspect_err(|error| assert!(is_failure(error.kind()), "{error}")).ok()
}

/// Goes through rounds, until one has succeeded without the victims.
fn take_part(link: Link) {
    let (seed, world) = (argument(0), ringbell::init().unwrap());
    let (deaths, own) = (deaths(link, seed), world.rank());
    let death = deaths.iter().find(|death| death.rank == own).map(|it| (it, killer(it.delay)));
    // A death while others are still joining would end the job.
    tolerate(world.agree(1));
    let (mut ranks, mut history) = (world, 0_u64);
    for round in 0.. {
        let enter = |phase| {
            PHASE.store(phase, Relaxed);
            let due = death.as_ref().filter(|(it, _)| (it.round, it.phase) == (round, phase));
            due.inspect(|(_, killer)| killer.send(()).unwrap());
        };
        enter(0);
        let mut sum = [own + 1];
        // Messages, layouts and collectives, but no windows and no further communicators.
        let work = Round::new(&ranks, link, seed, KINDS * round + (seed as usize + round) % 4);
        let worked = tolerate(work.run().and_then(|()| ranks.allreduce(&mut sum, Sum))).is_some();
        if !worked {
            ranks.revoke();
        }
        enter(1);
        let agreed = tolerate(ranks.agree(worked.into()));
        let members = Vec::from_iter(ranks.group().job_ranks());
        history =
            Rng::with_seed(history ^ (4 * members.len() as u64 + u64::from(agreed.unwrap_or(2))))
                .u64(..);
        if agreed == Some(1) {
            assert_eq!(sum[0], members.iter().map(|rank| rank + 1).sum::<usize>());
            if members.len() + deaths.len() == RANKS {
                println!("ranks {members:?} have the sum {} after the history {history:x}", sum[0]);
                return ranks.finish().unwrap();
            }
        }
        enter(2);
        ranks = ranks.shrink().unwrap();
    }
}

/// The coordinator dies in the last agreement. Ranks that have returned finish, or call no more.
fn ranks_that_leave_after_an_agreement_keep_nobody_waiting(link: Link) {
    for seed in seeds(link) {
        let outcome = keep_going(link, RANKS).arg(seed).run(|_| {
            let (mut rng, world) = (Rng::with_seed(argument(0)), ringbell::init().unwrap());
            let longest = 1500 >> rng.u32(..4);
            let killer = killer(Duration::from_micros(rng.u64(..longest)));
            tolerate(world.agree(1));
            if world.rank() == 0 {
                killer.send(()).unwrap();
            }
            let agreed = world.agree(!(1 << world.rank()));
            println!("agreed on {:?}", agreed.map_err(|error| error.failed_ranks().to_vec()));
            announce(&world.rank().to_string());
            if world.rank() == 0 {
                sleep(Duration::MAX);
            } else if rng.u8(..) >> world.rank() & 1 == 0 {
                (1..RANKS).for_each(|rank| await_event(&rank.to_string()));
            }
        });
        let lines = Vec::from_iter(outcome.stdout.lines().filter(|it| it.starts_with("agreed")));
        let possible =
            [format!("agreed on Ok({})", u32::MAX << RANKS), "agreed on Err([0])".into()];
        assert!(lines.len() >= RANKS - 1 && lines.iter().all(|it| *it == lines[0]), "{outcome}");
        assert!(possible.contains(&lines[0].into()), "{outcome}");
    }
}

fn the_solver_ends_with_the_serial_result(link: Link) {
    let solver = env!("CARGO_BIN_EXE_survive");
    let outcome = keep_going(link, 4).says("rank 3 exited with status 1").run_program(solver);
    outcome.assert_stdout("3 ranks go on from step 100\n3 ranks have the serial result");
    let outcome = keep_going(link, 5).args([0, 2, 1]).run_program(solver);
    outcome.assert_stdout("2 ranks have the serial result");
    link.job(3).wrapper("\"$@\"; exit 7").fails_with(7).run_program(solver);
}

fn c_programs_survive(link: Link) {
    let outcome = keep_going(link, 4).says("rank 1 was killed").run_c("survive");
    assert_eq!(outcome.stdout, "survived\n".repeat(3), "{outcome}");
}

/// Ranks 1, 2 and 3 die at once, so the death of rank 2 has no live neighbour to notice it.
fn errors_name_the_dead_and_spare_the_rest(link: Link) {
    keep_going(link, RANKS).fails_with(5).says("ringbell: rank 4 exited with status 5").run(|_| {
        let world = ringbell::init().unwrap();
        let (rank, spare) = (world.rank(), world.dup().unwrap());
        let dies = (1..=3).contains(&rank);
        let half = world.split(Some(dies.into()), 0).unwrap().unwrap();
        tolerate(world.agree(1));
        if dies {
            half.revoke();
            die();
        }
        let mut word = [0];
        while world.failed_ranks().len() < 3 {
            let error = world.recv(&mut word, Any, 0).unwrap_err();
            assert!(matches!(error.failed_ranks(), [1..=3]), "{error}");
        }
        for dead in 1..=3 {
            assert_eq!(world.recv(&mut word, dead, 0).unwrap_err().failed_ranks(), [dead]);
        }
        assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Peer);
        if rank != 5 {
            world.acknowledge_failures();
        }
        assert_eq!(world.agree(1).unwrap_err().failed_ranks(), [1, 2, 3]);
        assert_eq!(world.acknowledge_failures().len(), 3);
        assert_eq!(world.agree(if rank == 0 { 6 } else { 3 }).unwrap(), 2);

        let pass_on = |ranks: &Communicator, to, from| {
            let mut word = [0];
            ranks.send_recv(&[ranks.rank()], to, &mut word, Any, 0).unwrap();
            assert_eq!(word, [from]);
        };
        let (own, live) = (half.rank(), [0, 4, 5]);
        pass_on(&world, live[(own + 1) % 3], live[(own + 2) % 3]);
        pass_on(&half, (own + 1) % 3, (own + 2) % 3);
        half.barrier().unwrap();

        // The revocation has to cross the gap that the dead have left.
        match rank {
            0 => spare.revoke(),
            _ => assert_eq!(spare.recv(&mut word, 0, 0).unwrap_err().kind(), ErrorKind::Revoked),
        }
        half.barrier().unwrap();
        world.finish().unwrap();
        std::process::exit(if rank == 4 { 5 } else { 0 });
    });
}

fn survivors_free_a_window_and_go_on(link: Link) {
    let outcome = keep_going(link, 4).run(|_| {
        let world = ringbell::init().unwrap();
        let window = world.window_over(vec![0_u64; 1000]).unwrap();
        let error = (0..).find_map(|round| {
            if round == 5 && world.rank() == 2 {
                die();
            }
            window.fence().and_then(|()| window.put(&[1; 1000], (world.rank() + 1) % 4, 0)).err()
        });
        assert_eq!(error.unwrap().failed_ranks(), [2]);
        tolerate(window.free());
        let (ranks, mut count) = (world.shrink().unwrap(), [1]);
        ranks.allreduce(&mut count, Sum).unwrap();
        println!("{count:?}");
    });
    assert_eq!(outcome.stdout, "[3]\n".repeat(3), "{outcome}");
}

fn a_group_with_a_dead_rank_spoils_no_other(link: Link) {
    keep_going(link, 4).says("rank 3 was killed").run(|_| {
        let world = ringbell::init().unwrap();
        tolerate(world.agree(1));
        if world.rank() == 3 {
            die();
        }
        assert!(tolerate(world.with_group(world.group(), 0)).is_none());
        let live = world.group().include(&[0, 1, 2]).unwrap();
        let (ranks, mut count) = (world.with_group(&live, 0).unwrap().unwrap(), [1]);
        ranks.allreduce(&mut count, Sum).unwrap();
        assert_eq!(count, [3]);
    });
}

fn a_death_ends_the_wait_for_a_live_origin(link: Link) {
    keep_going(link, 3).says("rank 2 was killed").run(|_| {
        let world = ringbell::init().unwrap();
        let window = world.window_over(vec![0_u64; 1]).unwrap();
        if world.rank() == 0 {
            window.post(&[1]).unwrap();
        }
        tolerate(world.agree(1));
        match world.rank() {
            0 => assert_eq!(window.wait().unwrap_err().failed_ranks(), [2]),
            1 => {}
            _ => die(),
        }
        tolerate(window.free());
    });
}
