//! Whether layouts share a byte. The answers are exact, and strided layouts are not enumerated.

use std::ops::Range;

use super::{List, Repeat, Shape};

/// A shape at an address. The numbers are wide so that no difference of two can overflow.
#[derive(Clone, Copy)]
pub(crate) struct Region<'a> {
    low: i128,
    high: i128,
    form: Form<'a>,
}

#[derive(Clone, Copy)]
enum Form<'a> {
    Run,
    Rows(Rows<'a>),
    List(i128, &'a List),
}

/// Two or more copies of a shape, by ascending address.
#[derive(Clone, Copy)]
struct Rows<'a> {
    lowest: i128,
    count: i128,
    stride: i128,
    inner: &'a Shape,
}

impl<'a> Region<'a> {
    pub fn run(address: i128, len: usize) -> Self {
        Region {
            low: address,
            high: address + len as i128,
            form: Form::Run,
        }
    }

    pub fn repeat(address: i128, repeat: &'a Repeat) -> Self {
        Region::copies(address, repeat.count, repeat.stride, &repeat.inner)
    }

    pub fn copies(address: i128, count: usize, stride: isize, inner: &'a Shape) -> Self {
        if count == 1 || stride == 0 {
            return Region::new(address, inner);
        }
        let (measure, last) = (inner.measure(), (count - 1) as i128 * stride as i128);
        let lowest = address + last.min(0);
        Region {
            low: lowest + measure.low as i128,
            high: address + last.max(0) + measure.high as i128,
            form: Form::Rows(Rows {
                lowest,
                count: count as i128,
                stride: (stride as i128).abs(),
                inner,
            }),
        }
    }

    fn new(address: i128, shape: &'a Shape) -> Self {
        match shape {
            &Shape::Run(len) => Region::run(address, len),
            Shape::Repeat(node) => Region::repeat(address, &node.form),
            Shape::List(node) => Region {
                low: address + node.measure.low as i128,
                high: address + node.measure.high as i128,
                form: Form::List(address, &node.form),
            },
        }
    }

    /// Whether the two have a byte in common. Neither is empty.
    pub fn meets(&self, other: &Region) -> bool {
        if self.high <= other.low || other.high <= self.low {
            return false;
        }
        let (wide, narrow) = match (self.form, other.form) {
            (_, Form::Run) => (self, other),
            (Form::Run, _) => (other, self),
            _ if self.high - self.low >= other.high - other.low => (self, other),
            _ => (other, self),
        };
        match wide.form {
            Form::Run => true,
            Form::Rows(rows) => rows.meet(narrow),
            Form::List(address, list) => list
                .parts_near(narrow.low - address..narrow.high - address)
                .any(|index| list.region(address, index).meets(narrow)),
        }
    }
}

impl<'a> Rows<'a> {
    fn meet(&self, other: &Region) -> bool {
        let near = self.shifts_towards(other, self.stride, 0..self.count);
        if let Form::Rows(others) = other.form {
            // Only the distance between a row of each matters, and that is a multiple of `step`.
            let step = greatest_common_divisor(self.stride, others.stride);
            let last = |rows: &Rows| (rows.count - 1) * (rows.stride / step);
            let other_row = others.shifted(0);
            let mut distances =
                self.shifts_towards(&other_row, step, -last(&others)..last(self) + 1);
            let all_occur = self.stride == others.stride;
            if all_occur || distances.end - distances.start < near.end - near.start {
                let possible = distances.any(|steps| self.shifted(steps * step).meets(&other_row));
                if all_occur || !possible {
                    return possible;
                }
            }
        }
        near.into_iter()
            .any(|row| self.shifted(row * self.stride).meets(other))
    }

    /// The lowest row, moved.
    fn shifted(&self, by: i128) -> Region<'a> {
        Region::new(self.lowest + by, self.inner)
    }

    /// The numbers of steps, of those `allowed`, that move the lowest row into the span of `other`.
    fn shifts_towards(&self, other: &Region, step: i128, allowed: Range<i128>) -> Range<i128> {
        let row = self.inner.measure();
        let (low, high) = (
            self.lowest + row.low as i128,
            self.lowest + row.high as i128,
        );
        let first = (other.low - high).div_euclid(step) + 1;
        let last = (other.high - low - 1).div_euclid(step);
        first.max(allowed.start)..allowed.end.min(last + 1)
    }
}

