//! A slice seen through a layout.

use ringbell_typecache::RawBuffer;

use super::{Borrowed, BufferRef, Content, Owned, Read, Sealed, Write};
use crate::{Datatype, LayoutError, Plain, Result};

/// A buffer that consists of the items that a layout selects from a slice, such as one column of a
/// matrix.
///
/// `S` is a reference to a slice, an array or a `Vec`, or an owner such as `Vec` or
/// [`Buffer`](crate::Buffer).
///
/// An operation checks the view before it starts. The layout must stay within the slice, touch no
/// padding, and have the same element type as the slice. A slice of `u8` suits any element type. A
/// layout to receive into must not overlap itself.
///
/// ```
/// use ringbell::{Datatype, Plain, View};
///
/// let world = ringbell::init()?;
/// let matrix = [1, 2, 3, 4, 5, 6];
/// let column = Datatype::vector(2, 1, 3, &i32::datatype())?;
/// let mut got = [0; 2];
/// world.send_recv(&View::new(&matrix, &column).at(1), 0, &mut got, 0, 0)?;
/// assert_eq!(got, [2, 5]);
/// # Ok::<(), ringbell::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct View<S> {
    storage: S,
    layout: Datatype,
    origin: usize,
    count: usize,
}

impl<S> View<S> {
    /// Makes a view of one copy of `layout`. The displacements count from the first item of
    /// `storage`.
    #[inline]
    pub fn new(storage: S, layout: &Datatype) -> View<S> {
        View { storage, layout: layout.clone(), origin: 0, count: 1 }
    }

    /// Counts the displacements from the item at index `origin`.
    #[inline]
    pub fn at(self, origin: usize) -> View<S> {
        View { origin, ..self }
    }

    /// Selects `count` copies of the layout. Each copy starts one extent after the previous one.
    #[inline]
    pub fn repeat(self, count: usize) -> View<S> {
        View { count, ..self }
    }

    /// Returns the storage that the view was made from.
    pub fn into_inner(self) -> S {
        self.storage
    }

    fn checked_raw<T: Plain>(&self, storage: Option<&BufferRef>) -> Result<RawBuffer> {
        let (start, len) = BufferRef::slice::<T>(storage)?;
        Ok(RawBuffer::within(start, len, self.origin, self.count, &self.layout)?)
    }

    fn checked_ref<T: Plain>(&self, storage: Option<&BufferRef>) -> Result<BufferRef> {
        self.checked_raw::<T>(storage)?;
        let (start, _) = BufferRef::slice::<T>(storage)?;
        Ok(BufferRef {
            base: start.wrapping_add(self.origin).cast(),
            count: self.count,
            datatype: self.layout.clone(),
            element_type: Content::of_layout::<T>(&self.layout).element_type,
            laid_out: true,
            blocks: None,
        })
    }

    fn refuse_overlap(&self) -> Result<()> {
        if self.layout.overlaps_itself(self.count) {
            return Err(LayoutError::Overlap.into());
        }
        Ok(())
    }
}

impl<T: Plain, S: Read<T>> Read<T> for View<S> {
    fn buffer_ref(&self) -> Result<Option<BufferRef>> {
        self.checked_ref::<T>(self.storage.buffer_ref()?.as_ref()).map(Some)
    }

    fn content(&self) -> Content {
        Content::of_layout::<T>(&self.layout)
    }

    fn raw(&self) -> Result<RawBuffer> {
        self.checked_raw::<T>(self.storage.buffer_ref()?.as_ref())
    }
}

impl<T: Plain, S: Write<T>> Write<T> for View<S> {
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
        let storage = self.storage.buffer_mut()?;
        let buffer = self.checked_ref::<T>(storage.as_ref())?;
        self.refuse_overlap()?;
        Ok(Some(buffer))
    }

    fn raw_mut(&mut self) -> Result<RawBuffer> {
        let storage = self.storage.buffer_mut()?;
        let raw = self.checked_raw::<T>(storage.as_ref())?;
        self.refuse_overlap()?;
        Ok(raw)
    }
}

impl<S> Sealed for View<S> {}
impl<S: Borrowed> Borrowed for View<S> {}
impl<S: Owned> Owned for View<S> {
    type Items<'a> = S::Items<'a>;

    fn items(&mut self) -> S::Items<'_> {
        self.storage.items()
    }
}
