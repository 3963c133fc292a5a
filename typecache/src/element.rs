//! The element types of which every layout is made.

use std::fmt;

macro_rules! elements {
    ($($(#[$doc:meta])* $variant:ident $name:literal $shape:expr;)*) => {
        /// A basic type of which datatypes are built. It has the same size and alignment as in C.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum Element {
            $(#[doc = concat!("`", $name, "`.")] $(#[$doc])* $variant,)*
        }

        impl Element {
            /// Every element type, each at the index `element as usize`.
            pub const ALL: &[Element] = &[$(Element::$variant),*];

            /// The name of the type in error messages, such as `f64`.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Element::$variant => $name,)*
                }
            }

            #[inline]
            const fn shape(self) -> Shape {
                use {Element::*, Shape::*};
                match self {
                    $($variant => $shape,)*
                }
            }
        }
    };
}

elements! {
    I8 "i8" Scalar(1);
    I16 "i16" Scalar(2);
    I32 "i32" Scalar(4);
    I64 "i64" Scalar(8);
    I128 "i128" Scalar(16);
    U8 "u8" Scalar(1);
    U16 "u16" Scalar(2);
    U32 "u32" Scalar(4);
    U64 "u64" Scalar(8);
    U128 "u128" Scalar(16);
    F16 "f16" Scalar(2);
    Bf16 "bf16" Scalar(2);
    F32 "f32" Scalar(4);
    F64 "f64" Scalar(8);
    /// The x87 format on x86-64, and binary128 elsewhere.
    LongDouble "long double" Scalar(16);
    /// IEEE 754 binary128.
    F128 "f128" Scalar(16);
    ComplexF16 "complex f16" Complex(F16);
    ComplexBf16 "complex bf16" Complex(Bf16);
    ComplexF32 "complex f32" Complex(F32);
    ComplexF64 "complex f64" Complex(F64);
    ComplexLongDouble "complex long double" Complex(LongDouble);
    ComplexF128 "complex f128" Complex(F128);
    /// One byte, true unless zero.
    Bool "bool" Scalar(1);
    /// An uninterpreted byte, like `MPI_BYTE`.
    Byte "byte" Scalar(1);
    /// C's `char`, which has one byte.
    Char "char" Scalar(1);
    /// C's `wchar_t`.
    WideChar "wide char" Scalar(4);
    F32I32 "(f32, i32)" Pair(F32, I32);
    F64I32 "(f64, i32)" Pair(F64, I32);
    I64I32 "(i64, i32)" Pair(I64, I32);
    I16I32 "(i16, i32)" Pair(I16, I32);
    LongDoubleI32 "(long double, i32)" Pair(LongDouble, I32);
    I32I32 "(i32, i32)" Pair(I32, I32);
    I64I64 "(i64, i64)" Pair(I64, I64);
    F32F32 "(f32, f32)" Pair(F32, F32);
    F64F64 "(f64, f64)" Pair(F64, F64);
}

#[derive(Clone, Copy)]
enum Shape {
    /// Of this many bytes, and aligned to as many.
    Scalar(usize),
    /// Two parts of this type.
    Complex(Element),
    /// A value and its index.
    Pair(Element, Element),
}

impl Element {
    /// The bytes that one element adds to a message: its padding does not count.
    #[inline]
    pub const fn size(self) -> usize {
        MEASURES[self as usize].size as usize
    }

    /// The alignment that C gives the type.
    #[inline]
    pub const fn alignment(self) -> usize {
        MEASURES[self as usize].alignment as usize
    }

    /// The distance in bytes from one element of an array to the next, including padding.
    #[inline]
    pub const fn extent(self) -> usize {
        MEASURES[self as usize].extent as usize
    }

    /// For a complex type, the type of its two parts. Any other type is its own.
    pub(crate) const fn real_part(self) -> Element {
        match self.shape() {
            Shape::Complex(part) => part,
            _ => self,
        }
    }

    /// For a pair, the type and the byte offset of its value and of its index.
    #[inline]
    pub const fn fields(self) -> Option<[(Element, usize); 2]> {
        match self.shape() {
            Shape::Pair(value, index) => {
                let offset = value.size().next_multiple_of(index.alignment());
                Some([(value, 0), (index, offset)])
            }
            Shape::Scalar(_) | Shape::Complex(_) => None,
        }
    }
}

impl fmt::Display for Element {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

#[derive(Clone, Copy)]
struct Measures {
    size: u8,
    alignment: u8,
    extent: u8,
}

/// Worked out by the compiler, since every message asks for a size.
const MEASURES: [Measures; Element::ALL.len()] = {
    let mut table = [Measures::of(Element::Byte); Element::ALL.len()];
    let mut code = 0;
    while code < table.len() {
        table[code] = Measures::of(Element::ALL[code]);
        code += 1;
    }
    table
};

impl Measures {
    const fn of(element: Element) -> Measures {
        let (size, alignment) = match element.shape() {
            Shape::Scalar(bytes) => (bytes as u8, bytes as u8),
            Shape::Complex(part) => (2 * Measures::of(part).size, Measures::of(part).size),
            Shape::Pair(value, index) => {
                let (value, index) = (Measures::of(value).size, Measures::of(index).size);
                (value + index, if value > index { value } else { index })
            }
        };
        Measures { size, alignment, extent: size.next_multiple_of(alignment) }
    }
}
