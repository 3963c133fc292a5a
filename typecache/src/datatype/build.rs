//! What each constructor means: from its arguments to a shape and bounds.

use std::iter;

use super::bounds::Bounds;
use super::{Constructor, Entry, Link, Order};
use crate::Element;
use crate::error::{Error, stepped, sum};
use crate::shape::{Placed, Sequence};

/// A type map without its element types.
#[derive(Clone)]
pub(super) struct Geometry {
    pub plan: Placed,
    pub bounds: Bounds,
}

impl Geometry {
    pub fn new(constructor: &Constructor, parts: &[Link]) -> Result<Geometry, Error> {
        use Constructor::*;
        let inner = || parts[0].entry();
        let same = || iter::repeat_with(inner);
        match *constructor {
            Predefined(element) => Geometry::element(element),
            Dup => Geometry::block(1, inner()),
            Contiguous { count } => Geometry::block(count, inner()),
            Vector { count, block, stride } => {
                // A stride that is never taken cannot overflow.
                let stride = if count > 1 && block > 0 { stride } else { 0 };
                Geometry::vector(count, block, scaled(stride, inner().extent)?, inner())
            }
            Hvector { count, block, stride } => Geometry::vector(count, block, stride, inner()),
            IndexedBlock { block, ref displacements } => {
                Geometry::list(displacements, inner().extent, iter::repeat((block, inner())))
            }
            HindexedBlock { block, ref displacements } => {
                Geometry::list(displacements, 1, iter::repeat((block, inner())))
            }
            Indexed { ref blocks, ref displacements } => {
                Geometry::blocks(blocks, displacements, inner().extent, same())
            }
            Hindexed { ref blocks, ref displacements } => {
                Geometry::blocks(blocks, displacements, 1, same())
            }
            Structure { ref blocks, ref displacements } => {
                one_for_each("datatypes", parts.len(), "block lengths", blocks.len())?;
                Geometry::blocks(blocks, displacements, 1, parts.iter().map(Link::entry))
            }
            Subarray { ref sizes, ref subsizes, ref starts, order } => {
                Geometry::subarray(sizes, subsizes, starts, order, inner())
            }
            Resized { lower_bound, extent } => {
                Geometry::block(1, inner())?.resized(lower_bound, extent)
            }
        }
    }

    fn element(element: Element) -> Result<Geometry, Error> {
        let mut runs = Sequence::with_capacity(2);
        let mut end = 0;
        for (field, offset) in element.fields().map_or(vec![(element, 0)], Vec::from) {
            runs.push(offset as isize, Placed::run(field.size()))?;
            end = offset + field.size();
        }
        let data = Some((0, end as isize));
        let bounds = Bounds { data, padded: data, markers: None, alignment: element.alignment() };
        let plan = runs.finish()?;
        Ok(Geometry { plan, bounds })
    }

    fn block(count: usize, inner: &Entry) -> Result<Geometry, Error> {
        Ok(Geometry {
            plan: inner.plan.repeated(count, inner.extent)?,
            bounds: inner.bounds.repeated(count, inner.extent)?,
        })
    }

    fn vector(count: usize, block: usize, stride: isize, inner: &Entry) -> Result<Geometry, Error> {
        Geometry::block(if count > 0 { block } else { 0 }, inner)?.repeated(count, stride)
    }

    fn blocks<'a>(
        lengths: &[usize],
        displacements: &[isize],
        unit: isize,
        parts: impl Iterator<Item = &'a Entry>,
    ) -> Result<Geometry, Error> {
        one_for_each("displacements", displacements.len(), "block lengths", lengths.len())?;
        Geometry::list(displacements, unit, lengths.iter().copied().zip(parts))
    }

    fn list<'a>(
        displacements: &[isize],
        unit: isize,
        blocks: impl Iterator<Item = (usize, &'a Entry)>,
    ) -> Result<Geometry, Error> {
        let mut sequence = Sequence::with_capacity(displacements.len());
        let mut bounds = Bounds::default();
        // Equal blocks in a row share one shape.
        let mut last: Option<(usize, *const Entry, Geometry)> = None;
        for (&displacement, (count, part)) in displacements.iter().zip(blocks) {
            if count == 0 {
                continue;
            }
            let (.., block) = match &last {
                Some(last) if (last.0, last.1) == (count, part) => last,
                _ => last.insert((count, part, Geometry::block(count, part)?)),
            };
            let displacement = scaled(displacement, unit)?;
            bounds = bounds.joined(block.bounds.shifted(displacement)?);
            sequence.push(displacement, block.plan.clone())?;
        }
        let plan = sequence.finish()?;
        Ok(Geometry { plan, bounds })
    }

    fn subarray(
        sizes: &[usize],
        subsizes: &[usize],
        starts: &[usize],
        order: Order,
        inner: &Entry,
    ) -> Result<Geometry, Error> {
        one_for_each("subsizes", subsizes.len(), "sizes", sizes.len())?;
        one_for_each("starts", starts.len(), "sizes", sizes.len())?;
        let mut geometry = Geometry::block(1, inner)?;
        let (mut stride, mut corner) = (inner.extent, 0);
        for step in 0..sizes.len() {
            let axis = match order {
                Order::C => sizes.len() - 1 - step,
                Order::Fortran => step,
            };
            let (size, subsize, start) = (sizes[axis], subsizes[axis], starts[axis]);
            if start.checked_add(subsize).is_none_or(|end| end > size) {
                return Err(Error::Argument(format!(
                    "the subarray takes {subsize} items from index {start} of dimension {axis}, \
                     which has only {size}"
                )));
            }
            geometry = geometry.repeated(subsize, stride)?;
            corner = sum(corner, stepped(start, stride)?)?;
            stride = stepped(size, stride)?;
        }
        geometry.plan = geometry.plan.shifted(corner)?;
        geometry.bounds = geometry.bounds.shifted(corner)?;
        geometry.resized(0, stride)
    }

    fn repeated(self, count: usize, stride: isize) -> Result<Geometry, Error> {
        Ok(Geometry {
            plan: self.plan.repeated(count, stride)?,
            bounds: self.bounds.repeated(count, stride)?,
        })
    }

    fn resized(mut self, lower_bound: isize, extent: isize) -> Result<Geometry, Error> {
        self.bounds.markers = Some((lower_bound, sum(lower_bound, extent)?));
        Ok(self)
    }
}

fn scaled(units: isize, unit: isize) -> Result<isize, Error> {
    units.checked_mul(unit).ok_or(Error::Overflow)
}

fn one_for_each(these: &str, found: usize, those: &str, wanted: usize) -> Result<(), Error> {
    if found == wanted {
        return Ok(());
    }
    Err(Error::Argument(format!(
        "there are {found} {these} for {wanted} {those}: give one for each"
    )))
}
