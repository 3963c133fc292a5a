//! Every kernel against the model, on every instruction set that this processor has.

#![allow(unsafe_code)]

mod model;

use fastrand::Rng;

use super::loops::Instructions;
use super::table::find;
use crate::{Element, Kernel, Op};

/// The bits of each part of each element.
type Values = Vec<Vec<u128>>;

/// Past two blocks of the narrowest type.
const LONGEST: usize = 131;

struct Case {
    op: Op,
    element: Element,
    kernel: Kernel,
}

/// Elements at some alignment, with a filler before and after them.
#[derive(Debug, PartialEq)]
struct Array {
    bytes: Vec<u8>,
    start: usize,
}

impl Array {
    fn pointer(&mut self) -> *mut u8 {
        self.bytes[self.start..].as_mut_ptr()
    }
}

impl Case {
    fn array(&self, values: &[Vec<u128>], start: usize, filler: u8) -> Array {
        let parts = model::parts(self.element);
        let (second_at, stride) = (parts[0].size(), self.element.size());
        assert_eq!(self.kernel.stride(), stride);
        let mut bytes = vec![filler; start + values.len() * stride + 64];
        for (i, value) in values.iter().enumerate() {
            for ((part, bits), at) in parts.iter().zip(value).zip([0, second_at]) {
                bytes[start + i * stride + at..][..part.size()]
                    .copy_from_slice(&bits.to_le_bytes()[..part.size()]);
            }
        }
        Array { bytes, start }
    }

    fn check(&self, a: &[Vec<u128>], b: &[Vec<u128>], want: &[Vec<u128>], rng: &mut Rng) {
        let (op, element, count) = (self.op, self.element, a.len());
        for (target, filler) in [("left", 0xA1), ("right", 0xB2), ("apart", 0xC3)] {
            let mut left = self.array(a, rng.usize(..16), 0xA1);
            let mut right = self.array(b, rng.usize(..16), 0xB2);
            let mut apart = self.array(a, rng.usize(..16), 0xC3);
            let (x, y, z) = (left.pointer(), right.pointer(), apart.pointer());
            let (out, got) = match target {
                "left" => (x, &left),
                "right" => (y, &right),
                _ => (z, &apart),
            };
            // SAFETY: each array holds `count` elements, and `out` is an input or apart from both.
            unsafe { self.kernel.apply(out, x, y, count) };
            let want = self.array(want, got.start, filler);
            assert_eq!(*got, want, "{op} of {count} {element} into {target}");
        }
    }
}

fn cases(op: Op, element: Element) -> Vec<Case> {
    let case = |set| find(op, element, set).map(|kernel| Case { op, element, kernel });
    [Instructions::PORTABLE, Instructions::best()].into_iter().filter_map(case).collect()
}

fn random_values(element: Element, count: usize, rng: &mut Rng) -> Values {
    let parts = model::parts(element);
    let mut value = || parts.iter().map(|&part| model::random(part, rng)).collect();
    (0..count).map(|_| value()).collect()
}

#[test]
fn kernels_match_the_model_in_either_order_at_any_count_and_alignment() {
    let rng = &mut Rng::with_seed(1);
    for &element in Element::ALL {
        for &op in Op::ALL {
            let [a, b] = [(); 2].map(|()| random_values(element, 2000, rng));
            let results = a.iter().zip(&b).map(|(a, b)| model::combine(op, element, a, b));
            let want: Option<Values> = results.collect();
            assert_eq!(op.kernel(element).is_ok(), want.is_some(), "{op} of {element}");
            let Some(want) = want else { continue };
            for case in cases(op, element) {
                case.check(&a, &b, &want, rng);
                case.check(&b, &a, &want, rng);
                for count in 0..=LONGEST.div_ceil(element.size()) {
                    case.check(&a[..count], &b[..count], &want[..count], rng);
                }
            }
        }
    }
}

#[test]
fn only_an_average_divides_at_the_finish() {
    let rng = &mut Rng::with_seed(2);
    for &element in Element::ALL {
        let part = model::parts(element)[0];
        for case in Op::ALL.iter().flat_map(|&op| cases(op, element)) {
            assert_eq!(case.kernel.needs_finish(), case.op == Op::Average);
            for ranks in [1, 2, 3, 7, 4099, 100_000] {
                let mut values = random_values(element, LONGEST, rng);
                let mut got = case.array(&values, 1, 0xA1);
                // SAFETY: the array holds that many elements.
                unsafe { case.kernel.finish(got.pointer(), values.len(), ranks) };
                if case.op == Op::Average {
                    for bits in values.iter_mut().flatten() {
                        *bits = model::divide(part, *bits, ranks);
                    }
                }
                assert_eq!(got, case.array(&values, 1, 0xA1), "{element} over {ranks}");
            }
        }
    }
}
