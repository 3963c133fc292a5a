//! Copying and reducing data that lies in another core's cache.
//!
//! Such work is bound by the time that each cache line takes to cross. So it goes in short pieces,
//! and prefetches the next piece. That also keeps `memcpy` from using string instructions, which
//! fetch few lines at a time.
#![allow(unsafe_code)]

use crate::{algorithms::Butterfly, execute::Bytes};
use ringbell_typecache::Kernel;
use std::ops::Range;

/// A multiple of a cache line, and of the stride of every kernel.
pub(super) const GRAIN: usize = 960;
const PIECE: usize = 2 * GRAIN;
pub(super) const LINE: usize = 64;

#[derive(Clone, Copy)]
pub(super) enum Intent {
    Read,
    /// To write now, or in the next round.
    Write,
}

#[inline]
pub(super) fn prefetch(start: *const u8, part: Range<usize>, intent: Intent) {
    for line in part.step_by(LINE).map(|at| start.wrapping_add(at)) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: a prefetch never faults and changes nothing.
        unsafe {
            match intent {
                Intent::Read => {
                    std::arch::asm!("prefetcht0 [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
                }
                Intent::Write => {
                    std::arch::asm!("prefetchw [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
                }
            }
        }
        #[cfg(not(target_arch = "x86_64"))]
        let _ = (line, intent);
    }
}

/// Calls `work` on each piece of `bytes`, with the part that is to be prefetched first.
#[inline]
fn in_pieces(bytes: usize, mut work: impl FnMut(Range<usize>, Range<usize>)) {
    let (mut at, mut fetched) = (0, 0);
    while at < bytes {
        let (end, ahead) = (bytes.min(at + PIECE), bytes.min(at + 2 * PIECE));
        work(at..end, fetched..ahead);
        (at, fetched) = (end, ahead);
    }
}

/// Copies with prefetching. `shared` is `from` or `to`, whichever is in the shared segment.
///
/// # Safety
/// Both must be valid for `bytes`, and disjoint.
#[inline(always)]
pub(super) unsafe fn copy(
    from: *const u8,
    to: *mut u8,
    bytes: usize,
    shared: *const u8,
    intent: Intent,
) {
    if bytes <= LINE {
        // SAFETY: the caller's promise.
        return unsafe { from.copy_to_nonoverlapping(to, bytes) };
    }
    in_pieces(bytes, |piece, ahead| {
        prefetch(shared, ahead, intent);
        // SAFETY: the caller's promise.
        unsafe { from.add(piece.start).copy_to_nonoverlapping(to.add(piece.start), piece.len()) };
    });
}

/// Reduces one operand of each rank, in the canonical order.
pub(super) struct Reduction {
    /// Set these before [`Reduction::apply`].
    pub operands: Vec<*const u8>,
    rank: usize,
    merges: Vec<(usize, usize)>,
    /// Where each rank's partial result of the current piece is.
    partial: Vec<*const u8>,
    spare: Bytes,
}

// SAFETY: its pointers are set anew in each call, and used only there.
unsafe impl Send for Reduction {}

impl Reduction {
    pub fn new(size: usize, rank: usize) -> Reduction {
        let operands = vec![std::ptr::null(); size];
        let merges = Butterfly::new(size, 0).merges().collect();
        Reduction { partial: operands.clone(), operands, rank, merges, spare: Bytes::default() }
    }

    /// Reduces into `out`. With an `intent`, it prefetches the operands of the other ranks.
    ///
    /// # Safety
    /// All must be valid for `bytes`. `out` is one of the operands, or disjoint from them.
    #[inline]
    pub unsafe fn apply(
        &mut self,
        kernel: Kernel,
        out: *mut u8,
        bytes: usize,
        intent: Option<Intent>,
    ) {
        if let ([left, right], ..=LINE) = (&self.operands[..], bytes) {
            // SAFETY: the caller's promise.
            return unsafe {
                kernel.apply(out, *left, *right, (bytes as u32 / kernel.stride() as u32) as usize)
            };
        }
        let spare = self.spare.reserve(self.operands.len() * PIECE);
        in_pieces(bytes, |piece, ahead| {
            for (rank, (partial, &operand)) in
                self.partial.iter_mut().zip(&self.operands).enumerate()
            {
                *partial = operand.wrapping_add(piece.start);
                if let Some(intent) = intent.filter(|_| rank != self.rank) {
                    prefetch(operand, ahead.clone(), intent);
                }
            }
            let count = (piece.len() as u32 / kernel.stride() as u32) as usize;
            for (merge, &(left, right)) in self.merges.iter().enumerate() {
                let is_last = merge + 1 == self.merges.len();
                // SAFETY: the caller's promise; and the spare has a piece for each rank.
                unsafe {
                    let into = if is_last { out.add(piece.start) } else { spare.add(left * PIECE) };
                    kernel.apply(into, self.partial[left], self.partial[right], count);
                    self.partial[left] = into;
                }
            }
        });
    }
}

/// The part of `bytes` that these of `count` shares cover. It starts at a whole element.
pub(super) fn share(bytes: usize, shares: Range<usize>, count: usize) -> Range<usize> {
    let start = |share| bytes.min(bytes.div_ceil(GRAIN) * share / count * GRAIN);
    start(shares.start)..start(shares.end)
}

#[cfg(test)]
mod tests {
    use super::*;
    use ringbell_typecache::{Element, Op};

    #[test]
    fn a_grain_is_whole_elements_for_every_kernel() {
        let kernels = Op::ALL.iter().flat_map(|op| Element::ALL.iter().map(|&e| op.kernel(e)));
        assert!(kernels.flatten().all(|kernel| GRAIN.is_multiple_of(kernel.stride())));
    }
}
