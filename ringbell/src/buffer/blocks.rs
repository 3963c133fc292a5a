//! A buffer cut into unequal blocks, one for each rank.

use std::ops::{Deref, DerefMut, Range};
use std::sync::{Arc, OnceLock};

use ringbell_typecache::RawBuffer;

use super::{Borrowed, BufferRef, Owned, Read, Sealed, Source, Write};
use crate::{Datatype, Error, ErrorKind, Plain, Result};

/// A buffer that is divided into blocks of your choice, one for each rank or neighbour.
///
/// Use it where MPI has a function that ends in `v` or `w`, such as `MPI_Gatherv`. A collective
/// operation divides any other buffer into equal blocks.
///
/// Lengths and positions count items. In a [`View`](crate::View), they count copies of the view's
/// layout. The operation checks that the blocks lie within the buffer, and that blocks to receive
/// do not overlap. Making `Blocks` allocates memory, so keep the value and pass a reference when
/// you repeat an operation.
#[derive(Clone, Debug)]
pub struct Blocks<S> {
    storage: S,
    division: Arc<Division>,
}

#[derive(Debug)]
pub struct Division {
    pub counts: Vec<usize>,
    /// In extents of the buffer's datatype; with `layouts`, in bytes.
    pub displacements: Vec<isize>,
    /// One for each block, or none.
    pub layouts: Vec<Datatype>,
    /// The index of each block's first item, or of its layout's origin.
    starts: Vec<usize>,
    disjoint: OnceLock<bool>,
}

impl<S> Blocks<S> {
    /// Divides `storage` into consecutive blocks with the lengths `counts`.
    pub fn counts(storage: S, counts: &[usize]) -> Blocks<S> {
        let mut next = 0usize;
        let ranges = counts.iter().map(|&count| {
            let start = next;
            next = start.saturating_add(count);
            start..next
        });
        Blocks::ranges(storage, ranges)
    }

    /// Makes one block of `storage` from each range. The ranges may have any order and any gaps.
    pub fn ranges(storage: S, ranges: impl IntoIterator<Item = Range<usize>>) -> Blocks<S> {
        let (starts, counts) = ranges.into_iter().map(|range| (range.start, range.len())).unzip();
        Blocks::new(storage, starts, 1, counts, Vec::new())
    }

    /// Gives each block its own layout. Each layout comes with the index of the item from which its
    /// displacements count.
    pub fn layouts<T: Plain>(
        storage: S,
        layouts: impl IntoIterator<Item = (usize, Datatype)>,
    ) -> Blocks<S>
    where
        S: Source<T>,
    {
        let (starts, layouts): (Vec<_>, Vec<_>) = layouts.into_iter().unzip();
        Blocks::new(storage, starts, size_of::<T>(), vec![1; layouts.len()], layouts)
    }

    /// Returns the storage that the blocks were made from.
    pub fn into_inner(self) -> S {
        self.storage
    }

    fn new(
        storage: S,
        starts: Vec<usize>,
        unit: usize,
        counts: Vec<usize>,
        layouts: Vec<Datatype>,
    ) -> Blocks<S> {
        // A displacement that wraps belongs to a block that `Division::apply` refuses.
        let displacements = starts.iter().map(|start| start.wrapping_mul(unit) as isize).collect();
        let division =
            Division { counts, displacements, layouts, starts, disjoint: OnceLock::new() };
        Blocks { storage, division: Arc::new(division) }
    }
}

impl Division {
    /// Whether the blocks start at the first item and follow one another with no gap.
    pub fn is_consecutive(&self) -> bool {
        let mut next = 0;
        self.layouts.is_empty()
            && self.ranges().all(|range| std::mem::replace(&mut next, range.end) == range.start)
    }

    fn ranges(&self) -> impl Iterator<Item = Range<usize>> {
        self.starts.iter().zip(&self.counts).map(|(&start, &count)| start..start + count)
    }

    fn laid_out<T: Plain>(&self, storage: &BufferRef) -> impl Iterator<Item = Result<RawBuffer>> {
        self.starts.iter().zip(&self.layouts).map(move |(&origin, layout)| {
            let (start, len) = BufferRef::slice::<T>(Some(storage))?;
            Ok(RawBuffer::within(start, len, origin, 1, layout)?)
        })
    }

    /// Checks that the blocks lie within `storage`, and, for `writing`, that they are disjoint.
    fn apply<T: Plain>(
        self: &Arc<Self>,
        storage: Option<BufferRef>,
        writing: bool,
    ) -> Result<BufferRef> {
        let storage = match storage {
            Some(storage) if storage.blocks.is_none() => storage,
            _ => {
                return Err(refusal(
                    "`Blocks` cannot wrap `InPlace` or other `Blocks`: wrap the buffer itself",
                ));
            }
        };
        if !self.layouts.is_empty() {
            self.laid_out::<T>(&storage).try_for_each(|block| block.map(drop))?;
        } else if let Some(range) = self.ranges().find(|range| range.end > storage.count) {
            let len = storage.count;
            return Err(refusal(format!(
                "the block {range:?} ends past its buffer of {len} items: shorten the block, or \
                 pass a longer buffer"
            )));
        }
        if writing && !*self.disjoint.get_or_init(|| self.is_disjoint::<T>(&storage)) {
            return Err(refusal("the blocks to receive overlap: give each its own items"));
        }
        Ok(BufferRef { blocks: Some(Arc::clone(self)), ..storage })
    }

    fn is_disjoint<T: Plain>(&self, storage: &BufferRef) -> bool {
        if self.layouts.is_empty() {
            let mut ranges: Vec<_> = self.ranges().filter(|range| !range.is_empty()).collect();
            ranges.sort_unstable_by_key(|range| range.start);
            return ranges.windows(2).all(|pair| pair[0].end <= pair[1].start);
        }
        let blocks: Vec<_> = self.laid_out::<T>(storage).flatten().collect();
        let clear_of_earlier = |at: usize| blocks[..at].iter().all(|b| b.is_disjoint(&blocks[at]));
        !self.layouts.iter().any(|layout| layout.overlaps_itself(1))
            && (0..blocks.len()).all(clear_of_earlier)
    }
}

pub(crate) fn refusal(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Buffer, reason.into())
}

impl<S> Deref for Blocks<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.storage
    }
}

impl<S> DerefMut for Blocks<S> {
    fn deref_mut(&mut self) -> &mut S {
        &mut self.storage
    }
}

impl<T: Plain, S: Read<T>> Read<T> for Blocks<S> {
    const UNEVEN: bool = true;

    fn buffer_ref(&self) -> Result<Option<BufferRef>> {
        self.division.apply::<T>(self.storage.buffer_ref()?, false).map(Some)
    }
}

impl<T: Plain, S: Write<T>> Write<T> for Blocks<S> {
    fn buffer_mut(&mut self) -> Result<Option<BufferRef>> {
        self.division.apply::<T>(self.storage.buffer_mut()?, true).map(Some)
    }
}

impl<S> Sealed for Blocks<S> {}
impl<S: Borrowed> Borrowed for Blocks<S> {}
impl<S: Owned> Owned for Blocks<S> {
    type Items<'a> = S::Items<'a>;

    fn items(&mut self) -> S::Items<'_> {
        self.storage.items()
    }
}
