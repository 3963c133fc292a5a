//! A type map as the MPI standard writes it out, and random layouts with theirs.
//!
//! The tests of whole jobs use this file too.

use std::ops::Range;

use fastrand::Rng;

use super::{Datatype, Element, Order};

#[derive(Clone, Debug, Default)]
pub struct TypeMap {
    pub elements: Vec<(Element, isize)>,
    /// Lower and upper bounds that were set.
    markers: Vec<(isize, isize)>,
    /// The highest upper bound among the parts, which includes their padding.
    end: Option<isize>,
}

#[derive(Clone)]
pub struct Layout {
    pub datatype: Datatype,
    pub map: TypeMap,
}

impl TypeMap {
    fn of(element: Element) -> TypeMap {
        let fields = element.fields().map_or(vec![(element, 0)], Vec::from);
        TypeMap {
            elements: fields.iter().map(|&(field, at)| (field, at as isize)).collect(),
            ..TypeMap::default()
        }
    }

    /// Each item is a number of copies, their displacement in bytes, and what is copied.
    fn blocks<'a>(blocks: impl IntoIterator<Item = (usize, isize, &'a TypeMap)>) -> TypeMap {
        let mut all = TypeMap::default();
        for (count, displacement, inner) in blocks {
            let (lower, extent) = inner.bounds();
            for by in (0..count as isize).map(|copy| displacement + copy * extent) {
                all.elements.extend(inner.elements.iter().map(|&(element, at)| (element, at + by)));
                all.markers.extend(inner.markers.iter().map(|&(low, high)| (low + by, high + by)));
                if !inner.elements.is_empty() {
                    all.end = all.end.max(Some(lower + extent + by));
                }
            }
        }
        all
    }

    pub fn times(&self, count: usize) -> TypeMap {
        TypeMap::blocks([(count, 0, self)])
    }

    pub fn reach(&self) -> Range<isize> {
        let starts = self.elements.iter().map(|&(_, at)| at);
        let ends = self.elements.iter().map(|&(element, at)| at + element.size() as isize);
        starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
    }

    /// The lower bound and the extent.
    pub fn bounds(&self) -> (isize, isize) {
        if let Some(lower) = self.markers.iter().map(|marker| marker.0).min() {
            let upper = self.markers.iter().map(|marker| marker.1).max().unwrap();
            return (lower, upper - lower);
        }
        let alignments = self.elements.iter().map(|(element, _)| element.alignment());
        let Range { start, end } = self.reach();
        let length = (start..self.end.unwrap_or(end)).len();
        (start, length.next_multiple_of(alignments.max().unwrap_or(1)) as isize)
    }

    /// The displacement of each byte of the packed stream.
    pub fn bytes(&self) -> Vec<isize> {
        let of_element = |&(element, at): &(Element, isize)| at..at + element.size() as isize;
        self.elements.iter().flat_map(of_element).collect()
    }

    pub fn overlaps_itself(&self) -> bool {
        let mut bytes = self.bytes();
        bytes.sort_unstable();
        bytes.windows(2).any(|pair| pair[0] == pair[1])
    }
}

impl Layout {
    pub fn of(element: Element) -> Layout {
        Layout { datatype: Datatype::of(element), map: TypeMap::of(element) }
    }

    /// Up to `depth` nested constructors over `elements`, with about `budget` of them at most.
    pub fn random(rng: &mut Rng, elements: &[Element], depth: usize, budget: usize) -> Layout {
        if depth == 0 {
            return Layout::of(elements[rng.usize(..elements.len())]);
        }
        if rng.u8(..7) == 0 {
            return Layout::structure(rng, elements, depth, budget);
        }
        let (levels, share) = (rng.usize(depth / 2..depth), rng.usize(1..8));
        let inner = Layout::random(rng, elements, levels, budget / share);
        let room = (budget / inner.map.elements.len().max(1)).max(1);
        match rng.u8(..11) {
            0 => inner.contiguous(rng, room),
            1..4 => inner.vector(rng, room),
            4..7 => inner.indexed(rng, room),
            7..9 => inner.subarray(rng, room),
            _ => inner.resized(rng),
        }
    }

    fn contiguous(self, rng: &mut Rng, room: usize) -> Layout {
        let count = amount(rng, room);
        let datatype = match count {
            1 => Datatype::dup(&self.datatype),
            _ => Datatype::contiguous(count, &self.datatype),
        };
        Layout::new(datatype, self.map.times(count))
    }

    fn vector(self, rng: &mut Rng, room: usize) -> Layout {
        let count = amount(rng, room);
        let block = amount(rng, room / count.max(1));
        let (in_bytes, extent) = (rng.bool(), self.map.bounds().1);
        let mut stride = step(rng, block);
        let datatype = if in_bytes {
            stride = stride * extent + rng.isize(0..3) * rng.isize(0..5);
            Datatype::hvector(count, block, stride, &self.datatype)
        } else {
            Datatype::vector(count, block, stride, &self.datatype)
        };
        let stride = if in_bytes { stride } else { stride * extent };
        let blocks = (0..count as isize).map(|index| (block, index * stride, &self.map));
        Layout::new(datatype, TypeMap::blocks(blocks))
    }

