//! The raw description of a collective call, which the Rust and C bindings both fill in.

use crate::{Error, Result, algorithm::Operation};
use bytemuck::Pod;
use ringbell_typecache::{Datatype, Element, Op};
use std::sync::Arc;

pub(crate) static BYTE: Datatype = Datatype::of(Element::Byte);

/// `count` copies of a datatype.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    /// The address to which the datatype's displacements are added.
    pub base: *mut u8,
    /// The number of copies, which lie one extent apart.
    pub count: usize,
    /// The layout of one copy.
    pub datatype: &'a Datatype,
}

/// One block for each rank, or for each neighbour.
#[derive(Clone, Copy)]
pub enum Blocks<'a> {
    /// The first of equal blocks that follow one another.
    Even(Data<'a>),
    /// Displacements count extents of the datatype.
    Varying {
        base: *mut u8,
        counts: &'a [usize],
        displacements: &'a [isize],
        datatype: &'a Datatype,
    },
    /// Displacements count bytes.
    Typed {
        base: *mut u8,
        counts: &'a [usize],
        displacements: &'a [isize],
        datatypes: &'a [Datatype],
    },
}

impl<'a> Blocks<'a> {
    /// Each item as a block of bytes.
    pub(crate) fn of_items<T: Pod>(items: &mut [T]) -> Self {
        Blocks::Even(Data {
            base: items.as_mut_ptr().cast(),
            count: size_of::<T>(),
            datatype: &BYTE,
        })
    }

    pub(crate) fn is_even(&self) -> bool {
        matches!(self, Blocks::Even(_))
    }

    pub(crate) fn check_count(&self, blocks: usize) -> Result<()> {
        let lengths = match self {
            Blocks::Even(_) => return Ok(()),
            Blocks::Varying { counts, displacements, .. } => {
                [counts.len(), displacements.len(), blocks]
            }
            Blocks::Typed { counts, displacements, datatypes, .. } => {
                [counts.len(), displacements.len(), datatypes.len()]
            }
        };
        let names = ["counts", "displacements", "datatypes"];
        (0..3).try_for_each(|list| check_list(names[list], lengths[list], blocks))
    }

    pub(crate) fn block(&self, index: usize) -> Result<Data<'a>> {
        let (base, count, datatype, offset) = match *self {
            Blocks::Even(Data { base, count, datatype }) => {
                let items = count.checked_mul(index).and_then(|n| isize::try_from(n).ok());
                (base, count, datatype, items.and_then(|n| n.checked_mul(datatype.extent())))
            }
            Blocks::Varying { base, counts, displacements, datatype } => {
                (base, counts[index], datatype, displacements[index].checked_mul(datatype.extent()))
            }
            Blocks::Typed { base, counts, displacements, datatypes } => {
                (base, counts[index], &datatypes[index], Some(displacements[index]))
            }
        };
        let base = base.wrapping_offset(offset.ok_or_else(Error::overflow)?);
        Ok(Data { base, count, datatype })
    }
}

pub(crate) fn check_list(name: &str, given: usize, needed: usize) -> Result<()> {
    if given == needed {
        return Ok(());
    }
    Err(Error::Count(format!("{given} {name} were given: give {needed}, one for each block")))
}

type Function = dyn Fn(*const u8, *mut u8, usize, usize) + Send + Sync;

/// A reduction written by the user.
#[derive(Clone)]
pub struct UserOp {
    pub(crate) function: Arc<Function>,
    commutative: bool,
}

impl UserOp {
    /// `function(left, inout, count, token)` sets `inout[i] = left[i] op inout[i]`, on disjoint
    /// arrays laid out as the call's datatype. It runs during progress, so it must not communicate.
    pub fn new(
        commutative: bool,
        function: impl Fn(*const u8, *mut u8, usize, usize) + Send + Sync + 'static,
    ) -> UserOp {
        UserOp { function: Arc::new(function), commutative }
    }

    pub fn is_commutative(&self) -> bool {
        self.commutative
    }
}

