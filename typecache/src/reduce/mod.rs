//! Reductions: which operation suits which element type, and the kernels that apply it.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod kernel;
mod loops;
mod quad;
mod real;
mod rules;
mod scalar;
mod table;
#[cfg(test)]
mod tests;
mod typed;
#[cfg(target_arch = "x86_64")]
mod x87;

use std::fmt;

use crate::Element;
pub use kernel::Kernel;
use loops::Instructions;
pub use scalar::Scalar;
pub use typed::{Reduction, op};

macro_rules! ops {
    ($($(#[$doc:meta])* $variant:ident $name:literal;)*) => {
        /// A built-in reduction, chosen at run time. The types in [`op`] choose one at compile time.
        ///
        /// Integers wrap. A result that is not a number is always the same quiet NaN, and -0 counts as
        /// less than +0, so swapping the operands never changes a bit of the result.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Op {
            $($(#[$doc])* $variant,)*
        }

        impl Op {
            /// Every operation, each at the index `op as usize`.
            pub const ALL: &[Op] = &[$(Op::$variant),*];
        }

        impl fmt::Display for Op {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self { $(Op::$variant => $name,)* })
            }
        }
    };
}

ops! {
    /// The greatest integer or float; NaN if any is NaN.
    Max "max";
    /// The least integer or float; NaN if any is NaN.
    Min "min";
    /// The sum of integers, floats or complex numbers.
    Sum "sum";
    /// The product of integers, floats or complex numbers.
    Product "product";
    /// 1 if no integer or bool is zero, else 0.
    LogicalAnd "logical and";
    /// 0 if every integer or bool is zero, else 1.
    LogicalOr "logical or";
    /// 1 if an odd number of integers or bools is not zero, else 0.
    LogicalXor "logical xor";
    /// The bits set in every integer or byte.
    BitAnd "bitwise and";
    /// The bits set in any integer or byte.
    BitOr "bitwise or";
    /// The bits set in an odd number of integers or bytes.
    BitXor "bitwise xor";
    /// Of pairs, the [`Max`](Op::Max) value with the lowest index that holds it.
    MaxLoc "maxloc";
    /// Of pairs, the [`Min`](Op::Min) value with the lowest index that holds it.
    MinLoc "minloc";
    /// The sum of floats or complex numbers, in their own type, divided by the number of ranks.
    Average "average";
}

impl Op {
    /// Finds the kernel that applies this operation to packed arrays of `element`.
    #[doc(hidden)]
    pub fn kernel(self, element: Element) -> Result<Kernel, UndefinedOp> {
        table::find(self, element, Instructions::best()).ok_or(UndefinedOp { op: self, element })
    }

    fn operands(self) -> &'static str {
        match self {
            Op::Max | Op::Min => "integers or real floats",
            Op::Sum | Op::Product => "integers, floats or complex numbers",
            Op::LogicalAnd | Op::LogicalOr | Op::LogicalXor => "integers or bools",
            Op::BitAnd | Op::BitOr | Op::BitXor => "integers or bytes",
            Op::MaxLoc | Op::MinLoc => "pairs of a value and an index",
            Op::Average => "floats or complex numbers, since a sum of integers may wrap",
        }
    }
}

/// The error for an operation that is not defined for an element type, such as xor of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{op} is not defined for {element}: give it {}", op.operands())]
#[non_exhaustive]
pub struct UndefinedOp {
    /// The operation that was requested.
    pub op: Op,
    /// The element type for which the operation is not defined.
    pub element: Element,
}
