//! Reductions of one value, which return their result.

use super::Operation;
use super::call::Collective;
use crate::op::Reduction;
use crate::{Communicator, InPlace, Result, Scalar};

impl Communicator {
    /// Combines the `value` of all ranks, and returns the same result on each. A `bool` takes the
    /// logical operations.
    ///
    /// ```
    /// use ringbell::op::{LogicalAnd, Sum};
    ///
    /// ringbell::testing::run(3, |world| {
    ///     assert_eq!(world.allreduce_scalar(1.5, Sum)?, 4.5);
    ///     assert!(!world.allreduce_scalar(world.rank() < 2, LogicalAnd)?);
    ///     Ok(())
    /// });
    /// ```
    #[inline]
    pub fn allreduce_scalar<T: Scalar>(&self, value: T, op: impl Reduction<T>) -> Result<T> {
        self.reduce_one(value, Collective::Allreduce(op.combiner()))
    }

    /// Returns the combined `value` of all lower ranks, or `None` on rank 0. Collective.
    ///
    /// ```
    /// let offsets = ringbell::testing::run(3, |world| {
    ///     let length = 10 + world.rank();
    ///     Ok(world.exscan_scalar(length, ringbell::op::Sum)?.unwrap_or(0))
    /// });
    /// assert_eq!(offsets, [0, 10, 21]);
    /// ```
    #[inline]
    pub fn exscan_scalar<T: Scalar>(&self, value: T, op: impl Reduction<T>) -> Result<Option<T>> {
        let result = self.reduce_one(value, Collective::Exscan(op.combiner()))?;
        Ok((self.rank() > 0).then_some(result))
    }

    /// `collective` has a combiner for `T`, which also suits `T::Item`: the two types differ only
    /// for a `bool`, and a `bool` takes no custom function.
    #[inline]
    fn reduce_one<T: Scalar>(&self, value: T, collective: Collective) -> Result<T> {
        let mut items = [value.into_item()];
        self.run(Operation::between::<T::Item>(InPlace, &mut items, collective))?;
        Ok(T::from_item(items[0]))
    }
}
