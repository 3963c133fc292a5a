//! Runs an exchange on the shared segment: one copy into a slot, and one copy or reduction out.
//!
//! Data of any length takes as many rounds as it needs, and a source runs ahead of its readers.
#![allow(unsafe_code)]

use super::{
    Driver, OpenSegment,
    driver::Poll,
    layout::PAYLOAD_BYTES,
    reduce::{GRAIN, Intent, copy, share},
};
use crate::{
    algorithm::Operation,
    choice::Summary,
    execute::{Binding, Route},
    schedule::{Share, Span},
};
use ringbell_transport::Endpoint;
use ringbell_typecache::Kernel;
use std::ops::Range;

/// Past this many bytes from all ranks together, a second round pays: the ranks share the
/// reduction.
pub(crate) const SHARED_REDUCTION_BYTES: usize = 32 << 10;
/// The part of a block that one round carries. It is short, so that the slots stay in the caches
/// and a reader starts early.
pub(crate) const CHUNK_BYTES: usize = 48 * GRAIN;

/// A collective, seen as blocks that go from each of the `sources` to each of the `targets`.
pub(crate) struct Exchange {
    pub sources: Range<usize>,
    pub targets: Range<usize>,
    /// The length of one block. If they vary, that of the longest that is known so far.
    pub bytes: usize,
    pub input: *const u8,
    /// The input has a block for each target, and not one for all.
    pub scatters: bool,
    pub output: *mut u8,
    /// Combines the sources' blocks. Without it the output has a block for each source.
    pub kernel: Option<Kernel>,
    /// This rank's block is where it belongs already.
    pub in_place: bool,
    /// The blocks are the binding's units, and not in `input` and `output`.
    pub varying: bool,
    /// The bytes of each block that are done.
    pub at: usize,
    /// This rank has reduced its share of the current part.
    has_share: bool,
}

impl Exchange {
    /// A whole call among `size` ranks of one machine.
    #[inline(always)]
    fn of_call(call: &Summary, binding: &Binding, size: usize, rank: usize) -> Exchange {
        use Operation::*;
        let (input, output) = (&binding.input, &binding.output);
        let (all, root) = (0..size, call.root..call.root + 1);
        let (sources, targets, bytes) = match call.operation {
            Broadcast => (root, all, call.bytes),
            Reduce => (all, root, call.bytes),
            Allreduce => (all.clone(), all, call.bytes),
            _ if call.has_varying_blocks() => (all.clone(), all, 0),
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
            scatters: matches!(call.operation, Scatter | Alltoall | Alltoallv | ReduceScatter),
            output: output.start,
            kernel: binding.function.kernel,
            in_place: call.in_place,
            varying: call.has_varying_blocks(),
            at: 0,
            has_share: false,
        }
    }

