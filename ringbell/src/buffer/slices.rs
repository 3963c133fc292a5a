//! Slices, their owners and references as buffers.

use ringbell_typecache::RawBuffer;

use super::{Borrowed, Buffer, BufferRef, Content, Owned, Read, Sealed, Write};
use crate::{Plain, Result};

/// Takes each type's own `as_ptr`: for the owners, that pointer outlives the slices borrowed later.
macro_rules! contiguous {
    ($storage:ty $(, const $length:ident)?) => {
        impl<T: Plain $(, const $length: usize)?> Read<T> for $storage {
            #[inline]
            fn buffer_ref(&self) -> Result<Option<BufferRef>> {
                Ok(Some(BufferRef::of_slice(self.as_ptr().cast_mut(), self.len())))
            }

            #[inline]
            fn raw(&self) -> Result<RawBuffer> {
                Ok(RawBuffer::of_slice(self.as_ptr().cast_mut(), self.len()))
            }
        }

        impl<T: Plain $(, const $length: usize)?> Write<T> for $storage {
            #[inline]
            fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
                let len = self.len();
                Ok(Some(BufferRef::of_slice(self.as_mut_ptr(), len)))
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

macro_rules! owner {
    ($($storage:ident),*) => {$(
        impl<T> Sealed for $storage<T> {}
        impl<T: Plain> Owned for $storage<T> {
            type Items<'a> = &'a mut [T];

            fn items(&mut self) -> &mut [T] {
                self
            }
        }
    )*};
}

owner!(Vec, Buffer);

macro_rules! reference {
    ($reference:ty) => {
        impl<S: ?Sized> Sealed for $reference {}
        impl<S: ?Sized> Borrowed for $reference {}

        impl<T: Plain, S: Read<T> + ?Sized> Read<T> for $reference {
            const UNEVEN: bool = S::UNEVEN;

            #[inline]
            fn buffer_ref(&self) -> Result<Option<BufferRef>> {
                S::buffer_ref(self)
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
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
        S::buffer_mut(self)
    }

    #[inline]
    fn raw_mut(&mut self) -> Result<RawBuffer> {
        S::raw_mut(self)
    }
}
