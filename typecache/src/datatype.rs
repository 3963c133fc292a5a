//! The handle on a layout, and what can be asked of it.

mod bounds;
mod build;
mod constructor;
mod constructors;
mod distributed;
mod element_type;
mod entry;
mod packing;
mod placement;
mod signature;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::error::{stepped, sum, total};
use crate::{Element, Error, cache};

pub use constructor::{Constructor, Order};
pub use distributed::BlockCyclic;
pub use element_type::ElementType;
pub(crate) use entry::{Entry, Link};

/// A layout: it says where the elements of a message lie in memory. It has the same size, bounds
/// and extent as the corresponding MPI datatype.
///
/// A datatype needs no commit. It is a handle to an entry of the [`cache`](crate::cache). Equal
/// arguments give the same entry, and two handles are equal if they refer to the same entry. You
/// may drop a handle at any time, even while a transfer uses it.
pub struct Datatype(pub(crate) Link);

impl Datatype {
    /// How many constructors may be nested.
    pub const MAX_DEPTH: usize = 128;

    /// The datatype of a single element. It costs nothing to make, clone or drop.
    #[inline]
    pub const fn of(element: Element) -> Datatype {
        Datatype(Link::Predefined(element))
    }

    /// The number of bytes that one copy of the layout adds to a message, without gaps.
    #[inline]
    pub fn size(&self) -> usize {
        match &self.0 {
            Link::Predefined(element) => element.size(),
            Link::Derived(entry) => entry.plan.shape.size(),
        }
    }

    /// The displacement in bytes at which the extent starts.
    pub fn lower_bound(&self) -> isize {
        self.0.entry().lower_bound
    }

    /// The distance in bytes from one copy of the layout to the next.
    #[inline]
    pub fn extent(&self) -> isize {
        match &self.0 {
            Link::Predefined(element) => element.extent() as isize,
            Link::Derived(entry) => entry.extent,
        }
    }

    /// The displacement of the lowest byte of data.
    pub fn true_lower_bound(&self) -> isize {
        self.0.entry().data.start
    }

    /// The length in bytes of the range that holds the data, including the gaps within it.
    pub fn true_extent(&self) -> isize {
        let data = &self.0.entry().data;
        data.end - data.start
    }

    /// The element type, or `None` unless all elements have the same type.
    #[inline]
    pub fn element(&self) -> Option<Element> {
        match &self.0 {
            &Link::Predefined(element) => Some(element),
            Link::Derived(entry) => entry.element,
        }
    }

    /// Whether `count` copies cover some byte twice. Such a layout can be sent, but not received
    /// into.
    #[inline]
    pub fn overlaps_itself(&self, count: usize) -> bool {
        match &self.0 {
            Link::Predefined(_) => false,
            Link::Derived(entry) => entry.overlaps_itself(count),
        }
    }

    /// Whether any number of copies have the same elements in the same places as those of `other`.
    /// Long irregular layouts that are nested differently may not be recognised.
    #[doc(hidden)]
    pub fn is_laid_out_as(&self, other: &Datatype) -> bool {
        let (ours, theirs) = (self.0.entry(), other.0.entry());
        self == other
            || (ours.extent, ours.element, &ours.plan)
                == (theirs.extent, theirs.element, &theirs.plan)
                && self.signature(1) == other.signature(1)
    }

    /// Whether any number of copies are one run that starts at displacement 0.
    #[doc(hidden)]
    #[inline]
    pub fn is_dense(&self) -> bool {
        match &self.0 {
            Link::Predefined(element) => element.size() == element.extent(),
            Link::Derived(entry) => entry.is_dense(),
        }
    }

    /// The displacements that `count` copies touch; `0..0` if none.
    #[doc(hidden)]
    pub fn reach(&self, count: usize) -> Result<Range<isize>, Error> {
        if total(count, self.size())? == 0 {
            return Ok(0..0);
        }
        let entry = self.0.entry();
        let last = stepped(count - 1, entry.extent)?;
        let reach = sum(entry.data.start, last.min(0))?..sum(entry.data.end, last.max(0))?;
        crate::error::difference(reach.end, reach.start)?;
        Ok(reach)
    }

    /// The call that built it, but for its [`parts`](Self::parts).
    #[doc(hidden)]
    pub fn constructor(&self) -> &Constructor<'static> {
        &self.0.entry().constructor
    }

    /// The datatypes that its constructor was given.
    #[doc(hidden)]
    pub fn parts(&self) -> Vec<Datatype> {
        self.0.entry().parts.iter().map(cache::handle).collect()
    }

    /// The element, if this is [`Datatype::of`] it.
    #[doc(hidden)]
    #[inline]
    pub fn as_predefined(&self) -> Option<Element> {
        match self.0 {
            Link::Predefined(element) => Some(element),
            Link::Derived(_) => None,
        }
    }

    /// Marks a handle that is kept in a static, so that the retention check does not list it.
    #[doc(hidden)]
    pub fn permanent(self) -> Datatype {
        if let Link::Derived(entry) = &self.0 {
            entry.permanent_handles.fetch_add(1, Ordering::Relaxed);
        }
        self
    }
}

impl From<Element> for Datatype {
    #[inline]
    fn from(element: Element) -> Datatype {
        Datatype::of(element)
    }
}

impl Clone for Datatype {
    #[inline]
    fn clone(&self) -> Datatype {
        if let Link::Derived(entry) = &self.0 {
            entry.handles.fetch_add(1, Ordering::Relaxed);
        }
        Datatype(self.0.clone())
    }
}

impl Drop for Datatype {
    #[inline]
    fn drop(&mut self) {
        if let Link::Derived(entry) = &self.0
            && entry.handles.fetch_sub(1, Ordering::Relaxed) == 1
        {
            cache::release(entry);
        }
    }
}

impl PartialEq for Datatype {
    fn eq(&self, other: &Datatype) -> bool {
        self.0 == other.0
    }
}

impl Eq for Datatype {}

impl Hash for Datatype {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Link::Predefined(element) => element.hash(state),
            Link::Derived(entry) => Arc::as_ptr(entry).hash(state),
        }
    }
}

impl fmt::Display for Datatype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.entry().fmt(formatter)
    }
}

impl fmt::Debug for Datatype {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Datatype({self})")
    }
}
