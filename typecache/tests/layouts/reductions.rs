//! Edge cases of the built-in reductions.
#![allow(unsafe_code)]

use ringbell_typecache::{Element, Located, Op};

fn reduced<T: Copy>(op: Op, element: Element, mut a: T, b: T) -> T {
    assert_eq!(size_of::<T>(), element.extent());
    let (out, right) = ((&raw mut a).cast(), (&raw const b).cast());
    // SAFETY: both are one element.
    unsafe { op.kernel(element).unwrap().apply(out, out, right, 1) };
    a
}

#[test]
fn nans_win_and_ties_go_to_the_lowest_index() {
    let at = |value: f64, index| Located { value, index };
    for (plain, op) in [(Op::Max, Op::MaxLoc), (Op::Min, Op::MinLoc)] {
        assert!(reduced(plain, Element::F64, f64::NAN, 1.0).is_nan());
        assert!(reduced(plain, Element::F64, 1.0, f64::NAN).is_nan());
        assert_eq!(reduced(op, Element::F64I32, at(2.5, 9), at(2.5, -4)), at(2.5, -4));
        assert_eq!(reduced(op, Element::F64I32, at(2.5, 1), at(f64::NAN, 7)).index, 7);
    }
}

#[test]
fn binary128_keeps_its_last_digit() {
    let (one, epsilon) = (0x3fff_u128 << 112, (0x3fff_u128 - 112) << 112);
    assert_eq!(reduced(Op::Sum, Element::F128, one, epsilon), one + 1);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn the_unused_bytes_of_a_long_double_are_ignored_and_cleared() {
    let (one, two) = (0x3fff_8000_0000_0000_0000_u128, 0x4000_8000_0000_0000_0000);
    for (op, want) in [(Op::Max, one), (Op::Min, one), (Op::Sum, two), (Op::Product, one)] {
        let (a, b) = (one | 0xA1F2 << 112, one | 0xFFFF_FFFF_FFFF << 80);
        assert_eq!(reduced(op, Element::LongDouble, a, b), want, "{op}");
    }
}

#[test]
fn a_senseless_pair_is_named_with_a_remedy() {
    assert_eq!(
        Op::BitXor.kernel(Element::F64).unwrap_err().to_string(),
        "bitwise xor is not defined for f64: give it integers or bytes"
    );
}

#[test]
fn operations_are_listed_by_their_codes() {
    assert!((Op::ALL.iter().enumerate()).all(|(code, &op)| op as usize == code));
}
