//! IEEE 754 binary128, computed in software.

use std::ops::{Add, Div, Mul, Sub};

use rustc_apfloat::{Float as _, ieee};

use super::real::{Real, ordered};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Quad(u128);

const SIGN: u128 = 1 << 127;
const INFINITY: u128 = 0x7fff << 112;

impl Quad {
    fn sign_and_magnitude(self) -> Option<(bool, u128)> {
        (!self.is_nan()).then_some((self.0 & SIGN != 0, self.0 & !SIGN))
    }
}

impl Real for Quad {
    const NAN: Quad = Quad(INFINITY | 1 << 111);

    fn is_nan(self) -> bool {
        self.0 & !SIGN > INFINITY
    }

    fn from_count(count: usize) -> Quad {
        Quad(ieee::Quad::from_u128(count as u128).value.to_bits())
    }

    fn and_bits(self, other: Quad) -> Quad {
        Quad(self.0 & other.0)
    }

    fn or_bits(self, other: Quad) -> Quad {
        Quad(self.0 | other.0)
    }
}

ordered!(Quad);

macro_rules! operator {
    ($trait:ident, $method:ident) => {
        impl $trait for Quad {
            type Output = Quad;

            #[inline(never)]
            fn $method(self, other: Quad) -> Quad {
                let result = ieee::Quad::from_bits(self.0).$method(ieee::Quad::from_bits(other.0));
                Quad(result.value.to_bits())
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
operator!(Div, div);
