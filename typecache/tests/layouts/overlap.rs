//! The checks that let safe code send and receive within one array.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ringbell_typecache::{Datatype, Element, Order, Plain, RawBuffer};

use crate::{Case, Layout, SOMEWHERE, for_seeds};

#[test]
fn overlap_with_itself_is_exact_in_any_order_of_asking() {
    for_seeds(2000, |rng| {
        let layout = Case::random(rng).layout;
        for count in [rng.usize(..6), rng.usize(..6), 1] {
            let expected = layout.map.times(count).overlaps_itself();
            assert_eq!(layout.datatype.overlaps_itself(count), expected, "{}", layout.datatype);
        }
    });
}

#[test]
fn disjointness_is_exact() {
    let interleaved = AtomicUsize::new(0);
    for_seeds(4000, |rng| {
        let mut sparse_case = || {
            let layout = Layout::random(rng, &[Element::U8, Element::U16], 3, 12);
            let count = rng.usize(1..4);
            let map = layout.map.times(count);
            Case { layout, count, map }
        };
        let (one, other) = (sparse_case(), sparse_case());
        let taken: HashSet<_> = one.map.bytes().into_iter().collect();
        let (reach, others) = (one.map.reach(), other.map.reach());
        for _ in 0..12 {
            let shift = rng.isize(reach.start - others.end..=reach.end - others.start);
            let expected = other.map.bytes().iter().all(|at| !taken.contains(&(at + shift)));
            let (one, other) = (one.at(SOMEWHERE), other.at(SOMEWHERE.wrapping_add_signed(shift)));
            assert_eq!(one.is_disjoint(&other), expected);
            assert_eq!(other.is_disjoint(&one), expected);
            let spans_meet = others.start + shift < reach.end && reach.start < others.end + shift;
            interleaved.fetch_add(usize::from(expected && spans_meet), Relaxed);
        }
    });
    assert!(interleaved.into_inner() > 2000, "too few hard cases");
}

fn buffer(shift: usize, datatype: Result<Datatype, ringbell_typecache::Error>) -> RawBuffer {
    RawBuffer::new((SOMEWHERE + shift) as *mut u8, 1, &datatype.unwrap()).unwrap()
}

/// The layouts here and below have far too many pieces to be enumerated.
#[test]
fn faces_of_a_vast_array_meet_only_where_their_boxes_do() {
    const EDGE: usize = 200_000;
    let mut boxes = Vec::new();
    for axis in 0..3 {
        for start in [0, 1, EDGE - 2, EDGE - 1] {
            let (mut subsizes, mut starts) = ([EDGE - 2; 3], [1; 3]);
            (subsizes[axis], starts[axis]) = (1, start);
            let face =
                Datatype::subarray(&[EDGE; 3], &subsizes, &starts, Order::C, &f64::datatype());
            assert!(!face.as_ref().unwrap().overlaps_itself(1));
            let ranges = [0, 1, 2].map(|axis| starts[axis]..starts[axis] + subsizes[axis]);
            boxes.push((buffer(0, face), ranges));
        }
    }
    for (one, ranges) in &boxes {
        for (other, others) in &boxes {
            let mut axes = ranges.iter().zip(others);
            let apart = axes.any(|(one, other)| one.end <= other.start || other.end <= one.start);
            assert_eq!(one.is_disjoint(other), apart, "{ranges:?} and {others:?}");
        }
    }
}

#[test]
fn vast_vectors_of_different_strides_can_interleave() {
    let every = |stride| Datatype::vector(1 << 40, 1, stride, &u8::datatype());
    assert!(buffer(0, every(4)).is_disjoint(&buffer(1, every(6))));
    assert!(!buffer(0, every(4)).is_disjoint(&buffer(2, every(6))));
}

#[test]
fn columns_overlap_once_there_are_more_than_a_row_holds() {
    const COLUMNS: usize = 1 << 40;
    let column = Datatype::vector(3, 1, COLUMNS as isize, &f64::datatype()).unwrap();
    let column = Datatype::resized(0, 8, &column).unwrap();
    assert!(!column.overlaps_itself(COLUMNS));
    assert!(column.overlaps_itself(COLUMNS + 1));
}

/// Their spans all meet, so comparing them in pairs would take minutes.
#[test]
fn many_chosen_columns_are_checked_by_their_pieces() {
    const WIDTH: isize = 300_000;
    let column = Datatype::vector(2, 1, WIDTH, &f64::datatype()).unwrap();
    let column = Datatype::resized(0, 8, &column).unwrap();
    let mut chosen: Vec<_> = (0..WIDTH).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut chosen);
    chosen.truncate(100_000);
    let overlaps = |chosen: &[isize]| {
        let columns = Datatype::indexed_block(1, chosen, &column);
        columns.unwrap().overlaps_itself(1)
    };
    assert!(!overlaps(&chosen));
    chosen.push(chosen[77] + WIDTH);
    assert!(overlaps(&chosen));
}
