//! The ABI's named datatypes, and the element of each on 64-bit Linux.

use std::sync::LazyLock;

use ringbell_typecache::Element;

use super::{Origin, Type};
use crate::abi::*;

/// The ABI keeps this many values for them, from `MPI_DATATYPE_NULL` on.
const SLOTS: usize = 256;

macro_rules! named_types {
    ($($name:ident = $value:literal $element:ident,)*) => {
        constants! { Handle<Type> as Handle::from_bits: MPI_DATATYPE_NULL = 0x200, $($name = $value,)* }

        const ELEMENTS: [Option<Element>; SLOTS] = {
            let mut elements = [None; SLOTS];
            $(elements[slot($name)] = Some(Element::$element);)*
            elements
        };

        /// Of two names for one type, the first.
        pub(super) fn name(handle: Handle<Type>) -> &'static str {
            let names = [$(($name, stringify!($name))),*];
            names.into_iter().find(|&(named, _)| named == handle).map_or("", |(_, name)| name)
        }
    };
}

named_types! {
    MPI_CHAR = 0x243 Char,
    MPI_WCHAR = 0x23C WideChar,
    MPI_BYTE = 0x247 Byte,
    MPI_PACKED = 0x207 Byte,
    MPI_C_BOOL = 0x238 Bool,
    MPI_CXX_BOOL = 0x239 Bool,

    MPI_SIGNED_CHAR = 0x244 I8,
    MPI_SHORT = 0x208 I16,
    MPI_INT = 0x209 I32,
    MPI_LONG = 0x20A I64,
    MPI_LONG_LONG_INT = 0x20B I64,
    MPI_LONG_LONG = 0x20B I64,
    MPI_UNSIGNED_CHAR = 0x245 U8,
    MPI_UNSIGNED_SHORT = 0x20C U16,
    MPI_UNSIGNED = 0x20D U32,
    MPI_UNSIGNED_LONG = 0x20E U64,
    MPI_UNSIGNED_LONG_LONG = 0x20F U64,
    MPI_INT8_T = 0x240 I8,
    MPI_INT16_T = 0x248 I16,
    MPI_INT32_T = 0x250 I32,
    MPI_INT64_T = 0x258 I64,
    MPI_UINT8_T = 0x241 U8,
    MPI_UINT16_T = 0x249 U16,
    MPI_UINT32_T = 0x251 U32,
    MPI_UINT64_T = 0x259 U64,
    MPI_AINT = 0x201 I64,
    MPI_COUNT = 0x202 I64,
    MPI_OFFSET = 0x203 I64,

    MPI_FLOAT = 0x210 F32,
    MPI_DOUBLE = 0x214 F64,
    MPI_LONG_DOUBLE = 0x220 LongDouble,
    MPI_C_COMPLEX = 0x212 ComplexF32,
    MPI_C_FLOAT_COMPLEX = 0x212 ComplexF32,
    MPI_C_DOUBLE_COMPLEX = 0x216 ComplexF64,
    MPI_C_LONG_DOUBLE_COMPLEX = 0x224 ComplexLongDouble,
    MPI_CXX_FLOAT_COMPLEX = 0x213 ComplexF32,
    MPI_CXX_DOUBLE_COMPLEX = 0x217 ComplexF64,
    MPI_CXX_LONG_DOUBLE_COMPLEX = 0x225 ComplexLongDouble,

    MPI_FLOAT_INT = 0x228 F32I32,
    MPI_DOUBLE_INT = 0x229 F64I32,
    MPI_LONG_INT = 0x22A I64I32,
    MPI_2INT = 0x22B I32I32,
    MPI_SHORT_INT = 0x22C I16I32,
    MPI_LONG_DOUBLE_INT = 0x22D LongDoubleI32,

    // Fortran's, with the default kinds of its usual compilers.
    MPI_CHARACTER = 0x21E Char,
    MPI_LOGICAL = 0x218 I32,
    MPI_INTEGER = 0x219 I32,
    MPI_REAL = 0x21A F32,
    MPI_DOUBLE_PRECISION = 0x21C F64,
    MPI_COMPLEX = 0x21B ComplexF32,
    MPI_DOUBLE_COMPLEX = 0x21D ComplexF64,
    MPI_2INTEGER = 0x232 I32I32,
    MPI_2REAL = 0x230 F32F32,
    MPI_2DOUBLE_PRECISION = 0x231 F64F64,
    MPI_LOGICAL1 = 0x2C0 I8,
    MPI_LOGICAL2 = 0x2C8 I16,
    MPI_LOGICAL4 = 0x2D0 I32,
    MPI_LOGICAL8 = 0x2D8 I64,
    MPI_LOGICAL16 = 0x2E0 I128,
    MPI_INTEGER1 = 0x2C1 I8,
    MPI_INTEGER2 = 0x2C9 I16,
    MPI_INTEGER4 = 0x2D1 I32,
    MPI_INTEGER8 = 0x2D9 I64,
    MPI_INTEGER16 = 0x2E1 I128,
    MPI_REAL2 = 0x2CA F16,
    MPI_REAL4 = 0x2D2 F32,
    MPI_REAL8 = 0x2DA F64,
    MPI_REAL16 = 0x2E2 F128,
    MPI_COMPLEX4 = 0x2D3 ComplexF16,
    MPI_COMPLEX8 = 0x2DB ComplexF32,
    MPI_COMPLEX16 = 0x2E3 ComplexF64,
    MPI_COMPLEX32 = 0x2EB ComplexF128,

    // Extensions take values from the end of the range, which the ABI has not assigned.
    MPIX_C_FLOAT16 = 0x2FE F16,
    MPIX_BFLOAT16 = 0x2FF Bf16,
}

const fn slot(handle: Handle<Type>) -> usize {
    handle.bits().wrapping_sub(MPI_DATATYPE_NULL.bits())
}

static TYPES: LazyLock<[Option<Type>; SLOTS]> = LazyLock::new(|| {
    ELEMENTS.map(|element| Some(Type::element(element?, Origin::Layout { large: false })))
});

/// Zero for an element with padding, and for a value that names none.
const DENSE_SIZES: [u8; SLOTS] = {
    let mut sizes = [0; SLOTS];
    let mut slot = 0;
    while slot < SLOTS {
        if let Some(element) = ELEMENTS[slot]
            && element.size() == element.extent()
        {
            sizes[slot] = element.size() as u8;
        }
        slot += 1;
    }
    sizes
};

#[inline(always)]
pub(super) fn find(handle: Handle<Type>) -> Option<&'static Type> {
    TYPES.get(slot(handle))?.as_ref()
}

impl Handle<Type> {
    /// None for any but a named type.
    #[inline(always)]
    pub(crate) fn named_element(self) -> Option<Element> {
        *ELEMENTS.get(slot(self))?
    }
}

/// The size of a named type whose arrays have no gaps.
#[inline(always)]
pub(super) fn dense_size(handle: Handle<Type>) -> Option<usize> {
    let size = *DENSE_SIZES.get(slot(handle))?;
    (size > 0).then_some(size.into())
}
