//! C's `long double` on x86-64, computed by the instructions that C uses.

#![allow(unsafe_code)]

use std::arch::asm;
use std::mem::MaybeUninit;
use std::ops::{Add, Div, Mul, Sub};

use super::real::{Real, ordered};

/// The 80-bit format. Its six unused bytes travel with it, so results hold zeros there: then every
/// rank has the same sixteen bytes.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Extended {
    /// With its leading one, which this format stores.
    significand: u64,
    sign_and_exponent: u16,
    unused: [MaybeUninit<u8>; 6],
}

const SIGN: u16 = 1 << 15;
const BIAS: u16 = 0x3fff;

impl Extended {
    const fn new(sign_and_exponent: u16, significand: u64) -> Extended {
        Extended { significand, sign_and_exponent, unused: [MaybeUninit::new(0); 6] }
    }

    fn sign_and_magnitude(self) -> Option<(bool, u128)> {
        let exponent = u128::from(self.sign_and_exponent & !SIGN);
        let magnitude = exponent << 64 | u128::from(self.significand);
        (!self.is_nan()).then_some((self.sign_and_exponent & SIGN != 0, magnitude))
    }
}

impl Real for Extended {
    const NAN: Extended = Extended::new(!SIGN, 0b11 << 62);

    fn is_nan(self) -> bool {
        self.sign_and_exponent & !SIGN == !SIGN && self.significand << 1 != 0
    }

    fn from_count(count: usize) -> Extended {
        match count.checked_ilog2() {
            Some(power) => Extended::new(BIAS + power as u16, (count as u64) << (63 - power)),
            None => Extended::new(0, 0),
        }
    }

    fn and_bits(self, other: Extended) -> Extended {
        let head = self.sign_and_exponent & other.sign_and_exponent;
        Extended::new(head, self.significand & other.significand)
    }

    fn or_bits(self, other: Extended) -> Extended {
        let head = self.sign_and_exponent | other.sign_and_exponent;
        Extended::new(head, self.significand | other.significand)
    }
}

ordered!(Extended);

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:literal) => {
        impl $trait for Extended {
            type Output = Extended;

            #[inline]
            fn $method(self, other: Extended) -> Extended {
                let mut result = Extended::new(0, 0);
                // SAFETY: touches the first ten bytes of three locals. The whole x87 stack is
                // declared clobbered, so it is empty on entry, and it is left empty.
                unsafe {
                    asm!(
                        "fld tbyte ptr [{left}]",
                        "fld tbyte ptr [{right}]",
                        concat!($instruction, " st(1), st"),
                        "fstp tbyte ptr [{result}]",
                        left = in(reg) &raw const self,
                        right = in(reg) &raw const other,
                        result = in(reg) &raw mut result,
                        out("st(0)") _, out("st(1)") _, out("st(2)") _, out("st(3)") _,
                        out("st(4)") _, out("st(5)") _, out("st(6)") _, out("st(7)") _,
                        options(nostack),
                    );
                }
                Extended::new(result.sign_and_exponent, result.significand)
            }
        }
    };
}

operator!(Add, add, "faddp");
operator!(Sub, sub, "fsubp");
operator!(Mul, mul, "fmulp");
operator!(Div, div, "fdivp");
