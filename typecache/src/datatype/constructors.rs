//! The ways to build a datatype from others.

use std::slice;

use smallvec::SmallVec;

use super::{Constructor, Datatype, Order};
use crate::{Error, cache};

/// A *block* is a number of copies of `inner`, each one extent after the previous one. Blocks may
/// be empty. Strides and displacements may be negative, zero or unsorted.
///
/// Each constructor fails with [`Error::Overflow`] if a size or bound does not fit in an `isize`,
/// with [`Error::TooDeep`] past [`MAX_DEPTH`](Self::MAX_DEPTH), and with [`Error::Argument`] if
/// its lists differ in length.
impl Datatype {
    /// `count` consecutive copies of `inner`, like `MPI_Type_contiguous`.
    pub fn contiguous(count: usize, inner: &Datatype) -> Result<Datatype, Error> {
        derive(Constructor::Contiguous { count }, inner)
    }

    /// `count` blocks of `block` copies each, like `MPI_Type_vector`. The starts of the blocks are
    /// `stride` extents of `inner` apart.
    pub fn vector(
        count: usize,
        block: usize,
        stride: isize,
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        derive(Constructor::Vector { count, block, stride }, inner)
    }

    /// As [`vector`](Self::vector), with the stride in bytes.
    pub fn hvector(
        count: usize,
        block: usize,
        stride: isize,
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        derive(Constructor::Hvector { count, block, stride }, inner)
    }

    /// A block of `block` copies at each displacement. Displacements are in extents of `inner`.
    pub fn indexed_block(
        block: usize,
        displacements: &[isize],
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let displacements = displacements.into();
        derive(Constructor::IndexedBlock { block, displacements }, inner)
    }

    /// As [`indexed_block`](Self::indexed_block), with the displacements in bytes.
    pub fn hindexed_block(
        block: usize,
        displacements: &[isize],
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let displacements = displacements.into();
        derive(Constructor::HindexedBlock { block, displacements }, inner)
    }

    /// A block of `blocks[i]` copies at each `displacements[i]`. Displacements are in extents of
    /// `inner`.
    pub fn indexed(
        blocks: &[usize],
        displacements: &[isize],
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let (blocks, displacements) = (blocks.into(), displacements.into());
        derive(Constructor::Indexed { blocks, displacements }, inner)
    }

    /// As [`indexed`](Self::indexed), with the displacements in bytes.
    pub fn hindexed(
        blocks: &[usize],
        displacements: &[isize],
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let (blocks, displacements) = (blocks.into(), displacements.into());
        derive(Constructor::Hindexed { blocks, displacements }, inner)
    }

    /// A block of `blocks[i]` copies of `parts[i]` at each `displacements[i]`, in bytes. The extent
    /// is padded to the strictest alignment among the elements, as C pads a struct.
    pub fn structure(
        blocks: &[usize],
        displacements: &[isize],
        parts: &[Datatype],
    ) -> Result<Datatype, Error> {
        let (blocks, displacements) = (blocks.into(), displacements.into());
        cache::find_or_build(Constructor::Structure { blocks, displacements }, parts)
    }

    /// A rectangular part of an array with the dimensions `sizes`. The part starts at the index
    /// `starts`, and has the dimensions `subsizes`. Its extent is that of the whole array. A part
    /// that reaches outside the array is an [`Error::Argument`].
    pub fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        inner: &Datatype,
    ) -> Result<Datatype, Error> {
        let (sizes, subsizes, starts) = (sizes.into(), subsizes.into(), starts.into());
        derive(Constructor::Subarray { sizes, subsizes, starts, order }, inner)
    }

    /// The same data as `inner`, with a new lower bound and extent in bytes. Use it to set the
    /// distance between copies.
    pub fn resized(lower_bound: isize, extent: isize, inner: &Datatype) -> Result<Datatype, Error> {
        derive(Constructor::Resized { lower_bound, extent }, inner)
    }

    /// A new datatype with the same layout as `inner`, like `MPI_Type_dup`. To share a datatype,
    /// clone it instead.
    pub fn dup(inner: &Datatype) -> Result<Datatype, Error> {
        derive(Constructor::Dup, inner)
    }

    /// What its constructor makes of other [parts](Self::parts).
    #[doc(hidden)]
    pub fn with_parts(&self, parts: &[Datatype]) -> Result<Datatype, Error> {
        assert!(self.as_predefined().is_none() && parts.len() == self.0.entry().parts.len());
        cache::find_or_build(self.constructor().clone(), parts)
    }

    /// For `#[derive(Datatype)]`: a struct of `size` bytes with a field at each offset.
    ///
    /// The fields are taken in the order of memory, so that a struct with no padding is one run.
    #[doc(hidden)]
    pub fn of_fields(size: usize, fields: &mut [(usize, Datatype)]) -> Datatype {
        // A generic struct has no static to keep its datatype in, so each of its messages comes here.
        type Fields<T> = SmallVec<[T; 16]>;
        fields.sort_by_key(|&(offset, _)| offset);
        let (offsets, parts): (Fields<_>, Fields<_>) =
            fields.iter().map(|(offset, part)| (*offset as isize, part.clone())).unzip();
        Datatype::structure(&Fields::from_elem(1, parts.len()), &offsets, &parts)
            .and_then(|fields| Datatype::resized(0, size as isize, &fields))
            .expect("a struct that can be described")
    }
}

fn derive(constructor: Constructor, inner: &Datatype) -> Result<Datatype, Error> {
    cache::find_or_build(constructor, slice::from_ref(inner))
}
