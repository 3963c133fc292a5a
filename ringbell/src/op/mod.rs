//! The ways to combine items in a reduction.
//!
//! | Operation | Items |
//! |---|---|
//! | [`Max`], [`Min`] | integers and floats; a NaN gives NaN |
//! | [`Sum`], [`Product`] | integers, which wrap; floats; [`Complex`](crate::Complex) |
//! | [`Average`] | floats, `Complex` |
//! | [`LogicalAnd`], [`LogicalOr`], [`LogicalXor`] | integers; a [single](crate::Communicator::allreduce_scalar) `bool` |
//! | [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
//! | [`MaxLoc`], [`MinLoc`] | [`Located`](crate::Located); ties go to the lowest index |
//! | [`Custom`] | any [`Plain`](crate::Plain) type |
//!
//! In a [window](crate::Window), the operation is an [`Update`].

mod custom;

use ringbell_typecache as typecache;
pub use ringbell_typecache::op::*;

pub use crate::window::{NoOp, Replace, Update};
pub use custom::Custom;
pub(crate) use sealed::Combiner;

/// An operation that can combine items of type `T`. The [table](self) lists the operations for each
/// type.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine items of type `{T}`",
    note = "`ringbell::op` lists the operations of each type; a `&Custom` takes any function"
)]
pub trait Reduction<T>: sealed::Combines<T> {}

#[diagnostic::do_not_recommend]
impl<T, R: sealed::Combines<T>> Reduction<T> for R {}

mod sealed {
    pub enum Combiner {
        Builtin(ringbell_typecache::Op),
        Custom(std::sync::Arc<super::custom::Function>),
    }

    pub trait Combines<T> {
        fn combiner(self) -> Combiner;
    }
}

macro_rules! builtin {
    ($($op:ident)*) => {$(
        impl<T> sealed::Combines<T> for $op
        where
            $op: typecache::Reduction<T>,
        {
            #[inline]
            fn combiner(self) -> Combiner {
                Combiner::Builtin(<$op as typecache::Reduction<T>>::OP)
            }
        }
    )*};
}

builtin!(Max Min Sum Product Average MaxLoc MinLoc);
builtin!(LogicalAnd LogicalOr LogicalXor BitAnd BitOr BitXor);
