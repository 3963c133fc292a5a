//! Turns a collective operation into a call that stays within its buffers. The crate below checks
//! everything else, but cannot know how long they are.

use std::ptr;

use ringbell_collectives::{self as collectives, Blocks, Call, Data, Operands, Reducer, UserOp};

use super::BufferRefs;
use crate::buffer::{BufferRef, refusal};
use crate::op::Combiner;
use crate::{Communicator, Result};

pub(super) enum Collective {
    Barrier,
    Broadcast { root: usize },
    Reduce { op: Combiner, root: usize },
    Allreduce(Combiner),
    Scan(Combiner),
    Exscan(Combiner),
    ReduceScatter(Combiner),
    Gather { root: usize, varying: bool },
    Scatter { root: usize, varying: bool },
    Allgather,
    Alltoall,
    NeighbourAllgather,
    NeighbourAlltoall,
}

impl Collective {
    /// Hands `then` a call that writes only within `refs.recv`, and reads only within `refs`.
    #[inline]
    pub(super) fn describe<R>(
        &self,
        communicator: &Communicator,
        refs: &BufferRefs,
        then: impl FnOnce(&Call) -> collectives::Result<R>,
    ) -> Result<R> {
        let (rank, peers) = (communicator.rank(), communicator.inner().peers().size());
        let is_root = |root| communicator.inner().rooted_part(root).is_root;
        let (send, recv) = (refs.send.as_ref(), refs.recv.as_ref());
        let mut spare = None;
        let call = match *self {
            Collective::Barrier => Call::Barrier,
            Collective::Broadcast { root } => Call::Broadcast { data: data(recv)?, root },
            Collective::Reduce { ref op, root } if is_root(root) => {
                Call::Reduce { operands: operands(send, recv, op, &mut spare)?, root }
            }
            Collective::Reduce { ref op, root } => {
                let input = BufferRef::single(send.or(recv))?;
                let operands = operands_of(input, Some(input), ptr::null_mut(), op, &mut spare);
                Call::Reduce { operands, root }
            }
            Collective::Allreduce(ref op) => Call::Allreduce(operands(send, recv, op, &mut spare)?),
            Collective::Scan(ref op) => Call::Scan(operands(send, recv, op, &mut spare)?),
            Collective::Exscan(ref op) => Call::Exscan(operands(send, recv, op, &mut spare)?),
            Collective::ReduceScatter(ref op) => {
                let output = present(recv)?;
                let (count, counts) = shares(send.unwrap_or(output), communicator.size())?;
                if let Some(input) = send {
                    let own = counts.map_or(count, |counts| counts[rank]);
                    check_alike(input, own, BufferRef::single(recv)?)?;
                }
                let operands = operands_of(output, send, output.base, op, &mut spare);
                Call::ReduceScatter { operands: Operands { count, ..operands }, counts }
            }
            Collective::Gather { root, varying } => Call::Gather {
                send: optional_data(send)?,
                recv: is_root(root).then(|| blocks(recv, peers)).transpose()?,
                root,
                varying,
            },
            Collective::Scatter { root, varying } => Call::Scatter {
                send: is_root(root).then(|| blocks(send, peers)).transpose()?,
                recv: optional_data(recv)?,
                root,
                varying,
            },
            Collective::Allgather => {
                Call::Allgather { send: optional_data(send)?, recv: blocks(recv, peers)? }
            }
            Collective::Alltoall => Call::Alltoall {
                send: send.map(|_| blocks(send, peers)).transpose()?,
                recv: blocks(recv, peers)?,
            },
            Collective::NeighbourAllgather => {
                let (sources, _) = communicator.inner().degrees()?;
                Call::NeighbourAllgather { send: data(send)?, recv: blocks(recv, sources)? }
            }
            Collective::NeighbourAlltoall => {
                let (sources, destinations) = communicator.inner().degrees()?;
                Call::NeighbourAlltoall {
                    send: blocks(send, destinations)?,
                    recv: blocks(recv, sources)?,
                }
            }
        };
        if let (Some(send), Some(recv)) = (send, recv) {
            check_same_elements(send, recv)?;
        }
        Ok(then(&call)?)
    }
}

/// Blocks with a layout each are left out: those for different ranks may differ.
#[inline]
fn check_same_elements(send: &BufferRef, recv: &BufferRef) -> Result<()> {
    let uniform =
        |buffer: &BufferRef| buffer.blocks.as_ref().is_none_or(|cut| cut.layouts.is_empty());
    if (send.laid_out || recv.laid_out) && uniform(send) && uniform(recv) {
        return send.check_same_elements(recv.element_type);
    }
    Ok(())
}

