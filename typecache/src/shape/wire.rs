//! Shapes as bytes, for a peer: little-endian 64-bit words, each node before its parts.

use super::{Parts, Repeat, Shape};
use crate::{Datatype, Error};

/// A node's first word holds its kind in these low bits, and its length or count above them.
/// Nothing that lies in memory is long enough to miss the two bits.
const KIND_BITS: u32 = 2;
const RUN: u64 = 0;
const REPEAT: u64 = 1;
const SAME_PARTS: u64 = 2;
const EACH_PART: u64 = 3;

/// A constructor adds at most one list, and every repeat at least doubles the size.
const MAX_NESTING: usize = Datatype::MAX_DEPTH + 2 * usize::BITS as usize;

/// The room that is left. Its methods return `None` when that is too little.
pub(crate) struct Writer<'a>(pub &'a mut [u8]);

impl Writer<'_> {
    #[inline]
    pub fn word(&mut self, word: u64) -> Option<()> {
        let (first, rest) = std::mem::take(&mut self.0).split_first_chunk_mut()?;
        (*first, self.0) = (word.to_le_bytes(), rest);
        Some(())
    }

    #[inline]
    pub fn run(&mut self, len: usize) -> Option<()> {
        self.head(RUN, len)
    }

    pub fn repeat(&mut self, repeat: &Repeat) -> Option<()> {
        self.head(REPEAT, repeat.count)?;
        self.word(repeat.stride as u64)?;
        self.shape(&repeat.inner)
    }

    #[inline]
    fn head(&mut self, kind: u64, number: usize) -> Option<()> {
        self.word((number as u64).checked_mul(1 << KIND_BITS)? | kind)
    }

    fn shape(&mut self, shape: &Shape) -> Option<()> {
        let list = match shape {
            &Shape::Run(len) => return self.run(len),
            Shape::Repeat(node) => return self.repeat(&node.form),
            Shape::List(node) => &node.form,
        };
        let (kind, shapes) = match &list.parts {
            Parts::Same(shape) => (SAME_PARTS, std::slice::from_ref(shape)),
            Parts::Each { shapes, .. } => (EACH_PART, &**shapes),
        };
        self.head(kind, list.offsets.len())?;
        if self.0.len() < size_of_val(&*list.offsets) {
            return None;
        }
        for &offset in &list.offsets[1..] {
            self.word(offset as u64)?;
        }
        shapes.iter().try_for_each(|shape| self.shape(shape))
    }
}

/// The bytes that are left. Whatever they are, it takes time and memory in proportion to them.
pub(crate) struct Reader<'a>(pub &'a [u8]);

/// A whole message's layout.
pub(crate) enum Root {
    Run(usize),
    Repeat(Repeat),
}

const CUT_SHORT: Error = Error::Malformed("it is cut short");
pub(crate) const TOO_LARGE: Error = Error::Malformed("it overflows the address space");
const EMPTY_PART: Error = Error::Malformed("it has an empty part");

impl Reader<'_> {
    #[inline]
    pub fn word(&mut self) -> Result<u64, Error> {
        let (first, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(u64::from_le_bytes(*first))
    }

    #[inline]
    pub fn root(&mut self) -> Result<Root, Error> {
        match self.head()? {
            (RUN, len) => Ok(Root::Run(len)),
            (REPEAT, 0) => Err(EMPTY_PART),
            (REPEAT, count) => self.repeat(count, 0).map(Root::Repeat),
            _ => Err(Error::Malformed("it starts with a list")),
        }
    }

    #[inline]
    fn head(&mut self) -> Result<(u64, usize), Error> {
        let word = self.word()?;
        Ok((word % (1 << KIND_BITS), (word >> KIND_BITS) as usize))
    }

    fn repeat(&mut self, count: usize, depth: usize) -> Result<Repeat, Error> {
        Ok(Repeat { count, stride: self.word()? as isize, inner: self.shape(depth + 1)? })
    }

    fn shape(&mut self, depth: usize) -> Result<Shape, Error> {
        if depth > MAX_NESTING {
            return Err(Error::Malformed("it is nested too deeply"));
        }
        let shape = match self.head()? {
            (_, 0) => return Err(EMPTY_PART),
            (RUN, len) => Ok(Shape::Run(len)),
            (REPEAT, count) => Shape::from_repeat(self.repeat(count, depth)?),
            (SAME_PARTS, count) => {
                Shape::from_list(self.offsets(count)?, Parts::Same(self.shape(depth + 1)?))
            }
            (_, count) => {
                let offsets = self.offsets(count)?;
                let shapes = (0..count).map(|_| self.shape(depth + 1));
                Parts::each(shapes.collect::<Result<_, _>>()?)
                    .and_then(|parts| Shape::from_list(offsets, parts))
            }
        };
        shape.map_err(|_| TOO_LARGE)
    }

    fn offsets(&mut self, count: usize) -> Result<Box<[isize]>, Error> {
        let (words, _) = self.0.as_chunks();
        let words = words.get(..count - 1).ok_or(CUT_SHORT)?;
        self.0 = &self.0[size_of_val(words)..];
        let later = words.iter().map(|&word| i64::from_le_bytes(word) as isize);
        Ok(std::iter::once(0).chain(later).collect())
    }
}
