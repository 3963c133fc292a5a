//! Choosing the lengths of a grid.

use super::{Grid, MAX_RANKS, TopologyError, product};

impl Grid {
    /// Replaces the zeros in `dims` so that the grid holds exactly `ranks`, as `MPI_Dims_create`.
    ///
    /// The new lengths never increase. They have the least sum, which gives a cubic domain the
    /// least surface between ranks; of such, the longest is as short as can be.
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

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(ranks: usize, mut dims: [usize; N]) -> Option<[usize; N]> {
        let given = dims;
        let result = Grid::balance(ranks, &mut dims);
        assert!(result.is_ok() || dims == given);
        result.ok().map(|()| dims)
    }

    #[test]
    fn fixed_lengths_stay_and_must_divide_the_ranks() {
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(6, [2, 3]), Some([2, 3]));
        assert_eq!(balanced(1, []), Some([]));
        assert_eq!(balanced(7, [0, 3, 0]), None);
        assert_eq!(balanced(12, [2, 3]), None);
        assert_eq!(balanced(0, [0]), None);
        assert_eq!(balanced(usize::MAX, [0]), None);
        assert_eq!(balanced(4, [usize::MAX, 2, 0]), None);
    }

    #[test]
    fn lengths_are_the_best_of_every_factoring() {
        for ranks in 1..=400_usize {
            let divisors: Vec<_> = (1..=ranks).filter(|&n| ranks.is_multiple_of(n)).collect();
            let mut lists = vec![vec![]];
            for count in 1..=4 {
                let longer = |list: &Vec<usize>| {
                    Vec::from_iter(divisors.iter().map(|&next| [&list[..], &[next]].concat()))
                };
                lists = lists.iter().flat_map(longer).collect();
                lists.retain(|list| list.is_sorted_by(|a, b| a >= b));
                let exact = lists.iter().filter(|list| product(*list) == Some(ranks));
                let want = exact.min_by_key(|&list| (list.iter().sum::<usize>(), list));
                let mut dims = vec![0; count];
                Grid::balance(ranks, &mut dims).unwrap();
                assert_eq!(Some(&dims), want, "{ranks}");
            }
        }
    }

    #[test]
    fn large_numbers_with_many_divisors_or_none_are_factored() {
        assert_eq!(balanced(2_147_483_647, [0, 0]), Some([2_147_483_647, 1]));
        assert_eq!(balanced(1 << 30, [0; 3]), Some([1024; 3]));
        for count in [3, 6, 9, 12, 1000] {
            let mut dims = vec![0; count];
            Grid::balance(2_095_133_040, &mut dims).unwrap();
            assert_eq!(product(&dims), Some(2_095_133_040));
        }
    }
}
