//! A window's memory as this process sees it.
//!
//! Other threads, ranks and devices may write there at any time, so no reference to it is ever made.
//! Its bytes are only copied, in a way that is no data race.

use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;

use ringbell_transport::racy_copy_between;
use ringbell_typecache::RawBuffer;

use super::Window;
use crate::{Error, ErrorKind, Plain, Result};

/// Direct access to one rank's items of a [`Window`]. Loads and stores need no epoch, and send no
/// message.
///
/// A load that races with a store may see a mixture of the old and the new item. Use the window's
/// epochs, signals or [`sync`](Window::sync) to order your loads and stores with those of other
/// ranks.
///
/// # Panics
/// Its methods panic if an index is out of range, as a slice's do.
#[derive(Clone, Copy)]
pub struct Part<'a, T> {
    start: *mut T,
    len: usize,
    window: PhantomData<&'a ()>,
}

// SAFETY: the memory is touched only by copies that may race.
unsafe impl<T: Plain> Send for Part<'_, T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Plain> Sync for Part<'_, T> {}

impl<T: Plain, M> Window<T, M> {
    /// Gives direct access to this rank's own items of the window.
    pub fn local(&self) -> Part<'_, T> {
        self.part(self.communicator.rank()).expect("a rank reaches its own part")
    }

    /// Gives direct access to the items of `rank`. The window must be
    /// [shared](crate::Communicator::shared_window).
    pub fn part(&self, rank: usize) -> Result<Part<'_, T>> {
        let part = self.inner.part(rank)?;
        let start = part.base.or((part.bytes == 0).then(std::ptr::dangling_mut));
        match start.filter(|_| self.shared || rank == self.communicator.rank()) {
            Some(start) => Ok(Part {
                start: start.cast(),
                len: part.bytes / size_of::<T>(),
                window: PhantomData,
            }),
            None => Err(Error::new(
                ErrorKind::Buffer,
                "this window is not shared: use `get` and `put`, or make it with `shared_window`",
            )),
        }
    }
}

impl<T: Plain> Part<'_, T> {
    /// The number of items in this part of the window.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no items.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Returns a copy of the item at `index`.
    #[inline]
    #[track_caller]
    pub fn get(&self, index: usize) -> T {
        let mut item = MaybeUninit::uninit();
        // SAFETY: there is room for one, and any bits are a `T`.
        unsafe {
            copy(self.items(index, 1), item.as_mut_ptr(), 1);
            item.assume_init()
        }
    }

    /// Stores `item` at `index`, in place of the previous item.
    #[inline]
    #[track_caller]
    pub fn set(&self, index: usize, item: T) {
        self.write(index, &[item]);
    }

    /// Fills `buffer` with the items from `index` on.
    #[inline]
    #[track_caller]
    pub fn read(&self, index: usize, buffer: &mut [T]) {
        // SAFETY: both have as many items, and no slice lies in a window.
        unsafe { copy(self.items(index, buffer.len()), buffer.as_mut_ptr(), buffer.len()) }
    }

    /// Replaces the items from `index` on with `data`.
    #[inline]
    #[track_caller]
    pub fn write(&self, index: usize, data: &[T]) {
        // SAFETY: as in `read`.
        unsafe { copy(data.as_ptr(), self.items(index, data.len()), data.len()) }
    }

    /// Copies all the items of this part into a new `Vec`.
    pub fn to_vec(&self) -> Vec<T> {
        let mut items = Vec::with_capacity(self.len);
        // SAFETY: there is room for them, and any bits are a `T`.
        unsafe {
            copy(self.start, items.as_mut_ptr(), self.len);
            items.set_len(self.len);
        }
        items
    }

    #[inline]
    #[track_caller]
    fn items(&self, index: usize, count: usize) -> *mut T {
        let len = self.len;
        assert!(
            index <= len && count <= len - index,
            "{count} items from index {index} do not fit in a part of {len}"
        );
        self.start.wrapping_add(index)
    }
}

/// Copies items without their padding.
///
/// # Safety
/// Both have `count` items, and are apart.
#[inline]
unsafe fn copy<T: Plain>(from: *const T, to: *mut T, count: usize) {
    let source = RawBuffer::of_slice(from.cast_mut(), count);
    // SAFETY: the caller's promise.
    unsafe { racy_copy_between(&source, &RawBuffer::of_slice(to, count), source.len()) };
}

impl<T> fmt::Debug for Part<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Part").field("len", &self.len).finish_non_exhaustive()
    }
}
