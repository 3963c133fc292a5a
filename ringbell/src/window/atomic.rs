//! Accesses that are atomic item by item, and signals.

use std::ops::RangeBounds;

use ringbell_rma as rma;
use ringbell_typecache as typecache;

use super::access::data_at;
use super::{Position, Window};
use crate::buffer::BufferRef;
use crate::op::*;
use crate::{Destination, Error, ErrorKind, Plain, Result, Signal, Source, Target};

/// The [`Update`] that overwrites the item in the window with the new item, like `MPI_REPLACE`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replace;

/// The [`Update`] that leaves the item as it is, and so reads it atomically.
#[derive(Clone, Copy, Debug, Default)]
pub struct NoOp;

/// An operation that combines an item of a [`Window`] with a new item: [`Replace`], [`NoOp`], or
/// any built-in [reduction](crate::op) except `Average`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot update items of type `{T}` in a window",
    note = "`ringbell::op` lists the operations of each type; a window cannot use `Average` or \
         `Custom`"
)]
pub trait Update<T: Plain>: sealed::Updates<T> {}

#[diagnostic::do_not_recommend]
impl<T: Plain, U: sealed::Updates<T>> Update<T> for U {}

mod sealed {
    pub trait Updates<T> {
        const UPDATE: ringbell_rma::Update;
    }
}

impl<T> sealed::Updates<T> for Replace {
    const UPDATE: rma::Update = rma::Update::Replace;
}

impl<T> sealed::Updates<T> for NoOp {
    const UPDATE: rma::Update = rma::Update::Keep;
}

macro_rules! reductions {
    ($($op:ident)*) => {$(
        impl<T> sealed::Updates<T> for $op
        where
            $op: typecache::Reduction<T>,
        {
            const UPDATE: rma::Update =
                rma::Update::Reduce(<$op as typecache::Reduction<T>>::OP);
        }
    )*};
}

reductions!(Max Min Sum Product MaxLoc MinLoc);
reductions!(LogicalAnd LogicalOr LogicalXor BitAnd BitOr BitXor);

/// These calls change each number atomically, whichever links the ranks use. The calls of one rank
/// take effect in the order in which it made them. They are not atomic with respect to `put`, `get`
/// or a `Part`.
impl<T: Plain, M> Window<T, M> {
    /// Combines `data` with the items in rank `to`'s part of the window. As with
    /// [`put`](Self::put), the update has taken effect after a flush or at the end of the epoch.
    #[inline]
    pub fn accumulate<U: Update<T>>(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        at: impl Position,
        _update: U,
    ) -> Result<()> {
        let buffer = data.buffer_ref()?;
        self.update(BufferRef::single(buffer.as_ref())?, None, to, at, U::UPDATE)
    }

    /// As [`accumulate`](Self::accumulate), and also stores the previous items in `before`.
    #[inline]
    pub fn get_accumulate<U: Update<T>>(
        &self,
        data: &(impl Source<T> + ?Sized),
        before: &mut (impl Target<T> + ?Sized),
        to: impl Destination,
        at: impl Position,
        _update: U,
    ) -> Result<()> {
        let (data, before) = (data.buffer_ref()?, before.buffer_mut()?);
        let before = BufferRef::single(before.as_ref())?;
        self.update(BufferRef::single(data.as_ref())?, Some(before), to, at, U::UPDATE)
    }

    /// Combines `value` with one item in `rank`'s part of the window, and returns the previous
    /// item.
    ///
    /// ```
    /// use ringbell::op::Sum;
    ///
    /// let mut counts = ringbell::testing::run(3, |world| {
    ///     let counter = world.window::<u64>(1)?;
    ///     let lock = counter.lock_all()?;
    ///     let before = counter.fetch_and_op(1, 0, 0, Sum)?;
    ///     lock.unlock()?;
    ///     counter.free().map(|()| before)
    /// });
    /// counts.sort();
    /// assert_eq!(counts, [0, 1, 2]);
    /// ```
    #[inline]
    pub fn fetch_and_op<U: Update<T>>(
        &self,
        value: T,
        rank: usize,
        index: usize,
        update: U,
    ) -> Result<T> {
        let mut before = [value];
        let (operand, result) = ((&raw const value).cast(), before.as_mut_ptr().cast());
        // SAFETY: each is one `element`.
        let done = T::datatype().as_predefined().is_some_and(|element| unsafe {
            self.inner.try_fetch_and_op(operand, result, element, rank, index, U::UPDATE)
        });
        if done {
            // No buffer is in flight, but a loop of these must progress and notice a dead peer.
            self.inner.release(rank)?;
        } else {
            self.get_accumulate(&[value], &mut before, rank, index, update)?;
        }
        Ok(before[0])
    }