fn present(buffer: Option<&BufferRef>) -> Result<&BufferRef> {
    buffer.map_or_else(|| BufferRef::single(None), Ok)
}

#[inline]
fn data(buffer: Option<&BufferRef>) -> Result<Data<'_>> {
    let BufferRef { base, count, datatype, .. } = BufferRef::single(buffer)?;
    Ok(Data { base: *base, count: *count, datatype })
}

fn optional_data(buffer: Option<&BufferRef>) -> Result<Option<Data<'_>>> {
    buffer.map(|_| data(buffer)).transpose()
}

fn blocks(buffer: Option<&BufferRef>, peers: usize) -> Result<Blocks<'_>> {
    let buffer = present(buffer)?;
    let (base, datatype) = (buffer.base, &buffer.datatype);
    let Some(division) = &buffer.blocks else {
        if !buffer.count.is_multiple_of(peers) {
            return Err(refusal(format!(
                "a buffer of {} items cannot be cut into {peers} equal blocks: change its length, \
                 or pass it as `Blocks`",
                buffer.count
            )));
        }
        let count = buffer.count.checked_div(peers).unwrap_or(0);
        return Ok(Blocks::Even(Data { base, count, datatype }));
    };
    let (counts, displacements) = (&division.counts, &division.displacements);
    if counts.len() != peers {
        let given = counts.len();
        return Err(refusal(format!(
            "the operation needs {peers} blocks, but was given {given}: pass one for each rank \
             or neighbour"
        )));
    }
    Ok(match division.layouts.as_slice() {
        [] => Blocks::Varying { base, counts, displacements, datatype },
        datatypes => Blocks::Typed { base, counts, displacements, datatypes },
    })
}

/// The length of every block of a reduce-scatter's input, or else of each.
fn shares(input: &BufferRef, ranks: usize) -> Result<(usize, Option<&[usize]>)> {
    let consecutive = input.blocks.as_ref().is_none_or(|division| division.is_consecutive());
    match blocks(Some(input), ranks)? {
        Blocks::Even(block) => Ok((block.count, None)),
        Blocks::Varying { counts, .. } if consecutive => Ok((0, Some(counts))),
        _ => {
            Err(refusal("the blocks of a reduce-scatter must be consecutive: use `Blocks::counts`"))
        }
    }
}

/// Checks that `count` items of `input` combine into exactly `output`.
#[inline]
fn check_alike(input: &BufferRef, count: usize, output: &BufferRef) -> Result<()> {
    if (input.laid_out || output.laid_out) && !input.datatype.is_laid_out_as(&output.datatype) {
        return Err(refusal("the two buffers of a reduction must have the same layout"));
    }
    if count != output.count {
        let room = output.count;
        return Err(refusal(format!(
            "the result of the reduction has {count} items, but the receive buffer has {room}: \
             pass a buffer of the result's length"
        )));
    }
    Ok(())
}

#[inline]
fn operands<'a>(
    send: Option<&BufferRef>,
    recv: Option<&'a BufferRef>,
    op: &'a Combiner,
    spare: &'a mut Option<UserOp>,
) -> Result<Operands<'a>> {
    let output = BufferRef::single(recv)?;
    if send.is_some() {
        let input = BufferRef::single(send)?;
        check_alike(input, input.count, output)?;
    }
    Ok(operands_of(output, send, output.base, op, spare))
}

/// `spare` keeps a function that had to be made for the layout of `shape`.
#[inline]
fn operands_of<'a>(
    shape: &'a BufferRef,
    send: Option<&BufferRef>,
    recv: *mut u8,
    op: &'a Combiner,
    spare: &'a mut Option<UserOp>,
) -> Operands<'a> {
    let op = match op {
        Combiner::Builtin(op) => Reducer::Builtin(*op),
        Combiner::Custom(function) if shape.laid_out => {
            Reducer::User { op: spare.insert(function.through(&shape.datatype)), token: 0 }
        }
        Combiner::Custom(function) => Reducer::User { op: function.on_slices(), token: 0 },
    };
    let send = send.map(|buffer| buffer.base.cast_const());
    Operands { send, recv, count: shape.count, datatype: &shape.datatype, op }
}