fn greatest_common_divisor(one: i128, other: i128) -> i128 {
    match other {
        0 => one,
        _ => greatest_common_divisor(other, one % other),
    }
}

/// The parts of a list by ascending lowest offset. Built on first use.
#[derive(Debug)]
pub(super) struct AddressIndex(Box<[Indexed]>);

#[derive(Debug)]
struct Indexed {
    index: usize,
    /// The highest end of this part and of those before it.
    high_so_far: isize,
}

impl AddressIndex {
    pub const BYTES_PER_PART: usize = size_of::<Indexed>();
}

impl List {
    fn region(&self, address: i128, index: usize) -> Region<'_> {
        Region::new(address + self.offsets[index] as i128, self.part(index))
    }

    fn low(&self, index: usize) -> isize {
        self.offsets[index] + self.part(index).measure().low
    }

    fn by_address(&self) -> &[Indexed] {
        let build = || {
            let mut order: Vec<usize> = (0..self.offsets.len()).collect();
            order.sort_unstable_by_key(|&index| self.low(index));
            let mut high_so_far = isize::MIN;
            let indexed = order.into_iter().map(|index| {
                high_so_far =
                    high_so_far.max(self.offsets[index] + self.part(index).measure().high);
                Indexed { index, high_so_far }
            });
            AddressIndex(indexed.collect())
        };
        &self.by_address.get_or_init(build).0
    }

    /// At least the parts whose spans reach into `offsets`.
    fn parts_near(&self, offsets: Range<i128>) -> impl Iterator<Item = usize> {
        let parts = self.by_address();
        let first = parts.partition_point(|part| part.high_so_far as i128 <= offsets.start);
        parts[first..]
            .iter()
            .map(|part| part.index)
            .take_while(move |&index| (self.low(index) as i128) < offsets.end)
    }

    fn overlaps_itself(&self) -> bool {
        let parts = self.by_address();
        parts.iter().enumerate().any(|(place, part)| {
            let region = self.region(0, part.index);
            self.part(part.index).overlaps_itself()
                || parts[place + 1..]
                    .iter()
                    .map(|later| self.region(0, later.index))
                    .take_while(|later| later.low < region.high)
                    .any(|later| later.meets(&region))
        })
    }
}

impl Shape {
    fn overlaps_itself(&self) -> bool {
        match self {
            Shape::Run(_) => false,
            Shape::Repeat(node) => *node.overlaps.get_or_init(|| {
                let repeat = &node.form;
                repeat.inner.copies_overlap(repeat.count, repeat.stride)
            }),
            Shape::List(node) => *node.overlaps.get_or_init(|| node.form.overlaps_itself()),
        }
    }

    /// Whether `count` copies, `stride` apart, name some byte twice.
    pub fn copies_overlap(&self, count: usize, stride: isize) -> bool {
        if count == 0 || self.size() == 0 {
            return false;
        }
        if count == 1 || self.overlaps_itself() {
            return self.overlaps_itself();
        }
        if stride.unsigned_abs() >= self.width() || self.copies_nest(count, stride) {
            return false;
        }
        Region::new(0, self).meets(&Region::copies(stride as i128, count - 1, stride, self))
    }

    /// Whether the loops, taken by ascending stride, each step over all that the earlier ones
    /// cover, as those of a transposed array do.
    fn copies_nest(&self, count: usize, stride: isize) -> bool {
        let mut loops = vec![(stride.unsigned_abs(), count)];
        let mut innermost = self;
        while let Shape::Repeat(node) = innermost {
            loops.push((node.form.stride.unsigned_abs(), node.form.count));
            innermost = &node.form.inner;
        }
        loops.sort_unstable();
        let step_over = |covered: usize, (stride, count): (usize, usize)| {
            (stride >= covered).then(|| covered.saturating_add(stride.saturating_mul(count - 1)))
        };
        loops
            .into_iter()
            .try_fold(innermost.width(), step_over)
            .is_some()
    }

    fn width(&self) -> usize {
        let measure = self.measure();
        measure.high.abs_diff(measure.low)
    }
}
