//! The pieces of a copy between two layouts.

use std::ops::Range;

use ringbell_typecache::{Piece, RawBuffer};

/// Bytes that are contiguous on both sides.
pub(crate) struct Run {
    pub(crate) ours: usize,
    pub(crate) theirs: usize,
    pub(crate) len: usize,
}

/// Walks the same part of a message in two layouts together.
pub(crate) fn runs<'a>(
    ours: &'a RawBuffer,
    theirs: &'a RawBuffer,
    range: Range<usize>,
) -> impl Iterator<Item = Run> + 'a {
    let mut sides =
        [ours, theirs].map(|side| (side.pieces(range.clone()), Piece { address: 0, len: 0 }));
    std::iter::from_fn(move || {
        for (pieces, piece) in &mut sides {
            if piece.len == 0 {
                *piece = pieces.next()?;
            }
        }
        let [(_, ours), (_, theirs)] = &mut sides;
        let run = Run { ours: ours.address, theirs: theirs.address, len: ours.len.min(theirs.len) };
        for piece in [ours, theirs] {
            *piece = Piece { address: piece.address + run.len, len: piece.len - run.len };
        }
        Some(run)
    })
}
