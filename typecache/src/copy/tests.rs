//! Every set of kernels that this processor can run, the portable one too, on each kind of loop.

use fastrand::Rng;

use super::{Kernels, pack, unpack};
use crate::shape::{Pieces, Placed, Repeat, Sequence};

/// Packs and unpacks in two segments, against a copy made piece by piece.
fn check(rng: &mut Rng, inner: Placed, count: usize, stride: isize) {
    let layout = Repeat { count, stride, inner: inner.shape };
    let measure = layout.measure().unwrap();
    let start = measure.low.unsigned_abs() + rng.usize(64..128);
    let mut memory = vec![0; start + measure.high as usize + 64];
    rng.fill(&mut memory);
    let (mut stream, mut only_pieces) = (Vec::new(), vec![0; memory.len()]);
    for piece in Pieces::new(start, Some(&layout), 0..measure.size) {
        let range = piece.address..piece.address + piece.len;
        stream.extend(&memory[range.clone()]);
        only_pieces[range.clone()].copy_from_slice(&memory[range]);
    }
    stream.extend([0; 64]);
    for (number, kernels) in Kernels::available().enumerate() {
        let (mut packed, mut unpacked) = (vec![0; stream.len()], vec![0; memory.len()]);
        let (source, target) = (memory.as_mut_ptr(), unpacked.as_mut_ptr());
        let cut = rng.usize(..=measure.size);
        for (at, len) in [(cut, measure.size - cut), (0, cut)] {
            // SAFETY: both memories hold the layout, and `packed` its stream.
            unsafe {
                pack(kernels, &layout, source.add(start), at, packed[at..].as_mut_ptr(), len);
                unpack(kernels, &layout, target.add(start), at, packed[at..].as_ptr(), len);
            }
        }
        assert!(packed == stream, "kernels {number} packing {layout:?}");
        assert!(unpacked == only_pieces, "kernels {number} unpacking {layout:?}");
    }
}

fn lengths() -> impl Iterator<Item = usize> {
    (1..200).chain([255, 256, 257, 736, 1023, 1024, 1025, 5000])
}

/// Runs of these lengths, with random gaps, in random order.
fn scattered(rng: &mut Rng, lengths: &[usize]) -> Placed {
    let mut end = 0;
    let mut place = |&len: &usize| {
        end += (len + rng.usize(1..20)) as isize;
        (end - len as isize, len)
    };
    let mut runs: Vec<_> = lengths.iter().map(&mut place).collect();
    rng.shuffle(&mut runs);
    let mut sequence = Sequence::with_capacity(runs.len());
    for (at, len) in runs {
        sequence.push(at, Placed::run(len)).unwrap();
    }
    sequence.finish().unwrap()
}

#[test]
fn strided_runs() {
    let rng = &mut Rng::with_seed(1);
    for len in lengths() {
        for stride in [len + 1, 2 * len, len + 700].map(|stride| stride as isize) {
            let (few, many) = (rng.usize(1..10), rng.usize(10..90));
            check(rng, Placed::run(len), few, -stride);
            check(rng, Placed::run(len), many, stride);
        }
    }
}

#[test]
fn listed_runs() {
    let rng = &mut Rng::with_seed(2);
    for len in lengths() {
        let list = scattered(rng, &vec![len; 17 + len % 60]);
        check(rng, list, 1, 0);
    }
    let list = scattered(rng, &lengths().collect::<Vec<_>>());
    check(rng, list, 1, 0);
}

#[test]
fn records() {
    let rng = &mut Rng::with_seed(3);
    for _ in 0..300 {
        let fields: Vec<_> = (0..rng.usize(2..6)).map(|_| rng.usize(1..40)).collect();
        let record = scattered(rng, &fields);
        let (measure, count) = (record.shape.measure(), rng.usize(1..300));
        check(rng, record, count, measure.high - measure.low + 3);
    }
}

#[test]
fn transposes() {
    let rng = &mut Rng::with_seed(4);
    for len in [1, 2, 3, 4, 8, 16, 24] {
        for _ in 0..60 {
            let (rows, columns) = (rng.usize(2..70), rng.usize(2..40));
            let [down, across] = [(); 2].map(|()| [1, 1, 1, -1, 2][rng.usize(..5)] * len as isize);
            let row = down * 2 * (columns as isize + 1);
            check(rng, Placed::run(len).repeated(rows, row).unwrap(), columns, across);
        }
    }
}
