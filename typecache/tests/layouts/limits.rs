//! Arguments that are refused, and the largest that are not.

use fastrand::Rng;
use ringbell_typecache::{Datatype, Error, Order, Plain, RawBuffer};

use crate::{SOMEWHERE, for_seeds};

#[test]
fn sizes_and_extents_that_overflow() {
    let (double, byte) = (f64::datatype(), u8::datatype());
    for made in [
        Datatype::contiguous(1 << 60, &double),
        Datatype::vector(2, 1, isize::MAX / 4, &double),
        Datatype::vector(usize::MAX, 1, 0, &byte),
        Datatype::hindexed_block(1, &[isize::MIN, isize::MAX - 1], &byte),
        Datatype::hindexed_block(1, &[isize::MAX], &byte),
        Datatype::resized(1, isize::MAX, &byte),
        Datatype::subarray(&[1 << 32, 1 << 32], &[1, 1], &[0, 0], Order::C, &byte),
    ] {
        assert_eq!(made, Err(Error::Overflow));
    }
    let wide = Datatype::resized(0, 1 << 62, &byte).unwrap();
    assert_eq!(wide.pack(&[0u8], 3), Err(Error::Overflow));
    assert!(RawBuffer::new(std::ptr::null_mut(), usize::MAX, &double).is_err());
}

fn extreme(rng: &mut Rng) -> isize {
    let magnitude = [0, 0, 2, 1 << 31, 1 << 61, 1 << 62, isize::MAX][rng.usize(..7)];
    let sign = if rng.u8(..4) == 0 { -1 } else { 1 };
    (sign * magnitude).wrapping_add(rng.isize(-1..3))
}

/// Tests are built with overflow checks, so a wrapped sum would panic.
#[test]
fn extreme_arguments_give_an_error_or_a_consistent_layout() {
    for_seeds(20_000, |rng| {
        let mut inner = u16::datatype();
        for _ in 0..6 {
            let [a, b, c] = [(); 3].map(|()| extreme(rng));
            let [m, n] = [(); 2].map(|()| extreme(rng) as usize);
            let made = match rng.u8(..7) {
                0 => Datatype::vector(m, n, a, &inner),
                1 => Datatype::hvector(m, 1, a, &inner),
                2 => Datatype::hindexed_block(1, &[a, b, c], &inner),
                3 => Datatype::indexed(&[m, n], &[a, b], &inner),
                4 => Datatype::structure(&[m, n], &[a, b], &[inner.clone(), u8::datatype()]),
                5 => Datatype::subarray(&[m], &[n], &[a as usize], Order::C, &inner),
                _ => Datatype::resized(a, b, &inner),
            };
            inner = made.unwrap_or(inner);
            let count = extreme(rng) as usize;
            if let Ok(buffer) = RawBuffer::new((1usize << 63) as *mut u8, count, &inner) {
                let (len, whole) = (buffer.len(), buffer.span(0..buffer.len()));
                assert_eq!(len, count * inner.size());
                assert_eq!(whole.len(), inner.reach(count).unwrap().len());
                for piece in buffer.pieces(len.saturating_sub(40)..len) {
                    assert!(whole.start <= piece.address && piece.address + piece.len <= whole.end);
                }
            }
        }
    });
}

#[test]
fn nesting_works_up_to_its_limit() {
    let byte = u8::datatype();
    let mut nested = byte.clone();
    for _ in 0..Datatype::MAX_DEPTH {
        let places = [0, nested.extent() + 1];
        nested = Datatype::structure(&[1, 1], &places, &[nested, byte.clone()]).unwrap();
    }
    assert_eq!(Datatype::dup(&nested), Err(Error::TooDeep));
    let data: Vec<u8> = (0..257).map(|index| (index / 2) as u8).collect();
    assert_eq!(nested.pack(&data, 1).unwrap(), (0..=128).collect::<Vec<u8>>());
    assert!(!nested.overlaps_itself(2));

    let (buffer, mut bytes) = (RawBuffer::new(SOMEWHERE as _, 1, &nested).unwrap(), [0; 4096]);
    buffer.encode(&mut bytes).unwrap();
    assert!(RawBuffer::decode(&bytes).unwrap().pieces(0..129).eq(buffer.pieces(0..129)));
}

#[test]
fn contradictory_arguments_are_named() {
    let message = |made: Result<Datatype, Error>| made.unwrap_err().to_string();
    let byte = u8::datatype();
    assert_eq!(
        message(Datatype::indexed(&[1, 1], &[0, 1, 2], &byte)),
        "there are 3 displacements for 2 block lengths: give one for each"
    );
    assert!(message(Datatype::structure(&[1], &[0], &[])).contains("0 datatypes"));
    assert!(message(Datatype::subarray(&[4], &[1], &[], Order::C, &byte)).contains("0 starts"));
    assert_eq!(
        message(Datatype::subarray(&[4, 5], &[2, 3], &[0, 3], Order::C, &byte)),
        "the subarray takes 3 items from index 3 of dimension 1, which has only 5"
    );
}

#[test]
fn short_buffers_are_refused_untouched() {
    let pair = Datatype::vector(2, 1, 3, &u16::datatype()).unwrap();
    let (reach, bytes) = (0..8, 6);
    assert_eq!(pair.pack(&[0u16; 3], 1), Err(Error::OutOfBounds { reach, bytes }));

    let short = Err(Error::ShortBuffer { needed: 4, available: 3 });
    let (mut data, mut packed) = ([1u16; 4], [9; 3]);
    assert_eq!(pair.pack_into(&data, 1, &mut packed), short);
    assert_eq!(pair.unpack(&packed, &mut data, 1), short);
    assert_eq!((data, packed), ([1; 4], [9; 3]));
}
