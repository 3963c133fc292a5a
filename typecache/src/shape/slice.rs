//! A part of the packed stream as a shape of its own, and searching a shape by offset.

use std::ops::Range;

use super::{List, Parts, Repeat, Shape};

/// A shape, and the offset of its first byte.
type Part = (isize, Shape);

const FITS: &str = "a part is no larger than its whole";

impl Shape {
    /// `range` is not empty.
    fn slice(&self, range: Range<usize>) -> Part {
        match self {
            _ if range.len() == self.size() => (0, self.clone()),
            Shape::Run(_) => (range.start as isize, Shape::Run(range.len())),
            Shape::Repeat(node) => node.form.slice(range),
            Shape::List(node) => node.form.slice(range),
        }
    }

    /// What `range` has in common with this shape, which starts at byte `start` of the stream and
    /// lies at `offset`.
    fn slice_within(&self, start: usize, offset: isize, range: &Range<usize>) -> Part {
        let own = range.start.saturating_sub(start)..self.size().min(range.end - start);
        let (first, shape) = self.slice(own);
        (offset + first, shape)
    }

    fn ascends(&self) -> bool {
        match self {
            Shape::Run(_) => true,
            Shape::Repeat(node) => node.form.ascends(),
            Shape::List(node) => node.form.ascends(),
        }
    }

    fn bytes_below(&self, offset: usize) -> usize {
        match self {
            &Shape::Run(len) => len.min(offset),
            Shape::Repeat(node) => node.form.bytes_below(offset),
            Shape::List(node) => {
                let list = &node.form;
                let index = list.offsets.partition_point(|&start| start as usize <= offset) - 1;
                let within = offset - list.offsets[index] as usize;
                list.start(index) + list.part(index).bytes_below(within)
            }
        }
    }
}

impl Repeat {
    /// `range` is not empty. The whole copies in it stay one repeat.
    pub fn slice(&self, range: Range<usize>) -> Part {
        let size = self.inner.size();
        let (first, last) = (range.start / size, (range.end - 1) / size);
        let of_copy = |copy| self.inner.slice_within(copy * size, self.offset(copy), &range);
        if first == last {
            return of_copy(first);
        }
        let whole = range.start.div_ceil(size)..range.end / size;
        let head = (first < whole.start).then(|| of_copy(first));
        let middle = match whole.len() {
            0 => None,
            1 => Some(of_copy(whole.start)),
            count => {
                let copies = Shape::from_repeat(Repeat { count, ..self.clone() }).expect(FITS);
                Some((self.offset(whole.start), copies))
            }
        };
        let tail = (whole.end <= last).then(|| of_copy(last));
        join([head, middle, tail].into_iter().flatten().collect())
    }

    /// Whether each byte of the stream lies above the one before.
    pub fn ascends(&self) -> bool {
        (self.count == 1 || self.inner.measure().high <= self.stride) && self.inner.ascends()
    }

    /// How many bytes lie below `offset`, if it ascends.
    pub fn bytes_below(&self, offset: usize) -> usize {
        let copy = offset.checked_div(self.stride as usize).unwrap_or(0).min(self.count - 1);
        copy * self.inner.size() + self.inner.bytes_below(offset - self.offset(copy) as usize)
    }
}

impl List {
    fn slice(&self, range: Range<usize>) -> Part {
        let (first, last) = (self.locate(range.start), self.locate(range.end - 1));
        let of_part =
            |index| self.part(index).slice_within(self.start(index), self.offsets[index], &range);
        let Parts::Same(shape) = &self.parts else {
            return join((first..=last).map(of_part).collect());
        };
        if last - first < 3 {
            return join((first..=last).map(of_part).collect());
        }
        let origin = self.offsets[first + 1];
        let offsets = self.offsets[first + 1..last].iter().map(|offset| offset - origin).collect();
        let middle = Shape::from_list(offsets, Parts::Same(shape.clone())).expect(FITS);
        join(vec![of_part(first), (origin, middle), of_part(last)])
    }

    fn ascends(&self) -> bool {
        let ends_in_time =
            |(index, pair): (usize, &[isize])| pair[0] + self.part(index).measure().high <= pair[1];
        self.offsets.windows(2).enumerate().all(ends_in_time)
            && match &self.parts {
                Parts::Same(shape) => shape.ascends(),
                Parts::Each { shapes, .. } => shapes.iter().all(Shape::ascends),
            }
    }
}

/// One or more parts in a row.
fn join(mut parts: Vec<Part>) -> Part {
    if parts.len() == 1 {
        return parts.remove(0);
    }
    let origin = parts[0].0;
    let offsets = parts.iter().map(|(offset, _)| offset - origin).collect();
    let shapes = Parts::each(parts.into_iter().map(|(_, shape)| shape).collect()).expect(FITS);
    (origin, Shape::from_list(offsets, shapes).expect(FITS))
}
