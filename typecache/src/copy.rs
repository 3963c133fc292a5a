//! Packing and unpacking: the walk that cuts a part of a shape into loops for the kernels.
//!
//! `PACK` is the direction throughout: from the user's memory to the packed stream, or back. Every
//! function here asks of its caller that the bytes it names are valid on both sides for that
//! direction, and that the two sides are apart. No byte in a gap is ever read or written.
#![allow(unsafe_code)]

mod kernels;
mod runs;
#[cfg(test)]
mod tests;
mod transpose;

use std::ops::Range;

use crate::shape::{List, Parts, Repeat, Shape};
pub(crate) use kernels::Kernels;
use kernels::Loops;

/// A record of at most this many pieces is copied a field at a time, for many records at once.
const RECORD_PIECES: usize = 16;
/// A record of more bytes than this gains nothing from being copied a field at a time.
const RECORD_BYTES: usize = 256;
/// How many records are taken at once: their lines stay in the first-level cache from field to field.
const RECORD_BATCH: usize = 64;
/// Copies this close together share cache lines, so they are best taken side by side.
const CLOSE: usize = 32;

/// An address in the user's memory, and the matching one in the packed stream.
#[derive(Clone, Copy)]
struct Cursor {
    user: *mut u8,
    packed: *mut u8,
}

impl Cursor {
    #[inline(always)]
    fn moved(self, user: isize, packed: usize) -> Cursor {
        Cursor { user: self.user.wrapping_offset(user), packed: self.packed.wrapping_add(packed) }
    }

    /// The source and the target.
    #[inline(always)]
    fn ends<const PACK: bool>(self) -> (*const u8, *mut u8) {
        if PACK { (self.user, self.packed) } else { (self.packed, self.user) }
    }
}

/// A loop: its number of iterations, and how far each side moves in one.
#[derive(Clone, Copy)]
struct Steps {
    count: usize,
    user: isize,
    packed: usize,
}

impl Steps {
    #[inline(always)]
    fn of(repeat: &Repeat) -> Steps {
        Steps { count: repeat.count, user: repeat.stride, packed: repeat.inner.size() }
    }

    #[inline(always)]
    fn at(self, start: Cursor, index: usize) -> Cursor {
        start.moved(index as isize * self.user, index * self.packed)
    }
}

pub(crate) unsafe fn pack(
    kernels: &Kernels,
    layout: &Repeat,
    user: *mut u8,
    at: usize,
    packed: *mut u8,
    len: usize,
) {
    let packed = packed.wrapping_sub(at);
    // SAFETY: the caller's promise.
    unsafe { Walk::<true>(&kernels.pack).repeat(layout, Cursor { user, packed }, at..at + len) }
}

pub(crate) unsafe fn unpack(
    kernels: &Kernels,
    layout: &Repeat,
    user: *mut u8,
    at: usize,
    packed: *const u8,
    len: usize,
) {
    let packed = packed.cast_mut().wrapping_sub(at);
    // SAFETY: the caller's promise.
    unsafe { Walk::<false>(&kernels.unpack).repeat(layout, Cursor { user, packed }, at..at + len) }
}

/// Each method takes the cursor of its shape's first byte, even where it starts at a later one.
#[derive(Clone, Copy)]
struct Walk<'a, const PACK: bool>(&'a Loops);

