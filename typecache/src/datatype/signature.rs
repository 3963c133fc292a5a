//! The sequence of a datatype's elements, whatever their places: counting it and hashing it.

use super::{Constructor, Datatype, Entry, Link};
use crate::Element;

const PRIME: u64 = (1 << 61) - 1;
/// Any large number would do, as long as every rank uses the same.
const BASE: u64 = 0x0f3a_9d57_c1e4_b26d;

/// The elements as the digits of a number modulo a prime, so that the hash of two sequences in a
/// row follows from the hash of each. A pair counts as its two fields.
#[derive(Clone, Copy)]
pub(super) struct Signature {
    hash: u64,
    /// `BASE` to the power of the number of elements.
    shift: u64,
    elements: usize,
}

impl Signature {
    const EMPTY: Signature = Signature { hash: 0, shift: 1, elements: 0 };

    pub fn new(constructor: &Constructor, parts: &[Link], size: usize) -> Signature {
        if let &Constructor::Predefined(element) = constructor {
            return Signature::of(element);
        }
        blocks(constructor, parts, size)
            .fold(Signature::EMPTY, |all, (count, part)| all.then(part.signature.repeated(count)))
    }

    fn of(element: Element) -> Signature {
        match element.fields() {
            Some([(value, _), (index, _)]) => Signature::of(value).then(Signature::of(index)),
            None => Signature { hash: element as u64 + 1, shift: BASE, elements: 1 },
        }
    }

    fn then(self, next: Signature) -> Signature {
        Signature {
            hash: (multiply(self.hash, next.shift) + next.hash) % PRIME,
            shift: multiply(self.shift, next.shift),
            elements: self.elements.wrapping_add(next.elements),
        }
    }

    /// A hash that is the same for any number of copies. Repeating multiplies `hash` and
    /// `shift - 1` by the same geometric sum, so this is their quotient.
    pub fn of_any_count(self) -> u64 {
        let divisor = (self.shift + PRIME - 1) % PRIME;
        let inverse = (0..u64::BITS).rev().fold(1, |power, bit| {
            let factor = if (PRIME - 2) >> bit & 1 == 1 { divisor } else { 1 };
            multiply(multiply(power, power), factor)
        });
        multiply(self.hash, inverse)
    }

    fn repeated(self, count: usize) -> Signature {
        let bits = (0..usize::BITS - count.leading_zeros()).rev();
        bits.fold(Signature::EMPTY, |half, bit| match count >> bit & 1 {
            0 => half.then(half),
            _ => half.then(half).then(self),
        })
    }
}

fn multiply(one: u64, other: u64) -> u64 {
    let product = u128::from(one) * u128::from(other);
    ((product as u64 & PRIME) + (product >> 61) as u64) % PRIME
}

/// What one copy of a datatype is a sequence of. Nothing, for an element that is not a pair.
pub(super) fn blocks<'a>(
    constructor: &'a Constructor,
    parts: &'a [Link],
    size: usize,
) -> impl Iterator<Item = (usize, &'a Entry)> {
    let fields = match *constructor {
        Constructor::Predefined(element) => element.fields(),
        _ => None,
    };
    let fields = fields.into_iter().flatten();
    let parts = parts.iter().enumerate().map(move |(index, part)| {
        let count = match constructor {
            Constructor::Structure { blocks, .. } => blocks[index],
            _ => size.checked_div(part.entry().plan.shape.size()).unwrap_or(0),
        };
        (count, part.entry())
    });
    fields.map(|(field, _)| (1, Entry::predefined(field))).chain(parts)
}

/// A length of the stream.
#[derive(Clone, Copy)]
enum Unit {
    Bytes,
    Elements,
}

impl Entry {
    fn length(&self, unit: Unit) -> usize {
        match unit {
            Unit::Bytes => self.plan.shape.size(),
            Unit::Elements => self.signature.elements,
        }
    }

    /// The same start of a stream of copies in another unit; `None` if it ends within an element.
    fn convert(&self, length: usize, from: Unit, to: Unit) -> Option<usize> {
        if length == 0 {
            return Some(0);
        }
        let copies = length.checked_div(self.length(from))?;
        let mut converted = copies.checked_mul(self.length(to))?;
        let mut rest = length % self.length(from);
        if rest == 0 {
            return Some(converted);
        }
        for (count, part) in blocks(&self.constructor, &self.parts, self.plan.shape.size()) {
            if rest <= count * part.length(from) {
                return converted.checked_add(part.convert(rest, from, to)?);
            }
            rest -= count * part.length(from);
            converted = converted.checked_add(count * part.length(to))?;
        }
        None
    }
}

impl Datatype {
    /// The elements in the first `bytes` of a stream of copies; `None` if those end within one.
    #[doc(hidden)]
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.0.entry().convert(bytes, Unit::Bytes, Unit::Elements)
    }

    /// The bytes of the first `elements` of a stream of copies.
    #[doc(hidden)]
    pub fn bytes_of_elements(&self, elements: usize) -> Option<usize> {
        self.0.entry().convert(elements, Unit::Elements, Unit::Bytes)
    }

    /// A hash of the element types of `count` copies, in order. It is the same on every rank.
    #[doc(hidden)]
    pub fn signature(&self, count: usize) -> u64 {
        self.0.entry().signature.repeated(count).hash
    }
}
