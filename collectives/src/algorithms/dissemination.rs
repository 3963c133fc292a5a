//! The dissemination barrier.
//!
//! Any rank count. Steps: lg p, the least possible.

use crate::schedule::{Builder, Span};

/// The powers of two below `size`.
pub(super) fn distances(size: usize) -> impl Iterator<Item = usize> {
    (0..size.next_power_of_two().ilog2()).map(|level| 1 << level)
}

pub(super) fn barrier(b: &mut Builder) {
    for distance in distances(b.size) {
        b.send(b.ahead(distance), Span::NOTHING);
        b.receive(b.behind(distance), Span::NOTHING);
        b.wait();
    }
}
