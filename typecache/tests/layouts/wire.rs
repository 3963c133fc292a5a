//! Layouts as peers exchange them.

use ringbell_typecache::{Error, RawBuffer};

use crate::decoding::decodes;
use crate::{Case, SOMEWHERE, for_seeds};

fn encoded(buffer: &RawBuffer) -> Vec<u8> {
    let mut bytes = vec![0; 1 << 16];
    let len = buffer.encode(&mut bytes).unwrap();
    bytes[..len].to_vec()
}

#[test]
fn a_peer_sees_the_same_pieces() {
    for_seeds(1000, |rng| {
        let buffer = Case::random(rng).at(SOMEWHERE);
        let mut bytes = encoded(&buffer);
        let decoded = RawBuffer::decode(&bytes).unwrap();
        assert!(decoded.pieces(0..decoded.len()).eq(buffer.pieces(0..buffer.len())));

        let short = rng.usize(..bytes.len());
        let refusal = RawBuffer::decode(&bytes[..short]).unwrap_err();
        assert_eq!(refusal, Error::Malformed("it is cut short"));
        assert_eq!(buffer.encode(&mut bytes[..short]), None);
    });
}

#[test]
fn damaged_layouts_are_refused_or_consistent() {
    for_seeds(1000, |rng| {
        let bytes = encoded(&Case::random(rng).at(SOMEWHERE));
        assert!(decodes(&bytes));
        for _ in 0..20 {
            let mut damaged = bytes.clone();
            for _ in 0..rng.usize(1..4) {
                damaged[rng.usize(..bytes.len())] =
                    [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
            }
            decodes(&damaged);
        }
    });
}

#[test]
fn each_fault_is_named() {
    let fault = |words: &[u64]| {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        match RawBuffer::decode(&bytes) {
            Err(Error::Malformed(fault)) => fault,
            other => panic!("{other:?}"),
        }
    };
    let [run, repeat, list] = [0, 1, 2].map(|kind| move |number: u64| number << 2 | kind);
    assert_eq!(fault(&[u64::MAX, run(2)]), "it overflows the address space");
    assert_eq!(fault(&[0, repeat(2), u64::MAX, run(1)]), "it overflows the address space");
    assert_eq!(fault(&[0, repeat(1 << 60), 0, run(8)]), "it overflows the address space");
    assert_eq!(fault(&[0, repeat(2), 8, run(0)]), "it has an empty part");
    assert_eq!(fault(&[0, repeat(1), 0, list(1 << 60), 8]), "it is cut short");
    assert_eq!(fault(&[repeat(1); 100_000]), "it is nested too deeply");
}
