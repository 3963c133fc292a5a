//! Runs a collective on the shared segment: one copy into a slot, and one copy or reduction out.
//!
//! Data of any length takes as many rounds as it needs. Long blocks may go `direct` instead.
#![allow(unsafe_code)]

use super::{
    SharedSegment,
    layout::PAYLOAD_BYTES,
    reduce::{GRAIN, Intent, copy, share},
};
use crate::{Result, algorithm::Operation, choice::Summary, execute::Binding, history::Record};
use ringbell_transport::Endpoint;
use ringbell_typecache::Kernel;
use std::ops::Range;

/// Past this many bytes from all ranks together, a second round pays: the ranks share the
/// reduction.
const SHARED_REDUCTION_BYTES: usize = 32 << 10;
/// Past this many bytes in a block, one copy by the kernel beats two of ours.
const DIRECT_BYTES: usize = 64 << 10;

/// A collective, seen as blocks that go from each of the `sources` to each of the `targets`.
pub(super) struct Exchange {
    pub sources: Range<usize>,
    pub targets: Range<usize>,
    /// The length of one block.
    pub bytes: usize,
    pub input: *const u8,
    /// The input has a block for each target, and not one for all.
    pub scatters: bool,
    pub output: *mut u8,
    /// Combines the sources' blocks. Without it the output has a block for each source.
    pub kernel: Option<Kernel>,
    /// This rank's block is where it belongs already.
    pub in_place: bool,
}

impl Exchange {
    #[inline(always)]
    fn new(call: &Summary, binding: &Binding, size: usize, rank: usize) -> Exchange {
        use Operation::*;
        let (input, output) = (&binding.input, &binding.output);
        let (all, root) = (0..size, call.root..call.root + 1);
        let (sources, targets, bytes) = match call.operation {
            Broadcast => (root, all, call.bytes),
            Reduce => (all, root, call.bytes),
            Scatter => (root, all, if call.in_place { input.len_of(0..1) } else { output.len }),
            Gather => (all, root, if call.in_place { output.len_of(0..1) } else { input.len }),
            _ => (all.clone(), all, output.len_of(0..1)),
        };
        let input = match call.operation {
            Gather | Allgather if call.in_place => output.start.wrapping_add(rank * bytes),
            Broadcast | Reduce | Allreduce if call.in_place => output.start,
            _ => input.start,
        };
        Exchange {
            sources,
            targets,
            bytes,
            input,
            scatters: matches!(call.operation, Scatter | Alltoall | ReduceScatter),
            output: output.start,
            kernel: binding.function.kernel,
            in_place: call.in_place,
        }
    }

    /// Where, in any source's input, the block for `target` starts.
    #[inline]
    pub fn input_offset(&self, target: usize) -> usize {
        if self.scatters { target * self.bytes } else { 0 }
    }

    /// Where, in any target's output, the block from `source` belongs.
    #[inline]
    pub fn output_offset(&self, source: usize) -> usize {
        (source - self.sources.start) * self.bytes
    }

    /// # Safety
    /// The buffers must be valid, and `rank` must be this rank and a target.
    #[inline(always)]
    pub unsafe fn copy_own(&self, rank: usize, part: Range<usize>) {
        if self.sources.contains(&rank) && !self.in_place && !part.is_empty() {
            // SAFETY: the caller's promise.
            unsafe {
                let from = self.input.add(self.input_offset(rank) + part.start);
                from.copy_to(self.output.add(self.output_offset(rank) + part.start), part.len());
            }
        }
    }
}

impl SharedSegment {
    /// Runs a bound call. On an error it aborts the connections to all peers, so that none waits
    /// for this rank or writes to it.
    ///
    /// # Safety
    /// The bound buffers must be valid.
    #[inline(always)]
    pub unsafe fn run(
        &mut self,
        endpoint: &Endpoint,
        call: &Summary,
        record: Record,
        binding: &mut Binding,
    ) -> Result<()> {
        binding.lay_out_streams();
        let exchange = Exchange::new(call, binding, self.rounds.size(), self.rounds.rank());
        self.rounds.begin_call(call.operation, record, exchange.bytes);
        // SAFETY: the caller's promise.
        let result = unsafe {
            binding.begin();
            match self.direct && self.prefers_direct(&exchange) {
                true => self.run_direct(endpoint, &exchange),
                false => self.run_published(endpoint, &exchange),
            }
        };
        // SAFETY: the caller's promise.
        result
            .map(|()| unsafe { binding.finish() })
            .map_err(|error| self.rounds.abort(endpoint, error))
    }

    #[inline]
    fn prefers_direct(&self, exchange: &Exchange) -> bool {
        // A slot that many ranks read costs little more than one copy for each of them.
        let has_one_reader = || {
            self.rounds.is_pair()
                || exchange.scatters
                || exchange.targets.len() == 1 && exchange.kernel.is_none()
        };
        exchange.bytes > DIRECT_BYTES && has_one_reader()
    }

