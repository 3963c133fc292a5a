//! What the ranks must agree on in a collective, in the 32 bits of a message's signature.
//!
//! ```text
//! 31       30          26        22        16                                  0
//! | set-up | operation | reducer | element | root + hash of bytes and algorithm |
//! ```
//!
//! All but the length and the algorithm can be read back, so that an error can name both calls.

use crate::{Algorithm, Blocks, Call, Error, Reducer, algorithm::Operation, choice::Summary};
use ringbell_typecache::{Datatype, Element, Op};

const SUM_BITS: u32 = 17;
const SUM: u32 = (1 << SUM_BITS) - 1;
const REDUCER_SHIFT: u32 = 23;
const OPERATION_SHIFT: u32 = 27;
const SET_UP: u32 = 1 << 31;
/// The element field of a call that matches any element type.
const ANY_ELEMENT: u32 = 63;
/// The reducer field of users' functions. It is 0 for none, and counts the built-in ones from 1.
const COMMUTATIVE: u32 = 14;
const ORDERED: u32 = 15;
const _: () = assert!(Op::ALL.len() < COMMUTATIVE as usize && Element::ALL.len() < 61);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Digest(pub u32);

impl Digest {
    /// The digest of the argument check's messages, since that finds the differences itself.
    pub const NONE: Digest = Digest(0);
    /// The digest of a call that was refused before it sent anything.
    pub const REFUSED: Digest = Digest(61 << SUM_BITS);
    /// Follows a rank's last call.
    pub const END: Digest = Digest(62 << SUM_BITS);

    /// `typed`: whether the element type counts in a call that only moves data.
    #[inline(always)]
    pub fn new(
        call: &Call,
        summary: &Summary,
        named: Algorithm,
        blocking: bool,
        typed: bool,
    ) -> Digest {
        let (reducer, element) = match call.operands() {
            Some(operands) => match operands.op {
                Reducer::Builtin(op) => {
                    (op as u32 + 1, operands.datatype.element().filter(|_| summary.bytes > 0))
                }
                Reducer::User { op, .. } => (
                    if op.is_commutative() { COMMUTATIVE } else { ORDERED },
                    scalar(operands.datatype).filter(|_| summary.bytes > 0),
                ),
            },
            None => (0, moved(call).filter(|_| typed).and_then(scalar)),
        };
        let rest = (summary.bytes as u64) << 8 | (named as u64) << 1 | u64::from(blocking);
        let hash = rest.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (u64::BITS - SUM_BITS);
        Digest(
            (summary.operation as u32) << OPERATION_SHIFT
                | reducer << REDUCER_SHIFT
                | element.map_or(ANY_ELEMENT, |element| element as u32) << SUM_BITS
                | (hash as usize + summary.root) as u32 & SUM,
        )
    }

    /// A sparse exchange counts as an allreduce with no reducer, since the field of the operation
    /// has no value left.
    pub fn of_sparse_exchange(items: &Datatype) -> Digest {
        let element = scalar(items).map_or(ANY_ELEMENT, |element| element as u32);
        Digest((Operation::Allreduce as u32) << OPERATION_SHIFT | element << SUM_BITS)
    }

    /// The digest of the messages that open a shared segment during this call. It leaves out the
    /// length and the root, which the segment compares.
    pub fn for_set_up(self) -> Digest {
        Digest(self.0 | SET_UP | SUM)
    }

    /// Whether a message with this digest can belong to a call with that one.
    pub fn belongs_to(self, call: Digest) -> bool {
        self == Digest::NONE
            || self.matches(call)
            || call.is_call() && self.matches(call.for_set_up())
    }

    /// Whether the call returns only once all ranks have entered it. A rank that finishes instead
    /// of making such a call need not report it: the other ranks get an error.
    pub fn waits_for_all(self) -> bool {
        use Operation::*;
        self.is_call()
            && matches!(
                self.operation(),
                Barrier | Allreduce | Allgather | Alltoall | ReduceScatter
            )
    }

    pub fn operation(self) -> Operation {
        Operation::ALL[((self.0 & !SET_UP) >> OPERATION_SHIFT) as usize]
    }

