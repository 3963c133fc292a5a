//! Ranks that race for one word, by shared memory and over the network at once.

use ringbell::op::{NoOp, Replace, Sum};
use ringbell::{Communicator, Complex, Operation, Result, Signal, Window};
use ringbell_integration::{Link, on_every_link};

use super::super::as_rank;
use super::{flush_and_sync, jobs, with_each_window};

on_every_link!(no_update_of_one_word_is_lost, a_signal_never_overtakes_its_data);

/// Ranks that map the word are far quicker, so they go on until the slowest has had its rounds.
pub fn until_all_have_had(
    rounds: usize,
    world: &Communicator,
    mut round: impl FnMut(usize) -> Result<()>,
) -> Result<usize> {
    (0..rounds).try_for_each(&mut round)?;
    let (others, mut taken) = (world.start(Operation::barrier())?, rounds);
    while !others.is_done() {
        round(taken)?;
        taken += 1;
    }
    others.wait()?;
    let mut total = [taken];
    world.allreduce(&mut total, Sum)?;
    Ok(total[0])
}

/// Every way of adding 1 at once. The tickets that they draw must be 0, 1, 2 and so on.
fn count_in_rounds<M>(world: &Communicator, window: Window<u64, M>, rounds: usize) -> Result<()> {
    let lock = window.lock_all()?;
    let mut sums = [0_u64; 2];
    let total = until_all_have_had(rounds, world, |round| {
        let mut ticket = [0];
        match round % 3 {
            0 => ticket[0] = window.fetch_and_op(1, 0, 0, Sum)?,
            1 => window.get_accumulate(&[1], &mut ticket, 0, 0, Sum)?,
            _ => {
                let mut guess = window.fetch_and_op(0, 0, 1, NoOp)?;
                // A rank across the network may never win against those that map the word.
                for _ in 0..2 {
                    let seen = window.compare_and_swap(guess, guess + 1, 0, 1)?;
                    sums[1] += u64::from(seen == guess);
                    guess = seen;
                }
                ticket[0] = window.fetch_and_op(1, 0, 0, Sum)?;
            }
        }
        sums[0] += ticket[0];
        window.accumulate(&[1], 0, 2, Sum)
    })? as u64;
    flush_and_sync(world, &window)?;
    world.allreduce(&mut sums, Sum)?;
    let mut words = [0; 3];
    window.get(&mut words, 0, 0)?;
    assert_eq!((words, sums[0]), ([total, sums[1], total], total * (total - 1) / 2));
    assert!(sums[1] > 0);
    lock.unlock()?;
    window.free().map(drop)
}

/// No processor changes these at once. One is a sum; the other is swapped, and must never be torn.
fn add_wide_items<M>(
    world: &Communicator,
    window: Window<Complex<f64>, M>,
    rounds: usize,
) -> Result<()> {
    let lock = window.lock_all()?;
    let total = until_all_have_had(rounds, world, |round| {
        let mark = (round * world.size() + world.rank()) as f64;
        let before = window.fetch_and_op(Complex::new(mark, -mark), 0, 1, Replace)?;
        assert_eq!(before.re, -before.im);
        window.accumulate(&[Complex::new(1.0, 2.0)], 0, 0, Sum)
    })? as f64;
    flush_and_sync(world, &window)?;
    assert_eq!(
        window.fetch_and_op(Complex::default(), 0, 0, NoOp)?,
        Complex::new(total, 2.0 * total)
    );
    lock.unlock()?;
    window.free().map(drop)
}

fn no_update_of_one_word_is_lost(link: Link) {
    for job in jobs(link, 4) {
        job.run(|link| {
            as_rank(|world| {
                let rounds = link.pick(300, 15);
                with_each_window!(world, u64, 3, count_in_rounds, rounds)?;
                with_each_window!(world, Complex<f64>, 2, add_wide_items, rounds)
            })
        });
    }
}

const LONGEST: usize = 20_000;

/// Item 0 counts the blocks that have come, and item 1 those that the next rank has checked.
fn pass_blocks_on<M>(world: &Communicator, window: Window<u64, M>, rounds: u64) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let lock = window.lock_all()?;
    for round in 1..=rounds {
        let len = [1, 30, 1000, LONGEST][round as usize % 4];
        let block = |sender: usize| vec![round * 100 + sender as u64; len];
        window.put_signal(&block(rank), next, 2, 0, Signal::Set(round))?;
        assert_eq!(window.wait_until(0, round..)?, round);
        let mut got = vec![0; len];
        window.local().read(2, &mut got);
        assert!(got == block(previous), "round {round}");
        window.put_signal(&[], previous, 0, 1, Signal::Add(1))?;
        window.wait_until(1, round..=round)?;
    }
    lock.unlock()?;
    window.free().map(drop)
}

fn a_signal_never_overtakes_its_data(link: Link) {
    for job in jobs(link, 3) {
        job.run(|link| {
            as_rank(|world| {
                with_each_window!(world, u64, 2 + LONGEST, pass_blocks_on, link.pick(100, 8))
            })
        });
    }
}
