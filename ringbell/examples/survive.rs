//! A solver that outlives some of its ranks: `ringbell run -n 4 --keep-going survive [RANK…]`.
//!
//! Heat spreads along a rod, of which each rank owns a part. The ranks that are named, or else the
//! last, exit in the middle of the run. The others shrink their communicator, share the rod out anew,
//! and go on from a checkpoint that each keeps in memory. They end with the bits of a serial loop.

use std::ops::Range;

use ringbell::op::Sum;
use ringbell::{Communicator, Error, ErrorKind, Result};

const CELLS: usize = 10_000;
const STEPS: usize = 400;
const STEPS_PER_CHECKPOINT: usize = 50;

fn main() -> Result<()> {
    let world = ringbell::init()?;
    let dies_at = step_of_death(&world)?;
    let (mut ranks, mut checkpoint, mut step) = (world, initial_rod(), 0);
    while step < STEPS {
        let outcome = advance(&ranks, &checkpoint, step..step + STEPS_PER_CHECKPOINT, dies_at);
        let outcome = unless_a_rank_failed(outcome)?;
        if outcome.is_none() {
            // Only its neighbours miss a dead rank. The others may be waiting for this one.
            ranks.revoke();
        }
        // All keep the new checkpoint, or none does.
        let all_have_it = unless_a_rank_failed(ranks.agree(outcome.is_some().into()))? == Some(1);
        if let Some(rod) = outcome.filter(|_| all_have_it) {
            (checkpoint, step) = (rod, step + STEPS_PER_CHECKPOINT);
        } else {
            ranks = ranks.shrink()?;
            if ranks.rank() == 0 {
                println!("{} ranks go on from step {step}", ranks.size());
            }
        }
    }
    if checkpoint != serial_result() {
        return Err(Error::other("the result differs from that of a serial loop"));
    }
    if ranks.rank() == 0 {
        println!("{} ranks have the serial result", ranks.size());
    }
    Ok(())
}

/// None for an error that the survivors can recover from.
fn unless_a_rank_failed<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::Peer | ErrorKind::Revoked) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Takes the steps on this rank's part of `rod`, and returns the whole new rod.
fn advance(
    ranks: &Communicator,
    rod: &[f64],
    steps: Range<usize>,
    dies_at: Option<usize>,
) -> Result<Vec<f64>> {
    let (rank, size) = (ranks.rank(), ranks.size());
    let own = CELLS * rank / size..CELLS * (rank + 1) / size;
    let (left, right) = (rank.checked_sub(1), Some(rank + 1).filter(|&next| next < size));
    let mut part = rod[own.clone()].to_vec();
    for step in steps {
        if dies_at == Some(step) {
            std::process::exit(1);
        }
        let (mut before, mut after) = ([0.0], [0.0]);
        ranks.send_recv(&part[part.len() - 1..], right, &mut before, left, 0)?;
        ranks.send_recv(&part[..1], left, &mut after, right, 1)?;
        part = diffuse(before[0], &part, after[0]);
    }
    // Each cell is 0 on all ranks but one, so the sum is exact.
    let mut rod = vec![0.0; CELLS];
    rod[own].copy_from_slice(&part);
    ranks.allreduce(&mut rod, Sum)?;
    Ok(rod)
}

/// One step for some cells, given the two next to them. Beyond the ends of the rod it is cold.
fn diffuse(before: f64, cells: &[f64], after: f64) -> Vec<f64> {
    let padded = [&[before], cells, &[after]].concat();
    padded.windows(3).map(|it| it[1] + 0.25 * (it[0] - 2.0 * it[1] + it[2])).collect()
}

fn initial_rod() -> Vec<f64> {
    (0..CELLS).map(|cell| (37 * cell % 1009) as f64).collect()
}

fn serial_result() -> Vec<f64> {
    (0..STEPS).fold(initial_rod(), |rod, _| diffuse(0.0, &rod, 0.0))
}

fn step_of_death(world: &Communicator) -> Result<Option<usize>> {
    let rank = |word: std::ffi::OsString| word.to_str()?.parse().ok();
    let victims: Option<Vec<usize>> = std::env::args_os().skip(1).map(rank).collect();
    let mut victims = victims
        .filter(|victims| victims.iter().all(|&rank| rank < world.size()))
        .ok_or_else(|| Error::other("usage: survive [RANK…], with ranks of the job"))?;
    if victims.is_empty() && world.size() > 1 {
        victims.push(world.size() - 1);
    }
    let position = victims.iter().position(|&victim| victim == world.rank());
    Ok(position.map(|position| (120 + 110 * position) % STEPS))
}
