//! Random programs, under pauses between the steps that another rank can see.
//!
//! One seed gives the ranks, the program and the pauses. `PAUSE_SEEDS=FROM..TO` chooses the seeds.

mod collectives;
mod data;
mod messages;
mod windows;

use std::ops::Range;
use std::{env, panic};

use fastrand::Rng;
use ringbell::{Communicator, Result};
use ringbell_integration::{Link, argument, on_every_link};

use data::Check;

on_every_link!(seeded_jobs_give_the_right_bytes);

fn seeds(link: Link) -> Range<u64> {
    let Ok(range) = env::var("PAUSE_SEEDS") else {
        return match link {
            Link::Shm | Link::Tcp => 0..30,
            Link::Sim => 0..15,
            Link::Verbs => 0..2,
        };
    };
    let bounds =
        range.split_once("..").and_then(|(from, to)| from.parse().ok().zip(to.parse().ok()));
    let (from, to) = bounds.expect("PAUSE_SEEDS is a range, such as 0..1000");
    from..to
}

fn seeded_jobs_give_the_right_bytes(link: Link) {
    let fails = |&seed: &u64| {
        let failed = panic::catch_unwind(|| run_job(link, seed)).is_err();
        if failed {
            eprintln!("seed {seed} failed; repeat it with PAUSE_SEEDS={seed}..{}", seed + 1);
        }
        failed
    };
    // A hang takes a minute, so a broken library must not be given every seed.
    let failed: Vec<_> = seeds(link).filter(fails).take(5).collect();
    assert!(failed.is_empty(), "these seeds failed on {}: {failed:?}", link.name());
}

fn run_job(link: Link, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    let mut job = link.job(rng.usize(2..=6)).env("RINGBELL_TEST_PAUSES", seed.to_string());
    if rng.u8(..5) == 0 {
        job = job.env("RINGBELL_PROGRESS_THREAD", "1");
    }
    job.arg(rng.u64(..)).run(|_| run_program(&mut Rng::with_seed(argument(0))).unwrap());
}

/// All ranks draw the same steps. Each step has a generator of its own, since what it draws depends
/// on the size of its communicator.
fn run_program(rng: &mut Rng) -> Result<()> {
    let world = ringbell::init()?;
    let mut derived: Vec<Communicator> = Vec::new();
    let mut checks = Vec::new();
    for step in 0..rng.i32(3..9) {
        checks.drain(..).for_each(Check::verify);
        let own = &mut rng.fork();
        // Most steps share one communicator, so that it reaches its shared-memory path.
        let ranks = derived.last().filter(|_| own.bool()).unwrap_or(&world).clone();
        match rng.u8(..10) {
            0..3 => checks = messages::exchange(&ranks, own, step)?,
            3..6 => checks = collectives::series(&ranks, own)?,
            6 => checks = windows::epochs(&ranks, own)?,
            7 => derived.push(ranks.dup()?),
            8 => derived.push(split(&ranks, own)?),
            _ => drop(derived.pop()),
        }
    }
    match rng.u8(..4) {
        0 => world.barrier()?,
        1 => {}
        _ => checks.push(collectives::long_call(&world, rng)?),
    }
    // The last data is checked afterwards, so that nothing delays the rank that finishes first.
    world.finish()?;
    checks.into_iter().for_each(Check::verify);
    Ok(())
}

fn split(ranks: &Communicator, rng: &mut Rng) -> Result<Communicator> {
    let choices: Vec<_> =
        (0..ranks.size()).map(|rank| (rng.i64(0..2), rng.i64(0..3), rank)).collect();
    let own @ (colour, key, _) = choices[ranks.rank()];
    let part = ranks.split(Some(colour), key)?.expect("every rank has a colour");
    let members = || choices.iter().filter(|choice| choice.0 == colour);
    let expected = (members().filter(|&&choice| choice < own).count(), members().count());
    assert_eq!((part.rank(), part.size()), expected);
    Ok(part)
}
