//! The floating-point formats, behind one interface.

use std::ops::{Add, Div, Mul, Sub};

use half::{bf16, f16};

/// C's `long double`.
#[cfg(target_arch = "x86_64")]
pub(super) type LongDouble = super::x87::Extended;
#[cfg(not(target_arch = "x86_64"))]
pub(super) type LongDouble = super::quad::Quad;

/// A format to compute in.
pub(super) trait Real:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The one NaN that results hold. Which of two NaNs an instruction passes on depends on the
    /// order of its operands, and that is the compiler's choice.
    const NAN: Self;

    fn is_nan(self) -> bool;
    fn from_count(count: usize) -> Self;
    fn and_bits(self, other: Self) -> Self;
    fn or_bits(self, other: Self) -> Self;
}

/// A format to store.
pub(super) trait Float: Copy {
    type Wide: Real;

    fn widen(self) -> Self::Wide;
    /// Rounds a result, and makes any NaN the standard one.
    fn narrow(wide: Self::Wide) -> Self;
}

impl<T: Real> Float for T {
    type Wide = T;

    #[inline(always)]
    fn widen(self) -> T {
        self
    }

    #[inline(always)]
    fn narrow(wide: T) -> T {
        if wide.is_nan() { T::NAN } else { wide }
    }
}

macro_rules! native {
    ($type:ty, $nan:literal) => {
        impl Real for $type {
            const NAN: Self = Self::from_bits($nan);

            #[inline(always)]
            fn is_nan(self) -> bool {
                self.is_nan()
            }

            fn from_count(count: usize) -> Self {
                count as Self
            }

            #[inline(always)]
            fn and_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() & other.to_bits())
            }

            #[inline(always)]
            fn or_bits(self, other: Self) -> Self {
                Self::from_bits(self.to_bits() | other.to_bits())
            }
        }
    };
}

native!(f32, 0x7fc0_0000);
native!(f64, 0x7ff8_0000_0000_0000);

// f32 has over twice the digits of f16 and bf16, so rounding to it first changes no sum or product.
impl Float for f16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        self.to_f32()
    }

    #[inline(always)]
    fn narrow(wide: f32) -> f16 {
        f16::from_f32(f32::narrow(wide))
    }
}

// The top half of an f32. The conversions of `half` branch, which keeps loops from using vectors.
impl Float for bf16 {
    type Wide = f32;

    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(wide: f32) -> bf16 {
        let bits = f32::narrow(wide).to_bits();
        let to_nearest_even = 0x7fff + (bits >> 16 & 1);
        bf16::from_bits(((bits + to_nearest_even) >> 16) as u16)
    }
}

/// Orders a format that Rust lacks by its `sign_and_magnitude`, which is `None` for a NaN.
macro_rules! ordered {
    ($type:ty) => {
        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.partial_cmp(other).is_some_and(|order| order.is_eq())
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
                let signed = |(negative, magnitude): (bool, u128)| match negative {
                    true => -(magnitude as i128),
                    false => magnitude as i128,
                };
                Some(signed(self.sign_and_magnitude()?).cmp(&signed(other.sign_and_magnitude()?)))
            }
        }
    };
}
pub(super) use ordered;
