//! The ways to combine items in a reduction.
//!
//! | Operation | Items |
//! |---|---|
//! | [`Max`], [`Min`] | integers and floats; a NaN gives NaN |
//! | [`Sum`], [`Product`] | integers, which wrap; floats; [`Complex`](crate::Complex) |
//! | [`Average`] | floats, `Complex` |
//! | [`LogicalAnd`], [`LogicalOr`], [`LogicalXor`], [`BitAnd`], [`BitOr`], [`BitXor`] | integers |
//! | [`MaxLoc`], [`MinLoc`] | [`Located`](crate::Located); ties go to the lowest index |
//! | [`Custom`] | any |
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use ringbell_collectives::UserOp;
pub use ringbell_typecache::op::*;
use ringbell_typecache::{self as typecache, RawBuffer};

use crate::{Datatype, Plain};
pub(crate) use sealed::Combiner;

/// An operation that makes sense for items of type `T`: see the [table](self).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine items of type `{T}`",
    note = "`ringbell::op` lists the operations of each type; a `&Custom` takes any function"
)]
pub trait Reduction<T: Plain>: sealed::Combines<T> {}

#[diagnostic::do_not_recommend]
impl<T: Plain, R: sealed::Combines<T>> Reduction<T> for R {}

mod sealed {
    pub enum Combiner {
        Builtin(ringbell_typecache::Op),
        Custom(std::sync::Arc<super::Function>),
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

/// A reduction by an associative function of your own. Pass a reference to it.
///
/// The function runs on whichever thread of the rank is making progress, and must not communicate.
/// If it panics, the operation fails.
///
/// ```
/// use ringbell::op::Custom;
///
/// let widest = Custom::commutative(|a: [i32; 2], b| [a[0].min(b[0]), a[1].max(b[1])]);
/// let world = ringbell::init()?;
/// let mut bounds = [[-1, 1]];
/// world.allreduce(&mut bounds, &widest)?;
/// # Ok::<(), ringbell::Error>(())
/// ```
#[derive(Clone)]
pub struct Custom<T>(Arc<Function>, PhantomData<fn(T) -> T>);

impl<T: Plain> Custom<T> {
    /// A function whose arguments may be swapped, which allows the fastest algorithms.
    pub fn commutative(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        Custom::new(true, function)
    }

    /// A function whose first argument always comes from lower ranks than its second.
    pub fn ordered(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        Custom::new(false, function)
    }

    fn new(commutative: bool, function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        let run: Arc<Run> = Arc::new(move |left: *const u8, right: *mut u8, count| {
            let (left, right) = (left.cast::<T>(), right.cast::<T>());
            for at in 0..count {
                // SAFETY: as `Run` promises, and any bits are a `T`.
                unsafe {
                    let (left, right) = (left.add(at), right.add(at));
                    right.write_unaligned(function(left.read_unaligned(), right.read_unaligned()));
                }
            }
        });
        let whole = Arc::clone(&run);
        let on_slices = UserOp::new(commutative, move |left, right, count, _| {
            whole(left, right, count)
        });
        Custom(
            Arc::new(Function {
                run,
                item_bytes: size_of::<T>(),
                on_slices,
            }),
            PhantomData,
        )
    }
}

impl<T> sealed::Combines<T> for &Custom<T> {
    fn combiner(self) -> Combiner {
        Combiner::Custom(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom").finish_non_exhaustive()
    }
}

/// Combines two disjoint runs of so many items into the second. They need not be aligned.
type Run = dyn Fn(*const u8, *mut u8, usize) + Send + Sync;

/// A [`Custom`] function with its item type erased.
#[doc(hidden)]
pub struct Function {
    run: Arc<Run>,
    item_bytes: usize,
    on_slices: UserOp,
}

impl Function {
    /// For operands that are plain slices of the items.
    pub(crate) fn on_slices(&self) -> &UserOp {
        &self.on_slices
    }

    /// For operands that are slices of the items seen through `layout`.
    pub(crate) fn through(&self, layout: &Datatype) -> UserOp {
        let (run, item_bytes, layout) = (Arc::clone(&self.run), self.item_bytes, layout.clone());
        UserOp::new(
            self.on_slices.is_commutative(),
            move |left, right, count, _| {
                let operand =
                    RawBuffer::new(right, count, &layout).expect("the operands are in memory");
                for piece in operand.pieces(0..operand.len()) {
                    // A piece holds no padding, so a padded item never passes this either.
                    assert!(
                        piece.len % item_bytes == 0,
                        "the layout of a custom reduction must pick whole items that have no padding"
                    );
                    let offset = piece.address.wrapping_sub(right.addr());
                    run(
                        left.wrapping_add(offset),
                        right.wrapping_add(offset),
                        piece.len / item_bytes,
                    );
                }
            },
        )
    }
}
