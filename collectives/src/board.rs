//! Blocking collectives among the ranks of one machine, through a board that they all map.
//!
//! Ranks go through the same numbered *turns*. In a turn a rank may post to a slot, and read the
//! posts of others; then it says that it has finished. So a short collective is one turn, in which
//! nobody forwards anything and each rank needs a core only once. Long data stays where it is: the
//! ranks post addresses, and copy from and to one another's buffers.
//!
//! Reductions combine in the canonical order, so their bits are those that messages would give.

#![allow(unsafe_code)]

mod direct;
mod fold;
mod log;
mod opening;
mod posted;
mod turns;

pub(crate) use log::CallLog;
pub(crate) use opening::Access;

use crate::{
    Result,
    algorithm::Operation,
    choice::Summary,
    execute::{Binding, Bytes},
    history::Record,
};
use fold::Fold;
use ringbell_transport::Endpoint;
use ringbell_typecache::Kernel;
use std::ops::Range;
use turns::Turns;

/// Past this many bytes in a block, one copy by the kernel beats two of ours.
const POSTED_BYTES: usize = 64 << 10;

/// A collective, seen as some ranks' blocks going to some ranks.
struct Exchange {
    sources: Range<usize>,
    targets: Range<usize>,
    /// Of one block.
    bytes: usize,
    input: *const u8,
    /// The input has a block for each target, and not one for all.
    scatters: bool,
    output: *mut u8,
    /// Combines the sources' blocks. Without it the output has a block for each source.
    kernel: Option<Kernel>,
    /// This rank's block is where it belongs already.
    in_place: bool,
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
    fn input_offset(&self, target: usize) -> usize {
        if self.scatters { target * self.bytes } else { 0 }
    }

    /// Where, in any target's output, the block from `source` belongs.
    #[inline]
    fn output_offset(&self, source: usize) -> usize {
        (source - self.sources.start) * self.bytes
    }

    /// # Safety
    /// The buffers must be valid, and `rank` must be this rank and a target.
    #[inline(always)]
    unsafe fn copy_own(&self, rank: usize, part: Range<usize>) {
        if self.sources.contains(&rank) && !self.in_place && !part.is_empty() {
            // SAFETY: the caller's promise.
            unsafe {
                let from = self.input.add(self.input_offset(rank) + part.start);
                from.copy_to(self.output.add(self.output_offset(rank) + part.start), part.len());
            }
        }
    }
}

pub(crate) struct Board {
    turns: Turns,
    fold: Fold,
    /// Holds what is read from peers, or is on its way to them.
    spare: Bytes,
    /// Every rank can read and write every other's memory.
    direct: bool,
}

// SAFETY: its pointers are to the board, which it keeps mapped, or live for one call.
unsafe impl Send for Board {}

impl Board {
    /// Shows the peers a call on the communicator, also one that does not use the board.
    #[inline]
    pub fn log(&self, call: Record) {
        self.turns.log.record(call);
    }

    /// On an error all peers are cut off, so that none waits for this rank or writes to it.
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
        let exchange = Exchange::new(call, binding, self.turns.size(), self.turns.rank());
        self.turns.announce(call.operation, record, exchange.bytes);
        // SAFETY: the caller's promise.
        let result = unsafe {
            binding.begin();
            match self.direct && self.pays_to_go_direct(&exchange) {
                true => self.run_direct(endpoint, &exchange),
                false => self.run_posted(endpoint, &exchange),
            }
        };
        // SAFETY: the caller's promise.
        result
            .map(|()| unsafe { binding.finish() })
            .map_err(|error| self.turns.give_up(endpoint, error))
    }

    #[inline]
    fn pays_to_go_direct(&self, exchange: &Exchange) -> bool {
        // A post that many read costs little more than one copy for each of them.
        let has_one_reader = || {
            self.turns.is_pair()
                || exchange.scatters
                || exchange.targets.len() == 1 && exchange.kernel.is_none()
        };
        exchange.bytes > POSTED_BYTES && has_one_reader()
    }
}
