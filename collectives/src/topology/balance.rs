//! Choosing the lengths of a grid.

use super::{Grid, MAX_RANKS, TopologyError, product};

impl Grid {
    /// Replaces the zeros in `dims` so that the grid holds exactly `ranks`, as `MPI_Dims_create`.
    ///
    /// The new lengths are in descending order. They have the smallest possible sum, which
    /// minimises the surface between ranks in a cubic domain. If several choices have that sum, the
    /// one with the shortest longest dimension is taken.
    pub fn balance(ranks: usize, dims: &mut [usize]) -> Result<(), TopologyError> {
        let free = dims.iter().filter(|&&length| length == 0).count();
        let lengths = product(dims.iter().filter(|&&length| length != 0))
            .filter(|&fixed| (1..=MAX_RANKS).contains(&ranks) && ranks.is_multiple_of(fixed))
            .and_then(|fixed| factors(ranks / fixed, free));
        let Some(lengths) = lengths else {
            let dims = dims.to_vec();
            return Err(TopologyError::Indivisible { dims, ranks });
        };
        let mut lengths = lengths.into_iter();
        for length in dims.iter_mut().filter(|length| **length == 0) {
            *length = lengths.next().unwrap_or(1);
        }
        Ok(())
    }
}

/// The best way to write `number` as at most `count` factors above 1, largest first.
fn factors(number: usize, count: usize) -> Option<Vec<usize>> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut search = Search { chosen: Vec::new(), best: None };
    search.extend(number, count, &divisors[1..]);
    search.best
}

struct Search {
    chosen: Vec<usize>,
    best: Option<Vec<usize>>,
}

impl Search {
    /// Tries each way to make `rest` of at most `count` of the ascending `divisors`.
    fn extend(&mut self, rest: usize, count: usize, divisors: &[usize]) {
        if rest == 1 {
            self.best = Some(self.chosen.clone());
            return;
        }
        let chosen = excess(&self.chosen);
        for (place, &factor) in divisors.iter().enumerate() {
            // Every later factor is at most this one, and adds at least its logarithm.
            let reaches = factor.saturating_pow(count.min(64) as u32) >= rest;
            if !reaches || !rest.is_multiple_of(factor) {
                continue;
            }
            let least = chosen + factor - 1 + (rest / factor).ilog2() as usize;
            if self.best.as_ref().is_none_or(|best| least < excess(best)) {
                self.chosen.push(factor);
                self.extend(rest / factor, count - 1, &divisors[..=place]);
                self.chosen.pop();
            }
        }
    }
}

/// By how much the sum exceeds that of lengths of 1.
fn excess(lengths: &[usize]) -> usize {
    lengths.iter().map(|length| length - 1).sum()
}
