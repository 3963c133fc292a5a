//! Bounds, contents and counts whose right values follow from the MPI standard.

use ringbell_typecache::{Constructor, Datatype, Element, Error, Order, Plain};

fn measures(datatype: Result<Datatype, Error>) -> (usize, isize, isize) {
    let datatype = datatype.unwrap();
    (datatype.size(), datatype.lower_bound(), datatype.extent())
}

fn double_and_char() -> Datatype {
    Datatype::structure(&[1, 1], &[0, 8], &[f64::datatype(), Element::Char.into()]).unwrap()
}

#[test]
fn a_struct_is_padded_to_its_strictest_member() {
    assert_eq!(measures(Ok(double_and_char())), (9, 0, 16));
    assert_eq!(measures(Datatype::contiguous(3, &double_and_char())), (27, 0, 48));
    assert_eq!(measures(Datatype::vector(3, 1, -2, &double_and_char())), (27, -64, 80));
    assert_eq!(measures(Ok(Element::F64I32.into())), (12, 0, 16));
}

/// The type map alone would give extents of 16 and 476. These are Open MPI's.
#[test]
fn a_part_counts_with_its_padding() {
    let int = i32::datatype();
    for last in [double_and_char(), Element::F64I32.into()] {
        let fields = Datatype::structure(&[1, 1], &[4, 8], &[int.clone(), last]).unwrap();
        assert_eq!((fields.lower_bound(), fields.extent()), (4, 24));
    }
    let rows = Datatype::hvector(3, 4, 25, &int).unwrap();
    assert_eq!(measures(Datatype::hvector(2, 3, 273, &rows)), (288, 0, 480));
}

#[test]
fn bounds_that_were_set_overrule_the_data() {
    let loose = Datatype::resized(-3, 9, &i32::datatype()).unwrap();
    assert_eq!(measures(Datatype::contiguous(2, &loose)), (8, -3, 18));
    let with_far_field = Datatype::structure(&[1, 1], &[0, 100], &[loose, f64::datatype()]);
    assert_eq!(measures(with_far_field), (12, -3, 9));
}

#[test]
fn negative_and_zero_strides() {
    let int = i32::datatype();
    assert_eq!(measures(Datatype::vector(4, 1, -1, &int)), (16, -12, 16));
    let repeated = Datatype::vector(3, 1, 0, &u8::datatype()).unwrap();
    assert_eq!(repeated.pack(&[5u8], 1).unwrap(), [5, 5, 5]);
    assert_eq!(repeated.unpack(&[1, 2, 3], &mut [0u8], 1), Err(Error::Overlap));
}

#[test]
fn empty_blocks_add_nothing_wherever_they_lie() {
    let int = i32::datatype();
    assert_eq!(measures(Datatype::indexed(&[0, 0, 0], &[5, -3, isize::MAX], &int)), (0, 0, 0));
    assert_eq!(measures(Datatype::indexed(&[0, 2], &[-9, 1], &int)), (8, 4, 8));
    assert_eq!(measures(Datatype::vector(0, usize::MAX, isize::MAX, &int)), (0, 0, 0));
    assert_eq!(measures(Datatype::structure(&[], &[], &[])), (0, 0, 0));
}

#[test]
fn a_subarray_spans_its_whole_array() {
    let data: Vec<u8> = (0..12).collect();
    let part = |order| Datatype::subarray(&[3, 4], &[2, 2], &[1, 1], order, &u8::datatype());
    assert_eq!(measures(part(Order::C)), (4, 0, 12));
    assert_eq!(part(Order::C).unwrap().pack(&data, 1).unwrap(), [5, 6, 9, 10]);
    assert_eq!(part(Order::Fortran).unwrap().pack(&data, 1).unwrap(), [4, 5, 7, 8]);
}

#[test]
fn a_datatype_remembers_how_it_was_built() {
    let listed = Datatype::indexed(&[2, 1], &[7, 0], &double_and_char()).unwrap();
    let (blocks, displacements) = (vec![2, 1].into(), vec![7, 0].into());
    assert_eq!(*listed.constructor(), Constructor::Indexed { blocks, displacements });
    assert_eq!(listed.parts(), [double_and_char()]);
    assert_eq!(listed.as_predefined(), None);
    assert_eq!(listed.parts()[0].parts()[1].as_predefined(), Some(Element::Char));
    assert_eq!(listed.to_string(), "indexed(2 blocks) of structure(2 blocks)");
}

#[test]
fn an_empty_datatype_holds_no_elements() {
    let empty = Datatype::contiguous(0, &f64::datatype()).unwrap();
    assert_eq!((empty.elements_in(0), empty.elements_in(8)), (Some(0), None));
}
