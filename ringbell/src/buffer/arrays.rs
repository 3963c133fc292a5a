//! ndarray's arrays and views as buffers. Their items travel in logical, row-major order, whatever
//! their strides.

use ndarray::{Array, ArrayBase, ArrayView, ArrayViewMut, Dimension, RawData};

use super::{Borrowed, BufferRef, Owned, Read, Sealed, Write};
use crate::{Datatype, LayoutError, Plain, Result};

/// `first` is the array's pointer. ndarray keeps every index within the allocation, and those of a
/// mutable array apart.
fn buffer_ref<T: Plain, S: RawData<Elem = T>, D: Dimension>(
    array: &ArrayBase<S, D>,
    first: *mut T,
) -> Result<Option<BufferRef>> {
    if array.is_standard_layout() {
        return Ok(Some(BufferRef::of_slice(first, array.len())));
    }
    let bytes = |stride: isize| {
        stride.checked_mul(size_of::<T>().cast_signed()).ok_or(LayoutError::Overflow)
    };
    let mut datatype = T::datatype();
    let mut count = 1;
    match (array.shape(), array.strides()) {
        // Counted item by item, as a slice is, so that collective operations can cut it.
        (&[len], &[stride]) if stride > 0 => {
            datatype = Datatype::resized(0, bytes(stride)?, &datatype)?;
            count = len;
        }
        (shape, strides) => {
            // The stride of an axis of one item is arbitrary.
            for (&len, &stride) in shape.iter().zip(strides).rev().filter(|axis| *axis.0 != 1) {
                datatype = Datatype::hvector(len, 1, bytes(stride)?, &datatype)?;
            }
        }
    }
    Ok(Some(BufferRef { count, datatype, laid_out: true, ..BufferRef::of_slice(first, 0) }))
}

macro_rules! readable {
    ($($array:ty),*) => {$(
        impl<T, D> Sealed for $array {}

        impl<T: Plain, D: Dimension> Read<T> for $array {
            fn buffer_ref(&self) -> Result<Option<BufferRef>> {
                buffer_ref(self, self.as_ptr().cast_mut())
            }
        }
    )*};
}

macro_rules! writable {
    ($($array:ty),*) => {$(
        impl<T: Plain, D: Dimension> Write<T> for $array {
            fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
                let first = self.as_mut_ptr();
                buffer_ref(self, first)
            }
        }
    )*};
}

readable!(Array<T, D>, ArrayView<'_, T, D>, ArrayViewMut<'_, T, D>);
writable!(Array<T, D>, ArrayViewMut<'_, T, D>);

impl<T, D> Borrowed for ArrayView<'_, T, D> {}
impl<T, D> Borrowed for ArrayViewMut<'_, T, D> {}

impl<T: Plain, D: Dimension + 'static> Owned for Array<T, D> {
    type Items<'a> = ArrayViewMut<'a, T, D>;

    fn items(&mut self) -> ArrayViewMut<'_, T, D> {
        self.view_mut()
    }
}
