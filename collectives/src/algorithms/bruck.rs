//! Bruck's algorithms, for short messages.
//!
//! Any rank count. Both take lg p rounds.
//! Allgather moves n (p − 1) / p bytes, the least possible. It sends straight from the output, so
//! a bundle that wraps round the end of the ranks is two messages.
//! Alltoall needs blocks of one length, and moves about n / 2 bytes in each round.

use super::{Shares, dissemination::distances, runs};
use crate::schedule::{Buffer, Builder};

pub(super) fn allgather(b: &mut Builder, complete: Option<usize>, shares: Shares) {
    for distance in distances(b.size) {
        let count = distance.min(b.size - distance);
        let (target, source) = (b.behind(distance), b.ahead(distance));
        for ranks in runs(b.rank, count, b.size).filter(|_| complete != Some(target)) {
            b.send(target, Buffer::Output.span(shares(ranks)));
        }
        if complete != Some(b.rank) {
            for ranks in runs(source, count, b.size) {
                b.receive(source, Buffer::Output.span(shares(ranks)));
            }
        }
        b.wait();
    }
}

/// Scratch unit `i` holds a block that has to go `i` ranks ahead, which it does bit by bit.
pub(super) fn alltoall(b: &mut Builder) {
    let (size, scratch) = (b.size, Buffer::Scratch);
    for distance in 0..size {
        b.copy(Buffer::Input.unit(b.ahead(distance)), scratch.unit(distance));
    }
    let (leaving, arriving) = (size, size + size / 2);
    for distance in distances(size) {
        let mut count = 0;
        let mut moved = Vec::new();
        for first in (distance..size).step_by(2 * distance) {
            let run = first..size.min(first + distance);
            moved.push((scratch.span(run.clone()), count..count + run.len()));
            count += run.len();
        }
        for (blocks, at) in &moved {
            b.copy(*blocks, scratch.span(leaving + at.start..leaving + at.end));
        }
        b.send(b.ahead(distance), scratch.span(leaving..leaving + count));
        b.receive(b.behind(distance), scratch.span(arriving..arriving + count));
        b.wait();
        for (blocks, at) in &moved {
            b.copy(scratch.span(arriving + at.start..arriving + at.end), *blocks);
        }
    }
    for distance in 0..size {
        b.copy(scratch.unit(distance), Buffer::Output.unit(b.behind(distance)));
    }
}
