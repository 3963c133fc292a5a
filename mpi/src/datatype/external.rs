//! Packing in `external32`: big-endian numbers of the sizes that the standard fixes.
#![allow(unsafe_code)]

use ringbell_typecache::{Constructor, Element, RawBuffer};

use super::Type;
use super::pack::advance;
use super::predefined::{MPI_LONG, MPI_LONG_INT, MPI_UNSIGNED_LONG};
use crate::abi::*;
use crate::error::{Result, fail};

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
    /// Native, then external.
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

    /// The numbers of one element. Only `handle` tells a `long` from other integers of its size.
    fn of(element: Element, handle: Handle<Type>) -> Vec<Self> {
        use Element::*;
        if let Some(fields) = element.fields() {
            return fields.into_iter().flat_map(|(field, _)| Self::of(field, handle)).collect();
        }
        let bytes = element.alignment();
        let scalar = match element {
            I64 if handle == MPI_LONG || handle == MPI_LONG_INT => {
                Self::Halved { bytes, signed: true }
            }
            U64 if handle == MPI_UNSIGNED_LONG => Self::Halved { bytes, signed: false },
            WideChar => Self::Halved { bytes, signed: false },
            LongDouble | ComplexLongDouble if cfg!(target_arch = "x86_64") => Self::Extended,
            _ => Self::Same(bytes),
        };
        vec![scalar; element.size() / bytes]
    }
}

/// The sequence of numbers in one copy of a datatype.
enum Sequence {
    One(Scalar),
    /// Each so many times.
    Runs(Vec<(usize, Sequence)>),
}

impl Sequence {
    fn of(datatype: &Ref<Type>) -> Self {
        if let (true, Some(element)) = (datatype.parts.is_empty(), datatype.as_predefined()) {
            let scalars = Scalar::of(element, datatype.handle());
            return Self::Runs(scalars.into_iter().map(|scalar| (1, Self::One(scalar))).collect());
        }
        let copies = |index: usize, part: &Type| match datatype.constructor() {
            Constructor::Structure { blocks, .. } => blocks[index],
            _ => datatype.size() / part.size(),
        };
        let parts = datatype.parts.iter().enumerate().filter(|(_, part)| part.size() > 0);
        Self::Runs(parts.map(|(index, part)| (copies(index, part), Self::of(part))).collect())
    }

    fn external_size(&self) -> usize {
        match self {
            Self::One(scalar) => scalar.sizes().1,
            Self::Runs(runs) => runs.iter().map(|(copies, run)| copies * run.external_size()).sum(),
        }
    }

    fn visit(&self, copies: usize, each: &mut dyn FnMut(Scalar)) {
        match self {
            Self::One(scalar) => (0..copies).for_each(|_| each(*scalar)),
            Self::Runs(runs) if runs.is_empty() => {}
            Self::Runs(runs) => (0..copies)
                .for_each(|_| runs.iter().for_each(|(copies, run)| run.visit(*copies, each))),
        }
    }
}

/// Items in memory, on their way to or from a packed buffer.
struct Conversion {
    sequence: Sequence,
    count: usize,
}

impl Conversion {
    fn new(datarep: Text, count: impl Integer, datatype: Handle<Type>) -> Result<Self> {
        if datarep.bytes()? != b"external32" {
            return fail!(MPI_ERR_UNSUPPORTED_DATAREP, "pass \"external32\" as the representation");
        }
        let count = count.count()?;
        Ok(Self { count, sequence: Sequence::of(&datatype.of_items(count)?) })
    }

    fn bytes(&self) -> usize {
        self.count.saturating_mul(self.sequence.external_size())
    }

    /// # Safety
    /// `data` holds the items, and `packed` has [`Self::bytes`]; the target is not otherwise used.
    unsafe fn run(&self, data: &RawBuffer, packed: *mut u8, packs: bool) {
        let (mut stream, mut number) = (vec![0; data.len()], [0; 16]);
        let (mut at, mut packed) = (0, packed);
        // SAFETY: the caller's promise, and the scalars' sizes add up to the lengths of both.
        unsafe {
            if packs {
                data.pack(0, stream.as_mut_ptr(), stream.len());
            }
            self.sequence.visit(self.count, &mut |scalar| {
                let (native_len, len) = scalar.sizes();
                let (native, external) = (&mut stream[at..at + native_len], &mut number[..len]);
                if packs {
                    scalar.encode(native, external);
                    packed.copy_from(external.as_ptr(), len);
                } else {
                    packed.copy_to(external.as_mut_ptr(), len);
                    scalar.decode(external, native);
                }
                (at, packed) = (at + native_len, packed.add(len));
            });
            if !packs {
                data.unpack(0, stream.as_ptr(), stream.len());
            }
        }
    }
}

export_counted!(
    fn MPI_Pack_external(
        datarep: Text,
        inbuf: Buffer,
        incount: Count,
        datatype: Handle<Type>,
        outbuf: BufferMut,
        outsize: Extent,
        position: Out<Extent>,
    ) -> Result {
        let conversion = Conversion::new(datarep, incount, datatype)?;
        let data = datatype.buffer(inbuf, conversion.count)?;
        let packed = advance(outbuf, outsize, position, conversion.bytes())?;
        // SAFETY: the program lends both buffers, and the packed one has the room.
        unsafe { conversion.run(&data, packed, true) };
        Ok(())
    }

    fn MPI_Unpack_external(
        datarep: Text,
        inbuf: Buffer,
        insize: Extent,
        position: Out<Extent>,
        outbuf: BufferMut,
        outcount: Count,
        datatype: Handle<Type>,
    ) -> Result {
        let conversion = Conversion::new(datarep, outcount, datatype)?;
        let data = datatype.buffer(outbuf, conversion.count)?;
        let packed = advance(inbuf, insize, position, conversion.bytes())?;
        // SAFETY: the program lends both buffers, and the packed one has the bytes.
        unsafe { conversion.run(&data, packed, false) };
        Ok(())
    }

    fn MPI_Pack_external_size(
        datarep: Text,
        incount: Count,
        datatype: Handle<Type>,
        size: Out<Extent>,
    ) -> Result {
        size.set(narrow(Conversion::new(datarep, incount, datatype)?.bytes()));
        Ok(())
    }
);
