//! Which bytes an access copies, and the checks of those against a region's key.

use std::ptr::without_provenance_mut;

use ringbell_typecache::{Datatype, Element, RawBuffer};

use crate::base::{Error, Result};
use crate::protocol::RegionKey;

/// Selects the bytes of a region and of a buffer that a read or a write copies. It can be used many
/// times.
///
/// A plain offset converts into a selection of the whole buffer, and of as many bytes of the region
/// from that offset on.
#[derive(Clone, Debug)]
pub struct Selection {
    /// In the region, and in the buffer.
    offsets: [usize; 2],
    layouts: Option<[Datatype; 2]>,
}

impl From<usize> for Selection {
    fn from(offset: usize) -> Self {
        Self { offsets: [offset, 0], layouts: None }
    }
}

impl From<&Self> for Selection {
    fn from(selection: &Self) -> Self {
        selection.clone()
    }
}

impl Selection {
    /// Selects bytes by a layout on each side. Each layout comes with the offset from which its
    /// displacements count. The two layouts must have the same size.
    pub fn layouts(in_region: (usize, &Datatype), in_buffer: (usize, &Datatype)) -> Result<Self> {
        let sizes = [in_region.1.size(), in_buffer.1.size()];
        if sizes[0] != sizes[1] {
            return Err(Error::Access(format!(
                "the layout in the region has {} bytes, and that in the buffer {}: they must be equal",
                sizes[0], sizes[1]
            )));
        }
        let layouts = Some([in_region.1.clone(), in_buffer.1.clone()]);
        Ok(Self { offsets: [in_region.0, in_buffer.0], layouts })
    }

    /// Selects a batch of pages of `len` bytes each. Each pair is a page's offset in the region and
    /// its offset in the buffer.
    pub fn pages(len: usize, offsets: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        // An offset that wraps lies before the start, and is refused there.
        let offsets = offsets.into_iter().map(|(theirs, ours)| (theirs as isize, ours as isize));
        let (in_region, in_buffer): (Vec<_>, Vec<_>) = offsets.unzip();
        let pages = |offsets: &[isize]| {
            Datatype::hindexed_block(len, offsets, &Datatype::of(Element::Byte))
                .map_err(|error| Error::Access(format!("these pages are invalid: {error}")))
        };
        Self::layouts((0, &pages(&in_region)?), (0, &pages(&in_buffer)?))
    }

    /// The bytes in the region and those in the buffer, which `whole` is all of.
    pub(super) fn resolve(
        &self,
        key: &RegionKey,
        whole: RawBuffer,
        writes: bool,
    ) -> Result<[RawBuffer; 2]> {
        if writes {
            check_writable(key)?;
        }
        let Some([theirs, ours]) = &self.layouts else {
            return Ok([range_in(key, self.offsets[0], whole.len())?, whole]);
        };
        if (if writes { theirs } else { ours }).overlaps_itself(1) {
            let cause = "the access would store some bytes twice: its pieces must not overlap";
            return Err(Error::Access(cause.into()));
        }
        let start = whole.as_contiguous().expect("it is a slice");
        let region = (without_provenance_mut(key.address()), key.len());
        Ok([
            place("region", region, self.offsets[0], theirs)?,
            place("buffer", (start, whole.len()), self.offsets[1], ours)?,
        ])
    }
}

fn outside(name: &str, [start, end]: [i128; 2], len: usize) -> Error {
    Error::Access(format!(
        "bytes {start} to {end} lie outside the {name}, which has {len}: check the offset and the length"
    ))
}

fn place(
    name: &str,
    (start, len): (*mut u8, usize),
    offset: usize,
    layout: &Datatype,
) -> Result<RawBuffer> {
    let impossible = |error| Error::Access(format!("the layout in the {name} is invalid: {error}"));
    let reach = layout.reach(1).map_err(impossible)?;
    let reach = [reach.start, reach.end].map(|end| offset as i128 + end as i128);
    if layout.size() == 0 {
        return Ok(RawBuffer::contiguous(start, 0));
    }
    if reach[0] < 0 || reach[1] > len as i128 {
        return Err(outside(name, reach, len));
    }
    RawBuffer::new(start.wrapping_add(offset), 1, layout).map_err(impossible)
}

/// So many bytes of a region, in its owner's address space.
pub(super) fn range_in(key: &RegionKey, offset: usize, len: usize) -> Result<RawBuffer> {
    if offset.checked_add(len).is_none_or(|end| end > key.len()) {
        return Err(outside("region", [offset as i128, offset as i128 + len as i128], key.len()));
    }
    Ok(RawBuffer::contiguous(without_provenance_mut(key.address() + offset), len))
}

/// The word of an atomic.
pub(super) fn word_in(key: &RegionKey, offset: usize) -> Result<RawBuffer> {
    check_writable(key)?;
    let word = range_in(key, offset, size_of::<u64>())?;
    match (key.address() + offset) % size_of::<u64>() {
        0 => Ok(word),
        past => Err(Error::Access(format!(
            "an atomic needs an address that is a multiple of 8, but the address of offset \
             {offset} leaves a remainder of {past}: align the region's memory and the offset"
        ))),
    }
}

pub(super) fn check_writable(key: &RegionKey) -> Result<()> {
    let cause = "the region is read-only: its owner must expose it with `Access::ReadWrite`";
    if key.is_writable() { Ok(()) } else { Err(Error::Access(cause.into())) }
}
