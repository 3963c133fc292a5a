//! Whether layouts share a byte. The answers are exact, and strided layouts are not enumerated.
//!
//! The numbers here are wide, so that no difference of two addresses can overflow.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::SmallVec;

use super::{List, Placed, Shape};

/// The set of bytes that copies of a shape touch. Their order is forgotten, so every loop ascends
/// and the widest is outermost, also in a transposed array.
pub(crate) struct Footprint<'a> {
    /// The address of the lowest copy of the core.
    address: i128,
    loops: SmallVec<[Loop; 4]>,
    /// A run or a list, and not empty.
    core: &'a Shape,
    /// A loop has a stride of 0.
    repeats_itself: bool,
}

#[derive(Clone, Copy)]
struct Loop {
    count: i128,
    stride: i128,
}

/// A footprint, or some rows of one.
#[derive(Clone, Copy)]
struct Region<'a> {
    low: i128,
    high: i128,
    loops: &'a [Loop],
    core: &'a Shape,
}

impl<'a> Footprint<'a> {
    /// Of at least one copy of a shape that is not empty.
    pub fn new(address: i128, count: usize, stride: isize, shape: &'a Shape) -> Self {
        let mut footprint =
            Footprint { address, loops: SmallVec::new(), core: shape, repeats_itself: false };
        footprint.add_loop(count, stride);
        while let Shape::Repeat(node) = footprint.core {
            footprint.add_loop(node.form.count, node.form.stride);
            footprint.core = &node.form.inner;
        }
        footprint.loops.sort_unstable_by_key(|level| Reverse(level.stride));
        footprint
    }

    pub fn meets(&self, other: &Footprint) -> bool {
        self.region().meets(other.region())
    }

    pub fn overlaps_itself(&self) -> bool {
        let mut region = self.region();
        while let Some(&outer) = region.loops.first() {
            region = region.first_row();
            // Rows are alike, so it is enough to try the first against the others.
            if region
                .shifts(region, outer.stride, 1..outer.count)
                .any(|row| region.shifted(row * outer.stride).meets(region))
            {
                return true;
            }
        }
        self.repeats_itself
            || matches!(self.core, Shape::List(node)
                if *node.form.overlaps.get_or_init(|| node.form.overlaps_itself(self.core)))
    }

    fn add_loop(&mut self, count: usize, stride: isize) {
        let (count, stride) = (count as i128, stride as i128);
        self.repeats_itself |= count > 1 && stride == 0;
        if count > 1 && stride != 0 {
            self.address += (count - 1) * stride.min(0);
            let stride = stride.abs();
            self.loops.push(Loop { count, stride });
        }
    }

    fn region(&self) -> Region<'_> {
        let core = self.core.measure();
        let last: i128 = self.loops.iter().map(Loop::last).sum();
        Region {
            low: self.address + core.low as i128,
            high: self.address + last + core.high as i128,
            loops: &self.loops,
            core: self.core,
        }
    }
}

impl Loop {
    /// The offset of its last iteration.
    fn last(&self) -> i128 {
        (self.count - 1) * self.stride
    }
}

