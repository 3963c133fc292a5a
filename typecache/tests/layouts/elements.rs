//! Elements against the structs of C.

use std::mem::offset_of;

use ringbell_typecache::Element;

#[repr(C)]
struct Pair<V, I>(V, I);

fn check_pair<V, I>(element: Element) {
    let [(value, at_value), (index, at_index)] = element.fields().unwrap();
    assert_eq!((value.size(), at_value), (size_of::<V>(), 0));
    assert_eq!(index.size(), size_of::<I>());
    assert_eq!(at_index, offset_of!(Pair<V, I>, 1));
    assert_eq!(element.size(), size_of::<V>() + size_of::<I>());
    assert_eq!(element.extent(), size_of::<Pair<V, I>>());
    assert_eq!(element.alignment(), align_of::<Pair<V, I>>());
}

#[test]
fn pairs_are_laid_out_as_c_structs() {
    check_pair::<f32, i32>(Element::F32I32);
    check_pair::<f64, i32>(Element::F64I32);
    check_pair::<i64, i32>(Element::I64I32);
    check_pair::<i16, i32>(Element::I16I32);
    check_pair::<u128, i32>(Element::LongDoubleI32);
    check_pair::<i32, i32>(Element::I32I32);
    check_pair::<i64, i64>(Element::I64I64);
    check_pair::<f32, f32>(Element::F32F32);
    check_pair::<f64, f64>(Element::F64F64);
}

#[test]
fn a_complex_number_is_aligned_as_its_parts() {
    let element = Element::ComplexF64;
    assert_eq!((element.size(), element.extent()), (16, 16));
    assert_eq!((element.alignment(), element.fields()), (8, None));
}
