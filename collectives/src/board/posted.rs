//! Collectives whose data goes over the board: one copy in, and one copy or reduction out.
//!
//! Any length, in as many turns as it takes. A short call is one turn.

use super::{
    Board, Exchange,
    fold::{GRAIN, Intent, copy, share},
    turns::POST_BYTES,
};
use crate::Result;
use ringbell_transport::Endpoint;
use ringbell_typecache::Kernel;
use std::ops::Range;

/// Past this many bytes from all ranks together, it is worth a second turn to share the combining.
const SOLO_FOLD_BYTES: usize = 32 << 10;

impl Board {
    /// # Safety
    /// The buffers must be valid, here and in the other methods.
    #[inline(always)]
    pub(super) unsafe fn run_posted(&mut self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let size = self.turns.size();
        let blocks = if x.scatters { size - 1 } else { 1 };
        let fits = x.bytes * blocks <= POST_BYTES;
        let chunk = if fits { x.bytes } else { POST_BYTES / blocks / GRAIN * GRAIN };
        let shares_work = size > 2 && !x.scatters && x.bytes * size > SOLO_FOLD_BYTES;
        let mut at = 0;
        loop {
            let part = at..x.bytes.min(at + chunk);
            at = part.end;
            // SAFETY: the caller's promise; and a part of each block fits a post.
            unsafe {
                match x.kernel {
                    Some(kernel) if shares_work => {
                        self.fold_in_shares(endpoint, x, kernel, part)?
                    }
                    _ => self.pass(endpoint, x, part, blocks)?,
                }
            }
            if at == x.bytes {
                return Ok(());
            }
        }
    }

    #[inline]
    fn reading(&self) -> Intent {
        if self.turns.is_pair() { Intent::Write } else { Intent::Read }
    }

    /// One turn, in which each source posts this part of its `blocks` for the others.
    #[inline(always)]
    unsafe fn pass(
        &mut self,
        endpoint: &Endpoint,
        x: &Exchange,
        part: Range<usize>,
        blocks: usize,
    ) -> Result<()> {
        let (rank, len, reading) = (self.turns.rank(), part.len(), self.reading());
        if x.sources.contains(&rank) && x.targets != (rank..rank + 1) {
            self.turns.post(endpoint, blocks * len, |post| {
                for block in 0..blocks {
                    let from = x.input_offset(block + usize::from(block >= rank)) + part.start;
                    let to = post.wrapping_add(block * len);
                    // SAFETY: within the input and the post.
                    unsafe { copy(x.input.wrapping_add(from), to, len, to, Intent::Write) };
                }
            })?;
        }
        if x.targets.contains(&rank) {
            if x.sources.len() > 1 {
                self.turns.prefetch_posts();
            }
            let mine = |board: &Board, source: usize| {
                let block = if x.scatters { rank - usize::from(rank > source) } else { 0 };
                board.turns.post_of(source, blocks * len).wrapping_add(block * len)
            };
            if let Some(kernel) = x.kernel {
                for source in self.turns.peers() {
                    self.fold.operands[source] = mine(self, source);
                }
                self.fold.operands[rank] = x.input.wrapping_add(x.input_offset(rank) + part.start);
                self.turns.wait_for_all(endpoint)?;
                // SAFETY: every peer has posted this much, and leaves it until this rank has finished.
                unsafe {
                    self.fold.apply(kernel, x.output.wrapping_add(part.start), len, Some(reading))
                };
            } else {
                // SAFETY: the caller's promise.
                unsafe { x.copy_own(rank, part.clone()) };
                for source in self.turns.peers().filter(|peer| x.sources.contains(peer)) {
                    let (from, to) = (mine(self, source), x.output_offset(source) + part.start);
                    self.turns.wait_for(endpoint, source)?;
                    // SAFETY: as for the operands.
                    unsafe { copy(from, x.output.wrapping_add(to), len, from, reading) };
                }
                if x.sources.len() > 1 {
                    self.turns.heard_from_all();
                }
            }
        }
        self.turns.finish(endpoint);
        Ok(())
    }

    /// Two turns: each rank combines its share of everyone's vector, and then posts the result.
    #[inline(never)]
    unsafe fn fold_in_shares(
        &mut self,
        endpoint: &Endpoint,
        x: &Exchange,
        kernel: Kernel,
        part: Range<usize>,
    ) -> Result<()> {
        let (size, rank, len) = (self.turns.size(), self.turns.rank(), part.len());
        let share = |rank| share(len, rank..rank + 1, size);
        let (input, output, own) =
            (x.input.wrapping_add(part.start), x.output.wrapping_add(part.start), share(rank));
        let is_target = x.targets.contains(&rank);
        let result =
            if is_target { output.wrapping_add(own.start) } else { self.spare.reserve(own.len()) };

        // SAFETY: all stays within this part of the buffers, and within posts that have been seen.
        unsafe {
            self.turns.post(endpoint, len, |post| {
                for others in [0..own.start, own.end..len] {
                    let to = post.add(others.start);
                    copy(input.add(others.start), to, others.len(), to, Intent::Write);
                }
            })?;
            for source in self.turns.peers() {
                self.fold.operands[source] = self.turns.post_of(source, len).add(own.start);
            }
            self.fold.operands[rank] = input.add(own.start);
            self.turns.wait_for_all(endpoint)?;
            self.fold.apply(kernel, result, own.len(), Some(Intent::Read));
            self.turns.finish(endpoint);

            if x.targets != (rank..rank + 1) {
                self.turns.post(endpoint, own.len(), |post| {
                    copy(result, post, own.len(), post, Intent::Write)
                })?;
            }
            for source in self.turns.peers().filter(|_| is_target) {
                let (share, from) =
                    (share(source), self.turns.post_of(source, share(source).len()));
                self.turns.wait_for(endpoint, source)?;
                copy(from, output.add(share.start), share.len(), from, Intent::Read);
            }
        }
        self.turns.finish(endpoint);
        Ok(())
    }
}
