//! Timing one case, and checking what it delivered.

use std::time::{Duration, Instant};

use ringbell::op::Max;
use ringbell::{Communicator, Error, Result};

const BATCHES: usize = 9;

type Step<'a> = Box<dyn Fn(&mut [u64], &mut [u64]) -> Result<()> + 'a>;

/// One rank's part in a case.
pub(super) struct Trial<'a> {
    pub(super) sent: Vec<u64>,
    /// What the steps must leave in a buffer of zeros.
    pub(super) expected: Vec<u64>,
    /// Takes the words to send, and the buffer to receive into.
    pub(super) step: Step<'a>,
    /// How many messages or calls a step counts as.
    pub(super) operations: usize,
}

impl Trial<'_> {
    /// The seconds per operation on the slowest rank, in the median batch.
    pub(super) fn time(mut self, members: &Communicator, budget: Duration) -> Result<f64> {
        let mut received = vec![0; self.expected.len()];
        let mut batch = |steps: usize, received: &mut [u64]| -> Result<f64> {
            members.barrier()?;
            let start = Instant::now();
            for _ in 0..steps {
                (self.step)(&mut self.sent, received)?;
            }
            let mut seconds = [start.elapsed().as_secs_f64()];
            members.allreduce(&mut seconds, Max)?;
            Ok(seconds[0])
        };

        // The first step opens connections and faults pages in.
        batch(1, &mut received)?;
        let mut steps = 1;
        while batch(steps, &mut received)? < budget.as_secs_f64() / (2 * BATCHES) as f64 {
            steps *= 2;
        }
        let mut times = [0.0; BATCHES];
        for time in &mut times {
            *time = batch(steps, &mut received)?;
        }
        check(&received, &self.expected)?;
        // Those words might all be from the first step.
        received.fill(0);
        batch(1, &mut received)?;
        check(&received, &self.expected)?;

        times.sort_by(f64::total_cmp);
        Ok(times[BATCHES / 2] / (steps * self.operations) as f64)
    }
}

fn check(received: &[u64], expected: &[u64]) -> Result<()> {
    match received.iter().zip(expected).position(|(got, due)| got != due) {
        None => Ok(()),
        Some(word) => Err(Error::other(format!(
            "wrong data: word {word} is {:#x}, and should be {:#x}; the link or ringbell is at \
             fault, so try another RINGBELL_LINK, and report it with what `ringbell doctor` prints",
            received[word], expected[word]
        ))),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn a_step_that_stops_delivering_is_caught() {
        for good_steps in [0, 1, 5] {
            let errors = ringbell::testing::run(1, move |world| {
                let steps = Cell::new(0);
                let step = Box::new(|sent: &mut [u64], received: &mut [u64]| {
                    let words = if steps.replace(steps.get() + 1) < good_steps { 2 } else { 1 };
                    received[..words].copy_from_slice(&sent[..words]);
                    Ok(())
                });
                let trial = Trial { sent: vec![6, 7], expected: vec![6, 7], step, operations: 1 };
                Ok(trial.time(world, Duration::ZERO).unwrap_err().to_string())
            });
            assert!(errors[0].contains("word 1 is 0x0, and should be 0x7"), "{errors:?}");
        }
    }
}
