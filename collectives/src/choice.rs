//! Which algorithm runs a call. Every rank decides alone, from facts on which all agree.

use crate::{
    Algorithm::{self, *},
    Error, Result,
    algorithm::Operation::{self, *},
    algorithms::Shape,
    machines::Machines,
};

/// Up to here a message costs its latency rather than its bytes.
const SHORT_BYTES: usize = 8 << 10;
/// Long enough that the handshake of each segment does not show.
const SEGMENT_BYTES: usize = 256 << 10;
/// Keeps the schedule of a huge message small.
const MAX_SEGMENTS: usize = 256;
/// Shorter blocks make a ring's p − 1 steps a matter of latency.
const RING_BLOCK_BYTES: usize = 32 << 10;
/// Bruck's alltoall sends each byte about lg p / 2 times, to save messages.
const BRUCK_BLOCK_BYTES: usize = 256;
const FEW_RANKS: usize = 8;

/// What the choice needs to know of a call.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    pub operation: Operation,
    pub root: usize,
    pub in_place: bool,
    /// The reduction does not commute.
    pub ordered: bool,
    /// As in [`Shape`]. It differs between ranks, so the choice of algorithm must not depend on it.
    pub lopsided: bool,
    /// Blocks are of one length, and a reduction is built in.
    pub regular: bool,
    /// The length of the vector, or of all blocks together; 0 where ranks cannot know it.
    pub bytes: usize,
}

impl Summary {
    /// Whether it only moves blocks, whose lengths may differ.
    #[inline]
    pub fn has_varying_blocks(&self) -> bool {
        self.operation == Alltoallv || self.operation == Allgather && !self.regular
    }
}

/// What the choice needs to know of the communicator.
pub(crate) struct Chooser<'a> {
    pub size: usize,
    pub machines: &'a Machines,
    pub reproducible: bool,
    /// From `RINGBELL_ALGORITHM`. Calls that it cannot do are tuned.
    pub preferred: Algorithm,
}

impl Chooser<'_> {
    /// The algorithm that the call or the environment names, or `Tuned`.
    #[inline]
    pub fn named(&self, call: &Summary, asked: Algorithm) -> Result<Algorithm> {
        if asked == Tuned && self.preferred == Tuned {
            return Ok(Tuned);
        }
        let named = if asked == Tuned { self.preferred } else { asked };
        match self.objection(call, named) {
            Some(error) if asked != Tuned => Err(error),
            None if !self.is_pinned(call) || is_canonical(call.operation, named) => Ok(named),
            _ => Ok(Tuned),
        }
    }

    fn objection(&self, call: &Summary, algorithm: Algorithm) -> Option<Error> {
        let need = match (call.operation, algorithm) {
            (operation, _) if !operation.has(algorithm) => return Some(operation.lacks(algorithm)),
            (_, Ring) | (ReduceScatter, RecursiveHalving | TwoLevel) if call.ordered => {
                "a commutative reduction"
            }
            (_, TwoLevel) if !self.allows_two_levels(call) => {
                "each machine's ranks to follow one another"
            }
            (_, SharedMemory) if !self.allows_shared_memory(call) => {
                "one machine, and no user function or varying counts in a reduction"
            }
            _ => return None,
        };
        let name = call.operation.name();
        Some(Error::Algorithm(format!(
            "the {algorithm} {name} needs {need}; use another algorithm, such as tuned"
        )))
    }

    /// Whether the order of combining is fixed.
    fn is_pinned(&self, call: &Summary) -> bool {
        self.reproducible && call.operation.reduces()
    }

    #[inline]
    pub fn allows_shared_memory(&self, call: &Summary) -> bool {
        self.machines.count() == 1
            && (call.regular || call.has_varying_blocks())
            && call.operation.has(SharedMemory)
    }

    fn allows_two_levels(&self, call: &Summary) -> bool {
        match call.operation {
            ReduceScatter if call.ordered => false,
            operation => self.machines.are_runs() || !(call.ordered || operation.has_blocks()),
        }
    }

    /// The schedule for an algorithm that [`Self::named`] returned.
    pub fn shape(&self, call: &Summary, named: Algorithm) -> Shape {
        let machines = self.machines.count();
        let tuned = matches!(named, Tuned | SharedMemory);
        let two_level = named == TwoLevel
            || tuned
                && (2..self.size).contains(&machines)
                && call.operation.has(TwoLevel)
                && self.allows_two_levels(call)
                && !self.is_pinned(call)
                && (!matches!(call.operation, Gather | Scatter | Alltoall)
                    || call.bytes / self.size <= BRUCK_BLOCK_BYTES);
        let algorithm = match named {
            _ if two_level => self.tuned(call, machines),
            _ if tuned => self.tuned(call, self.size),
            named => named,
        };
        let pipelines = matches!(call.operation, Broadcast | Reduce | Allreduce | Scan | Exscan)
            && (algorithm.is_tree() || two_level)
            && self.size > 2;
        let segments = if pipelines { call.bytes / SEGMENT_BYTES } else { 1 };
        Shape {
            operation: call.operation,
            algorithm,
            two_level,
            root: call.root,
            in_place: call.in_place,
            ordered: call.ordered,
            lopsided: call.lopsided,
            // Powers of two, so that many lengths share a schedule.
            segments: 1 << segments.clamp(1, MAX_SEGMENTS).ilog2(),
        }
    }

    fn tuned(&self, call: &Summary, ranks: usize) -> Algorithm {
        let (short, block) = (call.bytes <= SHORT_BYTES, call.bytes / ranks);
        let network = self.machines.count() > 1;
        // On one machine, a result must not depend on whether shared memory or messages made it.
        let any_order = (network || !call.regular) && !call.ordered && !self.is_pinned(call);
        let long_blocks = block >= RING_BLOCK_BYTES;
        match call.operation {
            Barrier => Dissemination,
            Broadcast if short => KNomial,
            Broadcast if !network || ranks <= 2 || block <= SHORT_BYTES => InOrderBinomial,
            Broadcast if long_blocks && ranks <= FEW_RANKS => Ring,
            Broadcast => Bruck,
            Reduce | Allreduce if short => RecursiveDoubling,
            Reduce if ranks <= 2 => RecursiveDoubling,
            Allreduce if any_order && long_blocks && !ranks.is_power_of_two() => Ring,
            Reduce | Allreduce => RecursiveHalving,
            ReduceScatter if any_order && long_blocks => Ring,
            ReduceScatter if any_order => RecursiveHalving,
            ReduceScatter => Pairwise,
            Scan | Exscan => RecursiveDoubling,
            Gather | Scatter if block <= SHORT_BYTES && ranks > FEW_RANKS => InOrderBinomial,
            Allgather if long_blocks => Ring,
            Allgather if ranks.is_power_of_two() => RecursiveDoubling,
            Allgather => Bruck,
            Alltoall if block <= BRUCK_BLOCK_BYTES && ranks > FEW_RANKS => Bruck,
            Alltoall if long_blocks && network => Pairwise,
            Gather | Gatherv | Scatter | Scatterv | Alltoall | Alltoallv => Linear,
            NeighbourAllgather | NeighbourAlltoall => Linear,
        }
    }
}

/// Whether a reduction's bits are those of reproducible mode.
pub(crate) fn is_canonical(operation: Operation, algorithm: Algorithm) -> bool {
    match algorithm {
        RecursiveDoubling | Pairwise | SharedMemory => true,
        RecursiveHalving => operation != ReduceScatter,
        _ => false,
    }
}
