//! Cached datatype layouts, as scatter-gather lists and pack kernels.

mod element;
mod reduce;

pub use element::Element;
pub use half::{bf16, f16};
pub use num_complex::Complex;
pub use reduce::{Kernel, Located, Op, Primitive, Reduction, UndefinedOp, op};
