//! Slices, their owners and references as buffers.

use std::sync::Arc;

use bytes::Bytes;
use ringbell_typecache::RawBuffer;

use super::{Borrowed, Buffer, BufferRef, Content, Owned, Read, Sealed, Write};
use crate::{Plain, Result};

/// `len` items whose bytes are all zero, to receive into.
#[allow(unsafe_code)]
pub(crate) fn zeroed<T: Plain>(len: usize) -> Vec<T> {
    // SAFETY: any bits are a `T`.
    vec![unsafe { std::mem::zeroed() }; len]
}

/// Takes each type's own `as_ptr`: for the owners, that pointer outlives the slices borrowed later.
macro_rules! readable {
    ($(impl[$($generics:tt)*] $item:ty, $storage:ty;)*) => {$(
        impl<$($generics)*> Read<$item> for $storage {
            #[inline]
            fn buffer_ref(&self) -> Result<Option<BufferRef>> {
                Ok(Some(BufferRef::of_slice(self.as_ptr().cast_mut(), self.len())))
            }

            #[inline]
            fn raw(&self) -> Result<RawBuffer> {
                Ok(RawBuffer::of_slice(self.as_ptr().cast_mut(), self.len()))
            }
        }
    )*};
}

readable! {
    impl[T: Plain] T, Arc<[T]>;
    impl[] u8, Bytes;
}

macro_rules! contiguous {
    ($storage:ty $(, const $length:ident)?) => {
        readable!(impl[T: Plain $(, const $length: usize)?] T, $storage;);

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

/// The address of a box's items. Every other pointer to them comes from here too: a slice that was
/// borrowed from the box itself would invalidate the pointer that a `Persistent` keeps.
#[allow(unsafe_code, clippy::borrowed_box)]
fn address_of<T>(boxed: &Box<[T]>) -> *mut [T] {
    // SAFETY: this only reads the box's pointer.
    unsafe { &raw mut **std::ptr::from_ref(boxed).cast_mut() }
}

impl<T: Plain> Read<T> for Box<[T]> {
    #[inline]
    fn buffer_ref(&self) -> Result<Option<BufferRef>> {
        let items = address_of(self);
        Ok(Some(BufferRef::of_slice(items.cast::<T>(), items.len())))
    }
}

impl<T: Plain> Write<T> for Box<[T]> {
    #[inline]
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
        self.buffer_ref()
    }
}

impl<T> Sealed for Box<[T]> {}
impl<T: Plain> Owned for Box<[T]> {
    type Items<'a> = &'a mut [T];

    #[allow(unsafe_code)]
    fn items(&mut self) -> &mut [T] {
        // SAFETY: the box is borrowed mutably for as long as the slice.
        unsafe { &mut *address_of(self) }
    }
}

macro_rules! owners {
    ($(impl[$($item:ident)?] $storage:ty => $items:ty;)*) => {$(
        impl<$($item)?> Sealed for $storage {}
        impl<$($item: Plain)?> Owned for $storage {
            type Items<'a> = $items;

            fn items(&mut self) -> Self::Items<'_> {
                self
            }
        }
    )*};
}

owners! {
    impl[T] Vec<T> => &'a mut [T];
    impl[T] Buffer<T> => &'a mut [T];
    impl[T] Arc<[T]> => &'a [T];
    impl[] Bytes => &'a [u8];
}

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
