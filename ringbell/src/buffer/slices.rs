//! Slices, their owners and references as buffers.

use ringbell_typecache::RawBuffer;

use super::{Borrowed, Buffer, Content, Owned, Place, Read, Sealed, Write};
use crate::{Plain, Result};

/// Takes each type's own `as_ptr`: for the owners, that pointer outlives the slices lent later.
macro_rules! contiguous {
    ($storage:ty $(, const $length:ident)?) => {
        impl<T: Plain $(, const $length: usize)?> Read<T> for $storage {
            #[inline]
            fn place(&self) -> Result<Option<Place>> {
                Ok(Some(Place::of_slice(self.as_ptr().cast_mut(), self.len())))
            }

            #[inline]
            fn raw(&self) -> Result<RawBuffer> {
                Ok(RawBuffer::of_slice(self.as_ptr().cast_mut(), self.len()))
            }
        }

        impl<T: Plain $(, const $length: usize)?> Write<T> for $storage {
            #[inline]
            fn place_mut(&mut self) -> Result<Option<Place>> {
                let len = self.len();
                Ok(Some(Place::of_slice(self.as_mut_ptr(), len)))
            }

            #[inline]
            fn raw_mut(&mut self) -> Result<RawBuffer> {
                let len = self.len();
                Ok(RawBuffer::of_slice(self.as_mut_ptr(), len))
            }
        }
    };
}

contiguous!([T]);
contiguous!([T; N], const N);
contiguous!(Vec<T>);
contiguous!(Buffer<T>);

impl<T> Sealed for Vec<T> {}
impl<T: Plain> Owned for Vec<T> {
    type Items<'a> = &'a mut [T];

    fn items(&mut self) -> &mut [T] {
        self
    }
}

impl<T> Sealed for Buffer<T> {}
impl<T: Plain> Owned for Buffer<T> {
    type Items<'a> = &'a mut [T];

    fn items(&mut self) -> &mut [T] {
        self
    }
}

macro_rules! reference {
    ($reference:ty) => {
        impl<S: ?Sized> Sealed for $reference {}
        impl<S: ?Sized> Borrowed for $reference {}

        impl<T: Plain, S: Read<T> + ?Sized> Read<T> for $reference {
            const UNEVEN: bool = S::UNEVEN;

            #[inline]
            fn place(&self) -> Result<Option<Place>> {
                S::place(self)
            }

            #[inline]
            fn content(&self) -> Content {
                S::content(self)
            }

            #[inline]
            fn raw(&self) -> Result<RawBuffer> {
                S::raw(self)
            }
        }
    };
}

reference!(&S);
reference!(&mut S);

impl<T: Plain, S: Write<T> + ?Sized> Write<T> for &mut S {
    #[inline]
    fn place_mut(&mut self) -> Result<Option<Place>> {
        S::place_mut(self)
    }

    #[inline]
    fn raw_mut(&mut self) -> Result<RawBuffer> {
        S::raw_mut(self)
    }
}
