//! Which algorithm runs a call: of those that are allowed, the cheapest by the cost model.
//!
//! Every rank decides alone, from facts on which all agree.

use crate::{
    Algorithm::{self, *},
    Error, Result,
    algorithm::Operation::{self, *},
    algorithms::{Shape, leaders_can_use},
    cost::Cluster,
    machines::Machines,
};
use foldhash::HashMap;
use ringbell_transport::LinkCosts;

/// These keep a schedule small, and the search for one short.
pub(crate) const MIN_SEGMENT_BYTES: usize = 8 << 10;
pub(crate) const MAX_SEGMENTS: usize = 256;
/// In a short call two levels win a near tie: only their leaders need connections to other machines.
const TWO_LEVEL_BIAS: f64 = 0.9;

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
    /// Inside a machine, and between machines.
    pub links: [&'static LinkCosts; 2],
    pub choices: &'a mut Choices,
}

/// The cheapest shape for each kind of call that a communicator has made. Lengths count by their
/// class, which bounds the entries.
pub(crate) type Choices = HashMap<u64, Shape>;

/// Rounds a length up to 1, 1¼, 1½ or 1¾ times a power of two, and to at most 256 TiB.
fn length_class(bytes: usize) -> usize {
    let bytes = (bytes as u64).min(1 << 48);
    bytes.next_multiple_of(1 << (bytes | 1).ilog2().saturating_sub(2)) as usize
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
            (operation, _) if call.ordered && reorders(operation, algorithm) => {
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
    #[inline]
    pub fn shape(&mut self, call: &Summary, named: Algorithm) -> Shape {
        let Summary { operation, root, in_place, ordered, lopsided, regular, .. } = *call;
        let bytes = length_class(call.bytes);
        let flags = u64::from(ordered) << 1 | u64::from(regular);
        let key = (bytes as u64) << 14 | (operation as u64) << 8 | (named as u64) << 2 | flags;
        let shape = match self.choices.get(&key) {
            Some(&shape) => shape,
            None => {
                let alike = Summary { operation, ordered, regular, bytes, ..Summary::default() };
                let shape = self.cheapest(&alike, named);
                *self.choices.entry(key).or_insert(shape)
            }
        };
        Shape { root, in_place, ordered, lopsided, ..shape }
    }

    #[cold]
    fn cheapest(&self, call: &Summary, named: Algorithm) -> Shape {
        let (machines, in_runs) = (self.machines.count(), self.machines.are_runs());
        let cluster = Cluster { ranks: self.size, machines, in_runs, links: self.links };
        let bias = if call.bytes <= self.links[1].eager_limit { TWO_LEVEL_BIAS } else { 1.0 };
        let mut best = (f64::INFINITY, Shape::default());
        for &two_level in self.levels(call, named) {
            // The more special algorithms come last, and win a tie.
            for &algorithm in Algorithm::ALL.iter().rev() {
                let is_candidate = match named {
                    Tuned | SharedMemory | TwoLevel => self.may_tune_to(call, algorithm, two_level),
                    _ => algorithm == named,
                };
                if !is_candidate {
                    continue;
                }
                let whole = Shape { two_level, ..Shape::plain(call.operation, algorithm) };
                for level in 0..=self.most_segments(&whole, call.bytes).ilog2() {
                    // Powers of two, so that many lengths share a schedule.
                    let shape = Shape { segments: 1 << level, ..whole };
                    let time = cluster.time(&shape, call) * if two_level { bias } else { 1.0 };
                    if time < best.0 {
                        best = (time, shape);
                    }
                }
            }
        }
        best.1
    }

    /// The values that [`Shape::two_level`] may have.
    fn levels(&self, call: &Summary, named: Algorithm) -> &'static [bool] {
        let either = matches!(named, Tuned | SharedMemory)
            && (2..self.size).contains(&self.machines.count())
            && call.operation.has(TwoLevel)
            && self.allows_two_levels(call)
            && !self.is_pinned(call);
        match named {
            TwoLevel => &[true],
            // The manual promises this, whatever it costs: no message inside a machine.
            _ if either && call.operation == Allreduce && self.machines.count() == 2 => &[true],
            _ if either => &[true, false],
            _ => &[false],
        }
    }

    /// Whether the model may choose this algorithm for one level of the call.
    fn may_tune_to(&self, call: &Summary, algorithm: Algorithm, two_level: bool) -> bool {
        let operation = call.operation;
        // On one machine, a result must not depend on whether shared memory or messages made it.
        let one_order = self.is_pinned(call)
            || operation.reduces() && call.regular && self.machines.count() == 1;
        operation.has(algorithm)
            && !matches!(algorithm, Tuned | TwoLevel | SharedMemory)
            && !(call.ordered && reorders(operation, algorithm))
            && match two_level {
                true => leaders_can_use(operation, algorithm, self.machines),
                false => !one_order || is_canonical(operation, algorithm),
            }
    }

    fn most_segments(&self, shape: &Shape, bytes: usize) -> usize {
        let pipelines = shape.may_segment() && self.size > 2;
        if pipelines { (bytes / MIN_SEGMENT_BYTES).clamp(1, MAX_SEGMENTS) } else { 1 }
    }
}

/// Whether a reduction's operands leave the order of their ranks.
fn reorders(operation: Operation, algorithm: Algorithm) -> bool {
    matches!((operation, algorithm), (_, Ring) | (ReduceScatter, RecursiveHalving | TwoLevel))
}

/// Whether a reduction's bits are those of reproducible mode.
pub(crate) fn is_canonical(operation: Operation, algorithm: Algorithm) -> bool {
    match algorithm {
        RecursiveDoubling | Pairwise | SharedMemory => true,
        RecursiveHalving => operation != ReduceScatter,
        _ => false,
    }
}
