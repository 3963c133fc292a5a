//! Element types and operations as Rust types, so that the compiler refuses a senseless pair.

use half::{bf16, f16};
use num_complex::Complex;

use super::Op;
use crate::Element;

mod sealed {
    pub trait Sealed {}
    pub trait Suits<T> {}
}

/// A Rust type that corresponds to one [`Element`]. Every bit pattern of it is a valid value.
pub trait Primitive: sealed::Sealed + Copy + Send + Sync + 'static {
    /// The element type that corresponds to this Rust type.
    const ELEMENT: Element;
}

/// A built-in operation that is defined for items of type `T`.
///
/// ```
/// # use ringbell_typecache::{Reduction, op};
/// fn reduce<T>(data: &[T], op: impl Reduction<T>) {}
/// reduce(&[1_u32], op::BitXor);
/// ```
/// ```compile_fail,E0277
/// # use ringbell_typecache::{Reduction, op};
/// fn reduce<T>(data: &[T], op: impl Reduction<T>) {}
/// reduce(&[1_f32], op::BitXor);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a reduction of `{T}`",
    note = "logical operations take integers and `bool`, bitwise ones take integers, \
            `Average` takes floats, \
            and `MaxLoc` and `MinLoc` take `Located` pairs"
)]
pub trait Reduction<T>: sealed::Suits<T> + Copy {
    /// The same operation as a run-time value.
    const OP: Op;
}

/// A value with the index at which it was found. [`op::MaxLoc`] and [`op::MinLoc`] reduce such
/// pairs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C)]
pub struct Located<V, I = i32> {
    /// The value that the reduction compares.
    pub value: V,
    /// A rank or a position, for instance. Among equal values, the lowest index wins.
    pub index: I,
}

macro_rules! operations {
    ($($name:ident)*) => {$(
        #[doc = concat!("[`Op::", stringify!($name), "`](crate::Op::", stringify!($name), ").")]
        #[derive(Clone, Copy, Debug, Default)]
        pub struct $name;
    )*};
}

/// The built-in operations, as types that implement [`Reduction`].
pub mod op {
    operations!(Max Min Sum Product Average MaxLoc MinLoc);
    operations!(LogicalAnd LogicalOr LogicalXor BitAnd BitOr BitXor);
}

macro_rules! primitives {
    (@reductions $type:ty: [$($op:ident)*]) => {$(
        impl sealed::Suits<$type> for op::$op {}
        impl Reduction<$type> for op::$op {
            const OP: Op = Op::$op;
        }
    )*};
    (@list [$($op:ident)*]) => { &[$(Op::$op),*] };
    ($($ops:tt for $($type:ty = $element:ident),*;)*) => {
        $($(
            impl sealed::Sealed for $type {}
            impl Primitive for $type {
                const ELEMENT: Element = Element::$element;
            }
            const _: () = assert!(size_of::<$type>() == Element::$element.extent());
            primitives!(@reductions $type: $ops);
        )*)*

        #[cfg(test)]
        const PROMISED: &[(Element, &[Op])] =
            &[$($((Element::$element, primitives!(@list $ops)),)*)*];
    };
}

primitives! {
    [Max Min Sum Product LogicalAnd LogicalOr LogicalXor BitAnd BitOr BitXor] for
        i8 = I8, i16 = I16, i32 = I32, i64 = I64, i128 = I128, isize = I64,
        u8 = U8, u16 = U16, u32 = U32, u64 = U64, u128 = U128, usize = U64;
    [Max Min Sum Product Average] for f16 = F16, bf16 = Bf16, f32 = F32, f64 = F64;
    [Sum Product Average] for
        Complex<f16> = ComplexF16, Complex<bf16> = ComplexBf16,
        Complex<f32> = ComplexF32, Complex<f64> = ComplexF64;
    [MaxLoc MinLoc] for
        Located<f32> = F32I32, Located<f64> = F64I32, Located<i64> = I64I32,
        Located<i16> = I16I32, Located<i32> = I32I32, Located<i64, i64> = I64I64,
        Located<f32, f32> = F32F32, Located<f64, f64> = F64F64;
}

// A `bool` is reduced as the `u8` that it becomes as a `Scalar`.
primitives!(@reductions bool: [LogicalAnd LogicalOr LogicalXor]);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_compiles_is_exactly_what_has_a_kernel() {
        for &(element, promised) in PROMISED {
            for op in Op::ALL {
                let found = op.kernel(element).is_ok();
                assert_eq!(found, promised.contains(op), "{op} of {element}");
            }
        }
    }
}
