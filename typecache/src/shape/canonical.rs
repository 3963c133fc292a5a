//! Building shapes so that the same bytes get the same form, however they were described.

use super::{Parts, Pieces, Repeat, Shape};
use crate::error::{Error, difference, sum, total};

/// A shape of at most this many pieces is rebuilt from them, so its form depends on nothing else.
const REBUILT_PIECES: usize = 64;

/// A shape, and the displacement of its first byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Placed {
    pub origin: isize,
    pub shape: Shape,
}

impl Placed {
    pub const EMPTY: Placed = Placed::run(0);

    pub const fn run(len: usize) -> Placed {
        Placed { origin: 0, shape: Shape::Run(len) }
    }

    pub fn repeated(&self, count: usize, stride: isize) -> Result<Placed, Error> {
        if count == 0 || self.shape.size() == 0 {
            return Ok(Placed::EMPTY);
        }
        Ok(Placed { origin: self.origin, shape: repeat(count, stride, self.shape.clone())? })
    }

    pub fn shifted(mut self, by: isize) -> Result<Placed, Error> {
        if self.shape.size() > 0 {
            self.origin = sum(self.origin, by)?;
        }
        Ok(self)
    }

    /// The final form, once nothing more is added.
    pub fn canonical(self) -> Result<Placed, Error> {
        let pieces = self.shape.measure().pieces;
        if matches!(self.shape, Shape::Run(_)) || pieces > REBUILT_PIECES {
            return Ok(self);
        }
        let mut runs = Sequence::with_capacity(pieces);
        for (displacement, len) in self.runs() {
            runs.push(displacement, Placed::run(len))?;
        }
        runs.finish()
    }

    /// The bytes of `0..extent` that this leaves out.
    pub fn gaps(&self, extent: isize) -> Result<Placed, Error> {
        let mut runs = self.runs();
        runs.sort_unstable();
        runs.push((extent, 0));
        let mut gaps = Sequence::with_capacity(runs.len());
        let mut covered = 0;
        for (displacement, len) in runs {
            if displacement > covered {
                gaps.push(covered, Placed::run(displacement.abs_diff(covered)))?;
            }
            covered = covered.max(displacement + len as isize);
        }
        gaps.finish()
    }

    /// The displacement and the length of each piece.
    pub(super) fn runs(&self) -> Vec<(isize, usize)> {
        let size = self.shape.size();
        let whole = (size > 0).then(|| Repeat { count: 1, stride: 0, inner: self.shape.clone() });
        Pieces::new(self.origin as usize, whole.as_ref(), 0..size)
            .map(|piece| (piece.address as isize, piece.len))
            .collect()
    }
}

fn repeat(count: usize, stride: isize, inner: Shape) -> Result<Shape, Error> {
    match &inner {
        _ if count == 1 => return Ok(inner),
        &Shape::Run(len) if stride == len as isize => return Ok(Shape::Run(total(count, len)?)),
        Shape::Repeat(node) => {
            let row = &node.form;
            if row.stride.checked_mul(row.count as isize) == Some(stride) {
                return repeat(total(count, row.count)?, row.stride, row.inner.clone());
            }
        }
        _ => {}
    }
    Shape::from_repeat(Repeat { count, stride, inner })
}

/// Collects parts in the order of the packed stream, then finds the pattern in them.
pub(crate) struct Sequence {
    origin: isize,
    offsets: Vec<isize>,
    shapes: Vec<Shape>,
}

impl Sequence {
    pub fn with_capacity(parts: usize) -> Sequence {
        Sequence {
            origin: 0,
            offsets: Vec::with_capacity(parts),
            shapes: Vec::with_capacity(parts),
        }
    }

    pub fn push(&mut self, displacement: isize, part: Placed) -> Result<(), Error> {
        if part.shape.size() == 0 {
            return Ok(());
        }
        let origin = sum(displacement, part.origin)?;
        if self.offsets.is_empty() {
            self.origin = origin;
        }
        let offset = difference(origin, self.origin)?;
        if let (Some(&previous), Some(Shape::Run(len)), Shape::Run(more)) =
            (self.offsets.last(), self.shapes.last_mut(), &part.shape)
            && previous.checked_add_unsigned(*len) == Some(offset)
        {
            *len = sum(*len as isize, *more as isize)? as usize;
        } else {
            sum(offset, part.shape.measure().high)?;
            self.offsets.push(offset);
            self.shapes.push(part.shape);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Placed, Error> {
        if self.offsets.is_empty() {
            return Ok(Placed::EMPTY);
        }
        self.even_out_runs()?;
        let mut loops = Vec::new();
        while let Some((count, stride)) = self.outer_loop() {
            loops.push((count, stride));
            self.offsets.truncate(self.offsets.len() / count);
            self.shapes.truncate(self.offsets.len());
        }
        let first = self.shapes[0].clone();
        let mut shape = if self.shapes.len() == 1 {
            first
        } else if self.shapes.iter().all(|shape| *shape == first) {
            Shape::from_list(self.offsets.into(), Parts::Same(first))?
        } else {
            Shape::from_list(self.offsets.into(), Parts::each(self.shapes.into())?)?
        };
        for (count, stride) in loops.into_iter().rev() {
            shape = repeat(count, stride, shape)?;
        }
        let origin = self.origin;
        Ok(Placed { origin, shape })
    }

    /// Where equal blocks touched by chance and were merged, cuts them apart again: runs of one
    /// length have a faster kernel, and may have a pattern.
    fn even_out_runs(&mut self) -> Result<(), Error> {
        let unit = self.shapes.iter().map(Shape::size).min().unwrap_or(1);
        let units = self.shapes.iter().try_fold(0usize, |units, shape| {
            let &Shape::Run(len) = shape else { return None };
            units.checked_add(len.is_multiple_of(unit).then_some(len / unit)?)
        });
        let parts = self.shapes.len();
        let Some(units) = units.filter(|&units| units > parts && units <= 2 * parts) else {
            return Ok(());
        };
        let mut offsets = Vec::with_capacity(units);
        for (&offset, run) in self.offsets.iter().zip(&self.shapes) {
            offsets.extend((offset..sum(offset, run.size() as isize)?).step_by(unit));
        }
        self.offsets = offsets;
        self.shapes.clear();
        self.shapes.resize(units, Shape::Run(unit));
        Ok(())
    }

    /// A prime number of equal groups into which the parts fall, and the distance between them.
    /// Loops of other lengths appear when `repeat` joins these.
    fn outer_loop(&self) -> Option<(usize, isize)> {
        prime_factors(self.offsets.len()).find_map(|count| {
            let group = self.offsets.len() / count;
            let stride = self.offsets[group];
            let mut pairs = self.offsets.iter().zip(&self.offsets[group..]);
            let even = pairs.all(|(offset, &next)| offset.checked_add(stride) == Some(next));
            (even && self.shapes[group..] == self.shapes[..self.shapes.len() - group])
                .then_some((count, stride))
        })
    }
}

/// Each once, ascending.
fn prime_factors(mut number: usize) -> impl Iterator<Item = usize> {
    let mut least = 2;
    std::iter::from_fn(move || {
        (number > 1).then(|| {
            least = (least..=number.isqrt())
                .find(|&factor| number.is_multiple_of(factor))
                .unwrap_or(number);
            while number.is_multiple_of(least) {
                number /= least;
            }
            least
        })
    })
}
