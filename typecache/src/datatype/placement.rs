//! Whether each element of a layout lies on an element of the same type in a slice.

use std::any::{TypeId, type_name};
use std::sync::PoisonError;

use super::signature::blocks;
use super::{Constructor, Datatype, Entry};
use crate::shape::gcd;
use crate::{Element, ElementType, Error, Plain, RawBuffer};

impl Datatype {
    /// Checks `count` copies that start at an item of a slice of `T`, and are known to lie within
    /// it. Bytes of the slice can hold any element.
    #[inline]
    pub(crate) fn check_elements<T: Plain>(&self, count: usize) -> Result<(), Error> {
        let items = T::element_type();
        if items == ElementType::BYTES {
            return Ok(());
        }
        let summary = self.0.entry().summary();
        if T::DENSE && summary.on_grid && summary.element_type == items {
            return Ok(());
        }
        self.check_each_element::<T>(count)
    }

    /// This visits every element, so the entry remembers what has passed.
    fn check_each_element<T: Plain>(&self, count: usize) -> Result<(), Error> {
        let entry = self.0.entry();
        let (item, item_size) = (TypeId::of::<T>(), size_of::<T>());
        // From this many on, copies fall on the same offsets within items as earlier ones.
        let count =
            count.min(item_size / gcd(item_size as i128, (entry.extent as i128).abs()) as usize);
        let mut passed = entry.placed_on.lock().unwrap_or_else(PoisonError::into_inner);
        if passed.iter().any(|&(known, copies)| known == item && copies >= count) {
            return Ok(());
        }
        let mut fields = Vec::new();
        visit_numbers(&T::datatype(), 1, item_size, &mut |offset, element| {
            fields.push((offset, element));
            Ok(())
        })?;
        fields.sort_unstable();
        let field_at = |offset| {
            let index = fields.binary_search_by_key(&offset, |&(start, _)| start).ok()?;
            Some(fields[index].1)
        };
        visit_numbers(self, count, item_size, &mut |offset, element| {
            let is_byte = |at| field_at(at) == Some(Element::U8);
            if field_at(offset) == Some(element) || (offset..offset + element.size()).all(is_byte) {
                return Ok(());
            }
            Err(Error::Elements { element, offset, type_name: type_name::<T>() })
        })?;
        passed.retain(|&(known, _)| known != item);
        passed.push((item, count));
        Ok(())
    }
}

/// Calls `visit` with each number of `count` copies, and its offset within an item of `item_size`.
fn visit_numbers(
    datatype: &Datatype,
    count: usize,
    item_size: usize,
    visit: &mut dyn FnMut(usize, Element) -> Result<(), Error>,
) -> Result<(), Error> {
    // A multiple of the item's size that leaves room for negative displacements.
    let base = (usize::MAX / 2).next_multiple_of(item_size);
    let buffer = RawBuffer::new(std::ptr::without_provenance_mut(base), count, datatype)?;
    let mut pieces = buffer.pieces(0..buffer.len());
    let mut rest = 0..0;
    visit_sequence(datatype.0.entry(), count, &mut |element| {
        if rest.is_empty() {
            let piece = pieces.next().expect("every element lies in a piece");
            rest = piece.address..piece.address + piece.len;
        }
        let offset = rest.start % item_size;
        rest.start += element.size();
        visit(offset, element)
    })
}

/// Calls `visit` with the numbers of `count` copies, in the stream's order. A complex number is two.
fn visit_sequence(
    entry: &Entry,
    count: usize,
    visit: &mut dyn FnMut(Element) -> Result<(), Error>,
) -> Result<(), Error> {
    let size = entry.plan.shape.size();
    match entry.constructor {
        _ if size == 0 => Ok(()),
        Constructor::Predefined(element) if element.fields().is_none() => {
            let number = element.real_part();
            (0..count * size / number.size()).try_for_each(|_| visit(number))
        }
        _ => (0..count).try_for_each(|_| {
            blocks(&entry.constructor, &entry.parts, size)
                .try_for_each(|(count, part)| visit_sequence(part, count, visit))
        }),
    }
}
