//! The collective operations, as users describe them.

use super::call::Collective;
use super::{Action, BufferRefs, Operation};
use crate::op::Reduction;
use crate::{Algorithm, Plain, Source, Target};

impl From<Collective> for Action {
    #[inline]
    fn from(collective: Collective) -> Action {
        Action::Collective(collective, Algorithm::Tuned)
    }
}

impl Operation<()> {
    /// Completes once all ranks have entered the barrier.
    pub fn barrier() -> Self {
        let locate = |_: &mut (), _| Ok(BufferRefs::default());
        Operation { buffers: (), locate, action: Collective::Barrier.into() }
    }
}

impl<B> Operation<B> {
    /// Copies `data` from rank `root` into `data` on every other rank.
    #[inline]
    pub fn broadcast<T: Plain>(data: B, root: usize) -> Self
    where
        B: Target<T>,
    {
        let action = Collective::Broadcast { root }.into();
        Operation { buffers: data, locate: BufferRefs::of_target, action }
    }
}

/// Collective operations from a buffer `send` to a buffer `recv`.
///
/// A buffer with a block for each rank is divided into equal blocks, unless you pass it as
/// [`Blocks`](crate::Blocks). The two buffers of a reduction must have the same layout. If `send`
/// is [`InPlace`](crate::InPlace), the input is taken from `recv`. A buffer that only the root uses
/// may be empty on the other ranks.
///
/// If one rank passes a buffer as `Blocks`, every rank must do so, even where the blocks are equal
/// or the buffer is unused. Otherwise the operation can hang. `RINGBELL_CHECK=1` reports that
/// mistake.
impl<S, R> Operation<(S, R)> {
    #[inline]
    pub(super) fn between<T: Plain>(send: S, recv: R, collective: Collective) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Operation { buffers: (send, recv), locate: BufferRefs::of_pair, action: collective.into() }
    }

    /// Combines the `send` of all ranks item by item, and stores the result in the root's `recv`.
    /// Any rank may pass `InPlace` for `send`.
    pub fn reduce<T: Plain>(send: S, recv: R, op: impl Reduction<T>, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Reduce { op: op.combiner(), root })
    }

    /// Combines the `send` of all ranks item by item, and stores the result in every rank's `recv`.
    /// All ranks get exactly the same bits.
    #[inline]
    pub fn allreduce<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Allreduce(op.combiner()))
    }

    /// An inclusive prefix reduction: `recv` on rank `i` gets the combined `send` of ranks 0 to
    /// `i`.
    pub fn scan<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Scan(op.combiner()))
    }

    /// An exclusive prefix reduction: `recv` on rank `i` gets the combined `send` of ranks 0 to `i
    /// - 1`. On rank 0, `recv` is left unchanged.
    pub fn exscan<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Exscan(op.combiner()))
    }

    /// Combines the `send` of all ranks, and gives each rank its block of the result. The blocks
    /// must be consecutive. With `InPlace`, the rank's block is stored at the start of `recv`.
    pub fn reduce_scatter<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::ReduceScatter(op.combiner()))
    }

    /// Copies each rank's `send` into that rank's block of the root's `recv`. The root may pass
    /// `InPlace` for `send`.
    pub fn gather<T: Plain>(send: S, recv: R, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Gather { root, varying: R::UNEVEN })
    }

    /// Copies block `i` of the root's `send` into `recv` on rank `i`. The root may pass `InPlace`
    /// for `recv`, and then keeps its block where it is.
    pub fn scatter<T: Plain>(send: S, recv: R, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Scatter { root, varying: S::UNEVEN })
    }

    /// Copies the `send` of rank `i` into block `i` of `recv` on every rank.
    pub fn allgather<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Allgather)
    }

    /// Copies block `j` of rank `i`'s `send` into block `i` of rank `j`'s `recv`.
    pub fn alltoall<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Alltoall)
    }

    /// Copies each neighbour's `send` into that neighbour's block of `recv`. `InPlace` is not
    /// allowed.
    ///
    /// On a grid, the blocks are ordered by dimension, with the lower neighbour before the upper
    /// one. The block of a missing neighbour is left unchanged. On a graph, the neighbours are this
    /// rank's sources.
    pub fn neighbour_allgather<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::NeighbourAllgather)
    }

    /// As [`neighbour_allgather`](Self::neighbour_allgather), but each neighbour gets its own block
    /// of `send`. On a graph, `send` has a block for each destination.
    pub fn neighbour_alltoall<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::NeighbourAlltoall)
    }
}
