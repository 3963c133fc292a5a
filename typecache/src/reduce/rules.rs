//! What each operation makes of two values.

use num_complex::Complex;

use super::real::{Float, Real};
use super::typed::op::*;

/// A type of this module's choosing: it has no padding, every bit pattern is valid, and its size
/// is a power of two up to 32.
pub(super) trait Scalar: Copy {}

impl<T: Float> Scalar for T {}
impl<T: Float> Scalar for Complex<T> {}

pub(super) trait Combine<T> {
    fn combine(a: T, b: T) -> T;
}

macro_rules! rule {
    ($op:ident for $type:ty $(where $T:ident)?, |$a:ident, $b:ident| $result:expr) => {
        impl$(<$T: Float>)? Combine<$type> for $op {
            #[inline(always)]
            fn combine($a: $type, $b: $type) -> $type {
                $result
            }
        }
    };
}

// Only comparisons depend on the sign, so signed integers borrow the other rules.
macro_rules! integer_rules {
    ($($signed:ty, $unsigned:ty;)*) => {$(
        impl Scalar for $signed {}
        impl Scalar for $unsigned {}
        rule!(Max for $signed, |a, b| a.max(b));
        rule!(Min for $signed, |a, b| a.min(b));
        rule!(Max for $unsigned, |a, b| a.max(b));
        rule!(Min for $unsigned, |a, b| a.min(b));
        rule!(Sum for $unsigned, |a, b| a.wrapping_add(b));
        rule!(Product for $unsigned, |a, b| a.wrapping_mul(b));
        rule!(LogicalAnd for $unsigned, |a, b| ((a != 0) & (b != 0)).into());
        rule!(LogicalOr for $unsigned, |a, b| ((a != 0) | (b != 0)).into());
        rule!(LogicalXor for $unsigned, |a, b| ((a != 0) ^ (b != 0)).into());
    )*};
}

integer_rules! { i8, u8; i16, u16; i32, u32; i64, u64; i128, u128; }

rule!(BitAnd for u8, |a, b| a & b);
rule!(BitOr for u8, |a, b| a | b);
rule!(BitXor for u8, |a, b| a ^ b);

rule!(Sum for T where T, |a, b| T::narrow(a.widen() + b.widen()));
rule!(Product for T where T, |a, b| T::narrow(a.widen() * b.widen()));
rule!(Max for T where T, |a, b| extreme(a, b, |x, y| x > y, Real::and_bits));
rule!(Min for T where T, |a, b| extreme(a, b, |x, y| x < y, Real::or_bits));
rule!(Product for Complex<T> where T, |x, y| {
    let (a, b, c, d) = (x.re.widen(), x.im.widen(), y.re.widen(), y.im.widen());
    Complex::new(T::narrow(a * c - b * d), T::narrow(a * d + b * c))
});

/// Picks both ways round, which maps to vector instructions. The two picks differ only for zeros
/// of opposite sign, and `merge` decides that sign.
#[inline(always)]
fn extreme<T: Float>(
    a: T,
    b: T,
    beats: impl Fn(T::Wide, T::Wide) -> bool,
    merge: impl Fn(T::Wide, T::Wide) -> T::Wide,
) -> T {
    let (a, b) = (a.widen(), b.widen());
    let pick = |x, y| if beats(x, y) { x } else { y };
    let best = merge(pick(a, b), pick(b, a));
    T::narrow(if a.is_nan() | b.is_nan() { Real::NAN } else { best })
}

/// The value that `O` picks, with the lowest index that holds it.
#[inline(always)]
pub(super) fn locate<V, I, O>((u, i): (V, I), (v, j): (V, I)) -> (V, I)
where
    V: Copy + PartialEq,
    O: Combine<V>,
    Min: Combine<I>,
{
    let best = O::combine(u, v);
    #[expect(clippy::eq_op, reason = "a NaN is always the best, and equals nothing")]
    let holds = |value: V| value == best || value != value;
    let index = match (holds(u), holds(v)) {
        (true, false) => i,
        (false, true) => j,
        _ => Min::combine(i, j),
    };
    (best, index)
}
