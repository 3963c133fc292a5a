//! Single values that a reduction takes and returns.

use crate::Plain;

/// A value that a reduction can take and return by itself: any [`Plain`] type, or a `bool`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be reduced",
    note = "use a number, a `bool`, or a struct with `#[derive(Clone, Copy, Datatype)]`"
)]
pub trait Scalar: sealed::AsItem {}

#[diagnostic::do_not_recommend]
impl<T: sealed::AsItem> Scalar for T {}

mod sealed {
    use crate::Plain;

    /// The value travels as a copy of another type, so that no peer writes to a `bool`.
    pub trait AsItem: Copy {
        type Item: Plain;

        fn into_item(self) -> Self::Item;

        fn from_item(item: Self::Item) -> Self;
    }
}

impl<T: Plain> sealed::AsItem for T {
    type Item = T;

    #[inline]
    fn into_item(self) -> T {
        self
    }

    #[inline]
    fn from_item(item: T) -> T {
        item
    }
}

impl sealed::AsItem for bool {
    type Item = u8;

    #[inline]
    fn into_item(self) -> u8 {
        self.into()
    }

    #[inline]
    fn from_item(item: u8) -> bool {
        item != 0
    }
}