#[derive(Clone, Copy)]
pub enum Reducer<'a> {
    Builtin(Op),
    /// `token` is handed to the function.
    User {
        op: &'a UserOp,
        token: usize,
    },
}

#[derive(Clone, Copy)]
pub struct Operands<'a> {
    /// `None` if the contribution is in `recv`.
    pub send: Option<*const u8>,
    pub recv: *mut u8,
    pub count: usize,
    pub datatype: &'a Datatype,
    pub op: Reducer<'a>,
}

impl<'a> Operands<'a> {
    pub(crate) fn at(&self, base: *const u8, count: usize) -> Data<'a> {
        Data { base: base.cast_mut(), count, datatype: self.datatype }
    }
}

/// A `send` of `None` means in place, as does scatter's `recv`. The blocks of a gather or a scatter
/// matter at the root alone, so `varying` tells every rank whether their lengths may differ.
#[derive(Clone, Copy)]
pub enum Call<'a> {
    Barrier,
    Broadcast {
        data: Data<'a>,
        root: usize,
    },
    Reduce {
        operands: Operands<'a>,
        root: usize,
    },
    Allreduce(Operands<'a>),
    Scan(Operands<'a>),
    /// Leaves rank 0's `recv` alone.
    Exscan(Operands<'a>),
    /// Without `counts`, each rank gets `operands.count` items.
    ReduceScatter {
        operands: Operands<'a>,
        counts: Option<&'a [usize]>,
    },
    Gather {
        send: Option<Data<'a>>,
        recv: Option<Blocks<'a>>,
        root: usize,
        varying: bool,
    },
    Scatter {
        send: Option<Blocks<'a>>,
        recv: Option<Data<'a>>,
        root: usize,
        varying: bool,
    },
    Allgather {
        send: Option<Data<'a>>,
        recv: Blocks<'a>,
    },
    Alltoall {
        send: Option<Blocks<'a>>,
        recv: Blocks<'a>,
    },
    NeighbourAllgather {
        send: Data<'a>,
        recv: Blocks<'a>,
    },
    NeighbourAlltoall {
        send: Blocks<'a>,
        recv: Blocks<'a>,
    },
}

impl<'a> Call<'a> {
    pub(crate) fn operation(&self) -> Operation {
        match self {
            Call::Barrier => Operation::Barrier,
            Call::Broadcast { .. } => Operation::Broadcast,
            Call::Reduce { .. } => Operation::Reduce,
            Call::Allreduce(_) => Operation::Allreduce,
            Call::Scan(_) => Operation::Scan,
            Call::Exscan(_) => Operation::Exscan,
            Call::ReduceScatter { .. } => Operation::ReduceScatter,
            Call::Gather { varying: false, .. } => Operation::Gather,
            Call::Gather { .. } => Operation::Gatherv,
            Call::Scatter { varying: false, .. } => Operation::Scatter,
            Call::Scatter { .. } => Operation::Scatterv,
            Call::Allgather { .. } => Operation::Allgather,
            Call::Alltoall { send, recv } if recv.is_even() && send.is_none_or(|s| s.is_even()) => {
                Operation::Alltoall
            }
            Call::Alltoall { .. } => Operation::Alltoallv,
            Call::NeighbourAllgather { .. } => Operation::NeighbourAllgather,
            Call::NeighbourAlltoall { .. } => Operation::NeighbourAlltoall,
        }
    }

    pub(crate) fn root(&self) -> Option<usize> {
        match *self {
            Call::Broadcast { root, .. }
            | Call::Reduce { root, .. }
            | Call::Gather { root, .. }
            | Call::Scatter { root, .. } => Some(root),
            _ => None,
        }
    }

    pub(crate) fn operands(&self) -> Option<&Operands<'a>> {
        match self {
            Call::Reduce { operands, .. }
            | Call::Allreduce(operands)
            | Call::Scan(operands)
            | Call::Exscan(operands)
            | Call::ReduceScatter { operands, .. } => Some(operands),
            _ => None,
        }
    }
}
