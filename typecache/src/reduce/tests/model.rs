//! Every reduction of one element, worked out slowly and from its bytes.

use std::cmp::Ordering;
use std::ffi::c_char;

use rustc_apfloat::ieee::{BFloat, Double, Half, Quad, Single};
use rustc_apfloat::{Float, FloatConvert};

use crate::{Element, Op};

#[cfg(target_arch = "x86_64")]
type LongDouble = rustc_apfloat::ieee::X87DoubleExtended;
#[cfg(not(target_arch = "x86_64"))]
type LongDouble = Quad;

/// Calls `function::<Stored, Computed>` for a float, and is `None` for any other element.
macro_rules! with_format {
    ($element:expr, $function:ident($($argument:expr),*)) => {
        match $element {
            Element::F16 => Some($function::<Half, Single>($($argument),*)),
            Element::Bf16 => Some($function::<BFloat, Single>($($argument),*)),
            Element::F32 => Some($function::<Single, Single>($($argument),*)),
            Element::F64 => Some($function::<Double, Double>($($argument),*)),
            Element::LongDouble => Some($function::<LongDouble, LongDouble>($($argument),*)),
            Element::F128 => Some($function::<Quad, Quad>($($argument),*)),
            _ => None,
        }
    };
}

/// The types of the numbers that an element holds.
pub fn parts(element: Element) -> Vec<Element> {
    match (element, element.fields()) {
        (_, Some([(value, _), (index, _)])) => vec![value, index],
        (Element::ComplexF16, _) => vec![Element::F16; 2],
        (Element::ComplexBf16, _) => vec![Element::Bf16; 2],
        (Element::ComplexF32, _) => vec![Element::F32; 2],
        (Element::ComplexF64, _) => vec![Element::F64; 2],
        (Element::ComplexLongDouble, _) => vec![Element::LongDouble; 2],
        (Element::ComplexF128, _) => vec![Element::F128; 2],
        _ => vec![element],
    }
}

/// Takes and gives the bits of each part; `None` if the operation is not defined.
pub fn combine(op: Op, element: Element, a: &[u128], b: &[u128]) -> Option<Vec<u128>> {
    let parts = parts(element);
    match (op, element.fields(), parts.len()) {
        (Op::MaxLoc | Op::MinLoc, Some(_), _) => Some(locate(op, &parts, a, b)),
        (_, Some(_), _) => None,
        (Op::Product, _, 2) => with_format!(parts[0], complex_product(a, b)),
        (Op::Sum | Op::Average, _, 2) | (_, _, 1) => {
            (0..parts.len()).map(|i| scalar(op, parts[i], a[i], b[i])).collect()
        }
        _ => None,
    }
}

pub fn divide(part: Element, bits: u128, divisor: usize) -> u128 {
    with_format!(part, quotient(bits, divisor)).unwrap()
}

/// Often an edge case, or one of few values, so that ties occur.
pub fn random(part: Element, rng: &mut fastrand::Rng) -> u128 {
    with_format!(part, random_float(rng)).unwrap_or_else(|| {
        let all = u128::MAX >> (128 - 8 * part.size());
        let choices = [0, 0, 1, 2, all, all / 2, all / 2 + 1, all / 2 + 2];
        *choices.get(rng.usize(..16)).unwrap_or(&rng.u128(..=all))
    })
}

fn scalar(op: Op, element: Element, a: u128, b: u128) -> Option<u128> {
    if let Some(result) = with_format!(element, float(op, a, b)) {
        return result;
    }
    let logical = matches!(op, Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor);
    let bitwise = matches!(op, Op::BitAnd | Op::BitOr | Op::BitXor);
    let result = match (op, element) {
        (_, Element::WideChar) | (Op::MaxLoc | Op::MinLoc | Op::Average, _) => return None,
        (_, Element::Bool) if !logical => return None,
        (_, Element::Byte) if !bitwise => return None,
        (Op::Max, _) if order(element, a, b)?.is_gt() => a,
        (Op::Min, _) if order(element, a, b)?.is_lt() => a,
        (Op::Max | Op::Min, _) => b,
        (Op::Sum, _) => a.wrapping_add(b),
        (Op::Product, _) => a.wrapping_mul(b),
        (Op::LogicalAnd, _) => (a != 0 && b != 0).into(),
        (Op::LogicalOr, _) => (a != 0 || b != 0).into(),
        (Op::LogicalXor, _) => ((a != 0) != (b != 0)).into(),
        (Op::BitAnd, _) => a & b,
        (Op::BitOr, _) => a | b,
        (Op::BitXor, _) => a ^ b,
    };
    Some(result & u128::MAX >> (128 - 8 * element.size()))
}