impl<const PACK: bool> Walk<'_, PACK> {
    unsafe fn part(self, shape: &Shape, start: Cursor, part: Range<usize>) {
        // SAFETY: each arm copies just `part`.
        unsafe {
            match shape {
                Shape::Run(_) => {
                    let first = start.moved(part.start as isize, part.start);
                    (self.0.listed)(first, &[0], part.len());
                }
                Shape::Repeat(node) => self.repeat(&node.form, start, part),
                Shape::List(node) => self.list(&node.form, start, part),
            }
        }
    }

    unsafe fn repeat(self, repeat: &Repeat, start: Cursor, part: Range<usize>) {
        let steps = Steps::of(repeat);
        let locate = |at| (at / steps.packed, at % steps.packed);
        let (cut, whole) = split(locate(part.start), locate(part.end), |_| steps.packed);
        // SAFETY: `split` divides `part` among the copies.
        unsafe {
            if let Some((copy, bytes)) = cut[0].clone() {
                self.part(&repeat.inner, steps.at(start, copy), bytes);
            }
            if !whole.is_empty() {
                let (first, count) = (steps.at(start, whole.start), whole.len());
                self.copies(&repeat.inner, first, Steps { count, ..steps });
            }
            if let Some((copy, bytes)) = cut[1].clone() {
                self.part(&repeat.inner, steps.at(start, copy), bytes);
            }
        }
    }

    unsafe fn list(self, list: &List, start: Cursor, part: Range<usize>) {
        let locate = |at| {
            let index = list.locate(at);
            (index, at - list.start(index))
        };
        let size = |index| list.part(index).size();
        let (cut, whole) = split(locate(part.start), locate(part.end), size);
        // SAFETY: `split` divides `part` among the list's parts.
        unsafe {
            if let Some((index, bytes)) = cut[0].clone() {
                self.part(list.part(index), place(list, start, index), bytes);
            }
            self.list_parts(list, start, whole);
            if let Some((index, bytes)) = cut[1].clone() {
                self.part(list.part(index), place(list, start, index), bytes);
            }
        }
    }

    unsafe fn list_parts(self, list: &List, start: Cursor, indices: Range<usize>) {
        if let Parts::Same(Shape::Run(len)) = list.parts {
            let first = start.moved(0, indices.start * len);
            // SAFETY: these are the parts asked for.
            return unsafe { (self.0.listed)(first, &list.offsets[indices], len) };
        }
        for index in indices {
            // SAFETY: this is one of the parts asked for.
            unsafe { self.whole(list.part(index), place(list, start, index)) };
        }
    }

    #[inline(always)]
    unsafe fn whole(self, shape: &Shape, start: Cursor) {
        // SAFETY: each arm copies just the shape.
        unsafe {
            match shape {
                &Shape::Run(len) => runs::any::<PACK>(start, len),
                Shape::Repeat(node) => self.copies(&node.form.inner, start, Steps::of(&node.form)),
                Shape::List(node) => self.list_parts(&node.form, start, 0..node.form.offsets.len()),
            }
        }
    }

    /// Whole copies of a shape, in whichever order is fastest.
    unsafe fn copies(self, shape: &Shape, start: Cursor, steps: Steps) {
        let pieces = shape.measure().pieces;
        // SAFETY: each arm copies every byte of every copy, and no other.
        unsafe {
            match shape {
                &Shape::Run(len) => (self.0.strided)(start, steps, len),
                _ if steps.count == 1 => self.whole(shape, start),
                _ if pieces <= RECORD_PIECES
                    && pieces < steps.count
                    && shape.size() <= RECORD_BYTES =>
                {
                    for first in (0..steps.count).step_by(RECORD_BATCH) {
                        let count = RECORD_BATCH.min(steps.count - first);
                        self.fields(shape, steps.at(start, first), Steps { count, ..steps });
                    }
                }
                Shape::Repeat(node)
                    if let Shape::Run(len) = node.form.inner
                        && steps.user.unsigned_abs() <= CLOSE
                        && steps.user.unsigned_abs() < node.form.stride.unsigned_abs() =>
                {
                    (self.0.transposed)(start, steps, Steps::of(&node.form), len);
                }
                _ => (0..steps.count).for_each(|copy| self.whole(shape, steps.at(start, copy))),
            }
        }
    }

    /// Copies of a shape, with the loop over them moved inside the shape's own.
    unsafe fn fields(self, shape: &Shape, start: Cursor, steps: Steps) {
        // SAFETY: each arm visits every part of the shape once.
        unsafe {
            match shape {
                &Shape::Run(len) => (self.0.strided)(start, steps, len),
                Shape::Repeat(node) => {
                    for copy in 0..node.form.count {
                        self.fields(&node.form.inner, Steps::of(&node.form).at(start, copy), steps);
                    }
                }
                Shape::List(node) => {
                    for index in 0..node.form.offsets.len() {
                        self.fields(node.form.part(index), place(&node.form, start, index), steps);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn place(list: &List, start: Cursor, index: usize) -> Cursor {
    start.moved(list.offsets[index], list.start(index))
}

/// The number of a part, and some of its bytes.
type Cut = Option<(usize, Range<usize>)>;

/// Divides the bytes between two positions, each a part's number and a byte of it, into the parts
/// that are cut at either end and the whole ones between.
#[inline(always)]
fn split(
    (first, from): (usize, usize),
    (last, to): (usize, usize),
    size: impl Fn(usize) -> usize,
) -> ([Cut; 2], Range<usize>) {
    if first == last {
        return ([(from < to).then_some((first, from..to)), None], first..first);
    }
    let head = (from > 0).then(|| (first, from..size(first)));
    let tail = (to > 0).then_some((last, 0..to));
    ([head, tail], first + usize::from(from > 0)..last)
}
