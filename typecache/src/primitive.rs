//! The Rust type of each element type.

use crate::Element;
#[cfg(feature = "reductions")]
use crate::{Complex, bf16, f16};

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that corresponds to one [`Element`]. Every bit pattern of it is a valid value.
pub trait Primitive: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The element type that corresponds to this Rust type.
    const ELEMENT: Element;
}

/// A value with the index at which it was found. `MaxLoc` and `MinLoc` reduce such pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<V, I = i32> {
    /// The value that the reduction compares.
    pub value: V,
    /// A rank or a position, for instance. Among equal values, the lowest index wins.
    pub index: I,
}

macro_rules! primitives {
    ($($type:ty = $element:ident,)*) => {$(
        impl sealed::Sealed for $type {}
        impl Primitive for $type {
            const ELEMENT: Element = Element::$element;
        }
        const _: () = assert!(size_of::<$type>() == Element::$element.extent());
    )*};
}

primitives! {
    i8 = I8, i16 = I16, i32 = I32, i64 = I64, i128 = I128, isize = I64,
    u8 = U8, u16 = U16, u32 = U32, u64 = U64, u128 = U128, usize = U64,
    f32 = F32, f64 = F64,
    Located<f32> = F32I32, Located<f64> = F64I32, Located<i64> = I64I32,
    Located<i16> = I16I32, Located<i32> = I32I32, Located<i64, i64> = I64I64,
    Located<f32, f32> = F32F32, Located<f64, f64> = F64F64,
}

#[cfg(feature = "reductions")]
primitives! {
    f16 = F16, bf16 = Bf16,
    Complex<f16> = ComplexF16, Complex<bf16> = ComplexBf16,
    Complex<f32> = ComplexF32, Complex<f64> = ComplexF64,
}
