//! Checks a call's arguments, and ties a schedule's buffers to the call's memory.

mod inter;

use super::{Bytes, function::Function, stream::Stream};
use crate::{
    Blocks, Call, Data, Error, Operands, Reducer, Result,
    algorithm::Operation,
    call::check_list,
    choice::Summary,
    schedule::{Buffer, Schedule, Span},
};
use ringbell_typecache::RawBuffer;

/// A rank's place in its communicator.
#[derive(Clone, Copy)]
pub(crate) struct RankInfo {
    pub size: usize,
    pub rank: usize,
    /// The blocks that a neighbour collective receives and sends.
    pub degrees: Option<(usize, usize)>,
}

#[derive(Default)]
pub(crate) struct Binding {
    pub input: Stream,
    pub output: Stream,
    pub function: Function,
    scratch: Bytes,
    scratch_start: *mut u8,
    scratch_like_output: bool,
    /// The data is a vector, for the schedule to cut up, and not blocks.
    is_vector: bool,
    pub(super) reads_output: bool,
    pub(super) writes_output: bool,
    /// Empty blocks are not sent, so that a sparse exchange does not connect to every rank.
    skips_empty: bool,
    /// What an average divides by.
    pub(super) contributors: usize,
}

impl Binding {
    /// Checks the arguments and records the buffers. It touches none of the call's memory.
    #[inline(always)]
    pub fn bind(&mut self, call: &Call, info: RankInfo) -> Result<Summary> {
        let RankInfo { size, rank, .. } = info;
        let (operation, root) = (call.operation(), call.root().unwrap_or(0));
        if root >= size {
            return Err(Error::Root { root, size });
        }
        self.release();
        let mut summary = Summary { operation, root, regular: true, ..Summary::default() };
        (self.is_vector, self.writes_output, self.contributors) = (false, true, size);
        self.skips_empty = operation == Operation::Alltoallv;
        if let Some(operands) = call.operands() {
            self.function.set(operands)?;
            if let Reducer::User { op, .. } = operands.op {
                (summary.ordered, summary.regular) = (!op.is_commutative(), false);
            }
        }
        match call {
            Call::Barrier => {}
            Call::Broadcast { data, .. } => {
                self.output.set(*data)?;
                (self.is_vector, self.writes_output) = (true, rank != root);
                (summary.in_place, summary.bytes) = (rank == root, self.output.len);
            }
            Call::Reduce { operands, .. } => self.vectors(operands, rank == root, &mut summary)?,
            Call::Allreduce(operands) => self.vectors(operands, true, &mut summary)?,
            Call::Scan(operands) | Call::Exscan(operands) => {
                self.vectors(operands, true, &mut summary)?;
                self.contributors = rank + usize::from(operation == Operation::Scan);
                self.writes_output = self.contributors > 0;
            }
            Call::ReduceScatter { operands, counts } => {
                self.reduce_scatter(operands, *counts, info)?;
                summary.regular &= counts.is_none();
                summary.lopsided = counts.is_some() && self.output.len / 2 > self.input.len / size;
                summary.bytes = self.input.len;
            }
            Call::Gather { send, recv, varying, .. } => {
                let (own, all) = ((&mut self.input, *send), (&mut self.output, recv));
                rooted(own, all, info, *varying, &mut summary)?;
            }
            Call::Scatter { send, recv, varying, .. } => {
                let (own, all) = ((&mut self.output, *recv), (&mut self.input, send));
                rooted(own, all, info, *varying, &mut summary)?;
            }
            Call::Allgather { send, recv } => {
                self.output.set_blocks(recv, size)?;
                summary.in_place = own_block(&mut self.input, *send, &self.output, rank)?;
                (summary.regular, summary.bytes) = (recv.is_even(), self.output.len);
            }
            Call::Alltoall { send, recv } => {
                self.output.set_blocks(recv, size)?;
                self.input.set_blocks(send.as_ref().unwrap_or(recv), size)?;
                let own = rank..rank + 1;
                same_length(self.input.len_of(own.clone()), self.output.len_of(own))?;
                if send.is_none() {
                    self.input.stage();
                }
                summary.bytes = if self.skips_empty { 0 } else { self.output.len };
            }
            Call::NeighbourAllgather { send, recv } => {
                self.output.set_blocks(recv, info.degrees.ok_or(Error::NoTopology)?.0)?;
                self.input.set(*send)?;
            }
            Call::NeighbourAlltoall { send, recv } => {
                let (sources, destinations) = info.degrees.ok_or(Error::NoTopology)?;
                self.output.set_blocks(recv, sources)?;
                self.input.set_blocks(send, destinations)?;
            }
        }
        self.reads_output = summary.in_place;
        Ok(summary)
    }

    #[inline(always)]
    fn vectors(
        &mut self,
        operands: &Operands,
        keeps_result: bool,
        summary: &mut Summary,
    ) -> Result<()> {
        match operands.send {
            Some(send) => self.input.set(operands.at(send, operands.count))?,
            None if keeps_result => summary.in_place = true,
            None => return Err(only_the_root()),
        }
        if keeps_result {
            self.output.set(operands.at(operands.recv, operands.count))?;
        }
        self.is_vector = true;
        summary.bytes = self.input.len.max(self.output.len);
        Ok(())
    }

