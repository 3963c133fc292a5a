//! One rank's data in a case: written before it is sent, and read when it arrives.
//!
//! Data that nobody touches stays in one core's cache, and so seems to travel faster than any
//! program's does.

use ringbell::{Error, Result};

/// Each step multiplies every word by this. It is cheap, and odd, so that words stay distinct. It
/// also keeps gaps zero and scales sums alike, so one rule checks every case.
const GROWTH: u64 = 3;

/// A rank that sends must call exactly one of `send` and `exchange` in each step.
pub(super) struct Buffers {
    sent: Vec<u64>,
    received: Vec<u64>,
    /// What a step must leave in `received`, before it is multiplied by `factor`.
    expected: Vec<u64>,
    expected_sum: u64,
    factor: u64,
}

impl Buffers {
    pub(super) fn new(sent: Vec<u64>, expected: Vec<u64>) -> Self {
        let (received, expected_sum) = (vec![0; expected.len()], sum(&expected));
        Self { sent, received, expected, expected_sum, factor: 1 }
    }

    pub(super) fn begin_step(&mut self) {
        self.factor = self.factor.wrapping_mul(GROWTH);
    }

    pub(super) fn send(&mut self, call: impl FnOnce(&mut [u64]) -> Result<()>) -> Result<()> {
        self.write();
        call(&mut self.sent)
    }

    pub(super) fn receive(&mut self, call: impl FnOnce(&mut [u64]) -> Result<()>) -> Result<()> {
        call(&mut self.received)?;
        self.read()
    }

    pub(super) fn exchange(
        &mut self,
        call: impl FnOnce(&[u64], &mut [u64]) -> Result<()>,
    ) -> Result<()> {
        self.write();
        call(&self.sent, &mut self.received)?;
        self.read()
    }

    fn write(&mut self) {
        self.sent.iter_mut().for_each(|word| *word = word.wrapping_mul(GROWTH));
    }

    /// Checks only the sum, since this is timed, and `expected` would take room in the cache.
    fn read(&self) -> Result<()> {
        let agrees = sum(&self.received) == self.expected_sum.wrapping_mul(self.factor);
        if agrees { Ok(()) } else { self.check_every_word() }
    }

    pub(super) fn check_every_word(&self) -> Result<()> {
        let expected = self.expected.iter().map(|word| word.wrapping_mul(self.factor));
        match self.received.iter().zip(expected).enumerate().find(|(_, (got, due))| *got != due) {
            None => Ok(()),
            Some((word, (got, due))) => Err(Error::other(format!(
                "wrong data: word {word} is {got:#x}, but should be {due:#x}. The fault is in \
                 the link or in ringbell: try another RINGBELL_LINK, and report the fault with \
                 the output of `ringbell doctor`"
            ))),
        }
    }
}

fn sum(words: &[u64]) -> u64 {
    words.iter().copied().fold(0, u64::wrapping_add)
}
