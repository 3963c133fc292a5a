//! Finds the loops for an operation and an element type.

use std::ffi::c_char;

use half::{bf16, f16};
use num_complex::Complex;

use super::loops::{CombineLoop, DivideLoop, Instructions, by_element, by_pair, divide};
use super::quad::Quad;
use super::real::LongDouble;
use super::rules::Combine;
use super::typed::op::*;
use super::{Kernel, Op};
use crate::Element;

pub(super) fn find(op: Op, element: Element, set: Instructions) -> Option<Kernel> {
    let (part, parts) = independent_parts(op, element);
    let (combine, divide) = match op {
        Op::Max => (extreme::<Max>(part, set)?, None),
        Op::Min => (extreme::<Min>(part, set)?, None),
        Op::Sum => (arithmetic::<Sum>(part, set)?, None),
        Op::Product => (product(part, set)?, None),
        Op::LogicalAnd => (logical::<LogicalAnd>(part, set)?, None),
        Op::LogicalOr => (logical::<LogicalOr>(part, set)?, None),
        Op::LogicalXor => (logical::<LogicalXor>(part, set)?, None),
        Op::BitAnd => (bitwise::<BitAnd>(part, set)?, None),
        Op::BitOr => (bitwise::<BitOr>(part, set)?, None),
        Op::BitXor => (bitwise::<BitXor>(part, set)?, None),
        Op::MaxLoc => (located::<Max>(part)?, None),
        Op::MinLoc => (located::<Min>(part)?, None),
        Op::Average => (float::<Sum>(part, set)?, Some(division(part, set)?)),
    };
    Some(Kernel { combine, divide, parts: parts as u8, stride: element.size() as u8 })
}

/// Lets types share loops: the type and number of the parts that `op` treats one by one.
fn independent_parts(op: Op, element: Element) -> (Element, usize) {
    use Element::*;
    let part = match (op, element) {
        (Op::BitAnd | Op::BitOr | Op::BitXor, Char | I8 | I16 | I32 | I64 | I128) => Byte,
        (Op::BitAnd | Op::BitOr | Op::BitXor, U8 | U16 | U32 | U64 | U128) => Byte,
        (_, Char) if c_char::MIN == 0 => U8,
        (_, Char) => I8,
        (Op::Sum | Op::Average, _) if element.fields().is_none() => element.real_part(),
        _ => return (element, 1),
    };
    (part, element.size() >> part.size().ilog2())
}

macro_rules! rules_for {
    ($name:ident: $($type:ty),*) => {
        trait $name: $(Combine<$type> +)* {}
        impl<O: $(Combine<$type> +)*> $name for O {}
    };
}

rules_for!(OnUnsigned: u8, u16, u32, u64, u128);
rules_for!(OnSigned: i8, i16, i32, i64, i128);
rules_for!(OnNativeFloats: f16, bf16, f32, f64);

trait OnFloats: OnNativeFloats + Combine<LongDouble> + Combine<Quad> {}
impl<O: OnNativeFloats + Combine<LongDouble> + Combine<Quad>> OnFloats for O {}

/// Takes every integer as unsigned.
fn integer<O: OnUnsigned>(element: Element, set: Instructions) -> Option<CombineLoop> {
    Some(match element {
        Element::I8 | Element::U8 => set.vectors::<u8, O>(),
        Element::I16 | Element::U16 => set.vectors::<u16, O>(),
        Element::I32 | Element::U32 => set.vectors::<u32, O>(),
        Element::I64 | Element::U64 => set.vectors::<u64, O>(),
        Element::I128 | Element::U128 => by_element::<u128, O>,
        _ => return None,
    })
}

fn float<O: OnFloats>(element: Element, set: Instructions) -> Option<CombineLoop> {
    Some(match element {
        Element::F16 => set.f16_vectors::<O>(),
        Element::Bf16 => set.vectors::<bf16, O>(),
        Element::F32 => set.vectors::<f32, O>(),
        Element::F64 => set.vectors::<f64, O>(),
        Element::LongDouble => by_element::<LongDouble, O>,
        Element::F128 => by_element::<Quad, O>,
        _ => return None,
    })
}

fn arithmetic<O: OnUnsigned + OnFloats>(
    element: Element,
    set: Instructions,
) -> Option<CombineLoop> {
    float::<O>(element, set).or_else(|| integer::<O>(element, set))
}

fn extreme<O>(element: Element, set: Instructions) -> Option<CombineLoop>
where
    O: OnSigned + OnUnsigned + OnFloats,
{
    Some(match element {
        Element::I8 => set.vectors::<i8, O>(),
        Element::I16 => set.vectors::<i16, O>(),
        Element::I32 => set.vectors::<i32, O>(),
        Element::I64 => set.vectors::<i64, O>(),
        Element::I128 => by_element::<i128, O>,
        _ => return arithmetic::<O>(element, set),
    })
}

fn product(element: Element, set: Instructions) -> Option<CombineLoop> {
    Some(match element {
        Element::ComplexF16 => by_element::<Complex<f16>, Product>,
        Element::ComplexBf16 => by_element::<Complex<bf16>, Product>,
        Element::ComplexF32 => set.vectors::<Complex<f32>, Product>(),
        Element::ComplexF64 => set.vectors::<Complex<f64>, Product>(),
        Element::ComplexLongDouble => by_element::<Complex<LongDouble>, Product>,
        Element::ComplexF128 => by_element::<Complex<Quad>, Product>,
        _ => return arithmetic::<Product>(element, set),
    })
}

fn logical<O: OnUnsigned>(element: Element, set: Instructions) -> Option<CombineLoop> {
    match element {
        Element::Bool => integer::<O>(Element::U8, set),
        _ => integer::<O>(element, set),
    }
}

fn bitwise<O: Combine<u8>>(element: Element, set: Instructions) -> Option<CombineLoop> {
    (element == Element::Byte).then(|| set.vectors::<u8, O>())
}

fn located<O: OnSigned + OnFloats>(element: Element) -> Option<CombineLoop> {
    Some(match element {
        Element::F64I32 => by_pair::<f64, i32, O>,
        Element::I64I32 => by_pair::<i64, i32, O>,
        Element::I16I32 => by_pair::<i16, i32, O>,
        Element::LongDoubleI32 => by_pair::<LongDouble, i32, O>,
        Element::F32I32 => by_pair::<f32, i32, O>,
        Element::I32I32 => by_pair::<i32, i32, O>,
        Element::I64I64 => by_pair::<i64, i64, O>,
        Element::F32F32 => by_pair::<f32, f32, O>,
        Element::F64F64 => by_pair::<f64, f64, O>,
        _ => return None,
    })
}

fn division(element: Element, set: Instructions) -> Option<DivideLoop> {
    Some(match element {
        Element::F16 => set.f16_division(),
        Element::Bf16 => set.division::<bf16>(),
        Element::F32 => set.division::<f32>(),
        Element::F64 => set.division::<f64>(),
        Element::LongDouble => divide::<LongDouble>,
        Element::F128 => divide::<Quad>,
        _ => return None,
    })
}
