//! Operations as Rust types, so that the compiler refuses one that does not suit the items.

use half::{bf16, f16};
use num_complex::Complex;

use super::Op;
use crate::Located;

mod sealed {
    pub trait Suits<T> {}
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

macro_rules! reductions {
    (@of $type:ty: [$($op:ident)*]) => {$(
        impl sealed::Suits<$type> for op::$op {}
        impl Reduction<$type> for op::$op {
            const OP: Op = Op::$op;
        }
    )*};
    (@list [$($op:ident)*]) => { &[$(Op::$op),*] };
    ($($ops:tt for $($type:ty),*;)*) => {
        $($(reductions!(@of $type: $ops);)*)*

        #[cfg(test)]
        const PROMISED: &[(crate::Element, &[Op])] =
            &[$($((<$type as crate::Primitive>::ELEMENT, reductions!(@list $ops)),)*)*];
    };
}

reductions! {
    [Max Min Sum Product LogicalAnd LogicalOr LogicalXor BitAnd BitOr BitXor] for
        i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize;
    [Max Min Sum Product Average] for f16, bf16, f32, f64;
    [Sum Product Average] for Complex<f16>, Complex<bf16>, Complex<f32>, Complex<f64>;
    [MaxLoc MinLoc] for
        Located<f32>, Located<f64>, Located<i64>, Located<i16>, Located<i32>,
        Located<i64, i64>, Located<f32, f32>, Located<f64, f64>;
}

// A `bool` is reduced as the `u8` that it becomes as a `Scalar`.
reductions!(@of bool: [LogicalAnd LogicalOr LogicalXor]);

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
