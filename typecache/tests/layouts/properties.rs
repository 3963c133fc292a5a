//! What a random layout does equals what its type map says.
#![allow(unsafe_code)]

use std::iter;
use std::ops::Range;

use fastrand::Rng;
use ringbell_typecache::{Datatype, Element, Error, Piece, Plain, RawBuffer};

use crate::{Case, Layout, SOMEWHERE, for_seeds};

/// Random bytes around a case.
struct Memory {
    bytes: Vec<u8>,
    /// The index of each byte of the packed stream.
    places: Vec<usize>,
    buffer: RawBuffer,
}

impl Memory {
    fn new(rng: &mut Rng, case: &Case) -> Memory {
        const MARGIN: usize = 80;
        let reach = case.map.reach();
        let mut bytes = noise(rng, reach.len() + 2 * MARGIN);
        let origin = MARGIN as isize - reach.start;
        let places = case.map.bytes().iter().map(|at| (at + origin) as usize).collect();
        let buffer = case.at(bytes.as_mut_ptr().wrapping_offset(origin) as usize);
        Memory { bytes, places, buffer }
    }

    fn stream(&self) -> Vec<u8> {
        self.places.iter().map(|&place| self.bytes[place]).collect()
    }

    fn after_writing(&self, stream: &[u8]) -> Vec<u8> {
        let mut bytes = self.bytes.clone();
        iter::zip(&self.places, stream).for_each(|(&place, &byte)| bytes[place] = byte);
        bytes
    }
}