    /// # Safety
    /// The buffers must be valid, here and in the methods below.
    #[inline(always)]
    pub(super) unsafe fn run_published(&mut self, endpoint: &Endpoint, x: &Exchange) -> Result<()> {
        let size = self.rounds.size();
        let blocks = if x.scatters { size - 1 } else { 1 };
        let fits = x.bytes * blocks <= PAYLOAD_BYTES;
        let chunk = if fits { x.bytes } else { PAYLOAD_BYTES / blocks / GRAIN * GRAIN };
        let shares_work = size > 2 && !x.scatters && x.bytes * size > SHARED_REDUCTION_BYTES;
        let mut at = 0;
        loop {
            let part = at..x.bytes.min(at + chunk);
            at = part.end;
            // SAFETY: the caller's promise; and a part of each block fits a slot.
            unsafe {
                match x.kernel {
                    Some(kernel) if shares_work => {
                        self.reduce_in_shares(endpoint, x, kernel, part)?
                    }
                    _ => self.one_round(endpoint, x, part, blocks)?,
                }
            }
            if at == x.bytes {
                return Ok(());
            }
        }
    }

    /// How to prefetch a peer's slot. Of two ranks, the reader writes to the slot next.
    #[inline]
    fn reading(&self) -> Intent {
        if self.rounds.is_pair() { Intent::Write } else { Intent::Read }
    }

    /// One round, in which each source publishes this part of its `blocks` for the others.
    #[inline(always)]
    unsafe fn one_round(
        &mut self,
        endpoint: &Endpoint,
        x: &Exchange,
        part: Range<usize>,
        blocks: usize,
    ) -> Result<()> {
        let (rank, len, reading) = (self.rounds.rank(), part.len(), self.reading());
        if x.sources.contains(&rank) && x.targets != (rank..rank + 1) {
            self.rounds.publish(endpoint, blocks * len, |slot| {
                for block in 0..blocks {
                    let from = x.input_offset(block + usize::from(block >= rank)) + part.start;
                    let to = slot.wrapping_add(block * len);
                    // SAFETY: within the input and the slot.
                    unsafe { copy(x.input.wrapping_add(from), to, len, to, Intent::Write) };
                }
            })?;
        }
        if x.targets.contains(&rank) {
            if x.sources.len() > 1 {
                self.rounds.prefetch_headers();
            }
            let mine = |segment: &SharedSegment, source: usize| {
                let block = if x.scatters { rank - usize::from(rank > source) } else { 0 };
                segment.rounds.payload(source, blocks * len).wrapping_add(block * len)
            };
            if let Some(kernel) = x.kernel {
                for source in self.rounds.peers() {
                    self.reduction.operands[source] = mine(self, source);
                }
                self.reduction.operands[rank] =
                    x.input.wrapping_add(x.input_offset(rank) + part.start);
                self.rounds.wait_for_all(endpoint)?;
                // SAFETY: every peer has published this much, and leaves it until this rank has
                // finished.
                unsafe {
                    self.reduction.apply(
                        kernel,
                        x.output.wrapping_add(part.start),
                        len,
                        Some(reading),
                    )
                };
            } else {
                // SAFETY: the caller's promise.
                unsafe { x.copy_own(rank, part.clone()) };
                for source in self.rounds.peers().filter(|peer| x.sources.contains(peer)) {
                    let (from, to) = (mine(self, source), x.output_offset(source) + part.start);
                    self.rounds.wait_for(endpoint, source)?;
                    // SAFETY: as for the operands.
                    unsafe { copy(from, x.output.wrapping_add(to), len, from, reading) };
                }
                if x.sources.len() > 1 {
                    self.rounds.note_all_published();
                }
            }
        }
        self.rounds.finish(endpoint);
        Ok(())
    }

    /// Two rounds: each rank reduces its share of all the vectors, and then publishes the result.
    #[inline(never)]
    unsafe fn reduce_in_shares(
        &mut self,
        endpoint: &Endpoint,
        x: &Exchange,
        kernel: Kernel,
        part: Range<usize>,
    ) -> Result<()> {
        let (size, rank, len) = (self.rounds.size(), self.rounds.rank(), part.len());
        let share = |rank| share(len, rank..rank + 1, size);
        let (input, output, own) =
            (x.input.wrapping_add(part.start), x.output.wrapping_add(part.start), share(rank));
        let is_target = x.targets.contains(&rank);
        let result =
            if is_target { output.wrapping_add(own.start) } else { self.spare.reserve(own.len()) };

        // SAFETY: all stays within this part of the buffers, and within slots that are published.
        unsafe {
            self.rounds.publish(endpoint, len, |slot| {
                for others in [0..own.start, own.end..len] {
                    let to = slot.add(others.start);
                    copy(input.add(others.start), to, others.len(), to, Intent::Write);
                }
            })?;
            for source in self.rounds.peers() {
                self.reduction.operands[source] = self.rounds.payload(source, len).add(own.start);
            }
            self.reduction.operands[rank] = input.add(own.start);
            self.rounds.wait_for_all(endpoint)?;
            self.reduction.apply(kernel, result, own.len(), Some(Intent::Read));
            self.rounds.finish(endpoint);

            if x.targets != (rank..rank + 1) {
                self.rounds.publish(endpoint, own.len(), |slot| {
                    copy(result, slot, own.len(), slot, Intent::Write)
                })?;
            }
            for source in self.rounds.peers().filter(|_| is_target) {
                let (share, from) =
                    (share(source), self.rounds.payload(source, share(source).len()));
                self.rounds.wait_for(endpoint, source)?;
                copy(from, output.add(share.start), share.len(), from, Intent::Read);
            }
        }
        self.rounds.finish(endpoint);
        Ok(())
    }
}
