//! What can be sent and received, and for how long its memory stays put.

mod allocated;
#[cfg(feature = "ndarray")]
mod arrays;
mod blocks;
mod buffer_ref;
mod content;
mod in_flight;
mod slices;
mod view;

pub use allocated::Buffer;
pub use blocks::Blocks;
pub(crate) use blocks::{Division, refusal};
pub(crate) use buffer_ref::{BufferRef, Read, Sealed, Write};
pub(crate) use content::Content;
pub(crate) use in_flight::{InFlight, Owner};
pub(crate) use slices::zeroed;
pub use view::View;

use crate::{Plain, Result};

/// A buffer whose items of type `T` can be sent.
///
/// The sources are `[T]`, `[T; N]`, `Vec<T>`, `Box<[T]>`, `Arc<[T]>`, `bytes::Bytes`, [`Buffer<T>`],
/// a [`View`] of one of them, and references to all of these. The feature `ndarray` adds `Array`,
/// `ArrayView` and `ArrayViewMut`.
/// Collective operations also take [`Blocks`] and [`InPlace`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be sent",
    note = "send a slice, array or `Vec` of numbers or of `#[derive(Datatype)]` structs",
    note = "`send_value` takes any serde type"
)]
pub trait Source<T: Plain>: Read<T> {}

#[diagnostic::do_not_recommend]
impl<T: Plain, S: Read<T> + ?Sized> Source<T> for S {}

/// A buffer that can receive items of type `T`: any [`Source`] that is mutable.
///
/// A receive never changes the length of a `Vec`. [`Status::count`](crate::Status::count) tells how
/// many items arrived.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be received into",
    note = "receive into a mutable slice, array or `Vec` of numbers or of `#[derive(Datatype)]` structs",
    note = "`recv_value` takes any serde type"
)]
pub trait Target<T: Plain>: Source<T> + Write<T> {}

#[diagnostic::do_not_recommend]
impl<T: Plain, S: Write<T> + ?Sized> Target<T> for S {}

/// Buffers that an operation borrows: references, and views, blocks and pairs of references.
///
/// Pass an operation on such buffers to [`run`](crate::Communicator::run), or start it in a
/// [scope](crate::Communicator::scope).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not made of borrowed buffers",
    note = "pass references, or give owned buffers to `Communicator::start`"
)]
pub trait Borrowed: Sealed {}

/// Buffers that own memory on the heap: `Vec`, `Box<[T]>`, `Arc<[T]>`, `bytes::Bytes`, [`Buffer`],
/// ndarray's `Array`, and views, blocks and pairs of them.
///
/// An operation on these can be [started](crate::Communicator::start) or made
/// [persistent](crate::Communicator::persist). An `Arc` or `Bytes` can only be sent. Its clones share
/// their items, so sends to many ranks need no copy for each.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not made of owned buffers",
    note = "pass a `Vec`, an `Arc<[T]>` or a `Buffer`, or start the operation in a `Communicator::scope`"
)]
pub trait Owned: Sealed + Send + 'static {
    /// The type through which you reach the items: `&mut [T]`, `&[T]` if the items are shared, or a
    /// pair of such slices. It cannot move or free the memory.
    type Items<'a>;

    #[doc(hidden)]
    fn items(&mut self) -> Self::Items<'_>;
}

/// Replaces one buffer of a collective operation, like `MPI_IN_PLACE`.
///
/// Pass it as the send buffer when the input is already in the receive buffer. The root of a
/// scatter passes it as the receive buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace;

impl<T: Plain> Read<T> for InPlace {
    #[inline]
    fn buffer_ref(&self) -> Result<Option<BufferRef>> {
        Ok(None)
    }
}

impl<T: Plain> Write<T> for InPlace {
    #[inline]
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
        Ok(None)
    }
}

impl Sealed for InPlace {}
impl Borrowed for InPlace {}
impl Owned for InPlace {
    type Items<'a> = InPlace;

    fn items(&mut self) -> InPlace {
        InPlace
    }
}

impl Sealed for () {}
impl Borrowed for () {}
impl Owned for () {
    type Items<'a> = ();

    fn items(&mut self) {}
}

impl<S: Sealed, R: Sealed> Sealed for (S, R) {}
impl<S: Borrowed, R: Borrowed> Borrowed for (S, R) {}
impl<S: Owned, R: Owned> Owned for (S, R) {
    type Items<'a> = (S::Items<'a>, R::Items<'a>);

    fn items(&mut self) -> Self::Items<'_> {
        (self.0.items(), self.1.items())
    }
}