    /// A step of a schedule among `size` ranks of one machine.
    fn of_step(step: Share, binding: &Binding, size: usize, rank: usize) -> Exchange {
        use Operation::*;
        let Share { operation, from, into, .. } = step;
        let (all, root) = (0..size, step.root as usize..step.root as usize + 1);
        let (sent, received, is_root) = (binding.len(from), binding.len(into), root.start == rank);
        let bytes = match operation {
            Gather if is_root => received / size,
            Scatter if is_root => sent / size,
            _ => sent.max(received),
        };
        let (sources, targets) =
            if matches!(operation, Broadcast | Scatter) { (root, all) } else { (all, root) };
        Exchange {
            sources,
            targets,
            bytes,
            input: binding.start(from),
            scatters: operation == Scatter,
            output: binding.start(into),
            kernel: binding.function.kernel.filter(|_| operation == Reduce),
            in_place: [from, into].contains(&Span::NOTHING),
            varying: false,
            at: 0,
            has_share: false,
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

impl OpenSegment {
    /// Begins a whole call, if all its ranks share this segment.
    #[inline(always)]
    pub fn begin_call(&mut self, route: Route, call: &Summary, binding: &Binding) -> Exchange {
        let exchange = Exchange::of_call(call, binding, self.rounds.size(), self.rounds.rank());
        self.rounds.begin_call(route, exchange.bytes);
        exchange
    }

    pub fn begin_step(&mut self, route: Route, step: Share, binding: &Binding) -> Exchange {
        let exchange = Exchange::of_step(step, binding, self.rounds.size(), self.rounds.rank());
        self.rounds.begin_call(route, exchange.bytes);
        exchange
    }

    /// The job rank that a pending exchange waits for.
    pub fn awaited(&self) -> usize {
        self.rounds.awaited.get()
    }

    /// Runs an exchange to its end, in a call that blocks on all ranks.
    ///
    /// # Safety
    /// The bound buffers must be valid, here and in the methods below.
    #[inline(always)]
    pub unsafe fn complete(
        &mut self,
        mut endpoint: &Endpoint,
        x: &mut Exchange,
        binding: &Binding,
    ) -> Poll {
        // SAFETY: the caller's promise.
        unsafe {
            if self.prefers_direct(x) && self.try_direct(endpoint, x)? {
                return Ok(());
            }
            self.advance(&mut endpoint, x, binding)
        }
    }

    /// Runs an exchange from where it stopped.
    #[inline(always)]
    pub unsafe fn advance<D: Driver>(
        &mut self,
        driver: &mut D,
        x: &mut Exchange,
        binding: &Binding,
    ) -> Poll {
        if x.varying {
            // SAFETY: the caller's promise.
            return unsafe { self.exchange_varying(driver, x, binding) };
        }
        let size = self.rounds.size();
        let blocks = if x.scatters { size - 1 } else { 1 };
        let shares_work = size > 2 && !x.scatters && x.bytes * size > SHARED_REDUCTION_BYTES;
        let chunk = match x.bytes {
            ..=GRAIN => GRAIN,
            // Each rank reads only its share of a slot.
            _ if shares_work && x.kernel.is_some() => PAYLOAD_BYTES / GRAIN * GRAIN,
            _ => self.chunk(blocks),
        };
        loop {
            let part = x.at..x.bytes.min(x.at + chunk);
            // SAFETY: the caller's promise; and a part of each block fits a slot.
            unsafe {
                match x.kernel {
                    Some(kernel) if shares_work => {
                        self.reduce_in_shares(driver, x, kernel, part.clone())?
                    }
                    _ => self.one_round(driver, x, part.clone(), blocks)?,
                }
            }
            x.at = part.end;
            if x.at == x.bytes {
                return Ok(());
            }
            self.rounds.yield_at_times(driver)?;
        }
    }

    /// The room in a slot for each of so many blocks. Where ranks share cores, each round costs a
    /// context switch, and so fills the slot.
    #[inline]
    pub(super) fn chunk(&self, blocks: usize) -> usize {
        let most = PAYLOAD_BYTES / blocks / GRAIN * GRAIN;
        if self.rounds.is_oversubscribed() { most } else { most.min(CHUNK_BYTES) }
    }

    /// How to prefetch a peer's slot. Of two ranks, the reader writes to the slot next.
    #[inline]
    pub(super) fn reading(&self) -> Intent {
        if self.rounds.is_pair() { Intent::Write } else { Intent::Read }
    }

    /// One round, in which each source publishes this part of its `blocks` for the others.
    #[inline(always)]
    unsafe fn one_round<D: Driver>(
        &mut self,
        driver: &mut D,
        x: &Exchange,
        part: Range<usize>,
        blocks: usize,
    ) -> Poll {
        let (rank, len, reading) = (self.rounds.rank(), part.len(), self.reading());
        if x.sources.contains(&rank) && x.targets != (rank..rank + 1) {
            self.rounds.publish(driver, blocks * len, |slot| {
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
            let mine = |segment: &OpenSegment, source: usize| {
                let block = if x.scatters { rank - usize::from(rank > source) } else { 0 };
                segment.rounds.payload(source, blocks * len).wrapping_add(block * len)
            };
            if let Some(kernel) = x.kernel {
                for source in self.rounds.peers() {
                    self.reduction.operands[source] = mine(self, source);
                }
                self.reduction.operands[rank] =
                    x.input.wrapping_add(x.input_offset(rank) + part.start);
                self.rounds.wait_for_all(driver)?;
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
                if self.rounds.first_time() {
                    // SAFETY: the caller's promise.
                    unsafe { x.copy_own(rank, part.clone()) };
                }
                for source in self.rounds.unread_peers() {
                    if x.sources.contains(&source) {
                        let (from, to) = (mine(self, source), x.output_offset(source) + part.start);
                        self.rounds.wait_for(driver, source)?;
                        // SAFETY: as for the operands.
                        unsafe { copy(from, x.output.wrapping_add(to), len, from, reading) };
                    }
                    self.rounds.note_read();
                }
                if x.sources.len() > 1 {
                    self.rounds.note_all_published();
                }
            }
        }
        self.rounds.finish(driver);
        Ok(())
    }

    /// Two rounds: each rank reduces its share of all the vectors, and then publishes the result.
    #[inline(never)]
    unsafe fn reduce_in_shares<D: Driver>(
        &mut self,
        driver: &mut D,
        x: &mut Exchange,
        kernel: Kernel,
        part: Range<usize>,
    ) -> Poll {
        let (size, rank, len) = (self.rounds.size(), self.rounds.rank(), part.len());
        let share = |rank| share(len, rank..rank + 1, size);
        let (input, output, own) =
            (x.input.wrapping_add(part.start), x.output.wrapping_add(part.start), share(rank));
        let is_target = x.targets.contains(&rank);
        let result =
            if is_target { output.wrapping_add(own.start) } else { self.spare.reserve(own.len()) };

        // SAFETY: all stays within this part of the buffers, and within slots that are published.
        unsafe {
            if !x.has_share {
                self.rounds.publish(driver, len, |slot| {
                    for others in [0..own.start, own.end..len] {
                        let to = slot.add(others.start);
                        copy(input.add(others.start), to, others.len(), to, Intent::Write);
                    }
                })?;
                for source in self.rounds.peers() {
                    self.reduction.operands[source] =
                        self.rounds.payload(source, len).add(own.start);
                }
                self.reduction.operands[rank] = input.add(own.start);
                self.rounds.wait_for_all(driver)?;
                self.reduction.apply(kernel, result, own.len(), Some(Intent::Read));
                self.rounds.finish(driver);
                x.has_share = true;
            }
            if x.targets != (rank..rank + 1) {
                self.rounds.publish(driver, own.len(), |slot| {
                    copy(result, slot, own.len(), slot, Intent::Write)
                })?;
            }
            for source in self.rounds.unread_peers().filter(|_| is_target) {
                let (share, from) =
                    (share(source), self.rounds.payload(source, share(source).len()));
                self.rounds.wait_for(driver, source)?;
                copy(from, output.add(share.start), share.len(), from, Intent::Read);
                self.rounds.note_read();
            }
        }
        x.has_share = false;
        self.rounds.finish(driver);
        Ok(())
    }
}