    fn indexed(self, rng: &mut Rng, room: usize) -> Layout {
        let count = amount(rng, room);
        let longest = room / count.max(1);
        let (in_bytes, equal, block) = (rng.bool(), rng.bool(), amount(rng, longest));
        let length = |rng: &mut Rng| if equal { block } else { amount(rng, longest) };
        // A short period gives the list a pattern to find.
        let period = if rng.bool() { rng.usize(1..4) } else { count };
        let steps: Vec<_> = (0..period).map(|_| (length(rng), rng.isize(0..3))).collect();
        let mut next = rng.isize(-4..4);
        let place = |&(length, gap): &(usize, isize)| {
            next += length as isize + gap;
            (length, next - length as isize)
        };
        let mut blocks: Vec<_> = steps.iter().cycle().take(count).map(place).collect();
        match rng.u8(..8) {
            0 | 1 => rng.shuffle(&mut blocks),
            2 => blocks.reverse(),
            3 if count > 0 => blocks[rng.usize(..count)].1 = rng.isize(-4..=next),
            _ => {}
        }
        let extent = self.map.bounds().1;
        let (lengths, places): (Vec<_>, Vec<_>) = blocks.iter().copied().unzip();
        let bytes: Vec<_> = places.iter().map(|place| place * extent).collect();
        let datatype = match (in_bytes, equal) {
            (false, true) => Datatype::indexed_block(block, &places, &self.datatype),
            (true, true) => Datatype::hindexed_block(block, &bytes, &self.datatype),
            (false, false) => Datatype::indexed(&lengths, &places, &self.datatype),
            (true, false) => Datatype::hindexed(&lengths, &bytes, &self.datatype),
        };
        let blocks = blocks.iter().map(|&(length, at)| (length, at * extent, &self.map));
        Layout::new(datatype, TypeMap::blocks(blocks))
    }

    fn structure(rng: &mut Rng, elements: &[Element], depth: usize, budget: usize) -> Layout {
        let mut next = rng.isize(-16..16);
        let mut fields = Vec::new();
        for _ in 0..amount(rng, 4) {
            let levels = rng.usize(..depth);
            let part = Layout::random(rng, elements, levels, budget / 8);
            let count = amount(rng, 2);
            let reach = part.map.times(count).reach();
            let at = next - reach.start + if rng.u8(..8) == 0 { -rng.isize(0..40) } else { 0 };
            next += reach.len() as isize + rng.isize(0..2) * rng.isize(0..12);
            fields.push((count, at, part));
        }
        if rng.bool() {
            rng.shuffle(&mut fields);
        }
        let (counts, places): (Vec<_>, Vec<_>) =
            fields.iter().map(|field| (field.0, field.1)).unzip();
        let parts: Vec<_> = fields.iter().map(|field| field.2.datatype.clone()).collect();
        let blocks = fields.iter().map(|(count, at, part)| (*count, *at, &part.map));
        Layout::new(Datatype::structure(&counts, &places, &parts), TypeMap::blocks(blocks))
    }

    fn subarray(self, rng: &mut Rng, mut room: usize) -> Layout {
        let (mut sizes, mut subsizes, mut starts) = (vec![], vec![], vec![]);
        let mut places = vec![0];
        for _ in 0..rng.usize(1..4) {
            let (subsize, start) = (amount(rng, room), rng.usize(..3));
            let size = start + subsize + rng.usize(..3);
            let row = |place: &usize| place * size + start..place * size + start + subsize;
            places = places.iter().flat_map(row).collect();
            room /= subsize.max(1);
            sizes.push(size);
            subsizes.push(subsize);
            starts.push(start);
        }
        let order = if rng.bool() { Order::C } else { Order::Fortran };
        if order == Order::Fortran {
            [&mut sizes, &mut subsizes, &mut starts].into_iter().for_each(|list| list.reverse());
        }
        let extent = self.map.bounds().1;
        let mut map =
            TypeMap::blocks(places.iter().map(|&at| (1, at as isize * extent, &self.map)));
        map.markers = vec![(0, sizes.iter().product::<usize>() as isize * extent)];
        Layout::new(Datatype::subarray(&sizes, &subsizes, &starts, order, &self.datatype), map)
    }

    fn resized(mut self, rng: &mut Rng) -> Layout {
        let first = self.map.elements.first().map_or(0, |(element, _)| element.size());
        let extent = match rng.u8(..4) {
            0 => first as isize,
            1 => rng.isize(-20..20),
            _ => self.map.reach().len() as isize + rng.isize(0..9),
        };
        let lower = rng.isize(-8..8);
        self.map.markers = vec![(lower, lower + extent)];
        Layout::new(Datatype::resized(lower, extent, &self.datatype), self.map)
    }

    fn new(datatype: Result<Datatype, impl std::fmt::Debug>, map: TypeMap) -> Layout {
        let datatype = datatype.unwrap();
        Layout { datatype, map }
    }
}

/// Now and then 0, often small, and at most `most`.
fn amount(rng: &mut Rng, most: usize) -> usize {
    match rng.u8(..40) {
        0 => 0,
        1..20 => rng.usize(1..=most.clamp(1, 4)),
        _ => rng.usize(1..=most.max(1)),
    }
}

/// A distance between blocks of this length: mostly apart, and at times backwards or too short.
fn step(rng: &mut Rng, block: usize) -> isize {
    let apart = block as isize + rng.isize(0..4);
    match rng.u8(..8) {
        0 => -apart,
        1 => rng.isize(-2..=2),
        _ => apart,
    }
}
