//! Timing one case.

use std::time::{Duration, Instant};

use ringbell::op::Max;
use ringbell::{Communicator, Result};

use super::buffers::Buffers;

const BATCHES: usize = 9;

type Step<'a> = Box<dyn Fn(&mut Buffers) -> Result<()> + 'a>;

/// One rank's part in a case.
pub(super) struct Trial<'a> {
    pub(super) buffers: Buffers,
    pub(super) step: Step<'a>,
    /// How many messages or calls a step counts as.
    pub(super) operations: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Time {
    /// Per operation, on the slowest rank, in the median batch.
    pub(super) seconds: f64,
    /// Half the distance between the batches' quartiles, as a fraction of the median.
    pub(super) spread: f64,
}

impl Time {
    fn of(mut batches: [f64; BATCHES], operations: usize) -> Self {
        batches.sort_by(f64::total_cmp);
        let [lower, median, upper] = [1, 2, 3].map(|quarters| batches[quarters * BATCHES / 4]);
        Self { seconds: median / operations as f64, spread: (upper - lower) / 2.0 / median }
    }
}

impl Trial<'_> {
    pub(super) fn time(mut self, members: &Communicator, budget: Duration) -> Result<Time> {
        // The first step opens connections and faults pages in.
        self.batch(members, 1)?;
        let mut steps = 1;
        while self.batch(members, steps)? < budget.as_secs_f64() / (2 * BATCHES) as f64 {
            steps *= 2;
        }
        let mut batches = [0.0; BATCHES];
        for seconds in &mut batches {
            *seconds = self.batch(members, steps)?;
        }
        self.buffers.check_every_word()?;
        Ok(Time::of(batches, steps * self.operations))
    }

    /// The slowest rank's seconds for so many steps.
    fn batch(&mut self, members: &Communicator, steps: usize) -> Result<f64> {
        members.barrier()?;
        let start = Instant::now();
        for _ in 0..steps {
            self.buffers.begin_step();
            (self.step)(&mut self.buffers)?;
        }
        let mut seconds = [start.elapsed().as_secs_f64()];
        members.allreduce(&mut seconds, Max)?;
        Ok(seconds[0])
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The error of a trial whose transfer is `deliver`, which gets the step's number, from 0.
    fn error_of(deliver: fn(usize, &[u64], &mut [u64])) -> String {
        let mut errors = ringbell::testing::run(1, move |world| {
            let steps = Cell::new(0);
            let step = Box::new(|buffers: &mut Buffers| {
                buffers.exchange(|sent, received| {
                    deliver(steps.replace(steps.get() + 1), sent, received);
                    Ok(())
                })
            });
            let buffers = Buffers::new(vec![2, 1], vec![2, 1]);
            let trial = Trial { buffers, step, operations: 1 };
            Ok(trial.time(world, Duration::ZERO).unwrap_err().to_string())
        });
        errors.remove(0)
    }

    #[test]
    fn one_step_that_leaves_an_old_word_is_caught() {
        let error = error_of(|step, sent, received| {
            let words = if step == 2 { 1 } else { 2 };
            received[..words].copy_from_slice(&sent[..words]);
        });
        assert!(error.contains("word 1 is 0x9, but should be 0x1b"), "{error}");
    }

    #[test]
    fn words_in_the_wrong_order_are_caught() {
        let error = error_of(|_, sent, received| received.copy_from_slice(&[sent[1], sent[0]]));
        assert!(error.contains("wrong data: word 0"), "{error}");
    }

    #[test]
    fn outliers_change_neither_the_time_nor_its_spread() {
        let time = Time::of([900.0, 7.0, 8.0, 0.1, 11.0, 8.0, 9.0, 1.0, 50.0], 4);
        assert_eq!(time, Time { seconds: 2.0, spread: 0.25 });
    }
}
