//! Reductions by users' functions.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::{fmt, mem};

use ringbell_collectives::UserOp;
use ringbell_typecache::RawBuffer;

use super::sealed::{Combiner, Combines};
use crate::{Datatype, Plain};

/// A reduction by an associative function of your own. Pass a reference to it as the `op` of a
/// collective operation.
///
/// The function runs on whichever thread of the rank is making progress, and must not communicate.
/// The operation fails if the function panics. It also fails if a [`View`](crate::View) or a
/// strided array selects parts of items, or items that have padding.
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
    /// Makes a reduction from a function whose arguments may be swapped. This allows the fastest
    /// algorithms.
    pub fn commutative(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        Custom::new(true, function)
    }

    /// Makes a reduction from a function whose arguments must not be swapped. The first argument
    /// always comes from lower ranks than the second.
    pub fn ordered(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        Custom::new(false, function)
    }

    fn new(commutative: bool, function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Custom<T> {
        let function = Contained(Some(function));
        let run: Arc<Run> = Arc::new(move |left: *const u8, right: *mut u8, count| {
            let function = function.get();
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
        let on_slices =
            UserOp::new(commutative, move |left, right, count, _| whole(left, right, count));
        Custom(Arc::new(Function { run, item_bytes: size_of::<T>(), on_slices }), PhantomData)
    }
}

impl<T> Combines<T> for &Custom<T> {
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
        UserOp::new(self.on_slices.is_commutative(), move |left, right, count, _| {
            let operand =
                RawBuffer::new(right, count, &layout).expect("the operands are in memory");
            for piece in operand.pieces(0..operand.len()) {
                // A piece holds no padding, so a padded item never passes this either.
                assert!(
                    piece.len % item_bytes == 0,
                    "the layout of a custom reduction must pick whole items that have no padding"
                );
                let offset = piece.address.wrapping_sub(right.addr());
                run(left.wrapping_add(offset), right.wrapping_add(offset), piece.len / item_bytes);
            }
        })
    }
}

/// The last owner of a user's function may be the transport, in the middle of some other call's
/// wait. That wait has a buffer in flight, so it must not unwind whatever this `Drop` does.
struct Contained<F>(Option<F>);

impl<F> Contained<F> {
    fn get(&self) -> &F {
        self.0.as_ref().expect("it is taken only when dropped")
    }
}

impl<F> Drop for Contained<F> {
    fn drop(&mut self) {
        // The panic has been printed, and dropping its payload could panic again.
        mem::forget(catch_unwind(AssertUnwindSafe(|| drop(self.0.take()))));
    }
}
