//! `#[derive(Datatype)]`, and the padding that it keeps out of messages.
#![forbid(unsafe_code)]

use ringbell_typecache::{Complex, Datatype, Element, Error, Located, Plain, RawBuffer};

#[derive(Clone, Copy, Debug, Default, PartialEq, Datatype)]
#[datatype(crate = ringbell_typecache)]
#[repr(C)]
struct Sample {
    kind: u8,
    value: u32,
    tail: [u8; 3],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Datatype)]
#[datatype(crate = ringbell_typecache)]
#[repr(C)]
struct Both<A, B, const N: usize>(A, [B; 2]);

#[derive(Clone, Copy, Datatype)]
#[datatype(crate = ringbell_typecache)]
struct Reordered(u8, u16, u8);

#[derive(Clone, Copy, Datatype)]
#[datatype(crate = ringbell_typecache)]
#[repr(C, packed)]
struct Tight(u8, u64);

#[derive(Clone, Copy, Datatype)]
#[datatype(crate = ringbell_typecache)]
#[repr(align(64))]
struct Aligned(f32);

#[derive(Clone, Copy, Datatype)]
#[datatype(crate = ringbell_typecache)]
struct Nothing;

const SAMPLE: Sample = Sample { kind: 1, value: 0x0202_0202, tail: [3, 4, 5] };

/// The packed size, after checking what the trait promises.
fn size<T: Plain>() -> usize {
    let datatype = T::datatype();
    assert_eq!((datatype.lower_bound(), datatype.extent()), (0, size_of::<T>() as isize));
    assert_eq!(T::DENSE, datatype.is_dense());
    assert_eq!(RawBuffer::of_slice(std::ptr::dangling_mut::<T>(), 3).len(), 3 * datatype.size());
    datatype.size()
}

#[test]
fn only_fields_count() {
    assert_eq!(size::<Sample>(), 8);
    assert_eq!(size::<[[Sample; 2]; 3]>(), 48);
    assert_eq!(size::<Both<u8, Sample, 0>>(), 17);
    assert_eq!(size::<Both<f64, f32, 0>>(), 16);
    assert_eq!(size::<Reordered>(), 4);
    assert_eq!(size::<Tight>(), 9);
    assert_eq!(size::<Aligned>(), 4);
    assert_eq!(size::<Nothing>(), 0);
    assert_eq!(size::<Complex<f32>>(), 8);
    assert_eq!(size::<Located<i16>>(), 6);
    assert_eq!(Both::<f32, f32, 0>::datatype().element(), Some(Element::F32));
}

#[test]
fn structs_travel_without_their_padding() {
    let datatype = Sample::datatype();
    let packed = datatype.pack(&[SAMPLE; 20], 20).unwrap();
    assert_eq!(packed, [1, 2, 2, 2, 2, 3, 4, 5].repeat(20));
    let mut samples = [Sample::default(); 20];
    assert_eq!(datatype.unpack(&packed, &mut samples, 20), Ok(160));
    assert_eq!(samples, [SAMPLE; 20]);
}

#[test]
fn a_layout_may_pick_fields_but_not_padding() {
    let is_field = |at: usize| !matches!(at % 12, 1..4 | 11);
    for (first, stride) in (0..12).flat_map(|first| (0..26).map(move |stride| (first, stride))) {
        let bytes = Datatype::hvector(3, 1, stride as isize, &u8::datatype()).unwrap();
        let bytes = Datatype::hindexed_block(1, &[first as isize], &bytes).unwrap();
        match bytes.pack(&[SAMPLE; 6], 1) {
            Ok(_) => assert!((0..3).all(|index| is_field(first + index * stride))),
            Err(error) => {
                assert!(
                    matches!(error, Error::Padding { type_name } if type_name.ends_with("Sample"))
                );
                assert!(!(0..3).all(|index| is_field(first + index * stride)));
            }
        }
    }
}