    #[inline]
    fn reduce_scatter(
        &mut self,
        operands: &Operands,
        counts: Option<&[usize]>,
        info: RankInfo,
    ) -> Result<()> {
        let send = operands.send.unwrap_or(operands.recv);
        let mut own = operands.count;
        if let Some(counts) = counts {
            check_list("counts", counts.len(), info.size)?;
            let total = counts.iter().try_fold(0, |sum: usize, &count| sum.checked_add(count));
            self.input.set(operands.at(send, total.ok_or_else(Error::overflow)?))?;
            self.input.cut_at(counts, operands.datatype.size());
            own = counts[info.rank];
        } else {
            self.input.set_blocks(&Blocks::Even(operands.at(send, own)), info.size)?;
        }
        if operands.send.is_none() {
            self.input.stage();
        }
        self.output.set(operands.at(operands.recv, own))
    }

    /// Readies the buffers for a schedule that cuts a vector into `units`.
    pub fn lay_out(&mut self, schedule: &Schedule, units: usize) {
        let (item_bytes, reduces) = (self.function.item_bytes(), self.function.is_set());
        for (stream, joins) in
            [&mut self.input, &mut self.output].into_iter().zip(schedule.joins_units)
        {
            if self.is_vector {
                stream.cut(units, item_bytes);
            }
            stream.stage_unless(!joins && !reduces);
        }
        // In place, a vector has no input.
        self.scratch_like_output =
            schedule.scratch_like == Buffer::Output || self.is_vector && self.reads_output;
        let scratch = self.stream(Buffer::Scratch).offset(schedule.scratch_units);
        self.scratch_start = self.scratch.reserve(scratch);
    }

    /// Readies the buffers for work on whole streams.
    #[inline(always)]
    pub fn lay_out_streams(&mut self) {
        self.input.stage_unless(false);
        self.output.stage_unless(false);
    }

    fn stream(&self, buffer: Buffer) -> &Stream {
        match buffer {
            Buffer::Output => &self.output,
            Buffer::Scratch if self.scratch_like_output => &self.output,
            _ => &self.input,
        }
    }

    pub fn len(&self, span: Span) -> usize {
        self.stream(span.buffer).len_of(span.units())
    }

    pub fn skips(&self, span: Span) -> bool {
        self.skips_empty && self.len(span) == 0
    }

    /// Where a span starts, if its buffer is a stream, as all are in a reduction.
    pub fn start(&self, span: Span) -> *mut u8 {
        let stream = self.stream(span.buffer);
        let start = if span.buffer == Buffer::Scratch { self.scratch_start } else { stream.start };
        start.wrapping_add(stream.offset(span.units().start))
    }

    pub fn buffer(&self, span: Span) -> RawBuffer {
        match self.stream(span.buffer).block(span.units().start) {
            Some(block) if span.buffer != Buffer::Scratch && !span.units().is_empty() => {
                block.clone()
            }
            _ => RawBuffer::contiguous(self.start(span), self.len(span)),
        }
    }

    #[inline(always)]
    pub fn release(&mut self) {
        self.input.clear();
        self.output.clear();
        self.function.clear();
        self.scratch.trim();
    }
}

/// Binds a gather or a scatter: `own` is this rank's block, and `all` are the root's.
fn rooted(
    (one, own): (&mut Stream, Option<Data>),
    (many, all): (&mut Stream, &Option<Blocks>),
    info: RankInfo,
    varying: bool,
    summary: &mut Summary,
) -> Result<()> {
    if info.rank == summary.root {
        let missing = || Error::Buffer("the root needs a buffer with a block for each rank".into());
        let all = all.as_ref().ok_or_else(missing)?;
        if !varying && !all.is_even() {
            return Err(needs_varying_form());
        }
        many.set_blocks(all, info.size)?;
        summary.in_place = own_block(one, own, many, info.rank)?;
        summary.bytes = many.len;
    } else {
        one.set(own.ok_or_else(only_the_root)?)?;
        summary.bytes = one.len.saturating_mul(info.size);
    }
    if varying {
        summary.bytes = 0;
    }
    Ok(())
}

/// Binds the block that a rank passes to itself. Returns whether it is in place.
#[inline]
fn own_block(one: &mut Stream, own: Option<Data>, many: &Stream, rank: usize) -> Result<bool> {
    let Some(own) = own else { return Ok(true) };
    one.set(own)?;
    same_length(one.len, many.len_of(rank..rank + 1))?;
    Ok(false)
}

#[inline]
fn same_length(one: usize, other: usize) -> Result<()> {
    if one == other {
        return Ok(());
    }
    Err(Error::Count(format!(
        "this rank's own block has {one} bytes in one buffer and {other} in the other: make the counts agree"
    )))
}

#[cold]
fn only_the_root() -> Error {
    Error::Buffer("only the root can work in place: give this rank a buffer".into())
}

#[cold]
fn needs_varying_form() -> Error {
    Error::Count(
        "the blocks vary in length, so every rank must pass `Blocks` (Rust) or call the function \
         that ends in v (C)"
            .into(),
    )
}
