//! The canonical form of a layout: nested strides over runs, and lists where there is no pattern.
//!
//! A shape says where each byte of the packed stream lies, relative to the stream's first byte.
//! It knows nothing of element types. Building one checks that its size and its span fit in an
//! `isize`, so the code that walks it needs no checked arithmetic.

mod canonical;
mod overlap;
mod pieces;
mod slice;
mod span;
pub(crate) mod wire;

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use crate::error::{Error, difference, fit, stepped, sum, total};

pub(crate) use canonical::{Placed, Sequence};
pub(crate) use overlap::{Footprint, gcd};
pub use pieces::{Piece, Pieces};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Shape {
    /// This many adjacent bytes. Only a whole shape may be an empty run, never a part.
    Run(usize),
    Repeat(Arc<Node<Repeat>>),
    List(Arc<Node<List>>),
}

/// Copies of one shape at a fixed distance. There is at least one, and it is not empty.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Repeat {
    pub count: usize,
    pub stride: isize,
    pub inner: Shape,
}

/// Parts at irregular offsets, of which the first is 0.
#[derive(Debug)]
pub(crate) struct List {
    pub offsets: Box<[isize]>,
    pub parts: Parts,
    by_address: OnceLock<Box<[overlap::Indexed]>>,
    overlaps: OnceLock<bool>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) enum Parts {
    Same(Shape),
    Each {
        shapes: Box<[Shape]>,
        /// Where each part starts in the packed stream, and then where the last one ends.
        starts: Box<[usize]>,
    },
}

/// A form with what has been worked out about it.
#[derive(Debug)]
pub(crate) struct Node<Form> {
    pub form: Form,
    pub measure: Measure,
    hash: u64,
    /// The memory that this node keeps alive, at most.
    weight: usize,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Measure {
    /// Packed bytes.
    pub size: usize,
    /// The lowest offset touched.
    pub low: isize,
    /// Just past the highest.
    pub high: isize,
    /// Just past the stream's last byte: what starts here continues the last piece.
    pub end: isize,
    /// Runs, once adjacent ones are merged.
    pub pieces: usize,
}

impl Shape {
    #[inline]
    pub fn size(&self) -> usize {
        self.measure().size
    }

    #[inline]
    pub fn measure(&self) -> Measure {
        match self {
            &Shape::Run(len) => Measure {
                size: len,
                low: 0,
                high: len as isize,
                end: len as isize,
                pieces: usize::from(len > 0),
            },
            Shape::Repeat(node) => node.measure,
            Shape::List(node) => node.measure,
        }
    }

    /// The heap memory that this shape keeps alive, at most.
    pub fn weight(&self) -> usize {
        match self {
            Shape::Run(_) => 0,
            Shape::Repeat(node) => node.weight,
            Shape::List(node) => node.weight,
        }
    }

    fn from_repeat(repeat: Repeat) -> Result<Shape, Error> {
        let (measure, weight) = (repeat.measure()?, repeat.inner.weight());
        Ok(Shape::Repeat(Node::new(repeat, measure, weight)))
    }

    fn from_list(offsets: Box<[isize]>, parts: Parts) -> Result<Shape, Error> {
        let parts_weight = match &parts {
            Parts::Same(shape) => shape.weight(),
            Parts::Each { shapes, starts } => shapes
                .iter()
                .map(Shape::weight)
                .fold(size_of_val(&**shapes) + size_of_val(&**starts), usize::saturating_add),
        };
        let index_weight = offsets.len() * size_of::<overlap::Indexed>();
        let weight = parts_weight.saturating_add(size_of_val(&*offsets) + index_weight);
        let list = List { offsets, parts, by_address: OnceLock::new(), overlaps: OnceLock::new() };
        let measure = list.measure()?;
        Ok(Shape::List(Node::new(list, measure, weight)))
    }
}

impl Repeat {
    pub fn measure(&self) -> Result<Measure, Error> {
        let inner = self.inner.measure();
        let last = stepped(self.count - 1, self.stride)?;
        let size = total(self.count, inner.size)?;
        let (low, high) = (sum(inner.low, last.min(0))?, sum(inner.high, last.max(0))?);
        difference(high, low)?;
        Ok(Measure { size, low, high, end: last + inner.end, pieces: self.pieces() })
    }

    pub fn pieces(&self) -> usize {
        let inner = self.inner.measure();
        let joins = usize::from(inner.end == self.stride) * (self.count - 1);
        self.count * inner.pieces - joins
    }

    /// The offsets that copies `first` to `last` touch.
    pub fn reach(&self, first: usize, last: usize) -> Range<isize> {
        let (inner, first, last) = (self.inner.measure(), self.offset(first), self.offset(last));
        first.min(last) + inner.low..first.max(last) + inner.high
    }

    #[inline]
    pub fn offset(&self, copy: usize) -> isize {
        copy as isize * self.stride
    }
}

impl List {
    #[inline]
    pub fn part(&self, index: usize) -> &Shape {
        match &self.parts {
            Parts::Same(shape) => shape,
            Parts::Each { shapes, .. } => &shapes[index],
        }
    }

    /// Where a part starts in the packed stream; for one past the last, where the stream ends.
    #[inline]
    pub fn start(&self, index: usize) -> usize {
        match &self.parts {
            Parts::Same(shape) => index * shape.size(),
            Parts::Each { starts, .. } => starts[index],
        }
    }

    /// The part that holds byte `at` of the packed stream; for the stream's end, one past the last.
    #[inline]
    pub fn locate(&self, at: usize) -> usize {
        match &self.parts {
            Parts::Same(shape) => at / shape.size(),
            Parts::Each { starts, .. } => starts.partition_point(|&start| start <= at) - 1,
        }
    }

    fn measure(&self) -> Result<Measure, Error> {
        let mut whole = self.part(0).measure();
        for (index, &offset) in self.offsets.iter().enumerate().skip(1) {
            let part = self.part(index).measure();
            whole.size = fit(whole.size as i128 + part.size as i128)?;
            whole.low = whole.low.min(sum(offset, part.low)?);
            whole.high = whole.high.max(sum(offset, part.high)?);
            whole.pieces += part.pieces - usize::from(whole.end == offset);
            whole.end = offset + part.end;
        }
        difference(whole.high, whole.low)?;
        Ok(whole)
    }
}

impl Parts {
    fn each(shapes: Box<[Shape]>) -> Result<Parts, Error> {
        let mut starts = Vec::with_capacity(shapes.len() + 1);
        let mut end = 0;
        starts.push(end);
        for shape in &shapes {
            end = fit(end as i128 + shape.size() as i128)?;
            starts.push(end);
        }
        let starts = starts.into();
        Ok(Parts::Each { shapes, starts })
    }
}

impl PartialEq for List {
    fn eq(&self, other: &List) -> bool {
        self.offsets == other.offsets && self.parts == other.parts
    }
}

impl Eq for List {}

impl Hash for List {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.offsets, &self.parts).hash(state);
    }
}

impl<Form: Hash> Node<Form> {
    fn new(form: Form, measure: Measure, weight: usize) -> Arc<Self> {
        Arc::new(Node {
            hash: hash_of(&form),
            form,
            measure,
            weight: weight.saturating_add(size_of::<Self>() + 2 * size_of::<usize>()),
        })
    }
}

impl<Form: Eq> PartialEq for Node<Form> {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.form == other.form
    }
}

impl<Form: Eq> Eq for Node<Form> {}

impl<Form> Hash for Node<Form> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

pub(crate) fn hash_of(value: impl Hash) -> u64 {
    foldhash::fast::FixedState::default().hash_one(value)
}
