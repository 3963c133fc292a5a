//! MPI's `external32` representation: big-endian numbers of the sizes that the standard fixes.
#![allow(unsafe_code)]

use crate::{Element, RawBuffer};

/// How one number differs between a message's bytes, which are little-endian, and `external32`.
#[derive(Clone, Copy)]
enum Scalar {
    Same(usize),
    /// An integer that keeps only its lower half.
    Halved {
        bytes: usize,
        signed: bool,
    },
    /// From the x87's format to binary128, which has the same sign and exponent.
    Extended,
}

const EXPONENT: u128 = 0x7FFF;
/// The bits that binary128's fraction has beyond the x87's.
const SPARE_BITS: u32 = 112 - 63;

impl Scalar {
    /// The native size, then the external one.
    fn sizes(self) -> (usize, usize) {
        match self {
            Self::Same(bytes) => (bytes, bytes),
            Self::Halved { bytes, .. } => (bytes, bytes / 2),
            Self::Extended => (16, 16),
        }
    }

    fn encode(self, native: &[u8], external: &mut [u8]) {
        let mut bits = native.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
        if let Self::Extended = self {
            bits = bits >> 64 << 112 | (bits & i64::MAX as u128) << SPARE_BITS;
        }
        external.copy_from_slice(&bits.to_be_bytes()[16 - external.len()..]);
    }

    fn decode(self, external: &[u8], native: &mut [u8]) {
        let negative = matches!(self, Self::Halved { signed: true, .. }) && external[0] >= 0x80;
        let fill = if negative { u128::MAX } else { 0 };
        let mut bits = external.iter().fold(fill, |bits, &byte| bits << 8 | u128::from(byte));
        if let Self::Extended = self {
            let (head, fraction) = (bits >> 112, bits << 16 >> 16);
            let is_nan = head & EXPONENT == EXPONENT && fraction != 0;
            let leading = u128::from(head & EXPONENT != 0) << 63 | u128::from(is_nan) << 62;
            bits = head << 64 | leading | fraction >> SPARE_BITS;
        }
        native.copy_from_slice(&bits.to_le_bytes()[..native.len()]);
    }

    /// The numbers of one element.
    fn of(element: Element, is_long: bool) -> Vec<Self> {
        use Element::*;
        if let Some(fields) = element.fields() {
            return fields.into_iter().flat_map(|(field, _)| Self::of(field, is_long)).collect();
        }
        let bytes = element.alignment();
        let scalar = match element {
            I64 | U64 if is_long => Self::Halved { bytes, signed: element == I64 },
            WideChar => Self::Halved { bytes, signed: false },
            LongDouble | ComplexLongDouble if cfg!(target_arch = "x86_64") => Self::Extended,
            _ => Self::Same(bytes),
        };
        vec![scalar; element.size() / bytes]
    }
}

/// The sequence of numbers in one copy of a datatype, for converting them.
pub struct External32 {
    scalars: Vec<Scalar>,
    /// What follows `scalars`: each part, and how often it repeats.
    parts: Vec<(usize, External32)>,
}

impl External32 {
    /// One element. `is_long` tells C's `long`, which shrinks, from other integers of its size.
    pub fn of(element: Element, is_long: bool) -> Self {
        Self { scalars: Scalar::of(element, is_long), parts: Vec::new() }
    }

    /// So many copies of each part, in order. No part may be empty.
    pub fn of_parts(parts: impl Iterator<Item = (usize, External32)>) -> Self {
        Self { scalars: Vec::new(), parts: parts.collect() }
    }

    /// The bytes of one copy in `external32`.
    pub fn size(&self) -> usize {
        let scalars = self.scalars.iter().map(|scalar| scalar.sizes().1);
        scalars.chain(self.parts.iter().map(|(copies, part)| copies * part.size())).sum()
    }

    /// Converts all of `data`, and writes it to `packed`.
    ///
    /// # Safety
    /// `data` is whole copies of this sequence and can be read. `packed` has room for as many.
    pub unsafe fn pack(&self, data: &RawBuffer, mut packed: *mut u8) {
        let (mut stream, mut number) = (vec![0; data.len()], [0; 16]);
        // SAFETY: the caller's promise, and the scalars' sizes add up to the lengths of both.
        unsafe {
            data.pack(0, stream.as_mut_ptr(), stream.len());
            self.for_each_number(&mut stream, |scalar, native| {
                let external = &mut number[..scalar.sizes().1];
                scalar.encode(native, external);
                packed.copy_from(external.as_ptr(), external.len());
                packed = packed.add(external.len());
            });
        }
    }

    /// Fills the start of `data` from the whole numbers in `packed`, and returns its bytes.
    ///
    /// # Safety
    /// `data` is whole copies of this sequence and can be written.
    pub unsafe fn unpack(&self, mut packed: &[u8], data: &RawBuffer) -> usize {
        let (mut stream, mut filled) = (vec![0; data.len()], 0);
        self.for_each_number(&mut stream, |scalar, native| {
            match packed.split_off(..scalar.sizes().1) {
                Some(external) => {
                    scalar.decode(external, native);
                    filled += native.len();
                }
                None => packed = &[],
            }
        });
        // SAFETY: the caller's promise.
        unsafe { data.unpack(0, stream.as_ptr(), filled) };
        filled
    }

    fn for_each_number(&self, mut stream: &mut [u8], mut each: impl FnMut(Scalar, &mut [u8])) {
        while !stream.is_empty() {
            self.visit(&mut |scalar| {
                each(scalar, stream.split_off_mut(..scalar.sizes().0).expect("copies are whole"))
            });
        }
    }

    fn visit(&self, each: &mut dyn FnMut(Scalar)) {
        self.scalars.iter().for_each(|&scalar| each(scalar));
        for (copies, part) in &self.parts {
            (0..*copies).for_each(|_| part.visit(each));
        }
    }
}
