//! Which bytes of an aggregator's buffer the ranks have named, in one bit for each.

use std::ops::Range;

const BITS: usize = u64::BITS as usize;

pub(crate) struct Coverage {
    words: Vec<u64>,
    /// No bit outside is set.
    hull: Range<usize>,
}

impl Coverage {
    pub fn new(bytes: usize) -> Coverage {
        Coverage { words: vec![0; bytes.div_ceil(BITS)], hull: 0..0 }
    }

    /// `range` is not empty.
    #[inline]
    pub fn insert(&mut self, range: Range<usize>) {
        let start = if self.hull.is_empty() { range.start } else { self.hull.start };
        self.hull = start.min(range.start)..self.hull.end.max(range.end);
        let (first, last) = (range.start / BITS, (range.end - 1) / BITS);
        let head = u64::MAX << (range.start % BITS);
        let tail = u64::MAX >> (BITS - 1 - (range.end - 1) % BITS);
        if first == last {
            self.words[first] |= head & tail;
            return;
        }
        self.words[first] |= head;
        self.words[first + 1..last].fill(u64::MAX);
        self.words[last] |= tail;
    }

    /// The first bit from `at` on that is `set`, or the end of the hull.
    fn find(&self, at: usize, set: bool) -> usize {
        let flip = if set { 0 } else { u64::MAX };
        let mut mask = u64::MAX << (at % BITS);
        for index in at / BITS..self.hull.end.div_ceil(BITS) {
            let found = (self.words[index] ^ flip) & std::mem::replace(&mut mask, u64::MAX);
            if found != 0 {
                return index * BITS + found.trailing_zeros() as usize;
            }
        }
        self.hull.end
    }

    /// The runs of bytes in order, joined across gaps of up to `gap` bytes.
    pub fn runs(&self, gap: usize) -> impl Iterator<Item = Range<usize>> {
        let mut next = self.hull.start;
        std::iter::from_fn(move || {
            let start = Some(next).filter(|&start| start < self.hull.end)?;
            loop {
                let end = self.find(next, false);
                next = self.find(end, true);
                if next == self.hull.end || next - end > gap {
                    return Some(start..end);
                }
            }
        })
    }

    pub fn clear(&mut self) {
        let hull = std::mem::take(&mut self.hull);
        self.words[hull.start / BITS..hull.end.div_ceil(BITS)].fill(0);
    }
}

#[test]
fn runs_are_the_bytes_that_were_inserted() {
    let mut coverage = Coverage::new(320);
    for seed in 0..2000 {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), [false; 320]);
        for _ in 0..random.usize(..8) {
            let start = random.usize(..320);
            let range = start..(start + random.usize(1..1 << (1 + seed % 8))).min(320);
            model[range.clone()].fill(true);
            coverage.insert(range);
        }
        let (gap, mut expected) = (random.usize(..3) * 10, Vec::<Range<usize>>::new());
        for byte in (0..320).filter(|&byte| model[byte]) {
            match expected.last_mut() {
                Some(run) if byte - run.end <= gap => run.end = byte + 1,
                _ => expected.push(byte..byte + 1),
            }
        }
        assert_eq!(Vec::from_iter(coverage.runs(gap)), expected, "seed {seed}");
        coverage.clear();
    }
}
