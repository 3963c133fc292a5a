//! Why a layout cannot be built or used.

use std::ops::Range;

use crate::{Datatype, Element};

/// Why a layout cannot be built or used. No data has been touched when one is returned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A size, bound or extent does not fit in an `isize`.
    #[error(
        "the layout's size or extent overflows the address space: \
         check its counts, strides and displacements"
    )]
    Overflow,
    /// More than [`Datatype::MAX_DEPTH`] constructors are nested.
    #[error(
        "the layout nests more than {} constructors: list its parts in one structure instead",
        Datatype::MAX_DEPTH
    )]
    TooDeep,
    /// A constructor's arguments contradict one another.
    #[error("{0}")]
    Argument(String),
    /// The layout reaches outside its slice.
    #[error(
        "the layout reaches bytes {reach:?} of a slice of {bytes} bytes: \
         pass a longer slice, or check the count and the displacements"
    )]
    OutOfBounds {
        /// The range of bytes that the layout touches, counted from the start of the slice.
        reach: Range<isize>,
        /// The length of the slice in bytes.
        bytes: usize,
    },
    /// The layout touches bytes that belong to no field of the slice's type.
    #[error(
        "the layout touches padding of `{type_name}`: \
         build it from that type's own datatype, or from the offsets of its fields"
    )]
    Padding {
        /// The type of the slice's items.
        type_name: &'static str,
    },
    /// The layout has an element at a place where the slice's items have no element of that type.
    #[error(
        "the layout has an element of type {element} at byte {offset} of an item of type \
         `{type_name}`, which has none there: build the layout from the datatype of the items or of \
         their fields"
    )]
    Elements {
        /// The type of the layout's element.
        element: Element,
        /// The element's offset in bytes from the start of an item.
        offset: usize,
        /// The type of the slice's items.
        type_name: &'static str,
    },
    /// A layout that is written to covers some byte twice.
    #[error(
        "the layout overlaps itself, so it can be read but not written: \
         check its strides and displacements"
    )]
    Overlap,
    /// The buffer of packed bytes is too short for the layout.
    #[error(
        "the layout packs into {needed} bytes, but the packed buffer has only {available}: pass \
         a longer buffer"
    )]
    ShortBuffer {
        /// The packed size of the layout.
        needed: usize,
        /// The length of the buffer.
        available: usize,
    },
    /// A peer sent bytes that do not describe a valid layout.
    #[error("a peer sent a malformed layout ({0}): check that all ranks run the same version")]
    Malformed(&'static str),
}

/// The result of arithmetic on sizes and displacements.
pub(crate) fn fit<T: TryFrom<i128>>(value: i128) -> Result<T, Error> {
    match isize::try_from(value) {
        Ok(_) => T::try_from(value).map_err(|_| Error::Overflow),
        Err(_) => Err(Error::Overflow),
    }
}

/// `count` times `size`, as a number of bytes that memory could hold.
#[inline]
pub(crate) fn total(count: usize, size: usize) -> Result<usize, Error> {
    match count.checked_mul(size) {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(bytes),
        _ => Err(Error::Overflow),
    }
}

/// The displacement of step number `steps`.
#[inline]
pub(crate) fn stepped(steps: usize, stride: isize) -> Result<isize, Error> {
    fit(steps as i128 * stride as i128)
}

#[inline]
pub(crate) fn sum(left: isize, right: isize) -> Result<isize, Error> {
    left.checked_add(right).ok_or(Error::Overflow)
}

#[inline]
pub(crate) fn difference(left: isize, right: isize) -> Result<isize, Error> {
    left.checked_sub(right).ok_or(Error::Overflow)
}
