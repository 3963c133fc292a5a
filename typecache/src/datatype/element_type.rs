//! What a stream of copies of a datatype is made of, in a form that fits a message's header.

use std::fmt;

use super::signature::blocks;
use super::{Constructor, Datatype, Entry, Link};
use crate::Element;

const CODE_BITS: u32 = 5;
const CODE_MASK: u32 = (1 << CODE_BITS) - 1;

/// The sequence of elements that a stream repeats, whatever their places and their number.
///
/// So `[f64; 3]` has the type of `f64`, and a column of structs that of one struct. The low bits
/// name the first two distinct elements, for errors. With two or more, the other bits are a hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ElementType(pub u32);

impl ElementType {
    /// Untyped data: `u8`, and all that C sends.
    pub const BYTES: ElementType = ElementType(0);
    /// An encoded serde value. No element has this code.
    pub const VALUE: ElementType = ElementType(CODE_MASK);

    /// `element` is no pair.
    #[inline]
    const fn of_scalar(element: Element) -> ElementType {
        match element {
            Element::U8 | Element::Byte | Element::Char => ElementType::BYTES,
            _ => ElementType(code(element)),
        }
    }

    /// Whether data of one type may be taken for the other.
    #[inline]
    pub fn matches(self, other: ElementType) -> bool {
        self == other || self == ElementType::BYTES || other == ElementType::BYTES
    }
}

/// Pairs are last among the elements and count as their fields, so every code that is used fits.
const fn code(scalar: Element) -> u32 {
    const { assert!((Element::F32I32 as u32) < CODE_MASK) };
    scalar as u32 + 1
}

impl fmt::Display for ElementType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = |bits: u32| Element::ALL.get((bits & CODE_MASK).checked_sub(1)? as usize);
        match (*self, element(self.0), element(self.0 >> CODE_BITS)) {
            (ElementType::BYTES, ..) => formatter.write_str("bytes (u8)"),
            (ElementType::VALUE, ..) => formatter.write_str("a serde value"),
            (_, Some(first), Some(second)) => {
                let hash = self.0 >> (2 * CODE_BITS);
                write!(formatter, "struct {{ {first}, {second}, .. }} (signature {hash:06x})")
            }
            (_, Some(only), None) => write!(formatter, "{only}"),
            (_, None, _) => formatter.write_str("an unknown type"),
        }
    }
}

/// What an entry's elements are. It is worked out on first use, which C programs never make.
pub(super) struct Summary {
    pub element_type: ElementType,
    /// The first two distinct elements.
    leading: [Option<Element>; 2],
    /// The packed size of the elements or structs that the entry is made of.
    unit: usize,
    /// It has one kind of element, and those of all copies lie at multiples of their size.
    pub on_grid: bool,
}

impl Summary {
    fn new(entry: &Entry) -> Summary {
        let size = entry.plan.shape.size();
        if let Constructor::Predefined(element) = entry.constructor
            && element.fields().is_none()
        {
            let (element_type, leading) = (ElementType::of_scalar(element), [Some(element), None]);
            return Summary { element_type, leading, unit: size, on_grid: true };
        }
        let parts = || {
            blocks(&entry.constructor, &entry.parts, size)
                .filter(|&(count, part)| count > 0 && part.plan.shape.size() > 0)
                .map(|(_, part)| part.summary())
        };
        let mut elements = parts().flat_map(|part| part.leading).flatten();
        let first = elements.next();
        let leading = [first, elements.find(|&element| Some(element) != first)];
        let element_type = match leading {
            [Some(first), Some(second)] => {
                let hash = (entry.signature.of_any_count() as u32) << (2 * CODE_BITS);
                ElementType(hash | code(second) << CODE_BITS | code(first))
            }
            [only, _] => only.map_or(ElementType::BYTES, ElementType::of_scalar),
        };
        let uniform = parts().all(|part| part.element_type == element_type);
        let unit = parts().map(|part| part.unit).min().filter(|_| uniform).unwrap_or(size);
        let on_grid = matches!(leading, [Some(only), None] if steps_by(entry, only.size()))
            && parts().all(|part| part.on_grid);
        Summary { element_type, leading, unit, on_grid }
    }
}

/// Whether the extent, and every distance that was given in bytes, is a multiple of `size`.
fn steps_by(entry: &Entry, size: usize) -> bool {
    let distances = match &entry.constructor {
        Constructor::Hvector { stride, .. } => std::slice::from_ref(stride),
        Constructor::HindexedBlock { displacements, .. }
        | Constructor::Hindexed { displacements, .. }
        | Constructor::Structure { displacements, .. } => displacements,
        _ => &[],
    };
    distances.iter().chain([&entry.extent]).all(|bytes| bytes.unsigned_abs().is_multiple_of(size))
}

impl Entry {
    #[inline]
    pub(super) fn summary(&self) -> &Summary {
        self.summary.get_or_init(|| Summary::new(self))
    }
}

impl Datatype {
    /// What a stream of copies is made of.
    #[doc(hidden)]
    #[inline]
    pub fn element_type(&self) -> ElementType {
        match &self.0 {
            &Link::Predefined(element) if element.fields().is_none() => {
                ElementType::of_scalar(element)
            }
            link => link.entry().summary().element_type,
        }
    }

    /// The packed size of the elements or structs that it is made of. A stream that ends at no
    /// multiple of this leaves one of them half filled.
    #[doc(hidden)]
    #[inline]
    pub fn unit(&self) -> usize {
        self.0.entry().summary().unit
    }
}