fn noise(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// A case that fits in memory, and that can be received if `apart`.
fn real_case(rng: &mut Rng, apart: bool) -> Case {
    let suits =
        |case: &Case| case.map.reach().len() < 1 << 20 && !(apart && case.map.overlaps_itself());
    iter::repeat_with(|| Case::random(rng)).find(suits).unwrap()
}

/// All of `0..len` in random segments, in random order.
fn segments(rng: &mut Rng, len: usize) -> Vec<Range<usize>> {
    let mut cuts: Vec<_> = (0..rng.usize(..6)).map(|_| rng.usize(..=len)).collect();
    cuts.extend([0, len]);
    cuts.sort_unstable();
    let mut segments: Vec<_> = cuts.windows(2).map(|pair| pair[0]..pair[1]).collect();
    rng.shuffle(&mut segments);
    segments
}

fn merged(displacements: &[isize]) -> Vec<Piece> {
    let piece =
        |run: &[isize]| Piece { address: SOMEWHERE.wrapping_add_signed(run[0]), len: run.len() };
    displacements.chunk_by(|one, next| one + 1 == *next).map(piece).collect()
}

#[test]
fn sizes_and_bounds() {
    for_seeds(3000, |rng| {
        let Case { layout, count, map } = Case::random(rng);
        let (datatype, one) = (&layout.datatype, &layout.map);
        assert_eq!(datatype.size(), one.bytes().len(), "{datatype}");
        assert_eq!((datatype.lower_bound(), datatype.extent()), one.bounds(), "{datatype}");
        assert_eq!(datatype.true_lower_bound(), one.reach().start);
        assert_eq!(datatype.true_extent(), one.reach().len() as isize);
        assert_eq!(datatype.reach(count), Ok(map.reach()));
    });
}

#[test]
fn pieces_and_spans_from_any_byte() {
    for_seeds(2000, |rng| {
        let case = Case::random(rng);
        let (buffer, bytes) = (case.at(SOMEWHERE), case.map.bytes());
        let pieces = merged(&bytes).len();
        assert_eq!((buffer.len(), buffer.piece_count()), (bytes.len(), pieces));
        assert_eq!(buffer.as_contiguous().is_some(), pieces <= 1);
        assert_eq!(buffer.gathers(24), pieces <= 1 || bytes.len() / pieces >= 24);
        for segment in segments(rng, bytes.len()) {
            let expected = merged(&bytes[segment.clone()]);
            assert_eq!(buffer.pieces(segment.clone()).collect::<Vec<_>>(), expected);
            let low = expected.iter().map(|piece| piece.address).min();
            let high = expected.iter().map(|piece| piece.address + piece.len).max();
            match low.zip(high) {
                Some((low, high)) => assert_eq!(buffer.span(segment), low..high),
                None => assert!(buffer.span(segment).is_empty()),
            }
        }
    });
}

#[test]
fn packing_in_any_segments() {
    for_seeds(2000, |rng| {
        let case = real_case(rng, false);
        let memory = Memory::new(rng, &case);
        let stream = memory.stream();
        for segment in segments(rng, stream.len()) {
            let mut packed = vec![7; segment.len() + 128];
            // SAFETY: the memory holds the layout, and `packed` the segment.
            unsafe { memory.buffer.pack(segment.start, packed[64..].as_mut_ptr(), segment.len()) };
            assert!(packed == [&[7; 64], &stream[segment], &[7; 64]].concat());
        }
    });
}

#[test]
fn unpacking_in_any_segments_spares_the_gaps() {
    for_seeds(2000, |rng| {
        let case = real_case(rng, true);
        let memory = Memory::new(rng, &case);
        let stream = noise(rng, memory.places.len());
        let expected = memory.after_writing(&stream);
        for segment in segments(rng, stream.len()) {
            let packed = stream[segment.clone()].to_vec();
            // SAFETY: the memory holds the layout, and `packed` the segment.
            unsafe { memory.buffer.unpack(segment.start, packed.as_ptr(), packed.len()) };
        }
        assert!(memory.bytes == expected, "{}", case.layout.datatype);
    });
}

#[test]
fn copying_between_different_layouts() {
    for_seeds(1000, |rng| {
        let (from, to) = (real_case(rng, false), real_case(rng, true));
        let (source, target) = (Memory::new(rng, &from), Memory::new(rng, &to));
        let len = source.places.len().min(target.places.len());
        let expected = target.after_writing(&source.stream()[..len]);
        // SAFETY: each memory holds its layout.
        unsafe { target.buffer.copy_from(&source.buffer, len) };
        assert!(target.bytes == expected);
    });
}

#[test]
fn a_slice_is_refused_exactly_when_the_layout_leaves_it() {
    for_seeds(1000, |rng| {
        let case = Case::random(rng);
        let reach = case.map.reach();
        let origin = (rng.isize(-1..=1) - reach.start).max(0);
        let len = (origin + reach.end + rng.isize(-1..=1)).max(0);
        let (start, datatype) = (SOMEWHERE as *mut u8, &case.layout.datatype);
        let made = RawBuffer::within(start, len as usize, origin as usize, case.count, datatype);
        let reach = origin + reach.start..origin + reach.end;
        let inside = reach.is_empty() || (reach.start >= 0 && reach.end <= len);
        let bytes = len as usize;
        assert_eq!(made.err(), (!inside).then_some(Error::OutOfBounds { reach, bytes }));
    });
}

#[test]
fn elements_are_counted_at_every_byte() {
    for_seeds(300, |rng| {
        let Case { layout, map, .. } = Case::random(rng);
        let mut bytes = 0;
        for (before, (element, _)) in map.elements.iter().enumerate() {
            assert_eq!(layout.datatype.elements_in(bytes), Some(before));
            assert_eq!(layout.datatype.bytes_of_elements(before), Some(bytes));
            if element.size() > 1 {
                assert_eq!(layout.datatype.elements_in(bytes + rng.usize(1..element.size())), None);
            }
            bytes += element.size();
        }
        assert_eq!(layout.datatype.elements_in(bytes), Some(map.elements.len()));
    });
}

#[test]
fn the_signature_depends_on_the_sequence_of_elements_alone() {
    for_seeds(500, |rng| {
        let Case { layout, count, map } = Case::random(rng);
        let signature = |parts: &[Datatype]| {
            let flat = Datatype::structure(&vec![1; parts.len()], &vec![0; parts.len()], parts);
            flat.unwrap().signature(1)
        };
        let mut parts: Vec<_> = map.elements.iter().map(|&(element, _)| element.into()).collect();
        let expected = signature(&parts);
        assert_eq!(layout.datatype.signature(count), expected);
        let before = parts.clone();
        rng.shuffle(&mut parts);
        assert_eq!(signature(&parts) == expected, parts == before);
        assert_ne!(signature(&[before, vec![i8::datatype()]].concat()), expected);
    });
}

#[test]
fn a_sole_element_type_is_known() {
    for_seeds(1000, |rng| {
        let layout = Layout::random(rng, &[Element::F32, Element::I32], 3, 40);
        let mut elements = layout.map.elements.iter().map(|&(element, _)| element);
        if let Some(first) = elements.next() {
            let sole = elements.all(|element| element == first).then_some(first);
            assert_eq!(layout.datatype.element(), sole);
        }
    });
}

/// Two plans are equal if they are encoded alike.
fn plan(datatype: &Datatype) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 16];
    let buffer = RawBuffer::new(SOMEWHERE as *mut u8, 1, datatype).unwrap();
    let len = buffer.encode(&mut bytes).unwrap();
    bytes[..len].to_vec()
}

fn byte_by_byte(layout: &Layout) -> Datatype {
    let listed = Datatype::hindexed_block(1, &layout.map.bytes(), &u8::datatype()).unwrap();
    Datatype::resized(0, layout.datatype.extent(), &listed).unwrap()
}

#[test]
fn the_same_few_pieces_have_one_plan_however_they_are_built() {
    for_seeds(1000, |rng| {
        let layout = Case::random(rng).layout;
        if merged(&layout.map.bytes()).len() <= 64 {
            assert_eq!(plan(&layout.datatype), plan(&byte_by_byte(&layout)));
        }
    });
}

#[test]
fn nested_strides_are_found_in_a_list_of_any_length() {
    for_seeds(300, |rng| {
        let (mut nested, mut places) = (f32::datatype(), vec![0]);
        for _ in 0..rng.usize(1..4) {
            let count = rng.usize(1..25);
            let gap = rng.isize(1..3) * 4;
            let stride = nested.true_extent() + gap;
            nested = Datatype::hvector(count, 1, stride, &nested).unwrap();
            let copy = |copy| places.iter().map(move |place| place + copy * stride);
            places = (0..count as isize).flat_map(copy).collect();
        }
        let listed = Datatype::hindexed_block(1, &places, &f32::datatype()).unwrap();
        assert_eq!(plan(&listed), plan(&nested));
    });
}