fn order(element: Element, a: u128, b: u128) -> Option<Ordering> {
    let signed = element.name().starts_with('i') || element == Element::Char && c_char::MIN != 0;
    let sign = u128::from(signed) << (8 * element.size() - 1);
    with_format!(element, float_order(a, b)).unwrap_or(Some((a ^ sign).cmp(&(b ^ sign))))
}

fn locate(op: Op, parts: &[Element], a: &[u128], b: &[u128]) -> Vec<u128> {
    let (extreme, wins) = match op {
        Op::MaxLoc => (Op::Max, Ordering::Greater),
        _ => (Op::Min, Ordering::Less),
    };
    let is_nan = |value| order(parts[0], value, value).is_none();
    let index = match (order(parts[0], a[0], b[0]), is_nan(a[0]), is_nan(b[0])) {
        (Some(Ordering::Equal), ..) | (_, true, true) => scalar(Op::Min, parts[1], a[1], b[1]),
        (order, a_is_nan, _) if a_is_nan || order == Some(wins) => Some(a[1]),
        _ => Some(b[1]),
    };
    vec![scalar(extreme, parts[0], a[0], b[0]).unwrap(), index.unwrap()]
}

fn bits<F: Float>(value: F) -> u128 {
    if value.is_nan() { F::NAN } else { value }.to_bits()
}

fn float<F: FloatConvert<W>, W: Float>(op: Op, a: u128, b: u128) -> Option<u128> {
    let (a, b) = (F::from_bits(a), F::from_bits(b));
    Some(bits(match op {
        Op::Max => a.maximum(b),
        Op::Min => a.minimum(b),
        Op::Sum | Op::Average => (a + b).value,
        Op::Product => (a * b).value,
        _ => return None,
    }))
}

fn float_order<F: FloatConvert<W>, W: Float>(a: u128, b: u128) -> Option<Ordering> {
    F::from_bits(a).partial_cmp(&F::from_bits(b))
}

fn convert<A: FloatConvert<B>, B: Float>(value: A) -> B {
    value.convert(&mut false).value
}

fn complex_product<F: FloatConvert<W>, W: FloatConvert<F>>(x: &[u128], y: &[u128]) -> Vec<u128> {
    let [a, b, c, d]: [W; 4] = [x[0], x[1], y[0], y[1]].map(|bits| convert(F::from_bits(bits)));
    let real = (a * c).value - (b * d).value;
    let imaginary = (a * d).value + (b * c).value;
    vec![bits::<F>(convert(real.value)), bits::<F>(convert(imaginary.value))]
}

fn quotient<F: FloatConvert<W>, W: FloatConvert<F>>(sum: u128, divisor: usize) -> u128 {
    let sum: W = convert(F::from_bits(sum));
    bits::<F>(convert((sum / W::from_u128(divisor as u128).value).value))
}

fn random_float<F: FloatConvert<W>, W: Float>(rng: &mut fastrand::Rng) -> u128 {
    let number = |n| F::from_u128(n).value;
    let digits = number(rng.u128(..1 << F::PRECISION));
    let value = match rng.usize(..20) {
        0 => F::qnan(Some(rng.u128(..32))),
        1 => F::snan(Some(rng.u128(1..32))),
        2 => F::INFINITY,
        3 => F::largest(),
        4 => (F::SMALLEST * digits).value,
        5..8 => F::ZERO,
        8..11 => number(rng.u128(1..3)),
        11..13 => digits.scalbn(rng.i32(F::MIN_EXP..F::MAX_EXP) - F::PRECISION as i32),
        _ => digits.scalbn(rng.i32(-4..4) - F::PRECISION as i32),
    };
    if rng.bool() { -value } else { value }.to_bits()
}
