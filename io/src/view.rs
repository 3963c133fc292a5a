//! The part of a file that a rank sees.

use std::ptr;

use ringbell_typecache::{Datatype, Element, RawBuffer};

/// Copies of `filetype`, one extent apart, from byte `displacement` of the file on.
#[derive(Clone, Debug)]
pub struct View {
    /// Where the first copy's displacement 0 lies.
    pub displacement: u64,
    /// The bytes of the unit that positions count: the size of MPI's elementary type.
    pub unit: usize,
    /// Its data is what the rank sees, and its gaps are the view's *holes*.
    pub filetype: Datatype,
}

impl Default for View {
    /// Every byte of the file.
    fn default() -> View {
        View { displacement: 0, unit: 1, filetype: Datatype::of(Element::Byte) }
    }
}

impl View {
    /// Whether one copy of the file type starts at no negative displacement, and never goes back. With
    /// `may_overlap`, a piece may start within the one before.
    pub(crate) fn is_in_order(&self, may_overlap: bool) -> bool {
        RawBuffer::new(ptr::null_mut(), 1, &self.filetype).is_ok_and(|copy| {
            let starts = || copy.pieces(0..copy.len()).map(|piece| piece.address);
            copy.ascends() || may_overlap && starts().is_sorted()
        })
    }

    /// Where `bytes` from `position` on lie, with offsets of the file as addresses. `None` if any
    /// would lie outside every file.
    pub(crate) fn locate(&self, position: u64, bytes: usize) -> Option<RawBuffer> {
        if bytes == 0 {
            return Some(RawBuffer::contiguous(ptr::null_mut(), 0));
        }
        let size = self.filetype.size();
        let start = i128::from(i64::try_from(position).ok()?) * self.unit as i128;
        let (copy, skipped) = (start.checked_div(size as i128)?, (start % size as i128) as usize);
        let base = copy.checked_mul(self.filetype.extent() as i128)?;
        let base = usize::try_from(base.checked_add(self.displacement.into())?).ok()?;
        let end = skipped.checked_add(bytes)?;
        let base = ptr::without_provenance_mut(isize::try_from(base).ok()? as usize);
        let copies = RawBuffer::new(base, end.div_ceil(size), &self.filetype).ok()?;
        let part = copies.slice(skipped..end);
        isize::try_from(part.span(0..bytes).end).is_ok().then_some(part)
    }

    /// Whether the copies that hold `located`, which starts at `position`, name some byte twice.
    pub(crate) fn overlaps(&self, position: u64, located: &RawBuffer) -> bool {
        if self.filetype.extent() >= self.filetype.true_extent() || located.ascends() {
            return false;
        }
        let size = self.filetype.size();
        let skipped = (u128::from(position) * self.unit as u128 % size as u128) as usize;
        self.filetype.overlaps_itself((skipped + located.len()).div_ceil(size))
    }

    /// The offset in the file of a position.
    pub(crate) fn offset_of(&self, position: u64) -> Option<u64> {
        if self.filetype.size() == 0 {
            return Some(self.displacement);
        }
        Some(self.locate(position, 1)?.span(0..1).start as u64)
    }

    /// The first position that is not within a file of `size` bytes.
    pub(crate) fn end(&self, size: u64) -> u64 {
        if self.filetype.size() == 0 {
            return 0;
        }
        let (mut low, mut high) = (0, size);
        while low < high {
            let middle = low.midpoint(high);
            match self.offset_of(middle) {
                Some(offset) if offset < size => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }
}
