//! The offsets that a part of the packed stream touches. That part is never empty here.

use std::ops::Range;

use super::{List, Repeat, Shape};

impl Shape {
    fn span(&self, part: Range<usize>) -> Range<isize> {
        let measure = self.measure();
        match self {
            _ if part.len() == measure.size => measure.low..measure.high,
            Shape::Run(_) => part.start as isize..part.end as isize,
            Shape::Repeat(node) => node.form.span(part),
            Shape::List(node) => node.form.span(part),
        }
    }

    /// The span of what `part` has in common with this shape, which starts at byte `start` of
    /// the stream and lies at `offset`.
    fn span_within(&self, start: usize, offset: isize, part: &Range<usize>) -> Range<isize> {
        let span = self.span(part.start.saturating_sub(start)..self.size().min(part.end - start));
        offset + span.start..offset + span.end
    }
}

impl Repeat {
    pub fn span(&self, part: Range<usize>) -> Range<isize> {
        let size = self.inner.size();
        let (first, last) = (part.start / size, (part.end - 1) / size);
        let of_copy = |copy| self.inner.span_within(copy * size, self.offset(copy), &part);
        match last - first {
            0 => of_copy(first),
            1 => hull(of_copy(first), of_copy(last)),
            _ => hull(hull(of_copy(first), of_copy(last)), self.reach(first + 1, last - 1)),
        }
    }
}

impl List {
    fn span(&self, part: Range<usize>) -> Range<isize> {
        let (first, last) = (self.locate(part.start), self.locate(part.end - 1));
        let of_part =
            |index| self.part(index).span_within(self.start(index), self.offsets[index], &part);
        (first + 1..=last).map(of_part).fold(of_part(first), hull)
    }
}

fn hull(one: Range<isize>, other: Range<isize>) -> Range<isize> {
    one.start.min(other.start)..one.end.max(other.end)
}
