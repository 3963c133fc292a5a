//! Reductions: which operation suits which element type, and the kernels that apply it.

#[cfg(target_arch = "x86_64")]
mod avx2;
mod kernel;
mod loops;
mod quad;
mod real;
mod rules;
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
use table::Spacing;
pub use typed::{Located, Primitive, Reduction, op};

/// A built-in reduction, chosen at run time. The types in [`op`] choose one at compile time.
///
/// Integers wrap. A result that is not a number is always the same quiet NaN, and -0 counts as
/// less than +0, so swapping the operands never changes a bit of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[repr(u8)]
pub enum Op {
    /// The greatest integer or float; NaN if any is NaN.
    Max,
    /// The least integer or float; NaN if any is NaN.
    Min,
    /// The sum of integers, floats or complex numbers.
    Sum,
    /// The product of integers, floats or complex numbers.
    Product,
    /// 1 if no integer or bool is zero, else 0.
    LogicalAnd,
    /// 0 if every integer or bool is zero, else 1.
    LogicalOr,
    /// 1 if an odd number of integers or bools is not zero, else 0.
    LogicalXor,
    /// The bits set in every integer or byte.
    BitAnd,
    /// The bits set in any integer or byte.
    BitOr,
    /// The bits set in an odd number of integers or bytes.
    BitXor,
    /// Of pairs, the [`Max`](Op::Max) value with the lowest index that holds it.
    MaxLoc,
    /// Of pairs, the [`Min`](Op::Min) value with the lowest index that holds it.
    MinLoc,
    /// The sum of floats or complex numbers, in their own type, divided by the number of ranks.
    Average,
}

impl Op {
    /// Every operation, each at the index `op as usize`.
    pub const ALL: &[Op] = &[
        Op::Max,
        Op::Min,
        Op::Sum,
        Op::Product,
        Op::LogicalAnd,
        Op::LogicalOr,
        Op::LogicalXor,
        Op::BitAnd,
        Op::BitOr,
        Op::BitXor,
        Op::MaxLoc,
        Op::MinLoc,
        Op::Average,
    ];

    /// The kernel for arrays as they lie in memory. It never touches the padding of pairs.
    #[doc(hidden)]
    pub fn kernel(self, element: Element) -> Result<Kernel, UndefinedOp> {
        self.find(element, Spacing::Padded)
    }

    /// The kernel for arrays as they lie in a message, with no padding.
    #[doc(hidden)]
    pub fn packed_kernel(self, element: Element) -> Result<Kernel, UndefinedOp> {
        self.find(element, Spacing::Packed)
    }

    fn find(self, element: Element, spacing: Spacing) -> Result<Kernel, UndefinedOp> {
        table::find(self, element, spacing, Instructions::best())
            .ok_or(UndefinedOp { op: self, element })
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

impl fmt::Display for Op {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Op::Max => "max",
            Op::Min => "min",
            Op::Sum => "sum",
            Op::Product => "product",
            Op::LogicalAnd => "logical and",
            Op::LogicalOr => "logical or",
            Op::LogicalXor => "logical xor",
            Op::BitAnd => "bitwise and",
            Op::BitOr => "bitwise or",
            Op::BitXor => "bitwise xor",
            Op::MaxLoc => "maxloc",
            Op::MinLoc => "minloc",
            Op::Average => "average",
        })
    }
}

/// An operation was asked of a type for which it makes no sense, such as xor of floats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{op} is not defined for {element}: give it {}", op.operands())]
#[non_exhaustive]
pub struct UndefinedOp {
    /// The operation.
    pub op: Op,
    /// The type that it was asked of.
    pub element: Element,
}
