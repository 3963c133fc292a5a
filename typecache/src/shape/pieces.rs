//! A layout as a scatter-gather list.

use std::iter::FusedIterator;
use std::ops::Range;

use super::{List, Repeat, Shape};

/// Adjacent bytes in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Piece {
    /// Where they start.
    pub address: usize,
    /// How many there are; never 0.
    pub len: usize,
}

/// The pieces of a part of the packed stream, in order, with adjacent ones merged.
///
/// It keeps no stack: at the end of each innermost loop it seeks again from the root.
#[derive(Clone, Debug)]
pub struct Pieces<'a> {
    start: usize,
    root: Option<&'a Repeat>,
    /// What is left of the stream after `ahead`.
    rest: Range<usize>,
    ahead: Option<Piece>,
    siblings: Siblings<'a>,
}

/// The innermost loop: its address, its form, and the number of its next part.
#[derive(Clone, Copy, Debug)]
enum Siblings<'a> {
    Unknown,
    Repeat(usize, &'a Repeat, usize),
    List(usize, &'a List, usize),
}

impl<'a> Pieces<'a> {
    /// With no `root`, the stream lies in one run.
    #[inline]
    pub(crate) fn new(start: usize, root: Option<&'a Repeat>, range: Range<usize>) -> Self {
        Pieces { start, root, rest: range, ahead: None, siblings: Siblings::Unknown }
    }

    fn next_merged(&mut self, root: &'a Repeat) -> Option<Piece> {
        let mut piece = self.ahead.take().or_else(|| self.next_run(root))?;
        while let Some(run) = self.next_run(root) {
            if run.address != piece.address.wrapping_add(piece.len) {
                self.ahead = Some(run);
                break;
            }
            piece.len += run.len;
        }
        Some(piece)
    }

    #[inline]
    fn next_run(&mut self, root: &'a Repeat) -> Option<Piece> {
        if self.rest.is_empty() {
            return None;
        }
        let mut run = match self.siblings.advance() {
            Some((address, &Shape::Run(len))) => Piece { address, len },
            _ => self.seek(root),
        };
        run.len = run.len.min(self.rest.len());
        self.rest.start += run.len;
        Some(run)
    }

    /// What is left of the run that holds the next byte.
    fn seek(&mut self, root: &'a Repeat) -> Piece {
        let mut at = self.rest.start;
        self.siblings = Siblings::within_repeat(self.start, root, &mut at);
        loop {
            let (address, part) = self.siblings.advance().expect("a byte of the stream");
            self.siblings = match part {
                Shape::Run(len) => {
                    let (address, len) = (address.wrapping_add(at), len - at);
                    return Piece { address, len };
                }
                Shape::Repeat(node) => Siblings::within_repeat(address, &node.form, &mut at),
                Shape::List(node) => {
                    let index = node.form.locate(at);
                    at -= node.form.start(index);
                    Siblings::List(address, &node.form, index)
                }
            };
        }
    }
}

impl<'a> Siblings<'a> {
    fn within_repeat(address: usize, repeat: &'a Repeat, at: &mut usize) -> Self {
        let size = repeat.inner.size();
        let copy = *at / size;
        *at %= size;
        Siblings::Repeat(address, repeat, copy)
    }

    #[inline]
    fn advance(&mut self) -> Option<(usize, &'a Shape)> {
        let (address, offset, part, next) = match self {
            Siblings::Repeat(address, repeat, next) if *next < repeat.count => {
                (address, repeat.offset(*next), &repeat.inner, next)
            }
            Siblings::List(address, list, next) if *next < list.offsets.len() => {
                (address, list.offsets[*next], list.part(*next), next)
            }
            _ => return None,
        };
        *next += 1;
        Some((address.wrapping_add_signed(offset), part))
    }
}

impl Iterator for Pieces<'_> {
    type Item = Piece;

    #[inline]
    fn next(&mut self) -> Option<Piece> {
        match self.root {
            Some(root) => self.next_merged(root),
            None => {
                let rest = std::mem::take(&mut self.rest);
                (!rest.is_empty()).then(|| Piece {
                    address: self.start.wrapping_add(rest.start),
                    len: rest.len(),
                })
            }
        }
    }
}

impl FusedIterator for Pieces<'_> {}
