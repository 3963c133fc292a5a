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
    /// Copies rank `root`'s `data` into every other rank's.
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
/// A buffer with a block for each rank is cut into equal blocks, unless it is
/// [`Blocks`](crate::Blocks). The two buffers of a reduction have the same layout. With
/// [`InPlace`](crate::InPlace) for `send`, the input is in `recv`. A buffer that only the root uses
/// may be empty elsewhere.
///
/// In any operation, a buffer is `Blocks` on every rank or on none, even where its blocks are equal
/// or it is unused. A mix can hang; `RINGBELL_CHECK=1` names it.
impl<S, R> Operation<(S, R)> {
    #[inline]
    fn between<T: Plain>(send: S, recv: R, collective: Collective) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Operation { buffers: (send, recv), locate: BufferRefs::of_pair, action: collective.into() }
    }

    /// Combines all ranks' `send` item by item, into the root's `recv`. Any rank may be in place.
    pub fn reduce<T: Plain>(send: S, recv: R, op: impl Reduction<T>, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Reduce { op: op.combiner(), root })
    }

    /// Combines all ranks' `send` item by item, into the same bits in every `recv`.
    #[inline]
    pub fn allreduce<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Allreduce(op.combiner()))
    }

    /// Combines the `send` of the ranks up to and including this one.
    pub fn scan<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Scan(op.combiner()))
    }

    /// Combines the `send` of the ranks below this one. Rank 0's `recv` is left alone.
    pub fn exscan<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Exscan(op.combiner()))
    }

    /// Combines all ranks' `send`, and gives each rank its block of the result. The blocks must
    /// follow one another. In place, the result lands at the start of `recv`.
    pub fn reduce_scatter<T: Plain>(send: S, recv: R, op: impl Reduction<T>) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::ReduceScatter(op.combiner()))
    }

    /// Copies each rank's `send` into its block of the root's `recv`. The root may be in place.
    pub fn gather<T: Plain>(send: S, recv: R, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Gather { root, varying: R::UNEVEN })
    }

    /// Copies each block of the root's `send` into that rank's `recv`. The root may pass `InPlace`
    /// for `recv`, and then keeps its block where it is.
    pub fn scatter<T: Plain>(send: S, recv: R, root: usize) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::Scatter { root, varying: S::UNEVEN })
    }

    /// Copies each rank's `send` into its block of every `recv`.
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

    /// Copies each neighbour's `send` into its block of `recv`. Never in place.
    ///
    /// On a grid the neighbours are the lower and the upper one of each dimension in order, and the
    /// block of a missing one is left alone. On a graph they are its sources.
    pub fn neighbour_allgather<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::NeighbourAllgather)
    }

    /// As [`neighbour_allgather`](Self::neighbour_allgather), with a block of `send` for each
    /// neighbour; on a graph, for each destination.
    pub fn neighbour_alltoall<T: Plain>(send: S, recv: R) -> Self
    where
        S: Source<T>,
        R: Target<T>,
    {
        Self::between(send, recv, Collective::NeighbourAlltoall)
    }
}
