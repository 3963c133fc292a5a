//! Collectives that combine data.

use ringbell_collectives::{Call, Operands};

use super::Launch;
use super::side::{List, unless_in_place};
use crate::abi::*;
use crate::datatype::{MPI_2INT, MPI_DATATYPE_NULL, MPI_INT, Type};
use crate::error::{Result, fail};
use crate::op::{MPI_MAXLOC, MPI_MINLOC, MPI_SUM, Op};

/// A reduction's arguments, checked and kept for the call.
struct Reduction {
    send: Option<*const u8>,
    recv: *mut u8,
    count: usize,
    datatype: Ref<Type>,
    op: Ref<Op>,
}

/// A datatype on which `op` is defined.
fn any_operand(op: Handle<Op>) -> Handle<Type> {
    if op == MPI_MINLOC || op == MPI_MAXLOC { MPI_2INT } else { MPI_INT }
}

impl Reduction {
    /// The buffers need hold nothing if `count`, or `kept` (this rank's share of the result), is 0.
    #[inline(always)]
    fn new(
        (sendbuf, recvbuf): (Buffer, BufferMut),
        count: usize,
        kept: usize,
        datatype: Handle<Type>,
        op: Handle<Op>,
    ) -> Result<Self> {
        let datatype =
            if count == 0 && datatype == MPI_DATATYPE_NULL { any_operand(op) } else { datatype };
        let (datatype, op) = (datatype.committed(count)?, op.get()?);
        let send = unless_in_place(sendbuf, || Ok(datatype.base(sendbuf, count)?.cast_const()))?;
        let recv = datatype.base(recvbuf, if send.is_some() { kept } else { count })?;
        if sendbuf == recvbuf && recvbuf != MPI_BOTTOM && kept > 0 {
            return fail!(
                MPI_ERR_BUFFER,
                "the send and receive buffers are the same; pass MPI_IN_PLACE as the send buffer"
            );
        }
        Ok(Self { send, recv, count, datatype, op })
    }

    #[inline(always)]
    fn run<'a>(
        &'a self,
        mut launch: Launch,
        call: impl FnOnce(Operands<'a>) -> Call<'a>,
    ) -> Result {
        if let Op::User(_) = *self.op {
            launch.datatype = Kept::new(&self.datatype);
        }
        launch.run(&call(self.operands()))
    }

    #[inline(always)]
    fn operands(&self) -> Operands<'_> {
        Operands {
            send: self.send,
            recv: self.recv,
            count: self.count,
            datatype: &self.datatype,
            op: self.op.reducer(self.datatype.handle()),
        }
    }
}

collectives! {
    taking(
        launch: Launch, sendbuf: Buffer, recvbuf: BufferMut, count: Count, datatype: Handle<Type>,
        op: Handle<Op>, root: c_int,
    )
    fn MPI_Reduce, MPI_Ireduce {
        let (root, part) = launch.root(root)?;
        let reduction = if part.is_root || part.has_block {
            let count = count.count()?;
            let sendbuf = if part.has_block { sendbuf } else { MPI_IN_PLACE };
            let kept = if part.is_root { count } else { 0 };
            Reduction::new((sendbuf, recvbuf), count, kept, datatype, op)?
        } else {
            Reduction::new((sendbuf, recvbuf), 0, 0, MPI_INT, MPI_SUM)?
        };
        reduction.run(launch, |operands| Call::Reduce { operands, root })
    }

    taking(
        launch: Launch, sendbuf: Buffer, recvbuf: BufferMut, count: Count, datatype: Handle<Type>,
        op: Handle<Op>,
    )
    fn MPI_Allreduce, MPI_Iallreduce {
        let count = count.count()?;
        let reduction = Reduction::new((sendbuf, recvbuf), count, count, datatype, op)?;
        reduction.run(launch, Call::Allreduce)
    }
    fn MPI_Scan, MPI_Iscan {
        let count = count.count()?;
        let reduction = Reduction::new((sendbuf, recvbuf), count, count, datatype, op)?;
        reduction.run(launch, Call::Scan)
    }
    fn MPI_Exscan, MPI_Iexscan {
        let count = count.count()?;
        let kept = if launch.comm.rank() > 0 { count } else { 0 };
        let reduction = Reduction::new((sendbuf, recvbuf), count, kept, datatype, op)?;
        reduction.run(launch, Call::Exscan)
    }

    taking(
        launch: Launch, sendbuf: Buffer, recvbuf: BufferMut, recvcount: Count,
        datatype: Handle<Type>, op: Handle<Op>,
    )
    fn MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block {
        let count = recvcount.count()?;
        let reduction = Reduction::new((sendbuf, recvbuf), count, count, datatype, op)?;
        reduction.run(launch, |operands| Call::ReduceScatter { operands, counts: None })
    }

    taking(
        launch: Launch, sendbuf: Buffer, recvbuf: BufferMut, recvcounts: Array<Count>,
        datatype: Handle<Type>, op: Handle<Op>,
    )
    fn MPI_Reduce_scatter, MPI_Ireduce_scatter {
        let counts: List<_> = recvcounts.map(launch.comm.size(), Integer::count)?;
        let (most, kept) = (counts.iter().copied().max(), counts[launch.comm.rank()]);
        let reduction = Reduction::new((sendbuf, recvbuf), most.unwrap_or(0), kept, datatype, op)?;
        reduction.run(launch, |operands| Call::ReduceScatter { operands, counts: Some(&counts) })
    }
}

export_counted!(
    fn MPI_Reduce_local(
        inbuf: Buffer,
        inoutbuf: BufferMut,
        count: Count,
        datatype: Handle<Type>,
        op: Handle<Op>,
    ) -> Result {
        let count = count.count()?;
        datatype.of_items(count)?.base(inbuf, count)?;
        let reduction = Reduction::new((inbuf, inoutbuf), count, count, datatype, op)?;
        // SAFETY: both buffers are valid for the call.
        Ok(unsafe { reduction.operands().reduce_locally() }?)
    }
);