impl Region<'_> {
    fn meets(self, other: Region) -> bool {
        if self.high <= other.low || other.high <= self.low {
            return false;
        }
        let is_run =
            |region: Region| region.loops.is_empty() && matches!(region.core, Shape::Run(_));
        let wider = self.high - self.low >= other.high - other.low;
        let (divided, other) = match is_run(other) || (wider && !is_run(self)) {
            true => (self, other),
            false => (other, self),
        };
        match (divided.loops.first(), divided.core) {
            (Some(&rows), _) => divided.rows_meet(rows, other),
            (None, Shape::List(node)) => {
                let address = divided.low - node.measure.low as i128;
                let mut near = node.form.parts_near(other.low - address..other.high - address);
                near.any(|index| node.form.footprint(address, index).region().meets(other))
            }
            (None, _) => true,
        }
    }

    fn rows_meet(self, rows: Loop, other: Region) -> bool {
        let row = self.first_row();
        let mut near = row.shifts(other, rows.stride, 0..rows.count);
        if let Some(others) = other.loops.first() {
            // Only the distance between a row of each matters, and that is a multiple of `step`.
            let step = gcd(rows.stride, others.stride);
            let other_row = other.first_row();
            let mut distances =
                row.shifts(other_row, step, -others.last() / step..rows.last() / step + 1);
            let all_occur = rows.stride == others.stride;
            if all_occur || distances.end - distances.start < near.end - near.start {
                let possible = distances.any(|steps| row.shifted(steps * step).meets(other_row));
                if all_occur || !possible {
                    return possible;
                }
            }
        }
        near.any(|steps| row.shifted(steps * rows.stride).meets(other))
    }

    fn first_row(self) -> Self {
        Region { high: self.high - self.loops[0].last(), loops: &self.loops[1..], ..self }
    }

    fn shifted(self, by: i128) -> Self {
        Region { low: self.low + by, high: self.high + by, ..self }
    }

    /// The numbers of steps, of those `allowed`, that move this into the span of `other`.
    fn shifts(self, other: Region, step: i128, allowed: Range<i128>) -> Range<i128> {
        let first = (other.low - self.high).div_euclid(step) + 1;
        let last = (other.high - self.low - 1).div_euclid(step);
        first.max(allowed.start)..allowed.end.min(last + 1)
    }
}

pub(crate) fn gcd(one: i128, other: i128) -> i128 {
    if other == 0 { one } else { gcd(other, one % other) }
}

/// A part of a list, in the order of ascending lowest offset.
#[derive(Debug)]
pub(super) struct Indexed {
    index: usize,
    /// The highest end of this part and of those before it.
    high_so_far: isize,
}

impl List {
    fn footprint(&self, address: i128, index: usize) -> Footprint<'_> {
        Footprint::new(address + self.offsets[index] as i128, 1, 0, self.part(index))
    }

    fn reach(&self, index: usize) -> Range<isize> {
        let (offset, part) = (self.offsets[index], self.part(index).measure());
        offset + part.low..offset + part.high
    }

    fn by_address(&self) -> &[Indexed] {
        self.by_address.get_or_init(|| {
            let mut order: Vec<usize> = (0..self.offsets.len()).collect();
            order.sort_unstable_by_key(|&index| self.reach(index).start);
            let mut high_so_far = isize::MIN;
            let indexed = order.into_iter().map(|index| {
                high_so_far = high_so_far.max(self.reach(index).end);
                Indexed { index, high_so_far }
            });
            indexed.collect()
        })
    }

    /// At least the parts whose spans reach into `offsets`.
    fn parts_near(&self, offsets: Range<i128>) -> impl Iterator<Item = usize> {
        let parts = self.by_address();
        let first = parts.partition_point(|part| part.high_so_far as i128 <= offsets.start);
        parts[first..]
            .iter()
            .map(|part| part.index)
            .take_while(move |&index| (self.reach(index).start as i128) < offsets.end)
    }

    /// The pairs of parts whose spans meet.
    fn interleaved(&self) -> impl Iterator<Item = (usize, usize)> {
        let parts = self.by_address();
        parts.iter().enumerate().flat_map(move |(place, part)| {
            let end = self.reach(part.index).end;
            parts[place + 1..]
                .iter()
                .take_while(move |later| self.reach(later.index).start < end)
                .map(move |later| (part.index, later.index))
        })
    }

    /// `whole` is this list as a shape.
    fn overlaps_itself(&self, whole: &Shape) -> bool {
        // Many chosen columns of a matrix make more pairs than they have pieces.
        if self.interleaved().nth(whole.measure().pieces).is_some() {
            let (origin, shape) = (0, whole.clone());
            let mut runs = Placed { origin, shape }.runs();
            runs.sort_unstable();
            return !runs.is_sorted_by(|&(start, len), &(next, _)| start + len as isize <= next);
        }
        let part = |index| self.footprint(0, index);
        (0..self.offsets.len()).any(|index| part(index).overlaps_itself())
            || self.interleaved().any(|(one, other)| part(one).meets(&part(other)))
    }
}