    /// The name of the call, for errors, the hang report and the timeline.
    pub fn name(self) -> &'static str {
        match (self.operation(), self.reducer()) {
            (Operation::Allreduce, 0) => "sparse exchange",
            (operation, _) => operation.name(),
        }
    }

    fn reducer(self) -> u32 {
        self.0 >> REDUCER_SHIFT & 15
    }

    /// The bits that all ranks have in common, even if some pass untyped bytes.
    #[inline]
    pub fn without_element(self) -> u32 {
        self.0 | ANY_ELEMENT << SUM_BITS
    }

    fn element(self) -> u32 {
        self.0 >> SUM_BITS & ANY_ELEMENT
    }

    fn is_call(self) -> bool {
        ![Self::REFUSED, Self::END].contains(&self)
    }

    #[inline]
    pub fn matches(self, other: Digest) -> bool {
        self == other
            || self.without_element() == other.without_element()
                && [self, other].iter().all(|digest| digest.is_call())
                && [self, other].iter().any(|digest| digest.element() == ANY_ELEMENT)
    }

    /// Whether two calls differ at most in their length, root and algorithm.
    pub fn is_like(self, other: Digest) -> bool {
        self.is_call() && other.is_call() && self.for_set_up().matches(other.for_set_up())
    }

    pub fn describe(self, root: Option<usize>) -> String {
        match self {
            Self::REFUSED => return "had its arguments refused".into(),
            Self::END => return "made no such call".into(),
            _ => {}
        }
        let mut text = format!("called {}", self.name());
        if let Some(element) = Element::ALL.get(self.element() as usize) {
            text += &format!(" of {element}");
        }
        match self.reducer() {
            0 => {}
            COMMUTATIVE => text += " by a commutative function",
            ORDERED => text += " by a function",
            op => text += &format!(" by {}", Op::ALL[op as usize - 1]),
        }
        text + &root.map(|root| format!(" with root {root}")).unwrap_or_default()
    }
}

/// The element type that ranks must agree on, if any. Bytes may stand for any data, and a pair or a
/// complex number for its two parts.
#[inline(always)]
fn scalar(datatype: &Datatype) -> Option<Element> {
    let is_typed = |element: &Element| !matches!(element, Element::U8 | Element::Byte);
    datatype.element().filter(is_typed).filter(|element| element.size() == element.alignment())
}

/// The one datatype of a call that only moves data.
#[inline(always)]
fn moved<'a>(call: &Call<'a>) -> Option<&'a Datatype> {
    let blocks = match *call {
        Call::Broadcast { data, .. }
        | Call::Gather { send: Some(data), .. }
        | Call::Scatter { recv: Some(data), .. } => return Some(data.datatype),
        Call::Gather { recv: blocks, .. } | Call::Scatter { send: blocks, .. } => blocks?,
        Call::Allgather { recv, .. } | Call::Alltoall { recv, .. } => recv,
        Call::NeighbourAllgather { recv, .. } | Call::NeighbourAlltoall { recv, .. } => recv,
        _ => return None,
    };
    match blocks {
        Blocks::Even(data) => Some(data.datatype),
        Blocks::Varying { datatype, .. } => Some(datatype),
        Blocks::Typed { .. } => None,
    }
}

/// One rank's part in a call.
#[derive(Clone, Copy)]
pub(crate) struct RankCall {
    pub rank: usize,
    /// None if it is no longer known.
    pub digest: Option<Digest>,
}

/// The error for two calls that should have been the same. `root` is that of `mine`, if it has one.
#[cold]
pub(crate) fn disagreement(
    mine: RankCall,
    root: Option<usize>,
    theirs: RankCall,
    size: usize,
) -> Error {
    let describe = |side: RankCall, root| {
        let call = side.digest.map(|digest| digest.describe(root));
        format!("rank {} {}", side.rank, call.as_deref().unwrap_or("made another call"))
    };
    let (mut roots, mut rest) = ([None; 2], "");
    if let (Some(own), Some(other)) = (mine.digest, theirs.digest)
        && own.is_like(other)
    {
        // With the same length and algorithm, the sums differ as the roots do.
        let their_root =
            root.map(|root| (other.0.wrapping_sub(own.0) as usize + root) & SUM as usize);
        match their_root.filter(|&other| other < size && Some(other) != root) {
            Some(other) => roots = [root, Some(other)],
            None => rest = " with another count, algorithm or form",
        }
    }
    let [mine, theirs] = [describe(mine, roots[0]), describe(theirs, roots[1])];
    Error::disagreement(format_args!("{mine}, but {theirs}{rest}"))
}