    /// Replaces one item in `rank`'s part with `new` if the item has the same bits as `expected`.
    /// It returns the previous item in either case. The items must be numbers.
    #[inline]
    pub fn compare_and_swap(&self, expected: T, new: T, rank: usize, index: usize) -> Result<T> {
        let Some(element) = T::datatype().as_predefined().filter(|_| T::DENSE) else {
            let reason = "only numbers can be compared and swapped: guard other items with a lock";
            return Err(Error::new(ErrorKind::Reduction, reason));
        };
        let mut before = new;
        let (new, expected) = ((&raw const new).cast(), (&raw const expected).cast());
        let result = (&raw mut before).cast();
        // SAFETY: each is one `element`, and lives until it is released.
        self.blocking(rank, |rank| unsafe {
            Ok(self.inner.compare_and_swap(new, expected, result, element, rank, index)?)
        })?;
        Ok(before)
    }

    #[inline]
    fn update(
        &self,
        data: &BufferRef,
        before: Option<&BufferRef>,
        to: impl Destination,
        at: impl Position,
        update: rma::Update,
    ) -> Result<()> {
        if let Some(before) = before.filter(|before| before.laid_out || data.laid_out) {
            data.check_same_elements(before.element_type)?;
        }
        self.blocking(to, |rank| {
            // SAFETY: the caller borrows both buffers until they are released.
            self.aim(before.unwrap_or(data), rank, at, |target| unsafe {
                self.inner.accumulate(Some(data_at(data)), before.map(data_at), target, update)
            })
        })
    }
}

/// A signal is a `u64` in the window. It occupies the eight bytes that start at the item with index
/// `signal_at`, whose offset must be a multiple of eight bytes. In a window of `u64` or `f64`, any
/// item can be a signal.
impl<T: Plain, M> Window<T, M> {
    /// Writes `data` as [`put`](Self::put) does, and then changes the target's signal at index
    /// `signal_at`. A rank that sees the new signal also sees the data. No flush is needed.
    ///
    /// ```
    /// use ringbell::Signal;
    ///
    /// ringbell::testing::run(2, |world| {
    ///     let window = world.window::<f64>(3)?;
    ///     let lock = window.lock_all()?;
    ///     if world.rank() == 0 {
    ///         window.put_signal(&[1.5, 2.5], 1, 1, 0, Signal::Add(1))?;
    ///     } else {
    ///         window.wait_until(0, 1..)?;
    ///         assert_eq!(window.local().get(2), 2.5);
    ///     }
    ///     lock.unlock()?;
    ///     window.free()
    /// });
    /// ```
    pub fn put_signal(
        &self,
        data: &(impl Source<T> + ?Sized),
        to: impl Destination,
        at: impl Position,
        signal_at: usize,
        signal: Signal,
    ) -> Result<()> {
        const { Self::HOLDS_SIGNALS };
        let buffer = data.buffer_ref()?;
        let buffer = BufferRef::single(buffer.as_ref())?;
        self.blocking(to, |rank| {
            // SAFETY: `data` is borrowed until it is released.
            self.aim(buffer, rank, at, |target| unsafe {
                self.inner.put_signal(data_at(buffer), target, signal_at, signal)
            })
        })
    }

    /// Waits until this rank's signal at index `signal_at` is in the range `values`, and returns
    /// the signal. The call needs no epoch. With the range `..`, it reads the signal without
    /// waiting.
    pub fn wait_until(&self, signal_at: usize, values: impl RangeBounds<u64>) -> Result<u64> {
        const { Self::HOLDS_SIGNALS };
        // None of the user's code may run during the wait.
        let values = (values.start_bound().cloned(), values.end_bound().cloned());
        Ok(self.inner.wait_until(signal_at, |value| values.contains(&value))?)
    }

    const HOLDS_SIGNALS: () = assert!(
        T::DENSE,
        "items with padding cannot hold a signal: use a window of numbers, such as `u64`"
    );
}
